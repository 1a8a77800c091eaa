"""A yml file's settings as a function's arguments, and their text as values. A bad value raises ValueError."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from modelio.errors import FormatError, UnsupportedError
from modelio.formats.yml import is_null
from modelio.infer.images.geometry import Size
from modelio.infer.images.resize import METHODS

# As the file has it, or a default.
Setting: TypeAlias = "str | float | Sequence[Setting] | Mapping[str, Setting] | None"
Made = TypeVar("Made")

_SYNONYMS = {"bilinear": "linear", "bicubic": "cubic", "lanczos4": "lanczos"}
_PIL_METHODS = {"linear": "bilinear", "cubic": "bicubic"} | {n: n for n in ("nearest", "box", "lanczos", "hamming")}
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def number(value: Setting) -> float:
    """Also a quotient such as `1./255.`, which the toolkits pass to eval()."""
    top, slash, bottom = str(value).partition("/")
    try:
        found = float(top) / float(bottom) if slash else float(top)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{reprlib.repr(value)} is not a number") from None
    if not abs(found) < 1e30:
        raise ValueError(f"{value} is out of range")
    return found


def numbers(value: Setting) -> tuple[float, ...]:
    return tuple(map(number, value if isinstance(value, list | tuple) and value else [value]))


def length(value: Setting) -> int:
    found = number(value)
    if found < 1 or found != int(found):
        raise ValueError(f"{value} is not a size")
    return int(found)


def pair(value: Setting) -> Size:
    sizes = [length(size) for size in numbers(value)]
    if len(sizes) > 2:
        raise ValueError("a size has one or two numbers")
    return sizes[0], sizes[-1]


def choice(value: Setting, *allowed: str) -> str:
    if not isinstance(value, str) or value.lower() not in allowed:
        raise ValueError(f"{reprlib.repr(value)} is not one of {', '.join(allowed)}")
    return value.lower()


def flag(value: Setting) -> bool:
    return choice(value, *_TRUE, *_FALSE) in _TRUE


def method(value: Setting, backend: Setting = "cv2") -> str:
    """A way to resize, as `steps.resize` names it."""
    if choice(backend, "cv2", "pil") == "pil":
        name = choice(value, *_PIL_METHODS, *_SYNONYMS)
        return f"pil {_PIL_METHODS[_SYNONYMS.get(name, name)]}"
    name = choice(value, *METHODS, *_SYNONYMS, *"01234")
    return METHODS[int(name)] if name.isdigit() else _SYNONYMS.get(name, name)


def call_with(
    function: Callable[..., Made], settings: Mapping[str, Any], where: str, harmless: Collection[str], advice: str = ""
) -> Made:
    """A setting that `function` does not take is refused, unless `harmless` has its key, or its "key=value"."""
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    given = {}
    for key, value in settings.items():
        if is_null(value):
            continue
        if key in parameters:
            given[key] = value
        elif not (takes_any or key in harmless or isinstance(value, str) and f"{key}={value.lower()}" in harmless):
            message = f"{where} has a setting that modelio lacks: {key}: {reprlib.repr(value)}. {advice}"
            raise UnsupportedError(message.strip())
    required = [p.name for p in parameters.values() if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    if missing := [name for name in required if name not in given]:
        raise FormatError(f"{where} is missing its {missing[0]}.")
    try:
        return function(**given)
    except ValueError as error:
        raise FormatError(f"{where} has bad settings {reprlib.repr(given)}: {error}.") from None
