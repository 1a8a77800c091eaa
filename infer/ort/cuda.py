"""Whether CUDA really works here, and if not, why. ONNX Runtime alone would fall back to the CPU in silence."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import os
import re
import sys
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


def problem(index: int = 0, with_cudnn: bool = True) -> str | None:
    """Why GPU `index` cannot be used, or None if it can. This also loads the CUDA libraries that pip brought."""
    if driver_problem():
        return driver_problem()
    if is_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU."
    return build_problem() or _probe(index, "Abs") or (_probe(index, "Conv") if with_cudnn else None)


@functools.cache
def _probe(index: int, op: str) -> str | None:
    """Abs is a kernel of ONNX Runtime's own, built for some GPUs only. Conv is cuDNN's, which loads when it runs."""
    import numpy as np

    runtime, ones = onnxruntime(), np.ones((1, 1, 1, 1), "float32")
    failure = ""
    with _PROBING, _captured_output() as log:
        runtime.set_default_logger_severity(3)  # errors only: it warns about plugins for every CUDA session
        runtime.preload_dlls()
        try:
            with using(index):
                providers = [("CUDAExecutionProvider", {"device_id": index})]
                session = runtime.InferenceSession(_one_node(op), providers=providers, enable_fallback=0)
                if "CUDAExecutionProvider" in session.get_providers():
                    session.run(None, {"x": ones})
                    del session  # freeing its memory sets the device too
                    return None
        except Exception as error:  # ONNX Runtime's errors share no base class
            failure = str(error)
    return _explain(failure or log.getvalue(), index)


def _one_node(op: str) -> bytes:
    from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
    from modelio.converters.onnx.ir.serialize import serialize

    x, y = (Tensor("float32", (1, 1, 1, 1), name=name) for name in "xy")
    node = Node(op, [x, x] if op == "Conv" else [x], [y], {})
    return serialize(Graph([x], [node], [y]), ["y"]).model.SerializeToString()


@contextlib.contextmanager
def using(index: int | None) -> Iterator[None]:
    """Make a GPU the thread's current one, and then restore the caller's, which ONNX Runtime would not."""
    library, before = None if index is None else _cuda_runtime(), ctypes.c_int()
    if library is None or library.cudaGetDevice(ctypes.byref(before)) or before.value == index:
        yield
        return
    library.cudaSetDevice(index)
    try:
        yield
    finally:
        library.cudaSetDevice(before)


def answers() -> bool:
    """Whether a call that needs a context succeeds. NVIDIA's libraries fail it once their process has been forked."""
    library = _cuda_runtime()
    return library is not None and library.cudaFree(None) == 0


def set_device(index: int) -> None:
    if library := _cuda_runtime():
        library.cudaSetDevice(index)


@functools.cache
def _cuda_runtime() -> ctypes.CDLL | None:
    """The library that ONNX Runtime uses. Without it, the session says what is missing."""
    major = getattr(onnxruntime(), "cuda_version", "").partition(".")[0]
    try:
        return ctypes.CDLL(f"cudart64_{major}.dll" if sys.platform == "win32" else f"libcudart.so.{major}")
    except OSError:
        return None


def _explain(log: str, index: int) -> str:
    log = re.sub(r"\x1b\[[\d;]*m", "", log)
    missing = re.findall(r'(lib[\w.]+\.so[\d.]*): cannot open|depends on "([\w.]+)" which is missing', log)
    if missing:
        version = getattr(onnxruntime(), "cuda_version", "")
        library = "".join(missing[-1])
        return f"{library} is missing. Install modelio with its `cuda` extra, which brings CUDA {version} and cuDNN."
    if "cuDNN is unavailable" in log:
        return "cuDNN does not load. Install modelio with its `cuda` extra, which brings it."
    if re.search("no kernel image|NoKernelImage|unsupported toolchain|UnsupportedPtx", log):
        return f"this build of onnxruntime-gpu has no code for GPU {index}. Install one that was built for it."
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
    import tempfile  # with what it imports, it would slow every start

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
