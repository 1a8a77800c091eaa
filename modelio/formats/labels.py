"""The names that a model's yml file gives to its classes or characters, in the file itself or in one beside it."""

from __future__ import annotations

import json
import re
import reprlib
import warnings
from typing import Any

from modelio.errors import FormatError, ModelioError, ModelioWarning
from modelio.formats.yml import Yml, find_yml, is_null, section
from modelio.model.program import Program

_NUMBERED = re.compile(r"(\d{1,6})(?:\s*[,;:]\s*|\s+)(\S.*)")
_LINE_END = re.compile(r"\r\n|\r|\n")  # not splitlines(), which also splits at characters that a dictionary may hold


def class_names(yml: Yml) -> list[str]:
    """Empty if the file names none."""
    after = yml.get("PostProcess")
    for holder in (yml.content, after, *(after.values() if isinstance(after, dict) else ())):
        if (listed := section(holder, "label_list")) is not None and (names := _listed(listed, yml, "label_list")):
            return names
        if isinstance(name := section(holder, "class_id_map_file"), str):
            return _from_file(name, section(holder, "delimiter"), yml)
    return _listed(yml.get("_Attributes", "labels") or [], yml, "labels")


def characters(yml: Yml) -> list[str]:
    """A recogniser's dictionary, without the blank and the space that decoding adds. Empty if the file names none."""
    if (listed := yml.get("PostProcess", "character_dict")) is not None:
        return _listed(listed, yml, "character_dict")
    name = yml.get("PostProcess", "character_dict_path") or yml.get("Global", "character_dict_path")
    if not isinstance(name, str):
        return []
    text = yml.text_beside(name)
    if text is None or not text.strip():
        raise FormatError(f"{yml.path} names the dictionary {name}, which is absent or empty. Put that file beside it.")
    entries = []
    for number, line in enumerate(_LINE_END.split(text.strip("\r\n")), 1):
        entry = line if line == " " else line.rstrip(" \t")  # one space is a character like any other
        if not entry:
            message = f"Line {number} of {name} is blank. It counts as a character, so remove it if it is not one."
            warnings.warn(message, ModelioWarning, stacklevel=1)
        entries.append(entry or line[:1])
    return entries


def metadata(program: Program) -> dict[str, str]:
    """What the yml file says, for a format that carries its settings as text. Empty if there is no such file."""
    try:
        yml = find_yml(program)
        return _metadata(yml) if yml else {}
    except ModelioError as error:
        warnings.warn(f"No labels or preprocessing are recorded: {error}", ModelioWarning, stacklevel=2)
        return {}


def _metadata(yml: Yml) -> dict[str, str]:
    values: dict[str, Any] = {"labels": class_names(yml)}
    if keys := yml.step_list:
        values["preprocess"] = {".".join(keys): _typed(yml.get(*keys))}
    values["postprocess"] = _typed(yml.get("PostProcess"))
    entries = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items() if value}
    # `character`, one to a line, is where RapidOCR looks for a dictionary.
    entries |= {"character": "\n".join(characters(yml)), "model_name": yml.paddlex_model}
    return {key: text for key, text in entries.items() if text}


def _typed(value: Any) -> Any:
    """Settings with numbers and flags as such, less the names, which have entries of their own."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items() if key not in ("label_list", "character_dict")}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if is_null(value):
        return None
    if re.fullmatch(r"[-+]?\d{1,18}", value):
        return int(value)
    if re.fullmatch(r"[-+]?(\d{1,18}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", value):
        return float(value)
    return {"true": True, "false": False}.get(value.lower(), value)


def _listed(value: Any, yml: Yml, key: str) -> list[str]:
    if isinstance(value, dict) and all(re.fullmatch(r"\d{1,6}", number) for number in value):
        value = _by_number({int(number): name for number, name in value.items()})
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise FormatError(f"{yml.path}: {key} must be a list of names, but is {reprlib.repr(value)}. Quote each name.")
    return value


def _from_file(name: str, delimiter: Any, yml: Yml) -> list[str]:
    """Lines of "number name", or one name a line."""
    text = yml.text_beside(name)
    if text is None or not text.strip():
        message = f"{yml.path} names the label file {name}, which is empty or not beside it, so classes have numbers."
        warnings.warn(message, ModelioWarning, stacklevel=1)
        return []
    lines = [line.strip() for line in _LINE_END.split(text) if line.strip()]
    pattern = _NUMBERED
    if isinstance(delimiter, str) and delimiter.strip():
        pattern = re.compile(rf"(\d{{1,6}})\s*{re.escape(delimiter.strip())}\s*(\S.*)")
    matches = [match for line in lines if (match := pattern.fullmatch(line))]
    numbered = {int(match[1]): match[2] for match in matches}
    # Names may begin with numbers too, as "30 km/h" does, but such numbers do not count the lines.
    if sum(number <= len(lines) for number in numbered) * 2 <= len(lines):
        return lines
    if odd := next((line for line in lines if not pattern.fullmatch(line)), None):
        raise FormatError(f"{name} numbers its labels, but not the line {odd[:60]!r}. Number it or remove it.")
    if len(numbered) < len(lines):
        raise FormatError(f"{name} gives one number to two labels.")
    return _by_number(numbered)


def _by_number(names: dict[int, str]) -> list[str]:
    return [names.get(number, str(number)) for number in range(max(names, default=-1) + 1)]
