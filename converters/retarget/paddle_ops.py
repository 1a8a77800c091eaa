"""Paddle's own ops as nodes of an ONNX graph: `from modelio.converters.retarget import paddle_ops as pd`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Protocol, Self, TypeAlias, cast

from modelio.converters.canonical.emit import make_op
from modelio.converters.canonical.ir import Op, Origin, Slot, Value
from modelio.converters.normalize import older_kernels
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder, active
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.lowering.rules import all_rules
from modelio.model import dtypes
from modelio.model.releases import Release
from modelio.signatures import canonical_signature

DOMAIN = "paddle"  # of a node whose attribute "op" is a canonical op with stand-ins for its operands and results
Slots: TypeAlias = Mapping[str, Any]  # a Tensor, a list of them or None

COMPARISONS = frozenset("equal not_equal less_than less_equal greater_than greater_equal".split())
ON_ARRAYS = frozenset("create_array array_write array_read array_length array_to_tensor".split())
_ONE_SIDED = COMPARISONS | {"elementwise_pow", "remainder", "trunc_divide"}
_TAKE_INT64 = ("arange", "array_read", "array_write")  # other ops of 1.x want int32 settings
_INT32_OPERANDS = (("linspace", "number"), ("logspace", "num"), ("unpool", "indices"), ("unpool3d", "indices"))
_INT32_MAX = 2**31 - 1
_AXIS_FROM_FRONT = ("split", "split_with_num", "gather")  # their kernels misread a negative axis
_INDEX_OPERANDS = ("index", "indices", "condition", "out_size", "boxes_num")
_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16"), ("int32", "int64", "float32")),
    **dict.fromkeys(("float16", "bfloat16"), ("float32",)),
    "int32": ("int64", "float64"),
    "int64": ("float64",),
}


class PaddleRelease(Protocol):
    release: Release
    generation: int
    name: str

    def accepts(self, op: Op, needed: Collection[Value]) -> bool:
        """Whether one op of the target, with a kernel for these dtypes, gives the `needed` results."""


class PaddleBuilder(Builder):
    """What is computed from weights stays a node, although its value is known, so that the weights are kept."""

    def __init__(self, target: PaddleRelease, from_weights: set[Tensor]) -> None:
        super().__init__()
        self.target, self.from_weights = target, from_weights

    def __enter__(self) -> Self:
        super().__enter__()
        return self

    def is_weight(self, x: Tensor | None) -> bool:
        if x is None or x.const is None:
            return False
        return x in self.from_weights or (x.is_param and dtypes.is_float(x.dtype))

    def _known_value(self, op: str, inputs: list[Tensor | None], attrs: dict[str, Any], result: Tensor) -> Any:
        value = super()._known_value(op, inputs, attrs, result)
        if value is None or op in ("Shape", "Size") or not any(map(self.is_weight, inputs)):
            return value
        result.const = self.const(value).const
        self.from_weights.add(result)
        return None


def builder() -> PaddleBuilder:
    return cast(PaddleBuilder, active())


def generation() -> int:
    return builder().target.generation


def has_older(what: str) -> bool:
    """Whether the target still has an older behaviour: see `older_kernels.CHANGED_IN`."""
    return older_kernels.has_older(what, builder().target.release)


def flat(slots: Slots) -> list[Any]:
    return [item for slot in slots.values() for item in (slot if isinstance(slot, list) else [slot]) if item]


def mapped(slots: Slots, function: Any) -> dict[str, Any]:
    return {
        name: [function(item) for item in slot] if isinstance(slot, list) else slot and function(slot)
        for name, slot in slots.items()
    }


def described(x: Tensor) -> Value:
    shape = None if x.shape is None else tuple(-1 if size is None else size for size in x.shape)
    return Value("", x.dtype, shape, "array" if x.is_sequence else "tensor")


def is_setting(op_type: str, name: str) -> bool:
    """Whether an operand is a number or a list of them, which older generations hold in an attribute."""
    signature = canonical_signature(op_type)
    return bool(signature and name in signature.inputs and signature.inputs[name].kind in ("scalar", "intarray"))


def key_dtype(op: Op) -> str:
    """The dtype that Paddle chooses the op's kernel by."""
    data = flat({name: slot for name, slot in op.inputs.items() if not is_setting(op.type, name)})
    if op.type in ("full_with_tensor", "full_like", "full_batch_size_like") or not data:
        data = op.results()
    if op.type == "where":
        data = data[1:]  # not the condition
    kinds = [value.dtype or "" for value in data]
    return next((kind for kind in kinds if "float" in kind or "complex" in kind), kinds[0] if kinds else "bool")


def _as_int32(x: Tensor, name: str) -> Tensor:
    if x.dtype != "int64":
        return x
    return g.cast(g.clip(x, -_INT32_MAX, _INT32_MAX) if name in ("starts", "ends") else x, "int32")


def _never_empty(x: Tensor, axes: Tensor) -> Tensor:
    """Older generations cannot add up nothing, so a summed axis of unknown length gets one more zero."""
    if x.shape is not None and axes.const is not None:
        for axis in axes.const.tolist() or range(x.rank):
            if x.rank and not x.dims[axis]:
                sizes = g.dims(x)
                sizes[axis] = 1
                x = g.op("Concat", x, g.full(sizes, 0, x.dtype), axis=axis % x.rank)
    return x


def _stretched(x: Tensor, y: Tensor, op_type: str) -> Tensor:
    """1.x gives a comparison the shape of x, and swaps other ops' operands where x has fewer axes."""
    if op_type not in COMPARISONS:
        return g.unsqueeze(x, *range(y.rank - x.rank))
    fits = y.rank <= x.rank and all(m == 1 or (n or 1) > 1 for n, m in zip(x.dims[::-1], y.dims[::-1]))
    return x if fits or x is y else x + g.full_like(y, 0, x.dtype)


def _operand_forms(op_type: str, operands: Slots) -> Iterator[dict[str, Any]]:
    """The operands with each list of integers as one vector, and then, for ProgramDesc, as single entries."""
    signature, era = canonical_signature(op_type), generation()
    form, vectors = dict(operands), []
    for name, slot in operands.items():
        if slot and is_setting(op_type, name):
            assert signature
            if signature.inputs[name].kind == "intarray":
                slot = g.ints(slot) if isinstance(slot, list) or slot.const is not None or slot.rank != 1 else slot
                if slot.const is None and None not in slot.dims:
                    vectors.append(name)
            if slot.const is not None and name == "axis" and op_type in _AXIS_FROM_FRONT:
                form[name] = g.const(g.axis_of(operands["x"], int(slot.const.item())))
            elif slot.const is not None:
                form[name] = g.const(slot.const)
            else:
                form[name] = _as_int32(slot, name) if era == 1 and op_type not in _TAKE_INT64 else slot
        elif slot and era < 3 and (op_type, name) in _INT32_OPERANDS:
            form[name] = g.cast(slot, "int32")
        elif slot and name in ("out_size", "size_tensor"):
            form |= mapped({name: slot}, lambda x: g.cast(g.reshape(x, [-1]), "int32"))
    if op_type == "sum" and era < 3:
        form["x"] = _never_empty(form["x"], form["axis"])
    if era == 1 and op_type in _ONE_SIDED:
        form["x"] = _stretched(form["x"], form["y"], op_type)
    yield form
    if vectors and era < 3:
        split = {name: [g.cast(g.ints([n]), form[name].dtype) for n in g.entries(form[name])] for name in vectors}
        yield form | split


def place(op_type: str, operands: Slots, attrs: Mapping[str, Any], results: Slots, needed: Collection[Any]) -> bool:
    """Append the op, with these new tensors as its results, if the target has it."""
    for form in _operand_forms(op_type, operands):
        inputs: dict[str, Slot] = mapped(form, described)
        for name, slot in inputs.items():
            if isinstance(slot, Value) and is_setting(op_type, name):
                slot.const = form[name].const
        op = Op(op_type, inputs, mapped(results, described), dict(attrs), builder().origin or Origin(op_type))
        wanted = [value for value, tensor in zip(op.results(), flat(results)) if tensor in needed]
        if builder().target.accepts(op, wanted):
            node = Node(op_type, flat(form), flat(results), {"op": op}, domain=DOMAIN, is_assertion=not results)
            builder().append(node)
            return True
    return False


def _split_arguments(op_type: str, arguments: Mapping[str, Any]) -> tuple[Op, dict[str, Any]]:
    """The op with its defaults, and its operands as tensors."""
    signature = canonical_signature(op_type)
    assert signature, op_type
    tensors = {n: v for n, v in arguments.items() if n in signature.inputs and any(map(_is_tensor, flat({n: v})))}
    op = make_op(op_type, {n: v for n, v in arguments.items() if n not in tensors}, {}, Origin(op_type))
    return op, mapped(op.inputs, lambda value: g.const(value.const)) | tensors


def _is_tensor(item: Any) -> bool:
    return isinstance(item, Tensor)


def typed(op_type: str, result: Tensor, /, **arguments: Any) -> Tensor:
    """Append an op on arrays or complex numbers, whose first result's type the caller gives."""
    op, operands = _split_arguments(op_type, arguments)
    signature = canonical_signature(op_type)
    assert signature
    if not place(op_type, operands, op.attrs, {next(iter(signature.outputs)): result}, [result]):
        g.refuse(f"{builder().target.name} has no {op_type} for {result.dtype}")
    return result


def with_lod_of(x: Tensor, source: Tensor) -> Tensor:
    unread = [0] if generation() == 3 else []  # 3.x insists on a list beside the tensor
    return typed("lod_reset", Tensor(x.dtype, x.shape), x=x, y=source, target_lod=unread)


def with_offsets(x: Tensor, offsets: Tensor) -> Tensor:
    """x as a LoD tensor. Of a source that has no LoD, lod_reset takes the values."""
    return with_lod_of(x, g.cast(offsets, "int32"))


def _inferred(op: Op, operands: Slots) -> dict[str, Any]:
    """New tensors of the types that the op's rule gives."""
    signature, known = canonical_signature(op.type), dict(builder().warnings)
    assert signature
    with builder().subgraph():
        made = all_rules()[op.type].apply(op, operands)
    builder().warnings = known
    results = dict(zip(signature.outputs, made if isinstance(made, tuple) else (made,)))
    return mapped(results, lambda x: Tensor(x.dtype, x.shape, items=x.items))


def attempt_all(op_type: str, count: int, /, **arguments: Any) -> list[Tensor]:
    """Append an op and return its first `count` results, or none if the target lacks it.

    A dtype that has no kernel is computed in a wider one.
    """
    op, operands = _split_arguments(op_type, arguments)
    results = _inferred(op, operands)
    wanted = flat(results)[:count]
    if place(op_type, operands, op.attrs, results, wanted):
        return wanted
    data = [n for n, slot in operands.items() if slot and not is_setting(op_type, n) and n not in _INDEX_OPERANDS]
    narrow = flat({name: operands[name] for name in data})[0].dtype if data else ""
    for wide in _WIDER.get(narrow, ()) if op_type != "cast" else ():
        if op_type.startswith("bitwise") and dtypes.is_float(wide):
            break
        chosen = {name: operands[name] for name in data}
        widened = operands | mapped(chosen, lambda x, wide=wide: g.cast(x, wide) if x.dtype == narrow else x)
        if op.attrs.get("dtype") and op_type == "sum":
            op.attrs["dtype"] = wide
        results = _inferred(op, widened)
        if place(op_type, widened, op.attrs, results, flat(results)[:count]):
            return [g.cast(result, like.dtype) for result, like in zip(flat(results), wanted)]
    return []


def attempt(op_type: str, /, **arguments: Any) -> Tensor | None:
    return next(iter(attempt_all(op_type, 1, **arguments)), None)


def ops(op_type: str, count: int, /, **arguments: Any) -> list[Tensor]:
    if results := attempt_all(op_type, count, **arguments):
        return results
    first = next(filter(_is_tensor, flat(arguments)), None)
    shown = f" for a {first.dtype} tensor of shape {first.shape}" if first else ""
    g.refuse(f"it would take a {op_type} that {builder().target.name} does not have{shown}")


def op(op_type: str, /, **arguments: Any) -> Tensor:
    return ops(op_type, 1, **arguments)[0]
