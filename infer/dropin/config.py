"""Paddle's inference settings: those that mean something to ONNX Runtime, and those that are only remembered."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from modelio.errors import ModelioError, ModelioWarning


class PrecisionType(enum.IntEnum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


def _ignore(_self: object, *_arguments: Any, **_named: Any) -> None:
    """Has no effect."""


def _setter(key: str, default: Any = True) -> Callable[..., None]:
    def remember(self: Config, x: Any = default, *_more: Any, **_named: Any) -> None:
        """Has no effect but on its getter."""
        self._values[key] = bool(x) if isinstance(default, bool) else x

    return remember


def _switch_on(key: str) -> Callable[..., None]:
    def remember(self: Config, *_arguments: Any, **_named: Any) -> None:
        """Has no effect but on its getter."""
        self._values[key] = True

    return remember


def _getter(key: str, default: Any = False) -> Callable[[Config], Any]:
    return lambda self: self._values.get(key, default)


def _other_chip(name: str) -> Callable[..., None]:
    def warn(_self: Config, *_arguments: Any, **_named: Any) -> None:
        warnings.warn(f"modelio runs on the CPU or CUDA, so {name} is not used.", ModelioWarning, stacklevel=2)

    return warn


class _PassBuilder:
    """Paddle's passes do not exist here, so the list stays empty."""

    append_pass = insert_pass = delete_pass = set_passes = append_analysis_pass = turn_on_debug = _ignore

    def all_passes(self) -> list[str]:
        return []


class Config:
    """`Config(folder)`, `Config(program_file, params_file)`, `Config(folder, prefix)`, or a copy of another."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, *model: Any) -> None:
        self._values: dict[str, Any] = {}
        if len(model) == 1 and isinstance(model[0], Config):
            self._values.update(model[0]._values)
        elif model:
            self.set_model(*model)

    def __copy__(self) -> Config:
        return Config(self)

    def set_model(self, *model: str | os.PathLike[str]) -> None:
        if len(model) not in (1, 2) or not all(isinstance(path, str | os.PathLike) for path in model):
            raise ModelioError("Name a model by its folder, or by its program file and its params file.")
        paths = [os.fspath(path) for path in model]
        keys = ("model_dir",) if len(paths) == 1 else ("prog_file", "params_file")
        self._values |= {"model_dir": "", "prog_file": "", "params_file": "", "buffers": None, **dict(zip(keys, paths))}

    def set_prog_file(self, path: str | os.PathLike[str]) -> None:
        self.set_model(path, self.params_file())

    def set_params_file(self, path: str | os.PathLike[str]) -> None:
        self._values["params_file"] = os.fspath(path)

    def set_model_buffer(self, program: bytes | str, program_size: int, params: bytes, params_size: int) -> None:
        whole = [data.encode() if isinstance(data, str) else bytes(data) for data in (program, params)]
        self._values["buffers"] = (whole[0][:program_size], whole[1][:params_size])

    def model_from_memory(self) -> bool:
        return bool(self._values.get("buffers"))

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int = 100, device_id: int = 0, precision_mode: int = PrecisionType.Float32
    ) -> None:
        """The size is only remembered: in Paddle too it is a start, not a limit."""
        self._values |= {"gpu": True, "pool": memory_pool_init_size_mb, "id": device_id, "precision": precision_mode}

    def disable_gpu(self) -> None:
        self._values["gpu"] = False

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 30,  # noqa: ARG002
        max_batch_size: int = 1,  # noqa: ARG002
        min_subgraph_size: int = 3,  # noqa: ARG002
        precision_mode: int = PrecisionType.Float32,
        *_more: Any,
        **_named: Any,
    ) -> None:
        self._values |= {"tensorrt": True, "tensorrt_precision": precision_mode}

    # These four take any arguments, as every setting does that scripts pass for one release of Paddle or another.

    def set_trt_dynamic_shape_info(self, *_arguments: Any, **_named: Any) -> None:
        """Takes `min_input_shape`, `max_input_shape` and `optim_input_shape`: each maps an input to a shape."""
        names = ("min_input_shape", "max_input_shape", "optim_input_shape")
        given = dict(zip(names, _arguments)) | _named
        least, greatest, usual = (given.get(name) or {} for name in names)
        complete = [name for name in least if name in usual and name in greatest]
        self._values["trt_shapes"] = {
            name: (tuple(least[name]), tuple(usual[name]), tuple(greatest[name])) for name in complete
        }

    def enable_tuned_tensorrt_dynamic_shape(self, *_arguments: Any, **_named: Any) -> None:
        given = dict(zip(("shape_range_info_path", "allow_build_at_runtime"), _arguments)) | _named
        self._values["trt_tuned"] = True
        self._values["shape_file"] = given.get("shape_range_info_path", "")
        self._values["trt_rebuild"] = given.get("allow_build_at_runtime", True)

    def collect_shape_range_info(self, x: str = "", *_more: Any, **_named: Any) -> None:
        """No file is written."""
        self._values |= {"collects_shapes": True, "shape_file": x}

    def exp_disable_mixed_precision_ops(_self, *_arguments: Iterable[str], **_named: Iterable[str]) -> None:
        _self._values["not_half"] = _self._values.get("not_half", frozenset()).union(*_arguments, *_named.values())

    def tensorrt_dynamic_shape_enabled(self) -> bool:
        return bool(self._values.get("trt_shapes"))

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        self._values["threads"] = int(count)

    def pass_builder(self) -> _PassBuilder:
        return _PassBuilder()

    def summary(self) -> str:
        return "\n".join(f"{key}: {value}" for key, value in self._values.items() if value and key != "buffers")

    model_dir, prog_file, params_file = _getter("model_dir", ""), _getter("prog_file", ""), _getter("params_file", "")
    use_gpu, gpu_device_id, memory_pool_init_size_mb = _getter("gpu"), _getter("id", 0), _getter("pool", 100)
    cpu_math_library_num_threads = _getter("threads", 1)
    tensorrt_engine_enabled = _getter("tensorrt")
    tensorrt_precision_mode = _getter("tensorrt_precision", PrecisionType.Float32)

    enable_xpu, enable_ipu = _other_chip("the XPU"), _other_chip("the IPU")
    enable_npu, enable_mlu = _other_chip("the NPU"), _other_chip("the MLU")
    enable_custom_device = _other_chip("the custom device")
    use_xpu = use_npu = use_opencl = lite_engine_enabled = _getter("never set")
    xpu_device_id = npu_device_id = _getter("never set", 0)
    fraction_of_gpu_memory_for_pool = _getter("never set", 0.0)

    enable_mkldnn = enable_onednn = _setter("onednn")
    disable_mkldnn = disable_onednn = _setter("onednn", False)
    mkldnn_enabled = onednn_enabled = _getter("onednn", True)
    enable_mkldnn_int8 = enable_onednn_int8 = _switch_on("int8")
    mkldnn_int8_enabled = onednn_int8_enabled = _getter("int8")
    enable_onnxruntime, disable_onnxruntime = _setter("onnxruntime"), _setter("onnxruntime", False)
    onnxruntime_enabled = _getter("onnxruntime")
    enable_openvino_engine, openvino_engine_enabled = _switch_on("openvino"), _getter("openvino")
    switch_ir_optim, ir_optim = _setter("ir_optim"), _getter("ir_optim", True)
    enable_new_ir, new_ir_enabled = _setter("new_ir"), _getter("new_ir")
    disable_glog_info, glog_info_disabled = _setter("quiet"), _getter("quiet")
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _setter("feed_fetch_ops"), _getter("feed_fetch_ops")
    switch_specify_input_names, specify_input_name = _setter("input_names"), _getter("input_names")
    shape_range_info_path, shape_range_info_collected = _getter("shape_file", ""), _getter("collects_shapes")
    tuned_tensorrt_dynamic_shape, trt_allow_build_at_runtime = _getter("trt_tuned"), _getter("trt_rebuild")
    enable_tensorrt_dla, tensorrt_dla_enabled = _switch_on("trt_dla"), _getter("trt_dla")
    enable_tensorrt_inspector, tensorrt_inspector_enabled = _switch_on("trt_inspector"), _getter("trt_inspector")
    enable_tensorrt_varseqlen, tensorrt_varseqlen_enabled = _switch_on("trt_varseqlen"), _getter("trt_varseqlen")
    enable_tensorrt_explicit_quantization = _switch_on("trt_quantized")
    tensorrt_explicit_quantization_enabled = _getter("trt_quantized")
    set_tensorrt_optimization_level, tensorrt_optimization_level = _setter("trt_level", 3), _getter("trt_level", 3)

    enable_memory_optim = enable_profile = switch_ir_debug = delete_pass = enable_custom_passes = _ignore
    enable_new_executor = set_optimization_level = enable_cinn = enable_ort_optimization = enable_lite_engine = _ignore
    set_optim_cache_dir = enable_save_optim_model = use_optimized_model = enable_low_precision_io = _ignore
    set_mkldnn_cache_capacity = set_onednn_cache_capacity = set_mkldnn_op = set_onednn_op = set_bfloat16_op = _ignore
    enable_mkldnn_bfloat16 = enable_onednn_bfloat16 = disable_mkldnn_fc_passes = disable_onednn_fc_passes = _ignore
    enable_tensorrt_memory_optim = enable_tensorrt_oss = mark_trt_engine_outputs = exp_disable_tensorrt_ops = _ignore
    exp_disable_tensorrt_subgraph = exp_disable_tensorrt_dynamic_shape_ops = _ignore
    exp_specify_tensorrt_subgraph_precision = exp_enable_use_cutlass = exp_sparse_conv_using_buffer = _ignore
    exp_enable_mixed_precision_ops = enable_gpu_multi_stream = _ignore
    set_xpu_config = set_xpu_device_id = set_ipu_config = set_ipu_custom_info = load_ipu_config = _ignore


class InternalUtils:
    """Settings that Paddle keeps off its Config."""

    @staticmethod
    def disable_tensorrt_half_ops(config: Config, ops: Iterable[str]) -> None:
        config.exp_disable_mixed_precision_ops(ops)

    @staticmethod
    def set_transformer_posid(config: Config, name: str) -> None:
        """Has no effect: it serves a TensorRT plugin of Paddle's."""

    set_transformer_maskid = set_transformer_posid
