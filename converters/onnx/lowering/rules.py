"""The registry of lowering rules, and how an op's arguments reach one.

A rule is a plain function. Its parameters are named as the op's operands and attributes are; it returns the
results in signature order, and may leave out trailing ones. Annotations say what it can take:

  Tensor, list[Tensor]          an operand; a "scalar" operand arrives 0-D, an "intarray" as one int64 vector
  int, float, bool, list[int]   an attribute, or an operand that must be constant
  Literal[...]                  only these values

An operand or attribute that the rule does not name must be absent, at its default, or listed in `ignore`.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import keyword
import pkgutil
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from modelio.converters.canonical.attributes import INERT, is_default
from modelio.converters.canonical.ir import Op
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Complex, Tensor
from modelio.model import dtypes
from modelio.signatures import NO_DEFAULT, canonical_signature

Function = TypeVar("Function", bound=Callable[..., Any])
_PLAIN = (int, float, bool, list[int], list[float])


@dataclass(frozen=True, slots=True)
class Parameter:
    required: bool
    choices: tuple[Any, ...] | None
    plain: Any  # the Python type that an operand's constant value is wanted as, or None


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    ignore: tuple[str, ...] = ()
    on_host: bool = False  # it uses a NumPy kernel, so that it runs but does not export

    @functools.cached_property
    def parameters(self) -> dict[str, Parameter]:
        hints = typing.get_type_hints(getattr(self.function, "func", self.function))
        bound = getattr(self.function, "keywords", {})
        found = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            hint = hints.get(name)
            union = typing.get_origin(hint) in (typing.Union, types.UnionType)
            options = [option for option in (typing.get_args(hint) if union else [hint]) if option is not type(None)]
            only = options[0] if len(options) == 1 else None
            choices = typing.get_args(only) if typing.get_origin(only) is Literal else None
            if name not in bound:
                name = name[:-1] if keyword.iskeyword(name[:-1]) and name.endswith("_") else name  # as in `lambda_`
                found[name] = Parameter(parameter.default is parameter.empty, choices, only if only in _PLAIN else None)
        return found

    def objection(self, op: Op) -> str | None:
        """Why the rule cannot take this op, as far as that shows without lowering it."""
        signature = canonical_signature(op.type)
        declared = {**signature.inputs, **signature.attrs} if signature else {}
        for name, value in (*op.inputs.items(), *op.attrs.items()):
            if name in self.parameters:
                choices = self.parameters[name].choices
                if choices and name in op.attrs and value not in choices:
                    return f"{name}={value!r:.60} is not implemented, only {', '.join(map(repr, choices))}"
            elif name in op.inputs:
                if value and name not in self.ignore:
                    return f"its operand {name!r} is not implemented"
            elif name not in self.ignore and (name not in INERT or (name == "is_test" and signature is None)):
                default = declared[name].default if name in declared else NO_DEFAULT
                if value is not None and not is_default(value, default):
                    return f"its attribute {name}={value!r:.60} is not implemented"
        return None

    def apply(self, op: Op, operands: Mapping[str, Any]) -> Any:
        if objection := self.objection(op):
            g.refuse(objection)
        signature = canonical_signature(op.type)
        arguments = {}
        for name, parameter in self.parameters.items():
            if operands.get(name) is not None:
                kind = signature.inputs[name].kind if signature and name in signature.inputs else "tensor"
                arguments[name] = _operand(name, operands[name], kind, parameter.plain)
            elif name in op.attrs:
                arguments[name] = op.attrs[name]
            elif parameter.required:
                if name not in operands and not (signature and name in signature.inputs):
                    g.refuse(f"its attribute {name!r} is missing")
                arguments[name] = None
        return self.function(**{name + "_" * keyword.iskeyword(name): value for name, value in arguments.items()})


def _operand(name: str, value: Any, kind: str, plain: Any) -> Any:
    if kind == "intarray" or (plain is not None and isinstance(value, list)):
        value = g.ints(value)
    elif kind == "scalar" and isinstance(value, Tensor):
        value = g.scalar(value)
    if plain is None:
        return value
    if value.const is None:
        g.refuse(f"its {name!r} must be constant, but is computed by the model")
    if plain in (int, float, bool):
        return plain(value.const.reshape(()))
    return [typing.get_args(plain)[0](item) for item in value.const.reshape(-1)]


@dataclass(frozen=True)
class LiftedRule(Rule):
    """A rule for real tensors, applied to each part of complex ones."""

    shape_only: bool = False

    def apply(self, op: Op, operands: Mapping[str, Any]) -> Any:
        if self.shape_only:
            return Rule.apply(self, op, {name: _part_of(value, "real") for name, value in operands.items()})
        return _paired(self._on_part(op, operands, "real"), self._on_part(op, operands, "imag"))

    def _on_part(self, op: Op, operands: Mapping[str, Any], part: str) -> Any:
        signature = canonical_signature(op.type)
        inputs = signature.inputs if signature else {}
        settings = {name for name, argument in inputs.items() if argument.kind in ("scalar", "intarray")} - _FILLERS
        attrs = {name: _part_of(value, part) if name in _FILLERS else value for name, value in op.attrs.items()}
        parts = {name: value if name in settings else _part_of(value, part) for name, value in operands.items()}
        return Rule.apply(self, replace(op, attrs=attrs), parts)


_FILLERS = {"pad_value", "padding_value", "value", "values"}  # numbers that become elements of the result


def _part_of(value: Any, part: str) -> Any:
    """Indices and masks serve both parts."""
    if isinstance(value, list):
        return [_part_of(item, part) for item in value]
    if isinstance(value, Tensor):
        return g.full_like(value, 0) if part == "imag" and dtypes.is_float(value.dtype) else value
    return getattr(value, part, value)


def _paired(real: Any, imag: Any) -> Any:
    if isinstance(real, list | tuple):
        return type(real)(map(_paired, real, imag))
    return real and Complex(real, imag)


_LIFTED: dict[str, bool] = {}
_RULES: dict[str, Rule] = {}
_COMPLEX_RULES: dict[str, Rule] = {}


def _register(table: dict[str, Rule], names: tuple[str, ...], **fields: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names:
            if name in table:
                raise ValueError(f"{name} has two rules")
            table[name] = Rule(function, **fields)
        return function

    return register


def rule(*names: str, ignore: tuple[str, ...] = (), on_host: bool = False) -> Callable[[Function], Function]:
    """Register the rule of these canonical ops. For a table row: `rule("add")(functools.partial(f, kind="Add"))`."""
    return _register(_RULES, names, ignore=ignore, on_host=on_host)


def complex_rule(*names: str, ignore: tuple[str, ...] = (), on_host: bool = False) -> Callable[[Function], Function]:
    """Register the rule that applies when any operand is a Complex."""
    return _register(_COMPLEX_RULES, names, ignore=ignore, on_host=on_host)


def lift_to_complex(names: list[str], *, shape_only: bool = False) -> None:
    """Let the rules of linear ops, or of ops that read only a shape, take complex operands."""
    _LIFTED.update(dict.fromkeys(names, shape_only))


@functools.cache
def _import_rules() -> None:
    ops = importlib.import_module("modelio.converters.onnx.ops")
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    for name in _LIFTED.keys() & _RULES.keys():
        real = _RULES[name]
        _COMPLEX_RULES.setdefault(name, LiftedRule(real.function, real.ignore, real.on_host, _LIFTED[name]))


def all_rules(is_complex: bool = False) -> dict[str, Rule]:
    _import_rules()
    return _COMPLEX_RULES if is_complex else _RULES
