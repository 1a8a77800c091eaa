"""Fix or free the dimensions of a model's inputs.

Exporting with a fixed size bakes it into reshapes. To find those, the model's shapes are worked out twice, with the
old sizes and with others, and each reshape that ignores the difference gets a new target.
"""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Mapping, Sequence
from fractions import Fraction

from modelio.converters.canonical.ir import Op, Value, constant
from modelio.converters.edit.reshape import editing
from modelio.converters.edit.reshape.targets import new_target
from modelio.converters.normalize import normalize
from modelio.converters.onnx.ir.graph import Shape
from modelio.converters.onnx.lowering.types import Types, infer_types
from modelio.errors import ModelioError, ModelioWarning, UnsupportedError, suggest
from modelio.model.program import Program

_Dims = dict[str, tuple[int, ...]]

# A freed size is tried at a multiple of the old one, which keeps it divisible by whatever divided that.
_BATCH_FACTOR = 7
_OTHER_FACTORS = (2, 3, 5)


def with_input_shapes(program: Program, shapes: Mapping[str, Sequence[int | None]]) -> Program:
    """Return a copy of a model whose inputs have new shapes, in which None or -1 is a free dimension."""
    old = {spec.name: spec.shape for spec in program.inputs}
    if shapeless := [name for name, shape in old.items() if shape is None]:
        raise ModelioError(f"Cannot change the input shapes: the model records none for {shapeless[0]!r}.")
    new = old | {name: _checked(name, dims, old) for name, dims in program.without_aliases(shapes).items()}
    model = program.copy()
    editing.set_input_shapes(model, new)
    trial = _trial_shapes(old, new)
    try:
        before = _Shapes(program, old)
    except UnsupportedError as error:
        if trial == old:
            return model  # only free sizes were fixed, which no op can mind
        raise ModelioError(f"Cannot check that the model works with other input sizes. {error}") from error
    try:
        tried = _retargeted(program, before, old, new)
        editing.set_reshape_targets(model, tried.targets)
        after = _Shapes(model, new)
    except UnsupportedError as error:
        asked = ", ".join(f"{name!r} {list(new[name])}" for name in shapes)
        example = f"With inputs of {', '.join(str(list(dims)) for dims in trial.values())}: " if trial != old else ""
        raise ModelioError(
            f"Cannot change the input shapes to {asked}. {example}{error} "
            "The old size is built into the model; export it again with the new shape."
        ) from error
    recorded = {}
    for key, shape in after.shapes.items():
        # Where the final shapes say nothing, a size that was the same in both trials holds.
        same = zip(before.shapes.get(key, ()), tried.shapes.get(key, ()))
        steady = [first if first == second else None for first, second in same]
        sizes = itertools.zip_longest(shape, steady if len(steady) == len(shape) else ())
        recorded[key] = tuple(next((size for size in pair if size is not None), -1) for pair in sizes)
    editing.set_recorded_shapes(model, recorded)
    editing.set_input_shapes(model, new)
    return model


def _checked(name: str, dims: Sequence[int | None], old: _Dims) -> tuple[int, ...]:
    if name not in old:
        hint = suggest(name, old) or f" Its inputs are {', '.join(map(repr, old))}."
        raise ModelioError(f"The model has no input {name!r}.{hint}")
    sizes = tuple(-1 if size is None else size for size in dims)
    if not all(hasattr(size, "__index__") and (size == -1 or 0 < size < 2**31) for size in sizes):
        raise ModelioError(f"The sizes of {name!r} must be positive, or -1 for a free one, not {list(dims)}.")
    if len(sizes) != len(old[name]):
        raise ModelioError(f"Input {name!r} has {len(old[name])} dimensions, {list(old[name])}, not {len(sizes)}.")
    return tuple(map(int, sizes))


def _retargeted(program: Program, before: _Shapes, old: _Dims, new: _Dims) -> _Shapes:
    larger, smaller = _trial_shapes(old, new), _trial_shapes(old, new, smaller=True)
    if larger == old:
        return before
    try:
        return _Retargeting(program, larger, before, old)
    except UnsupportedError:
        # A free size may have a limit, such as the length of a table of positions.
        if smaller != larger:
            with contextlib.suppress(UnsupportedError):
                return _Retargeting(program, smaller, before, old)
        raise


def _trial_shapes(old: _Dims, new: _Dims, *, smaller: bool = False) -> _Dims:
    """The old shapes with each changed size replaced: by the new one, or by an example where that is free."""
    factors: dict[tuple[int, int], int] = {}

    def size(axis: int, before: int, after: int) -> int:
        if before <= 0 or after > 0:
            return before if before <= 0 else after
        if smaller and before > 3:  # never down to 1, which would broadcast
            return before // 2 if before % 2 == 0 else before - 1
        if axis == 0:
            return before * _BATCH_FACTOR
        return before * factors.setdefault((axis, before), _OTHER_FACTORS[len(factors) % len(_OTHER_FACTORS)])

    return {name: tuple(size(axis, *pair) for axis, pair in enumerate(zip(old[name], new[name]))) for name in old}


class _Shapes:
    """The shape of every result of a model, and of each op's operands, for given input shapes."""

    def __init__(self, program: Program, dims: _Dims) -> None:
        self.operands: dict[object, tuple[Shape | None, Shape | None]] = {}
        self.targets: dict[tuple[int, int], list[int]] = {}  # new ones, by the reshape's block and index
        canonical = normalize(program)
        self.block = canonical.block
        types = infer_types(canonical, dims, self._before_op)
        made = [(0, value) for value in self.block.args]
        made += [(op.origin.block, value) for op in self.block.walk() for value in op.results()]
        self.shapes: dict[tuple[int, str], Shape] = {}  # by block and name
        for block, value in made:
            if value in types and (shape := types[value].shape) is not None:
                self.shapes[block, value.name] = shape

    def _before_op(self, op: Op, types: Types) -> None:
        x, target = op.inputs.get("x"), op.inputs.get("shape")
        if isinstance(x, Value) and x in types:
            wanted = types.get(target) if isinstance(target, Value) else None
            self.visit(op, types[x].shape, wanted.items if wanted else None)

    def visit(self, op: Op, shape: Shape | None, target: Shape | None) -> None:
        self.operands[op.type, op.origin] = shape, target


class _Retargeting(_Shapes):
    def __init__(self, program: Program, dims: _Dims, before: _Shapes, old: _Dims) -> None:
        self.before = before
        self.batch = {Fraction(dims[name][0], shape[0]) for name, shape in old.items() if shape and shape[0] > 0} - {1}
        super().__init__(program, dims)
        for op in self.block.walk():
            source = op.inputs.get("x") or op.inputs.get("input")
            if op.type.endswith(("_interp", "slice")) and op.results() and isinstance(source, Value):
                self._warn_if_fixed(op, source, (op.origin.block, op.results()[0].name))

    def visit(self, op: Op, shape: Shape | None, target: Shape | None) -> None:
        old_shape, old_target = self.before.operands.get((op.type, op.origin), (None, None))
        if shape is None or old_shape is None or shape == old_shape or len(shape) != len(old_shape):
            return
        changed = [axis for axis, size in enumerate(shape) if size != old_shape[axis]]
        if op.type == "reshape" and op.origin.op in ("reshape", "reshape2") and target and target == old_target:
            try:
                sizes = new_target(old_shape, shape, target, self.batch)
            except UnsupportedError as error:
                raise UnsupportedError(f"In {op.origin}, {error}.") from None
            if sizes is not None:
                op.inputs["shape"] = constant(sizes, "int64")
                self.targets[op.origin.block, op.origin.index] = sizes
        elif op.type == "expand" and target and old_target and len(target) >= len(shape):
            from_end = [axis - len(shape) for axis in changed]
            if any(target[axis] == old_target[axis] and (target[axis] or 0) > 0 for axis in from_end):
                raise UnsupportedError(f"The target {list(target)} of {op.origin} is fixed.")

    def _warn_if_fixed(self, op: Op, source: Value, key: tuple[int, str]) -> None:
        """A resize or slice to the old size may be meant, or may be the old size baked in."""
        was, now = (
            each.shapes.get((key[0], source.name)) or each.shapes.get((0, source.name)) for each in (self.before, self)
        )
        gave, gives = self.before.shapes.get(key), self.shapes.get(key)
        if was and now and gave and gives and len(was) == len(gave):
            fixed = [axis for axis in range(len(was)) if was[axis] != now[axis] and gave[axis] == gives[axis]]
            if any(op.type.endswith("_interp") or gave[axis] == was[axis] for axis in fixed):
                message = f"The result of {op.origin} keeps its size, whatever the input's. Check that it should."
                warnings.warn(message, ModelioWarning, stacklevel=2)
