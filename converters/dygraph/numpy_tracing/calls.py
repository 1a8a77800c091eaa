"""Calls that NumPy's dispatch does not see: builtins, `math`, array constructors, and loaded models."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelio.converters.canonical.ir import Op, Origin
from modelio.converters.dygraph.numpy_tracing import elementwise, reductions, shapes  # noqa: F401 (they fill RULES)
from modelio.converters.dygraph.numpy_tracing.control import truth
from modelio.converters.dygraph.numpy_tracing.graph import current, refuse
from modelio.converters.dygraph.numpy_tracing.rows import Rows
from modelio.converters.dygraph.numpy_tracing.tracer import (
    RULES,
    Tracer,
    call_rule,
    cast,
    implements,
    is_traced,
    lift,
    use,
    weakly,
)
from modelio.converters.normalize import normalize
from modelio.model.program import Program


@dataclass
class Trips:
    """What a `for` goes over, when the input decides how many items there are."""

    __traced__ = True
    count: Any
    item: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        refuse("only a `for` statement can go over a number of items that depends on the input", "dynamic-dim-as-int")


def trips(iterable: Any) -> Trips | None:
    """None where Python itself can do the iteration."""
    if isinstance(iterable, Rows):
        iterable = iterable.stacked()
    if isinstance(iterable, Tracer) and iterable.ndim and iterable.dims[0] < 0:
        return Trips(iterable.dim(0), iterable.__getitem__)
    return iterable if isinstance(iterable, Trips) else None


def traced_range(*bounds: Any) -> Trips:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    start, stop, step = (weakly(item) if isinstance(item, Tracer) else int(item) for item in (start, stop, step))
    return Trips(-((start - stop) // step), lambda index: start + index * step)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    source = trips(iterable)
    return enumerate(iterable, start) if source is None else Trips(source.count, lambda k: (k + start, source.item(k)))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    if not any(map(trips, iterables)):
        return zip(*iterables, strict=strict)
    sources = [trips(item) or Trips(len(item), lift(item).__getitem__) for item in iterables]
    count = _extreme(min, np.minimum)([source.count for source in sources])
    return Trips(count, lambda index: tuple(source.item(index) for source in sources))


def _reversed(iterable: Any) -> Any:
    source = trips(iterable)
    return reversed(iterable) if source is None else Trips(source.count, lambda k: source.item(source.count - 1 - k))


def _len(value: Any) -> Any:
    if isinstance(value, Rows):
        return value.count
    return value.dim(0) if isinstance(value, Tracer) and value.ndim else len(value)


def _extreme(builtin: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    def rule(*values: Any, **options: Any) -> Any:
        if options:
            return builtin(*values, **options)
        if len(values) == 1 and isinstance(values[0], Tracer | Rows):
            return ufunc.reduce(lift(values[0]))
        items = list(values[0] if len(values) == 1 else values)
        if not is_traced(items):
            return builtin(items)
        result = functools.reduce(ufunc, map(lift, items))
        return weakly(result) if all(lift(item).weak for item in items) else result

    return rule


def _logical(builtin: Callable[..., Any], combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def rule(values: Any) -> Any:
        if isinstance(values, Tracer | Rows):
            return getattr(lift(values), builtin.__name__)().item()
        return functools.reduce(combine, map(truth, values), builtin(()))

    return rule


def _sum(values: Any, start: Any = 0) -> Any:
    return start + lift(values).sum(axis=0) if isinstance(values, Tracer | Rows) else sum(values, start)


def _isinstance(value: Any, kinds: Any) -> bool:
    if not isinstance(value, Tracer | Rows):
        return isinstance(value, kinds)
    sample: Any = [] if isinstance(value, Rows) else np.zeros((), value.dtype)
    return isinstance(sample.item() if getattr(value, "weak", False) else sample, kinds)


def _python_number(function: Callable[[Tracer], Any], dtype: str) -> Callable[..., Tracer]:
    return lambda *values: weakly(cast(function(*(cast(value, "float64") for value in values)).reshape(()), dtype))


_BUILTINS: dict[Any, Callable[..., Any]] = {
    len: _len,
    range: traced_range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    max: _extreme(max, np.maximum),
    min: _extreme(min, np.minimum),
    all: _logical(all, operator.and_),
    any: _logical(any, operator.or_),
    sum: _sum,
    isinstance: _isinstance,
    bool: truth,
    int: lambda value: cast(value, "int64").item(),
    float: lambda value: cast(value, "float64").item(),
    math.floor: _python_number(np.floor, "int64"),
    math.ceil: _python_number(np.ceil, "int64"),
    math.isnan: _python_number(np.isnan, "bool"),
    math.isfinite: _python_number(np.isfinite, "bool"),
}
_MATH = "sqrt exp log log2 log10 log1p sin cos tan tanh fabs hypot pow atan2 atan asin acos"
_BUILTINS |= {getattr(math, name): _python_number(getattr(np, name), "float64") for name in _MATH.split()}
_TAKE_GENERATORS = (max, min, all, any)


def replacement(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any] | None:
    """What to call in place of a function that would not hand traced arguments to us."""
    if any(function is builtin for builtin in _TAKE_GENERATORS):
        return _BUILTINS[function]
    if not is_traced([args, kwargs]):
        return None
    owner: Any = getattr(function, "__self__", None)
    if isinstance(owner, np.ndarray):
        return getattr(lift(owner), function.__name__)
    if isinstance(function, type) and issubclass(function, np.generic):
        return lambda value: lift(value).astype(function)
    if type(owner).__name__ == "Predictor" and function.__name__ == "run":
        return lambda feeds, fetch=None: inline(owner.program, feeds, fetch or [spec.name for spec in owner.outputs])
    try:
        return functools.partial(call_rule, function) if function in RULES else _BUILTINS.get(function)
    except TypeError:  # not hashable
        return None


@implements("program")
def inline(program: Program, feeds: dict[str, Any], fetch: list[str] | None = None) -> list[Tracer]:
    """Copy a loaded model's ops into the graph."""
    graph, canonical = current(), normalize(program, fetch)
    if program not in graph.programs:
        graph.programs.append(program)
    prefix = f"model{graph.programs.index(program)}."
    for arg in canonical.block.args:
        if arg.lod_level:
            refuse(f"the model's input {arg.name!r} is a sequence, which NumPy cannot give it")
        x = cast(feeds[arg.name], arg.dtype)
        graph.add(Op("assign", {"x": use(x)}, {"out": arg}, {}, Origin("assign")))
    ops = list(canonical.block.walk())
    yielded = [value for op in ops for block in op.blocks for value in (*block.args, *block.results)]
    used = [value for op in ops for value in (*op.operands(), *op.results())]
    for value in {*used, *yielded, *canonical.block.args, *canonical.block.results}:
        value.name = ""
        if value.param is not None:
            graph.params[prefix + value.param] = canonical.params[value.param]
            value.name = value.param = prefix + value.param
    for op in canonical.block.ops:
        graph.add(op)
    declared = {spec.name: spec for spec in program.outputs}
    for name, value in zip(canonical.output_names, canonical.block.results):
        if name in declared and (value.shape is None or value.dtype is None):
            value.shape, value.dtype = declared[name].shape, declared[name].dtype
        if value.shape is None or value.dtype is None:
            refuse(f"the model does not record the shape of its output {name!r}")
    return [Tracer(value, value.dtype) for value in canonical.block.results]
