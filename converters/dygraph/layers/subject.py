"""A Paddle layer, or a function of Paddle tensors, as the subject of a check."""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.jit.dy2static.program_translator import ProgramTranslator, StaticFunction

from modelio.converters.dygraph.kinds import Suspect
from modelio.converters.dygraph.layers import capture, hooks
from modelio.converters.dygraph.patching import patched
from modelio.converters.dygraph.source import Place
from modelio.converters.dygraph.subject import Capture, Subject
from modelio.errors import ModelioError
from modelio.model import dtypes

_TO_NUMPY = paddle.Tensor.numpy  # taken before the hooks replace it
_MOST_ELEMENTS_HASHED = 4096


class LayerSubject(Subject):
    def __init__(self, model: Any, input_spec: Any) -> None:
        if not paddle.in_dynamic_mode():
            raise ModelioError("Paddle is in static mode; call paddle.disable_static() first")
        self._function = _undecorated(model.forward if isinstance(model, paddle.nn.Layer) else model)
        super().__init__(model, self._function, input_spec)
        self._layer_members = set(vars(paddle.nn.Layer())) - {"_parameters", "_buffers", "_sub_layers"}

    def can_fork(self) -> bool:
        # A device's context does not survive a fork.
        return super().can_fork() and paddle.get_device() == "cpu"

    def as_array(self, value: Any) -> np.ndarray | None:
        if not isinstance(value, paddle.Tensor) or not value._is_initialized():
            return np.zeros(value.shape, "float32") if isinstance(value, paddle.Tensor) and 0 in value.shape else None
        array = _TO_NUMPY(value)
        return array.view(dtypes.to_numpy("bfloat16")) if value.dtype == paddle.bfloat16 else array

    def call(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        return paddle.utils.flatten(self.model(*self.signature.arguments(list(map(_to_tensor, inputs)))))

    @contextlib.contextmanager
    def _own_model(self) -> Iterator[None]:
        """Work on a copy where there is no child process to keep the user's layer as it was."""
        original, generator = self.model, paddle.get_rng_state()
        if os.getpid() == self.owner:
            self.model = copy.deepcopy(original)
        modes = [(part, part.training) for part in self._as_layer().sublayers()]  # a function's layers are not copied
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
            paddle.no_grad(),
            hooks.tensor_hooks(report),
            hooks.eval_mode(self._as_layer(), self.definition, report),
        ):
            yield

    def _as_layer(self) -> Any:
        """The layer itself; for a function or method, a new one that holds the layers which it names."""
        if isinstance(self.model, paddle.nn.Layer):
            return self.model
        function, holder = _undecorated(self.model), paddle.nn.Layer()
        named = [getattr(function, "__self__", None)]
        if inspect.isfunction(function):
            outer = inspect.getclosurevars(function)
            named += [*outer.nonlocals.values(), *outer.globals.values()]
        for index, part in enumerate(named):
            if isinstance(part, paddle.nn.Layer):
                holder.add_sublayer(f"part{index}", part)
        holder.forward = function
        return holder

    def capture(self, folder: Path) -> Capture:
        specs = [paddle.static.InputSpec(spec.dims, spec.dtype, spec.name) for spec in self.signature.specs]
        with self._own_model(), patched(ProgramTranslator(), "enable_to_static", lambda _: True):
            layer = self._as_layer()
            layer.eval()
            if isinstance(layer.forward, StaticFunction):  # it would impose its own input spec
                layer.forward = _undecorated(layer.forward)
            return capture.capture(layer, self._function, self.signature.arguments(specs), folder)

    def locate(self, stack: Sequence[Place], folder: Path) -> Place | None:
        return capture.locate(stack, folder)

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


def _undecorated(function: Any) -> Any:
    return function.dygraph_function if isinstance(function, StaticFunction) else function


def _to_tensor(array: np.ndarray) -> Any:
    return paddle.to_tensor(array.view("uint16") if array.dtype.name == "bfloat16" else array)
