"""Reads the YAML file that Paddle's toolkits save beside a model."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from modelio.errors import FormatError, ModelioWarning
from modelio.formats.side_files import MAX_BYTES, SETTINGS_NAMES

_MAX_DEPTH = 32
# YAML takes a key with a full-width colon, or beside a no-break or full-width space, for part of some other text.
_MISTYPED_KEY = re.compile(
    r"^ *(?:[\xa0\u3000][ \xa0\u3000]*\w+:|\w+(?:\uff1a|:[\xa0\u3000]))", re.MULTILINE | re.ASCII
)
# Where each toolkit lists its preprocessing steps.
CLASSIFICATION_STEPS = ("PreProcess", "transform_ops")
DETECTION_STEPS = ("Preprocess",)
SEGMENTATION_STEPS = ("Deploy", "transforms")
OLD_PADDLEX_STEPS = ("Transforms",)
STEP_LISTS = (CLASSIFICATION_STEPS, DETECTION_STEPS, SEGMENTATION_STEPS, OLD_PADDLEX_STEPS)


class HasFiles(Protocol):
    """A model, parsed or not."""

    @property
    def path(self) -> Path | None: ...

    @property
    def side_files(self) -> Mapping[str, bytes]: ...


@dataclass(frozen=True)
class Yml:
    """Every value is text, a list or a dict: so a label such as `no` stays as written, and no tag builds an object."""

    path: Path  # for messages: nothing is read from it
    files: Mapping[str, bytes]  # the model's side files, this one included

    @property
    def data(self) -> bytes:
        return self.files[self.path.name]

    @property
    def content(self) -> dict[str, Any]:
        return _parse(self.data, self.path)

    def get(self, *keys: str) -> Any:
        return section(self.content, *keys)

    @property
    def paddlex_model(self) -> str:
        """The model's name in PaddleX 3, or an empty string for a file that another toolkit wrote."""
        name = self.get("Global", "model_name")
        return name if isinstance(name, str) else ""

    @property
    def step_list(self) -> tuple[str, ...] | None:
        """Which of STEP_LISTS the file has."""
        return next((keys for keys in STEP_LISTS if self.get(*keys) is not None), None)

    def text_beside(self, name: str) -> str | None:
        """A file that this one names. It is looked for beside the model only, wherever it once was."""
        name = re.split(r"[\\/]", name)[-1]
        return _text(self.files[name], self.path.with_name(name)) if name in self.files else None


def find_yml(model: HasFiles) -> Yml | None:
    files = model.side_files
    names = {name.lower(): name for name in files}
    folder = model.path.parent if model.path else Path()
    return next((Yml(folder / names[name], files) for name in SETTINGS_NAMES if name in names), None)


def section(content: Any, *keys: str) -> Any:
    """The value at a path of keys, or None where it is absent or null."""
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return None if is_null(content) else content


def is_null(value: Any) -> bool:
    return value in (None, "", "~", "null", "Null", "NULL", "None")


def _text(data: bytes, path: Path) -> str:
    if len(data) > MAX_BYTES:
        raise FormatError(f"{path} is larger than 4 MB, the limit for a model's settings.")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        raise FormatError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


@functools.lru_cache(maxsize=16)  # a dictionary of characters takes longer to parse than a line does to read
def _parse(data: bytes, path: Path) -> dict[str, Any]:
    import yaml

    text, loader = _text(data, path), _loader()
    if mistyped := _MISTYPED_KEY.search(text):
        line = text.count("\n", 0, mistyped.start()) + 1
        raise FormatError(
            f"{path}, line {line}: {ascii(mistyped[0].lstrip(' '))} needs a plain colon and plain spaces."
        )
    try:
        _check_limits(text, path)
        content = yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise FormatError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}.") from None
    if content is None:
        warnings.warn(f"{path} is empty, so the model has no settings.", ModelioWarning, stacklevel=1)
    elif not isinstance(content, dict):
        raise FormatError(f"{path} does not hold a model's settings: it is not a YAML mapping.")
    return content or {}


def _check_limits(text: str, path: Path) -> None:
    """The limits on depth and size, as they would apply with every alias written out."""
    import yaml

    anchored: dict[str | None, tuple[int, int]] = {}  # depth and size
    opened: list[tuple[str | None, int, int]] = [(None, 0, 0)]  # anchor, and depth and size so far
    for event in yaml.parse(text, _loader()):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, 1, 1))
            depth, size = 0, 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, depth, size = opened.pop()
            anchored[anchor] = depth, size
        elif isinstance(event, yaml.ScalarEvent):
            depth, size = anchored[event.anchor] = 0, len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            depth, size = anchored.get(event.anchor, (0, 0))
        else:
            continue
        anchor, deepest, total = opened[-1]
        opened[-1] = anchor, max(deepest, depth + 1), total + size
        if len(opened) - 1 + depth > _MAX_DEPTH:
            raise FormatError(f"{path} is nested more than {_MAX_DEPTH} deep.")
        if total + size > MAX_BYTES:
            raise FormatError(
                f"{path} is larger than 4 MB with its aliases written out, the limit for a model's settings."
            )


@functools.cache
def _loader() -> Any:
    import yaml

    class Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
        """Adds what PyYAML's plainest loader lacks: merge keys, and the refusal of a key with two values."""

        def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, Any]:
            mapping = super().construct_mapping(node, deep)
            for key, value in node.value:
                if self.construct_object(value, deep) != mapping[key.value]:
                    raise yaml.YAMLError(f"{key.value} is given twice, first on line {key.start_mark.line + 1}")
            bases = mapping.pop("<<", [])
            for base in bases if isinstance(bases, list) else [bases]:
                if not isinstance(base, dict):
                    raise yaml.YAMLError(f"`<<` near line {node.start_mark.line + 1} must name a mapping")
                mapping = base | mapping
            return dict(mapping)

    return Loader
