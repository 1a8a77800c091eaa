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
import inspect
import keyword
import typing
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from modelio.converters.canonical.attributes import INERT, is_default
from modelio.converters.canonical.ir import Op
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Complex, Tensor
from modelio.converters.onnx.lowering.arguments import malformed_attribute, malformed_operand, options_of
from modelio.converters.onnx.lowering.lod_passage import Passage, Sequences
from modelio.model import dtypes
from modelio.registry import Function, Registry
from modelio.signatures import NO_DEFAULT, Signature, canonical_signature

_PLAIN = (int, float, bool, list[int], list[float])
_DENSE = (Tensor, Complex, list[Tensor], *_PLAIN)


@dataclass(frozen=True, slots=True)
class Parameter:
    """A parameter of a rule's function."""

    keyword: str  # its name there, as in `lambda_`
    required: bool
    options: tuple[Any, ...]  # the members of its annotation
    choices: tuple[Any, ...] | None
    plain: Any  # the Python type that an operand's constant value is wanted as, or None
    is_dense: bool  # whether it takes no tensor array or the like


def _parameter(declared: inspect.Parameter, annotation: Any) -> Parameter:
    options = options_of(annotation)
    given = [option for option in options if option is not type(None)]
    only = given[0] if len(given) == 1 else None
    return Parameter(
        keyword=declared.name,
        required=declared.default is declared.empty,
        options=options,
        choices=typing.get_args(only) if typing.get_origin(only) is Literal else None,
        plain=only if only in _PLAIN else None,
        is_dense=all(option in _DENSE for option in given),
    )


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    lod: Passage
    needs: Sequences | None = None
    ignore: tuple[str, ...] = ()
    on_host: bool = False  # it uses a NumPy kernel, so that it runs but does not export

    @functools.cached_property
    def parameters(self) -> dict[str, Parameter]:
        """By the name of the operand or attribute."""
        hints = typing.get_type_hints(getattr(self.function, "func", self.function))
        bound = getattr(self.function, "keywords", {})
        found = {}
        for name, declared in inspect.signature(self.function).parameters.items():
            if name not in bound:
                bare = name.removesuffix("_")
                found[bare if keyword.iskeyword(bare) else name] = _parameter(declared, hints.get(name, Any))
        return found

    def objection(self, op: Op) -> str | None:
        """Why the rule cannot take this op, as far as that shows without lowering it."""
        signature = canonical_signature(op.type)
        return (signature and self._malformed(op, signature)) or self._unimplemented(op, signature)

    def _malformed(self, op: Op, signature: Signature) -> str | None:
        for name, parameter in self.parameters.items():
            found = None
            if name in op.attrs:
                found = malformed_attribute(name, op.attrs[name], signature, parameter.options)
            elif name in signature.inputs:
                may_be_absent = not parameter.required or type(None) in parameter.options
                found = malformed_operand(op, name, signature, may_be_absent)
            if found:
                return found
        return None

    def _unimplemented(self, op: Op, signature: Signature | None) -> str | None:
        for name, value in (*op.inputs.items(), *op.attrs.items()):
            if name in self.parameters:
                choices = self.parameters[name].choices
                if choices and name in op.attrs and value not in choices:
                    return f"{name}={value!r:.60} is not implemented, only {', '.join(map(repr, choices))}"
            elif name in op.inputs:
                if value and name not in self.ignore:
                    return f"its operand {name!r} is not implemented"
            elif name not in self.ignore and (name not in INERT or (name == "is_test" and signature is None)):
                declared = signature and (signature.attrs.get(name) or signature.inputs.get(name))
                if value is not None and not is_default(value, declared.default if declared else NO_DEFAULT):
                    return f"its attribute {name}={value!r:.60} is not implemented"
        return None

    def apply(self, op: Op, operands: Mapping[str, Any]) -> Any:
        signature = canonical_signature(op.type)
        if objection := self._unimplemented(op, signature):
            g.refuse(objection)
        arguments = {}
        for name, parameter in self.parameters.items():
            if operands.get(name) is not None:
                kind = signature.inputs[name].kind if signature and name in signature.inputs else "tensor"
                arguments[parameter.keyword] = _operand(name, operands[name], kind, parameter)
            elif name in op.attrs:
                arguments[parameter.keyword] = op.attrs[name]
            elif parameter.required:
                if name not in operands and not (signature and name in signature.inputs):
                    g.refuse(f"its attribute {name!r} is missing")
                arguments[parameter.keyword] = None
        return self.function(**arguments)


def _operand(name: str, value: Any, kind: str, parameter: Parameter) -> Any:
    for item in value if isinstance(value, list) else [value]:
        if parameter.is_dense and not isinstance(item, (Tensor, Complex)):
            g.refuse(f"its operand {name!r} is not a dense tensor")
    plain = parameter.plain
    if kind == "intarray" or (plain is not None and isinstance(value, list)):
        value = g.ints(value)
    elif kind == "scalar" and isinstance(value, Tensor):
        value = g.scalar(value)
    if plain is None:
        return value
    if isinstance(value, Complex) or value.const is None:
        g.refuse(f"its {name!r} must be a real constant, but is computed by the model")
    if plain not in (int, float, bool):
        return [typing.get_args(plain)[0](item) for item in value.const.reshape(-1)]
    if value.const.size != 1:
        g.refuse(f"its {name!r} must be one number, but has {value.const.size}")
    return plain(value.const.reshape(()))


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


_PACKAGE = "modelio.converters.onnx.ops"
_RULES: Registry[Rule] = Registry("rule", _PACKAGE)
_COMPLEX_RULES: Registry[Rule] = Registry("rule for complex operands", _PACKAGE)
_LIFTED: Registry[bool] = Registry("rule for complex operands", _PACKAGE)  # whether the op reads only a shape
USER_RULES: dict[str, Rule] = {}  # these come first, and a user may replace one


def _adding(table: Registry[Rule], names: tuple[str, ...], **fields: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names:
            table.add(name, Rule(function, **fields))
        return function

    return register


def rule(
    *names: str, lod: Passage, needs: Sequences | None = None, ignore: tuple[str, ...] = (), on_host: bool = False
) -> Callable[[Function], Function]:
    """Register the rule of these canonical ops. `lod_passage` explains `lod` and `needs`.

    For a table row: `rule("add", lod="keeps")(functools.partial(f, kind="Add"))`.
    """
    return _adding(_RULES, names, lod=lod, needs=needs, ignore=ignore, on_host=on_host)


def complex_rule(*names: str, ignore: tuple[str, ...] = (), on_host: bool = False) -> Callable[[Function], Function]:
    """Register the rule that applies when any operand is a Complex, which has no LoD."""
    return _adding(_COMPLEX_RULES, names, lod="drops", ignore=ignore, on_host=on_host)


def lift_to_complex(names: list[str], *, shape_only: bool = False) -> None:
    """Let the rules of linear ops, or of ops that read only a shape, take complex operands."""
    for name in names:
        _LIFTED.add(name, shape_only)


@functools.cache
def _rules_with_lifted() -> dict[str, Rule]:
    lifted = {
        name: LiftedRule(_RULES[name].function, "drops", None, _RULES[name].ignore, _RULES[name].on_host, shape_only)
        for name, shape_only in _LIFTED.items()
    }
    return {**lifted, **_COMPLEX_RULES}


@functools.cache
def _built_in_rules() -> dict[str, Rule]:
    return dict(_RULES)


def all_rules(is_complex: bool = False) -> Mapping[str, Rule]:
    if is_complex:
        return _rules_with_lifted()
    return ChainMap(USER_RULES, _built_in_rules()) if USER_RULES else _built_in_rules()
