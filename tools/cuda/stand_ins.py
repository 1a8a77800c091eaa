"""Build stand-ins for the CUDA libraries that onnxruntime-gpu links (needs gcc and nm), and print their folder.

    LD_LIBRARY_PATH=$(python -m tools.cuda.stand_ins) modelio doctor

On them ONNX Runtime optimises, places, checks and launches as it would on two H100s. Its results are garbage.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).resolve().with_suffix(".c")
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "modelio-cuda-stand-ins"
LIBRARY = "libstand_ins.so"
DRIVER, CUDNN, TENSORRT = "libcuda.so.1", "libcudnn.so.9", "libnvinfer.so.10"
LINKED_ONLY = ("libcurand.so.10", "libnvonnxparser.so.10")
MAKES_HANDLE = re.compile(r"cudaStreamCreate\w*|cublas(Lt)?Create(_v2)?|cudnnCreate(\w+Descriptor)?")


def folder() -> Path:
    """The stand-ins for the installed ONNX Runtime, built on first use."""
    provider = _installed_provider()
    if provider is None:
        raise SystemExit("This needs onnxruntime-gpu, on Linux.")
    recipe = SOURCE.read_bytes() + Path(__file__).read_bytes() + str(provider.stat().st_size).encode()
    built = CACHE / hashlib.sha256(recipe).hexdigest()[:12]
    if not built.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            partial = Path(scratch) / "partial"
            partial.mkdir()
            _build(provider, partial)
            if not built.exists():  # another run may have been quicker
                partial.rename(built)
    return built


def restart_on_them() -> None:
    """The loader reads its path only as a process starts. Returns at once if the stand-ins come first on it."""
    built, path = str(folder()), os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    if path[0] != built:
        environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [built, *path]))}
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def take_log() -> list[str]:
    """The lines such as `kernel NAME`, `capture` and `invalid ...` that were logged since the last call."""
    return loaded().take_log().decode().splitlines()


def are_in_use() -> bool:
    return os.environ.get("LD_LIBRARY_PATH", "").startswith(str(CACHE))


def can_be_built() -> bool:
    return sys.platform == "linux" and bool(shutil.which("gcc") and shutil.which("nm") and _installed_provider())


@functools.cache
def loaded() -> ctypes.CDLL:
    library = ctypes.CDLL(LIBRARY)
    library.take_log.restype = ctypes.c_char_p
    return library


def _installed_provider() -> Path | None:
    spec = importlib.util.find_spec("onnxruntime")
    if spec and spec.origin:
        provider = Path(spec.origin).parent / "capi" / "libonnxruntime_providers_cuda.so"
        if provider.exists():
            return provider
    return None


def _wanted(provider: Path) -> dict[str, set[str]]:
    """The functions to offer for each library. Listing the kernel registry loads the TensorRT provider too."""
    providers = [provider, provider.with_name("libonnxruntime_providers_tensorrt.so")]
    names: dict[str, set[str]] = collections.defaultdict(set, {library: set() for library in LINKED_ONLY})
    for line in subprocess.check_output(["nm", "-D", "--undefined-only", *providers], text=True).splitlines():
        name, _, library = line.rpartition(" U ")[2].partition("@")
        if name.startswith(("cu", "__cuda")):
            names[library or DRIVER].add(name)
        elif name.startswith(("createInfer", "createNvOnnx", "getInferLib", "getPluginRegistry")):
            names[TENSORRT].add(name)
    # cuDNN's functions are looked up when first needed, so they are among the strings and not the linked symbols.
    names[CUDNN] |= {name.decode() for name in re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", provider.read_bytes())}
    return names


def _build(provider: Path, out: Path) -> None:
    """One library under all the names, so that there is one log. NVIDIA's symbol versions are the file names."""
    defaults, versions = ["int new_handle(void **);"], []
    for library, names in _wanted(provider).items():
        for name in sorted(names):
            result = "new_handle(first)" if MAKES_HANDLE.fullmatch(name) else "0"
            defaults.append(f"__attribute__((weak)) int {name}(void **first) {{ return {result}; }}")
        versions.append(f"{library} {{ {' '.join(f'{name};' for name in sorted(names))} }};")
        (out / library).symlink_to(LIBRARY)
    (out / "defaults.c").write_text("\n".join(defaults))
    (out / "versions.map").write_text("\n".join(versions))
    command = ["gcc", "-shared", "-fPIC", str(SOURCE), "defaults.c", "-Wl,--version-script=versions.map", "-o", LIBRARY]
    subprocess.run(command, cwd=out, check=True)


if __name__ == "__main__":
    print(folder())
