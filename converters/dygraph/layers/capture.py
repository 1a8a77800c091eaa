"""Convert a model with Paddle's own converter, and save it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import paddle
from paddle.jit.dy2static import convert_call_func, convert_operators

from modelio.converters.dygraph import source, trail
from modelio.converters.dygraph.layers import callables, failures
from modelio.converters.dygraph.layers.conversion_hooks import ConversionHooks
from modelio.converters.dygraph.layers.entry import Entry, is_graph_value, saved_outputs
from modelio.converters.dygraph.layers.lines import Lines
from modelio.converters.dygraph.patching import patched
from modelio.converters.dygraph.spec import Signature
from modelio.converters.dygraph.subject import Capture
from modelio.converters.dygraph.trail import Mark
from modelio.errors import InternalError


class Conversion:
    """One attempt, whose files go into `folder`."""

    def __init__(self, model: Any, signature: Signature, folder: Path) -> None:
        self._model, self._signature, self._folder = model, signature, folder
        self._order = signature.sorted_by_key()
        self._hooks = ConversionHooks(Lines(folder))
        self._capture = Capture(suspects=self._hooks.suspects, conditions=self._hooks.conditions)

    def save_model(self) -> Capture:
        def compute(inputs: list[Any]) -> list[Any]:
            outputs, self._capture.results = saved_outputs(self._call(inputs))
            return outputs

        return self._save(compute)

    def save_trail(self, marks: Collection[Mark]) -> Capture:
        copies: dict[Mark, Any] = {}

        def observe(moment: Mark, variables: Mapping[str, object], _statement: object) -> None:
            if self._hooks.depth:  # what a branch or loop computes cannot be an output
                return
            for mark, value in trail.marked(moment, variables):
                if mark in marks and _is_dense(value):
                    with contextlib.suppress(Exception):  # such a tensor is only left out of the trail
                        copies[mark] = paddle.assign(convert_operators.convert_load(value))

        def compute(inputs: list[Any]) -> list[Any]:
            with (
                patched(convert_call_func, "convert_to_static", trail.traced_by(None)),  # rewriting runs unwatched
                trail.Follower(self._hooks.lines.of_frame, observe).following(),
            ):
                self._call(inputs)
            self._capture.marks = list(copies)
            return list(copies.values())

        return self._save(compute)

    def _call(self, inputs: list[Any]) -> object:
        by_index = dict(zip(self._order, inputs))
        values = [by_index[index] for index in range(len(inputs))]
        return self._signature.call(callables.converted(self._model, self._folder), values)

    def _save(self, compute: Callable[[list[Any]], list[Any]]) -> Capture:
        specs = [self._signature.specs[index] for index in self._order]
        paddle_specs = [paddle.static.InputSpec(spec.dims, spec.dtype, spec.name) for spec in specs]
        entry, prefix = Entry(self._model, compute), self._folder / "model"
        entry.eval()
        with (
            self._hooks.lines.recording(),
            self._hooks.installed(),
            patched(convert_call_func, "convert_to_static", callables.tolerant),
            _unused_inputs_kept(paddle_specs),
        ):
            try:
                source.call_model(paddle.jit.save, entry, str(prefix), input_spec=[paddle_specs])
            except InternalError:
                raise
            except (Exception, SystemExit) as error:
                self._capture.failure = failures.suspect_of(error, self._hooks)
                self._capture.may_be_chance = failures.may_be_chance(error)
                return self._capture
        self._capture.path = next(path for path in map(prefix.with_suffix, (".json", ".pdmodel")) if path.exists())
        return self._capture


def _is_dense(value: Any) -> bool:
    if not is_graph_value(value):
        return False
    if isinstance(value, paddle.static.Variable):
        return "ARRAY" not in str(value.type)
    return value.is_dense_tensor_type()


@contextlib.contextmanager
def _unused_inputs_kept(specs: list[Any]) -> Iterator[None]:
    """Paddle refuses to save a model with an input that its outputs do not need."""

    def keep_in_pir(prune: Callable[..., None]) -> Callable[..., None]:
        return lambda program, inputs, outputs: prune(program, inputs, [*outputs, *inputs])

    def keep_in_desc(add_feeds: Callable[..., None]) -> Callable[..., None]:
        def declare_and_add_feeds(program: Any, *args: Any, **kwargs: Any) -> None:
            block = program.global_block()
            for spec in specs:
                if not block.has_var(spec.name):
                    block.create_var(name=spec.name, shape=spec.shape, dtype=spec.dtype, need_check_feed=True)
            add_feeds(program, *args, **kwargs)

        return declare_and_add_feeds

    if paddle.framework.use_pir_api():
        patch = patched(paddle.static.pir_io, "pir_prune_with_input", keep_in_pir)
    else:
        patch = patched(paddle.static.io, "prepend_feed_ops", keep_in_desc)
    with patch:
        yield
