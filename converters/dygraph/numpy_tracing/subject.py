"""A NumPy function as the subject of a check."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelio.converters.canonical.ir import Canonical, Value
from modelio.converters.canonical.pruning import prune
from modelio.converters.canonical.stages import after_stage
from modelio.converters.dygraph import nesting, source
from modelio.converters.dygraph.kinds import Suspect
from modelio.converters.dygraph.numpy_tracing.graph import Graph, Refusal, refuse
from modelio.converters.dygraph.numpy_tracing.interpreter import Interpreter
from modelio.converters.dygraph.numpy_tracing.tracer import Tracer, Unusable, emit, is_arraylike, is_traced, lift
from modelio.converters.dygraph.patching import patched
from modelio.converters.dygraph.spec import Signature
from modelio.converters.dygraph.subject import Capture, Subject
from modelio.converters.retarget.convert import from_canonical
from modelio.errors import InternalError, ModelioError
from modelio.formats import write_program
from modelio.model import dtypes


class FunctionSubject(Subject):
    is_numpy = True
    immune_to = frozenset(
        {
            "container-mutation",
            "dynamic-dim-as-int",
            "eager-short-circuit",
            "loop-semantics",
            "python-number-semantics",
            "unconverted-code",
        }
    )

    def __init__(self, function: Callable[..., Any], input_spec: Any) -> None:
        super().__init__(function, function, input_spec)

    def as_array(self, value: Any) -> np.ndarray | None:
        return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else None

    def call(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        return _leaves(self.signature.call(self.model, [array.copy() for array in inputs]))

    @contextlib.contextmanager
    def eager(self, report: Callable[[Suspect], None]) -> Iterator[None]:  # noqa: ARG002
        # NumPy leaves the order of ties open, and the graph keeps them in place.
        with np.errstate(all="ignore"), patched(np, "argsort", _stable):
            yield

    def capture(self, folder: Path) -> Capture:
        graph = Graph()
        try:
            write_program(
                from_canonical(trace(self.model, self.signature, graph), format="json"), folder / "model.json"
            )
        except Refusal as refusal:
            return Capture(failure=refusal.suspect)
        except ModelioError as error:
            return Capture(failure=Suspect("unsupported-call", source.raised_at(error), str(error)))
        except InternalError:
            raise
        except Exception as error:
            place = source.raised_at(error) or graph.statement
            return Capture(failure=Suspect("capture-failed", place, f"tracing failed: {source.describe(error)}"))
        return Capture(folder / "model.json", conditions=graph.conditions)


def _stable(argsort: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(argsort)
    def stable(a: Any, axis: int | None = -1, *_: Any, **__: Any) -> Any:
        return argsort(a, axis, kind="stable")

    return stable


def trace(function: Callable[..., Any], signature: Signature, graph: Graph) -> Canonical:
    """The canonical program of a function. The keys of a returned dict name the outputs."""
    block = graph.blocks[0]
    block.args = [Value(str(spec.name), spec.dtype, spec.dims) for spec in signature.specs]
    with graph.active():
        tracers = [Tracer(arg, dtypes.to_numpy(str(arg.dtype))) for arg in block.args]
        result = source.call_model(signature.call, functools.partial(Interpreter().call, function), tracers)
        graph.statement = source.definition_of(function)
        outputs = [_output(leaf) for leaf in _leaves(result) if leaf is not None]
        if not outputs:
            refuse("the function returns no array")
    block.results = [output.value for output in outputs]
    prune(block)
    names = [f"out{index}" for index in range(len(outputs))] if len(outputs) > 1 else ["out"]
    if isinstance(result, Mapping) and len(result) == len(outputs):
        names = list(map(str, result))
    elif dataclasses.is_dataclass(result):
        names = nesting.output_names([route for route, leaf in nesting.flatten(result) if leaf is not None], ())
        names = [name or "out" for name in names]
    names = [f"{name}_out" if name in signature.names else name for name in names]
    canonical = Canonical(block, names, graph.params, 3)
    after_stage("tracing", canonical)
    return canonical


def _leaves(result: object) -> list[Any]:
    return [leaf for _, leaf in nesting.flatten(result)]


def _output(leaf: Any) -> Tracer:
    if isinstance(leaf, Unusable):
        leaf.refuse("the result")
    if not is_arraylike(leaf):
        what = "list whose length depends on the input" if is_traced(leaf) else type(leaf).__name__
        refuse(f"a model returns arrays, not a {what}")
    x = lift(leaf)
    return emit("assign", [x], x.dtype, x.dims)
