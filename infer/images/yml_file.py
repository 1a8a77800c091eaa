"""Reads the YAML file that Paddle's toolkits save beside a model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from modelio.errors import FormatError
from modelio.formats.reading import file_errors
from modelio.model.program import Program

_NAMES = ("inference.yml", "inference.yaml", "infer_cfg.yml", "infer_cfg.yaml", "deploy.yaml", "deploy.yml")
MAX_BYTES = 2**22
_MAX_DEPTH = 32


def find_yml(program: Program) -> Path | None:
    if program.path is None:
        return None
    try:
        files = {file.name.lower(): file for file in program.path.parent.iterdir()}
    except OSError:  # a folder may allow reading its files but not listing them
        files = {name: program.path.parent / name for name in _NAMES}
    return next((files[name] for name in _NAMES if name in files and files[name].is_file()), None)


def read_text(path: Path) -> str:
    with file_errors(path), open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise FormatError(f"{path} is larger than 4 MB, the limit for a model's settings.")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        raise FormatError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_yml(path: Path) -> dict[str, Any]:
    """Every value is text, a list or a dict: so a label such as `no` stays as written, and no tag builds an object."""
    import yaml

    text, depth = read_text(path), 0
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise FormatError(f"{path} is nested more than {_MAX_DEPTH} deep.")
        content = yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise FormatError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}.") from None
    if not isinstance(content, dict | None):
        raise FormatError(f"{path} does not hold a model's settings: it is not a YAML mapping.")
    return content or {}


def section(content: Any, *keys: str) -> Any:
    """The value at a path of keys, or None where it is absent or null."""
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return None if is_null(content) else content


def is_null(value: Any) -> bool:
    return value in (None, "", "~", "null", "Null", "NULL", "None")
