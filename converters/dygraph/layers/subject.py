"""A Paddle layer, or a function of Paddle tensors, as the subject of a check."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.jit.dy2static.program_translator import ProgramTranslator

from modelio.converters.dygraph import nesting
from modelio.converters.dygraph.kinds import Suspect
from modelio.converters.dygraph.layers import callables, eager_hooks
from modelio.converters.dygraph.layers.capture import Conversion
from modelio.converters.dygraph.layers.entry import Entry
from modelio.converters.dygraph.layers.lines import Lines
from modelio.converters.dygraph.patching import patched
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.subject import Capture, Subject
from modelio.converters.dygraph.trail import Mark
from modelio.errors import ModelioError
from modelio.model import dtypes

_TO_NUMPY = paddle.Tensor.numpy  # taken before the hooks replace it
_MOST_ELEMENTS_HASHED = 4096


class LayerSubject(Subject):
    def __init__(self, model: Any, input_spec: Any) -> None:
        if not paddle.in_dynamic_mode():
            raise ModelioError("Paddle is in static mode; call paddle.disable_static() first")
        if input_spec is None:
            input_spec = callables.declared_spec(model)
        super().__init__(model, callables.forward_of(model), input_spec)
        self._needs_gradients = False
        self._layer_members = set(vars(paddle.nn.Layer())) - {"_parameters", "_buffers", "_sub_layers"}

    def can_fork(self) -> bool:
        # A device's context does not survive a fork.
        return super().can_fork() and paddle.get_device() == "cpu"

    def as_array(self, value: Any) -> np.ndarray | None:
        if not isinstance(value, paddle.Tensor) or not value._is_initialized():
            return np.zeros(value.shape, "float32") if isinstance(value, paddle.Tensor) and 0 in value.shape else None
        array = _TO_NUMPY(value)
        return array.view(dtypes.to_numpy("bfloat16")) if value.dtype == paddle.bfloat16 else array

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, paddle.Tensor)

    def call(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        if not self._needs_gradients:
            with contextlib.suppress(eager_hooks.NeedsGradients), eager_hooks.no_gradients():
                return self._leaves(list(map(_to_tensor, inputs)))
            self._needs_gradients = True
        tensors = list(map(_to_tensor, inputs))
        for tensor in tensors:
            tensor.stop_gradient = not tensor.is_floating_point()  # as for the inputs of a conversion
        with paddle.enable_grad():
            return self._leaves(tensors)

    def _leaves(self, tensors: list[Any]) -> list[Any]:
        return [leaf for _, leaf in nesting.flatten(self.signature.call(self.model, tensors), sort_keys=True)]

    @contextlib.contextmanager
    def _own_model(self) -> Iterator[None]:
        """Work on a copy where there is no child process to keep the user's layer as it was."""
        original, generator = self.model, paddle.get_rng_state()
        if os.getpid() == self.owner:
            self.model = copy.deepcopy(original)
        modes = [(part, part.training) for part in Entry(self.model).sublayers()]  # a function's layers are not copied
        try:
            yield
        finally:
            self.model = original
            for part, training in modes:
                part.training = training
            paddle.set_rng_state(generator)

    @contextlib.contextmanager
    def eager(self, report: Callable[[Suspect], None]) -> Iterator[None]:
        with (
            self._own_model(),
            patched(ProgramTranslator(), "enable_to_static", lambda _: False),
            eager_hooks.tensor_hooks(report),
            eager_hooks.eval_mode(Entry(self.model), self.definition, report),
        ):
            yield

    @contextlib.contextmanager
    def _conversion(self, folder: Path) -> Iterator[Conversion]:
        with self._own_model(), patched(ProgramTranslator(), "enable_to_static", lambda _: True), paddle.enable_grad():
            yield Conversion(self.model, self.signature, folder)

    def capture(self, folder: Path) -> Capture:
        with self._conversion(folder) as conversion:
            return conversion.save_model()

    def capture_trail(self, folder: Path, marks: Collection[Mark]) -> Capture:
        with self._conversion(folder) as conversion:
            return conversion.save_trail(marks)

    def locate(self, stack: Sequence[Place], folder: Path) -> Place | None:
        return Lines(folder).innermost(stack)

    def random_state(self) -> Hashable:
        # The next draw stands for the state, which Paddle 2.6 does not expose.
        state = paddle.get_rng_state()
        draw = _TO_NUMPY(paddle.rand([4])).tobytes()
        paddle.set_rng_state(state)
        return draw

    def tensor_version(self, value: Any) -> Hashable | None:
        if not isinstance(value, paddle.Tensor):
            return None
        if not value._is_initialized() or value._numel() > _MOST_ELEMENTS_HASHED:
            return tuple(value.shape), value.inplace_version, value.name
        return tuple(value.shape), hash(_TO_NUMPY(value).tobytes())

    def members(self, value: Any) -> Mapping[str, Any] | None:
        if not isinstance(value, paddle.nn.Layer):
            return None
        if type(value).__module__.startswith("paddle."):  # Paddle's own layers set attributes lazily
            return value._sub_layers
        own = {name: item for name, item in vars(value).items() if name not in self._layer_members}
        parts = [own.pop(name) for name in ("_parameters", "_buffers", "_sub_layers")]
        shared = [vars(kind) for kind in reversed(type(value).__mro__) if not kind.__module__.startswith("paddle.")]
        return {name: item for part in (*shared, own, *parts) for name, item in part.items()}

    def native_runner(self, path: Path) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
        def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            # A scope of its own for each run, since tensor arrays would keep the items of the last.
            with _static_mode(), paddle.static.scope_guard(paddle.static.Scope()):
                executor = paddle.static.Executor(paddle.CPUPlace())
                program, names, targets = paddle.static.load_inference_model(str(path.with_suffix("")), executor)
                feeds = {name: array for name, array in zip(self.signature.names, inputs) if name in names}
                return executor.run(program, feed=feeds, fetch_list=targets)

        return run


@contextlib.contextmanager
def _static_mode() -> Iterator[None]:
    paddle.enable_static()
    try:
        yield
    finally:
        paddle.disable_static()


def _to_tensor(array: np.ndarray) -> Any:
    return paddle.to_tensor(array.view("uint16") if array.dtype.name == "bfloat16" else array)
