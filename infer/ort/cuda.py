"""Whether CUDA really works here, and if not, why. ONNX Runtime alone would fall back to the CPU in silence."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from types import ModuleType

_PACKAGES = ("onnxruntime", "onnxruntime-gpu")
_PROBING = threading.Lock()


def onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime as module

        module.InferenceSession  # noqa: B018  # uninstalling one of two builds leaves an empty package
    except (ImportError, AttributeError) as error:
        from modelio.errors import ModelioError

        raise ModelioError(f"ONNX Runtime does not load ({error}). {_REINSTALL}") from None
    return module


_REINSTALL = "Run `pip uninstall -y onnxruntime onnxruntime-gpu`, then install modelio again."


def installed_builds() -> dict[str, str]:
    import importlib.metadata

    found = {}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def clash() -> str | None:
    if len(installed_builds()) < 2:
        return None
    return f"onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files. {_REINSTALL}"


def build_problem() -> str | None:
    if "CUDAExecutionProvider" in onnxruntime().get_available_providers():
        return None
    return clash() or "this build of ONNX Runtime has no CUDA. Replace onnxruntime with onnxruntime-gpu."


@functools.cache
def driver_problem() -> str | None:
    library = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        ctypes.CDLL(library)
    except OSError:
        return f"no NVIDIA driver was found ({library} does not load). Install one; in a container, pass in the GPU."
    return None


def is_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")


@functools.cache
def problem(index: int = 0, with_cudnn: bool = True) -> str | None:
    """Why GPU `index` cannot be used, or None if it can."""
    if driver_problem():
        return driver_problem()
    if is_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU."
    return build_problem() or _probe(index, with_cudnn)


def _probe(index: int, with_cudnn: bool) -> str | None:
    """cuDNN is loaded only when the first convolution runs."""
    import numpy as np

    runtime, ones = onnxruntime(), np.ones((1, 1, 1, 1), "float32")
    failure = ""
    with _PROBING, _captured_output() as log:
        runtime.set_default_logger_severity(3)  # errors only: it warns about plugins for every CUDA session
        runtime.preload_dlls()
        try:
            providers = [("CUDAExecutionProvider", {"device_id": index})]
            session = runtime.InferenceSession(_convolution(), providers=providers, enable_fallback=0)
            if "CUDAExecutionProvider" in session.get_providers():
                if with_cudnn:
                    session.run(None, {"x": ones, "w": ones})
                return None
        except Exception as error:  # ONNX Runtime's errors share no base class
            failure = str(error)
    return _explain(failure or log.getvalue(), index)


def _convolution() -> bytes:
    from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
    from modelio.converters.onnx.ir.serialize import serialize

    x, w, y = (Tensor("float32", (1, 1, 1, 1), name=name) for name in "xwy")
    return serialize(Graph([x, w], [Node("Conv", [x, w], [y], {})], [y]), ["y"]).model.SerializeToString()


def _explain(log: str, index: int) -> str:
    log = re.sub(r"\x1b\[[\d;]*m", "", log)
    missing = re.findall(r'(lib[\w.]+\.so[\d.]*): cannot open|depends on "([\w.]+)" which is missing', log)
    if missing:
        version = getattr(onnxruntime(), "cuda_version", "")
        library = "".join(missing[-1])
        return f"{library} is missing. Install modelio with its `cuda` extra, which brings CUDA {version} and cuDNN."
    if "cuDNN is unavailable" in log:
        return "cuDNN does not load. Install modelio with its `cuda` extra, which brings it."
    if "insufficient" in log:
        return f"the NVIDIA driver is too old for CUDA {getattr(onnxruntime(), 'cuda_version', '')}. Update it."
    if "no CUDA-capable device" in log:
        return "the NVIDIA driver sees no GPU."
    if re.search("invalid device|Invalid device", log):
        return f"there is no GPU {index}."
    return f"ONNX Runtime could not start CUDA: {' '.join(log.split())[-400:]}"


@contextlib.contextmanager
def _captured_output() -> Iterator[io.StringIO]:
    """Collect what Python prints and what native code logs; the cause of a failure is only there."""
    text = io.StringIO()
    with tempfile.TemporaryFile() as native, contextlib.redirect_stdout(text):
        saved = os.dup(2)
        os.dup2(native.fileno(), 2)
        try:
            yield text
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            native.seek(0)
            text.write(native.read().replace(b"\0", b"").decode(errors="replace"))
