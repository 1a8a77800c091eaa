"""The vocabulary of lowering rules: `from modelio.converters.onnx.ir import emit as g`.

Each function appends to the active builder. A `Size` is an int where it is known now, else a 0-D int64 tensor;
both support arithmetic, so that one formula serves fixed and dynamic shapes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence, Sized
from typing import Any, NoReturn, TypeAlias

import numpy as np

from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.folding import items_of
from modelio.converters.onnx.ir.graph import HOST_DOMAIN, OWN_DOMAIN, Graph, Node, Operand, Shape, Tensor
from modelio.converters.onnx.ir.type_inference import common_shape
from modelio.errors import UnsupportedError
from modelio.model import dtypes

Size: TypeAlias = int | Tensor
Sizes: TypeAlias = Tensor | Sequence[int | Tensor]
END = 2**63 - 1  # a slice bound past any size


def op(name: str, /, *inputs: Operand | None, **attrs: Any) -> Tensor:
    """Append an ONNX node (opset 21) and return its result. An attribute that is None is left out."""
    return active().op(name, *inputs, **attrs)


def ops(name: str, count: int, /, *inputs: Operand | None, **attrs: Any) -> list[Tensor]:
    return active().ops(name, count, *inputs, **attrs)


def const(value: Any, dtype: str | None = None) -> Tensor:
    return active().const(value, dtype)


def cast(x: Operand, dtype: str) -> Tensor:
    return active().cast(x, dtype) if isinstance(x, Tensor) else const(x, dtype)


def refuse(reason: str) -> NoReturn:
    """Give up on the op. The driver adds its name and variable."""
    raise UnsupportedError(reason)


def require_positive(**settings: float | Sequence[float]) -> None:
    for name, value in settings.items():
        if np.any(np.less_equal(value, 0)):
            refuse(f"{name}={value} is not positive")


def require_length(length: int, **settings: Sized) -> None:
    for name, value in settings.items():
        if len(value) != length:
            refuse(f"its {name} has {len(value)} entries, where it needs {length}")


def in_step(*lists: Collection[Any]) -> Iterator[tuple[Any, ...]]:
    """`zip`, for lists of the model's that must have one length."""
    if len(set(map(len, lists))) > 1:
        refuse(f"its lists must have one length, but have {', '.join(str(len(each)) for each in lists)} entries")
    return zip(*lists)


def warn(message: str) -> None:
    active().warn(message)


def axis_of(x: Tensor, axis: int, extra: int = 0) -> int:
    """An axis counted from the front; `extra` is the number of axes that the op adds."""
    rank = max(x.rank + extra, 1)
    if not -rank <= axis < rank:
        refuse(f"axis {axis} is out of range for a tensor of rank {x.rank}")
    return axis % rank


def axes_of(x: Tensor, axis: list[int] | None, reduce_all: bool = False) -> list[int]:
    """No axes means all of them."""
    if reduce_all or not axis or x.rank == 0:
        return list(range(x.rank))
    return sorted({axis_of(x, one) for one in axis})


def shape(x: Tensor, start: int | None = None, end: int | None = None) -> Tensor:
    return op("Shape", x, start=start or None, end=end)


def dim(x: Tensor, axis: int) -> Size:
    if x.shape is None:
        return gather(shape(x), axis)
    if not -x.rank <= axis < x.rank:
        refuse(f"axis {axis} is out of range for a tensor of rank {x.rank}")
    known = x.shape[axis]
    return gather(shape(x), axis % x.rank) if known is None else known


def dims(x: Tensor, rank: int | None = None, least: int = 0) -> list[Size]:
    """All sizes of a tensor, which must have `rank` axes, or at `least` so many."""
    if x.rank < least or rank not in (None, x.rank):
        refuse(f"an operand has {x.rank} axes, where it needs {f'at least {least}' if rank is None else rank}")
    return [dim(x, axis) for axis in range(x.rank)]


def product(sizes: Sequence[Size]) -> Size:
    fixed = functools.reduce(operator.mul, (size for size in sizes if not isinstance(size, Tensor)), 1)
    factors: list[Any] = [size for size in sizes if isinstance(size, Tensor)]
    if fixed != 1 or not factors:
        factors.append(fixed)
    return functools.reduce(operator.mul, factors)


def numel(x: Tensor) -> Size:
    return op("Size", x) if x.shape is None else product(dims(x))


def ints(sizes: Sizes) -> Tensor:
    """One int64 vector from a tensor, or from a list of ints, scalars and vectors."""
    if isinstance(sizes, Tensor):
        return cast(sizes if sizes.shape is not None and sizes.rank == 1 else reshape(sizes, [-1]), "int64")
    if not any(isinstance(size, Tensor) for size in sizes):
        return const(list(sizes), "int64")
    return concat([ints(size if isinstance(size, Tensor) else [size]) for size in sizes], 0)


def entries(vector: Tensor) -> list[Size]:
    """The inverse of `ints`, for a vector of known length."""
    known = items_of(vector)
    if known is None:
        refuse("the length of a list of sizes or axes is not known before the run")
    return [gather(ints(vector), n) if item is None else item for n, item in enumerate(known)]


def scalar(x: Operand, dtype: str | None = None) -> Tensor:
    """A number, or a tensor of one element, as a 0-D tensor."""
    if not isinstance(x, Tensor):
        return const(x, dtype)
    return cast(reshape(x, []), dtype or x.dtype)


def reshape(x: Tensor, sizes: Sizes) -> Tensor:
    """As in NumPy: -1 is inferred, and 0 is a size. -1 fails on an empty tensor if another size is 0."""
    target = ints(sizes)
    known = items_of(target)
    if known is not None and known == x.shape and None not in known:
        return x
    if known == (-1,) and x.shape is not None and x.rank == 1:
        return x
    if x.shape == () and known in ((-1,), (1,)):
        return unsqueeze(x, 0)
    may_be_zero = known is None or 0 in known or None in known
    return op("Reshape", x, target, allowzero=1 if may_be_zero else None)


def unsqueeze(x: Tensor, *axes: int) -> Tensor:
    return op("Unsqueeze", x, list(axes)) if axes else x


def squeeze(x: Tensor, *axes: int) -> Tensor:
    return op("Squeeze", x, list(axes)) if axes else x


def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    return x if list(perm) == sorted(perm) else op("Transpose", x, perm=list(perm))


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    perm = list(range(max(x.rank, 1)))
    perm.insert(axis_of(x, target), perm.pop(axis_of(x, source)))
    return transpose(x, perm)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else op("Concat", *parts, axis=axis)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def split(x: Tensor, sizes: Sequence[Size], axis: int) -> list[Tensor]:
    return [x] if len(sizes) == 1 else ops("Split", len(sizes), x, ints(sizes), axis=axis)


def narrow(x: Tensor, axis: int, start: Size, end: Size = END, step: Size = 1) -> Tensor:
    """x[start:end:step] along one axis."""
    return op("Slice", x, ints([start]), ints([end]), [axis], ints([step]))


def flip(x: Tensor, axis: int) -> Tensor:
    return narrow(x, axis, -1, -END, -1)


def gather(x: Tensor, indices: Operand, axis: int = 0) -> Tensor:
    return op("Gather", x, indices, axis=axis)


def pad(
    x: Tensor, widths: dict[int, tuple[Size, Size]], value: Operand | None = None, mode: str = "constant"
) -> Tensor:
    """`widths` maps an axis to the amounts before and after."""
    by_axis = {axis % max(x.rank, 1): pair for axis, pair in widths.items()}
    pads = [by_axis.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(x.rank)]
    return x if all(amount == 0 for amount in pads) else op("Pad", x, ints(pads), value, mode=mode)


def expand(x: Tensor, sizes: Sizes) -> Tensor:
    target = ints(sizes)
    return x if target.const is not None and items_of(target) == x.shape else op("Expand", x, target)


def full(sizes: Sizes, value: Operand, dtype: str) -> Tensor:
    return expand(scalar(value, dtype), sizes)


def full_like(x: Tensor, value: Operand, dtype: str | None = None) -> Tensor:
    return full(shape(x), value, dtype or x.dtype)


def arange(start: Size, end: Size | None = None, step: Size = 1, dtype: str = "int64") -> Tensor:
    """Whole numbers, counted exactly and then cast."""
    bounds = (0, start, step) if end is None else (start, end, step)
    return cast(op("Range", *(scalar(bound, "int64") for bound in bounds)), dtype)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return op("Where", condition, a, b)


def equal(a: Operand, b: Operand) -> Tensor:
    return op("Equal", a, b)


def maximum(a: Operand, b: Operand) -> Tensor:
    return op("Max", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return op("Min", a, b)


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    """The bounds may be tensors that broadcast."""
    return minimum(maximum(x, low), high)


def reduce(kind: str, x: Tensor, axes: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """`kind` is "Sum", "Max", "Min", "Mean" or "Prod". `axes=None` is all axes, and an empty list none."""
    listed = [axes] if isinstance(axes, int) else None if axes is None else list(axes)
    if listed == [] or x.shape == ():
        return x
    if listed and x.shape is not None:  # counted from the front, which no runtime misreads
        listed = sorted({axis_of(x, axis) for axis in listed})
    return op(f"Reduce{kind}", x, listed, keepdims=int(keepdim))


def any_(x: Tensor, axes: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    return reduce("Sum", cast(cast(x, "bool"), "float32"), axes, keepdim) > 0


def all_(x: Tensor, axes: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    return ~any_(~cast(x, "bool"), axes, keepdim)


def cumsum(x: Tensor, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return op("CumSum", x, axis, exclusive=int(exclusive), reverse=int(reverse))


def true_indices(mask: Tensor) -> Tensor:
    """The positions at which a 1-D mask is set."""
    return squeeze(op("NonZero", mask), 0)


def lowest(dtype: str) -> float:
    return -np.inf if dtypes.is_float(dtype) else 0 if dtype == "bool" else np.iinfo(dtype).min


def highest(dtype: str) -> float:
    return np.inf if dtypes.is_float(dtype) else 1 if dtype == "bool" else np.iinfo(dtype).max


def assume(x: Tensor, known: Sequence[Size | None]) -> Tensor:
    """Record a shape that is certain but that inference cannot see. Tensors among the sizes count as unknown."""
    sizes = tuple(None if isinstance(size, Tensor) else size for size in known)
    if x.shape is None or len(x.shape) == len(sizes):
        x.shape = tuple(new if old is None else old for old, new in zip(x.shape or sizes, sizes))
    return x


def alias(x: Tensor, lod: Sequence[Tensor] = ()) -> Tensor:
    """The same values as a tensor of its own, with the given offsets per level, or with none."""
    copy = Tensor(x.dtype, x.shape, x.const, is_sequence=x.is_sequence, items=x.items, lod=tuple(lod))
    return active().append(Node("Identity", [x], [copy], {}))[0]


def exactly(exact: Tensor, plain: Tensor, keeps: str) -> Tensor:
    """Paddle's result, and a cheaper one for a plain export, which gives up the corner case that `keeps` names."""
    if exact is plain or exact.const is not None or not active().keeps_corner_cases:
        return exact
    result = Tensor(exact.dtype, common_shape(exact.shape, plain.shape), items=exact.items)
    return active().append(Node("Exact", [exact, plain], [result], {"keeps": keeps}, domain=OWN_DOMAIN))[0]


def check(ok: Tensor, failure: str) -> None:
    """Fail the run with `failure` unless all of `ok` holds, whether or not any result depends on it."""
    _append_check(Node("Check", [cast(ok, "bool")], [], {}, domain=OWN_DOMAIN, failure=failure, is_assertion=True))


def guard(x: Tensor, ok: Tensor | bool, failure: str) -> Tensor:
    """Return x, but fail the run with `failure` unless all of `ok` holds. Use it where Paddle raises an error."""
    condition = cast(ok, "bool")
    if condition.const is not None and condition.const.all():
        return x
    checked = Tensor(x.dtype, x.shape)
    _append_check(Node("Guard", [x, condition], [checked], {}, domain=OWN_DOMAIN, failure=failure))
    return checked


def _append_check(node: Node) -> None:
    if active().keeps_corner_cases:
        active().append(node)
    else:
        expand_check(node)


def expand_check(node: Node) -> None:
    """Append the ONNX nodes of a Guard or Check. A Reshape fails alike on every device, as a bad index does not."""
    *guarded, ok = node.reads()
    size = ints([2 - cast(all_(ok), "int64")])
    probe = Node("Reshape", [const([0]), size], [Tensor("int64", (None,))], {}, failure=node.failure)
    probe.is_assertion = node.is_assertion
    (zeros,) = active().append(probe)
    for x in guarded:
        zero = reduce("Sum", zeros)
        if x.dtype == "int64":
            active().append(Node("Add", [x, zero], node.outputs, {}))
        else:
            active().append(Node("Reshape", [x, shape(x) + zero], node.outputs, {"allowzero": 1}))


def host(
    kernel: str, inputs: Sequence[Tensor], results: Sequence[tuple[str, Shape | None]], **attrs: Any
) -> list[Tensor]:
    """Leave a step that ONNX cannot express to a NumPy kernel of modelio.infer.runtime.host_kernels."""
    outputs = [Tensor(dtype, sizes) for dtype, sizes in results]
    return active().append(Node(kernel, list(inputs), outputs, attrs, domain=HOST_DOMAIN))


def branch(
    condition: Tensor, if_true: Callable[[], Sequence[Tensor]], if_false: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """Run one of two functions, which may use any tensor made so far."""
    condition = scalar(condition, "bool")
    if condition.const is not None:
        return list(if_true() if condition.const else if_false())
    arms = []
    for build in (if_true, if_false):
        with active().subgraph() as arm:
            arm.outputs = list(build())
        arms.append(arm)
    return if_node(condition, *arms)


def if_node(condition: Tensor, then_branch: Graph, else_branch: Graph) -> list[Tensor]:
    results = []
    for a, b in zip(then_branch.outputs, else_branch.outputs, strict=True):
        if a.dtype != b.dtype:
            refuse(f"one branch gives {a.dtype} where the other gives {b.dtype}")
        results.append(Tensor(a.dtype, common_shape(a.shape, b.shape), is_sequence=a.is_sequence))
    return active().append(Node("If", [condition], results, {"then_branch": then_branch, "else_branch": else_branch}))


def loop(
    count: Size | None,
    carried: Sequence[Tensor],
    body: Callable[..., Sequence[Tensor]],
    condition: Tensor | None = None,
) -> list[Tensor]:
    """Repeat `body(step, *carried)`, at most `count` times, and return the last carried values.

    The body returns the new carried values; with a `condition`, whether to go on comes before them. Whatever
    more it returns is stacked along a new first axis and follows in the result. Sizes that change are found by
    building the body again, so it must have no side effects.
    """
    shapes = [tensor.shape for tensor in carried]
    while True:
        with active().subgraph() as graph:
            state = [Tensor(t.dtype, known, is_sequence=t.is_sequence) for t, known in zip(carried, shapes)]
            graph.inputs = [Tensor("int64", ()), Tensor("bool", ()), *state]
            made = list(body(graph.inputs[0], *state))
            graph.outputs = [graph.inputs[1] if condition is None else scalar(made.pop(0), "bool"), *made]
        settled = [common_shape(known, tensor.shape) for known, tensor in zip(shapes, made)]
        if settled == shapes:
            break
        shapes = settled
    for before, after in zip(carried, made):
        if before.dtype != after.dtype:
            refuse(f"a loop variable changes from {before.dtype} to {after.dtype}")
    steps = count if isinstance(count, int) and condition is None else None
    results = [Tensor(t.dtype, t.shape, is_sequence=t.is_sequence) for t in state]
    results += [Tensor(t.dtype, None if t.shape is None else (steps, *t.shape)) for t in made[len(state) :]]
    limit = None if count is None else scalar(count, "int64")
    inputs = [limit, scalar(True if condition is None else condition, "bool"), *carried]
    return active().append(Node("Loop", inputs, results, {"body": graph}))
