"""Paddle's predictor, over modelio's."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from modelio import forking
from modelio.errors import ModelioError, ModelioWarning, suggest
from modelio.formats import open_model
from modelio.formats.reading import Unparsed
from modelio.infer import predictor as native
from modelio.infer.dropin.config import Config, PrecisionType
from modelio.infer.dropin.tensors import PaddleTensor, Result, Tensor, lod_of
from modelio.infer.ort.providers import choose_gpu
from modelio.model.lod import LoDTensor
from modelio.model.program import Program


class _Engine:
    """What a predictor and its clones share."""

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise ModelioError(f"Expected a modelio.inference.Config, not {type(config).__name__}.")
        self._options = _options(config)
        self._lock = forking.Lock()
        with _opened(config) as model:
            try:
                self.model = native.Predictor(model, **self._options)
            except ModelioError as error:
                if not self._options.pop("tensorrt", False):
                    raise
                self.model = native.Predictor(model, **self._options)
                warnings.warn(f"Running without TensorRT: {error}", ModelioWarning, stacklevel=4)
        self._shapes = {spec.name: spec.shape for spec in self.model.inputs}

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        if any(self._freed(name, value) for name, value in feeds.items()):
            self._free_sizes(feeds)
        return self.model.run(feeds)

    def _freed(self, name: str, value: Any) -> tuple[int, ...] | None:
        """The input's shape with the sizes freed that a value contradicts; None if there are none."""
        declared, given = self._shapes.get(name) or (), value.shape
        if len(declared) != len(given) or all(size in (-1, fed) for size, fed in zip(declared, given)):
            return None
        return tuple(size if size == fed else -1 for size, fed in zip(declared, given))

    def _free_sizes(self, feeds: Mapping[str, Any]) -> None:
        """Paddle never holds a feed against its declared sizes, and scripts rely on that."""
        from modelio.converters.edit.reshape import editing

        with forking.postponed, self._lock():
            shapes = self._shapes | {name: new for name, value in feeds.items() if (new := self._freed(name, value))}
            program = self.model.program
            editing.set_input_shapes(program, shapes)
            self.model = native.Predictor(program, **self._options)
            self._shapes = shapes


@contextmanager
def _opened(config: Config) -> Iterator[Program | Unparsed]:
    first, second = config.prog_file() or config.model_dir(), config.params_file()
    if config.model_from_memory():
        program, params = config._values["buffers"]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "model.json" if program[:1] == b"{" else "model.pdmodel")
            path.write_bytes(program)
            if params:
                path.with_suffix(".pdiparams").write_bytes(params)
            yield open_model(path)
    elif not first:
        raise ModelioError("The Config names no model. Pass its files to Config(...) or set_model(...).")
    elif second and os.path.isdir(first) and not os.path.isfile(second):
        yield open_model(os.path.join(first, second))  # a folder and a prefix
    else:
        yield open_model(first, second or None)


def _options(config: Config) -> dict[str, Any]:
    # Scripts often ask for ten threads whatever the machine, and spare ones only get in the way.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    options = {"device": "cpu", "threads": min(max(config.cpu_math_library_num_threads(), 1), cores)}
    if not config.use_gpu():
        return options
    device = f"cuda:{config.gpu_device_id()}"
    try:
        choose_gpu(device)
    except ModelioError as error:
        warnings.warn(f"Running on the CPU. {error}", ModelioWarning, stacklevel=5)
        return options
    precisions = (config._values["precision"], config.tensorrt_precision_mode())
    for setting in _not_honoured(config, precisions):
        warnings.warn(f"modelio does not honour {setting}.", ModelioWarning, stacklevel=5)
    tensorrt = config.tensorrt_engine_enabled() and (config._values.get("trt_shapes") or True)
    precision = "fp16" if PrecisionType.Half in precisions else "fp32"
    return options | {"device": device, "precision": precision, "tensorrt": tensorrt}


def _not_honoured(config: Config, precisions: Sequence[int]) -> Iterator[str]:
    """The settings for a GPU that would have changed Paddle's results or its speed."""
    if PrecisionType.Int8 in precisions or PrecisionType.Bfloat16 in precisions:
        yield "PrecisionType.Int8 or Bfloat16: it computes in float32"
    exempt = config._values.get("not_half", frozenset()) - {"feed", "fetch"}  # those keep their dtypes anyway
    if exempt and PrecisionType.Half in precisions:
        yield f"the list of ops to keep out of half precision, {sorted(exempt)}: it has a list of its own"
    if config.tensorrt_dla_enabled():
        yield "enable_tensorrt_dla"
    if config.tuned_tensorrt_dynamic_shape():
        yield "files of tuned shapes: give TensorRT its ranges with set_trt_dynamic_shape_info"


class Predictor:
    """Its handles hold state, so each thread needs a `clone` of its own. Clones share the weights."""

    def __init__(self, config: Config | _Engine) -> None:
        self._engine = config if isinstance(config, _Engine) else _Engine(config)
        self._output_names = [spec.name for spec in self._engine.model.outputs]
        self._inputs = {spec.name: Tensor(spec) for spec in self._engine.model.inputs}
        self._outputs = {spec.name: Tensor(spec) for spec in self._engine.model.outputs}

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._output_names)

    def get_input_handle(self, name: str) -> Tensor:
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return _handle(self._outputs, name, "output")

    def run(self, inputs: Sequence[Any] | None = None) -> list[Any] | None:
        """Without arguments, from the input handles to the output handles. Given the inputs, return the outputs."""
        if inputs is None:
            given = {name: handle for name, handle in self._inputs.items() if handle._array is not None}
            self._run({name: _feed(handle._values(), handle.lod()) for name, handle in given.items()})
            return None
        if not isinstance(inputs, list | tuple) or len(inputs) != len(self._inputs):
            raise ModelioError(f"run takes a list with one value for each of the inputs {list(self._inputs)}.")
        if inputs and all(isinstance(value, PaddleTensor) for value in inputs):
            names = [value.name for value in inputs]
            order = names if set(names) == set(self._inputs) else self._inputs
            results = self._run({name: _feed(value.as_ndarray(), value.lod) for name, value in zip(order, inputs)})
            return [PaddleTensor(value, name, lod_of(value)) for name, value in zip(self._output_names, results)]
        results = self._run(
            {name: _feed(np.asarray(value), lod_of(value)) for name, value in zip(self._inputs, inputs)}
        )
        return [np.array(value).view(Result) for value in results]

    def _run(self, feeds: Mapping[str, Any]) -> list[Any]:
        for handle in self._outputs.values():
            handle._array = None  # so that a failed run cannot leave an earlier one's results to be read
        results = self._engine.run(feeds)
        for name, value in zip(self._output_names, results):
            self._outputs[name]._set_value(np.asarray(value))
            self._outputs[name].set_lod(lod_of(value))
        return results

    def clone(self) -> Predictor:
        return Predictor(self._engine)

    def clear_intermediate_tensor(self) -> None:
        """Has no effect: ONNX Runtime frees intermediate values as it goes."""

    def try_shrink_memory(self) -> None:
        """Has no effect."""

    # Paddle 1.x's names
    get_input_tensor, get_output_tensor, zero_copy_run = get_input_handle, get_output_handle, run


class PredictorPool:
    def __init__(self, config: Config, size: int = 1) -> None:
        if size < 1:
            raise ModelioError(f"A PredictorPool needs a size of at least 1, not {size}.")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        if not 0 <= index < len(self._predictors):
            raise ModelioError(f"The pool has {len(self._predictors)} predictors, so there is no number {index}.")
        return self._predictors[index]

    retrive = retrieve  # as Paddle 2.x spells it


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)


def _feed(values: np.ndarray, lod: Sequence[Sequence[int]]) -> np.ndarray | LoDTensor:
    return LoDTensor(values, lod) if len(lod) else values


def _handle(handles: Mapping[str, Tensor], name: str, kind: str) -> Tensor:
    if name not in handles:
        raise ModelioError(f"The model has no {kind} {name!r}, only {list(handles)}.{suggest(str(name), handles)}")
    return handles[name]
