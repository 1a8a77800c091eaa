"""Runs a segment as CUDA graphs, one for each set of input shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from modelio.errors import ModelioError, UnsupportedError
from modelio.infer.ort import cuda

_MAX_GRAPHS = 16
_NOT_CAPTURED = "-1"


class Replayer:
    """A graph keeps the addresses that it was captured with, those of its session's scratch memory and caches too.
    Another shape could free or overwrite these, so each graph has a session of its own; `start` makes one.

    ONNX Runtime keeps its graphs by thread, so one thread takes all the runs, in turn.
    """

    def __init__(self, first: Any, start: Callable[[], Any], gpu: int) -> None:
        for value, memory in zip(first.get_inputs(), first.get_input_memory_infos()):
            if _is_host(memory):
                raise UnsupportedError(
                    f"cuda_graph cannot be used: the host reads input {value.name!r}, and every replay would keep its "
                    "first value. Leave it off."
                )
        self._idle, self._start, self._gpu = [first], start, gpu
        self._graphs: dict[tuple[Any, ...], _CudaGraph] = {}
        self._thread = ThreadPoolExecutor(1, "modelio-cuda-graph", cuda.set_device, (gpu,))

    def run(self, feeds: Mapping[str, Any], on_device: bool) -> list[Any]:
        return self._thread.submit(self._run, feeds, on_device).result()

    def _run(self, feeds: Mapping[str, Any], on_device: bool) -> list[Any]:
        shapes = tuple(_shape(value) for value in feeds.values())
        if shapes not in self._graphs:
            if len(self._graphs) == _MAX_GRAPHS:
                raise ModelioError(f"cuda_graph suits fixed shapes, but more than {_MAX_GRAPHS} were fed.")
            self._idle = self._idle or [self._start()]
            self._graphs[shapes] = _CudaGraph(self._idle[0], feeds, self._gpu)
            self._idle = []  # only now, since a session that refused its shapes has captured nothing
        return self._graphs[shapes].run(feeds, on_device)


class _CudaGraph:
    def __init__(self, native: Any, feeds: Mapping[str, Any], gpu: int) -> None:
        self.native, self.gpu, self.binding = native, gpu, native.io_binding()
        self.buffers = {name: _like(value, gpu) for name, value in feeds.items()}
        for name, buffer in self.buffers.items():
            self.binding.bind_ortvalue_input(name, buffer)
        # A result that the host makes comes from sizes alone. It stays there, as a graph cannot hold a copy of it.
        for value, memory in zip(native.get_outputs(), native.get_output_memory_infos()):
            self.binding.bind_output(value.name, *(("cpu", 0) if _is_host(memory) else ("cuda", gpu)))
        # A first run, not captured, checks the sizes and allocates the results, whose addresses the graph then keeps.
        options = cuda.onnxruntime().RunOptions()
        options.add_run_config_entry("gpu_graph_id", _NOT_CAPTURED)
        self._load(feeds)
        native.run_with_iobinding(self.binding, options)

    def run(self, feeds: Mapping[str, Any], on_device: bool) -> list[Any]:
        self._load(feeds)
        self.native.run_with_iobinding(self.binding)
        self.binding.synchronize_outputs()
        results = self.binding.get_outputs()
        if not on_device:
            return [np.array(value.numpy(), copy=value.device_name() == "cpu" or None) for value in results]
        copies = [_like(value, self.gpu) for value in results]
        for copy, value in zip(copies, results):
            copy.update_inplace(value)
        self.binding.synchronize_outputs()
        return copies

    def _load(self, feeds: Mapping[str, Any]) -> None:
        """Whoever made a GPU feed, the copies and the graph all use different streams."""
        if not all(isinstance(value, np.ndarray) for value in feeds.values()):
            self.binding.synchronize_inputs()
        for name, value in feeds.items():
            self.buffers[name].update_inplace(value)
        self.binding.synchronize_inputs()


def _is_host(memory: Any) -> bool:
    return bool(memory.name != "Cuda")


def _shape(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, np.ndarray) else tuple(value.shape())


def _like(value: Any, gpu: int) -> Any:
    element = value.dtype.type if isinstance(value, np.ndarray) else value.element_type()
    return cuda.onnxruntime().OrtValue.ortvalue_from_shape_and_type(_shape(value), element, "cuda", gpu)
