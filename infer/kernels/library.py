"""Which build of the kernels this process uses, if any, and how a session of ONNX Runtime gets it."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from modelio.infer.kernels import build

DOMAIN = "modelio.kernels"


class Library(NamedTuple):
    name: str  # of the instruction set
    lanes: int
    path: Path


def load(variant: build.Variant, folder: Path) -> Library | None:
    """A variant that was built in `folder`, if this processor can run it."""
    path = folder / variant.file_name
    try:
        fits = ctypes.CDLL(str(path)).modelio_fits_processor()
    except OSError:
        return None
    return Library(variant.name, variant.lanes, path) if fits else None


@functools.cache
def installed() -> Library | None:
    """The best variant that is built and that this processor can run."""
    if not build.is_supported_platform():
        return None
    return next(filter(None, (load(variant, build.HERE) for variant in build.VARIANTS)), None)


def _is_switched_off() -> bool:
    return os.environ.get("MODELIO_KERNELS", "").lower() in ("0", "off", "false", "no")


def in_use() -> Library | None:
    return None if _is_switched_off() else installed()


def description() -> str:
    """Whose kernels run on the CPU; if not ours, why."""
    if library := in_use():
        return f"modelio's, {library.name}"
    if _is_switched_off():
        reason = "MODELIO_KERNELS is off"
    elif not build.is_supported_platform():
        reason = "modelio's are for Linux on x86-64"
    elif any((build.HERE / variant.file_name).exists() for variant in build.VARIANTS):
        reason = "modelio's need a processor with AVX2, and the system that they were built on"
    else:
        reason = f"modelio's are not built: with a C compiler, run `python -m {build.__name__}`"
    return f"ONNX Runtime's ({reason})"


def attach(options: Any, threads: int | None) -> None:
    """Let a session with these SessionOptions run our ops. They cannot ask how many threads its pool has."""
    if library := in_use():
        options.register_custom_ops_library(str(library.path))
        options.add_session_config_entry("modelio.threads", str(threads or os.cpu_count() or 1))


def fused_failure(message: str) -> str | None:
    """If one of our nodes failed: which of the Paddle ops in it did, and why."""
    match = re.search(r"Status Message: Fused (.*)", message)
    return match[1] if match else None
