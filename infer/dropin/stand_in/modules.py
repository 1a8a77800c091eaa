"""What each module of the stand-in holds."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

from modelio.infer.dropin.stand_in import devices
from modelio.infer.dropin.stand_in.refusal import refuse, refused

PADDLE_VERSION = "3.3.1"  # the release whose interface this has
_OTHER_BUILDS = "cinn custom_device distribute ipu mlu npu rocm xpu".split()


def _without_effect(*_arguments: object, **_named: object) -> None:
    """Concerns only Paddle's own runtime."""


def _never(*_arguments: object) -> bool:
    return False


@contextmanager
def _no_gradients() -> Iterator[None]:
    yield


def no_grad(function: Callable[..., object] | None = None) -> object:
    """Modules decorate with it as they are imported, with or without brackets."""
    return function or _no_gradients()


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(err_msg or f"The module {module_name} is needed. Install it with pip.") from error


class Executor:
    """Inference code, such as LAC's, makes one that only training would use."""

    def __init__(self, place: object = None) -> None:
        self.place = place

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"paddle.static.Executor.{name}")


def _inference() -> dict[str, object]:
    inference = importlib.import_module("modelio.inference")
    return {name: getattr(inference, name) for name in inference.__all__}


def _paddle2onnx() -> dict[str, object]:
    from modelio.infer.dropin.stand_in.exporting import VERSION, export

    return {"__version__": VERSION, "export": export}


_BUILD: dict[str, object] = {f"is_compiled_with_{build}": _never for build in _OTHER_BUILDS}
_BUILD |= {"is_compiled_with_cuda": devices.is_compiled_with_cuda}
_PLACES: dict[str, object] = {"CPUPlace": devices.CPUPlace, "CUDAPlace": devices.CUDAPlace}
_DEVICE = _BUILD | {"get_device": devices.get_device, "set_device": devices.set_device}
_SWITCHES = dict.fromkeys(["disable_signal_handler", "disable_static", "enable_static", "set_flags"], _without_effect)
_FLUID = _BUILD | _PLACES | {"Executor": Executor}

# Functions, so that `import paddle` does not yet import ONNX Runtime. Paddle 2.6 renamed `fluid` to `base`.
_CONTENTS: dict[str, Callable[[], dict[str, object]]] = {
    "paddle": lambda: {**_DEVICE, **_PLACES, **_SWITCHES, "__version__": PADDLE_VERSION, "no_grad": no_grad},
    "paddle.base": lambda: _FLUID,
    "paddle.base.core": lambda: _BUILD | _PLACES | _inference(),
    "paddle.device": lambda: _DEVICE,
    "paddle.device.cuda": lambda: {"device_count": devices.device_count, "empty_cache": _without_effect},
    "paddle.distributed": lambda: {"get_rank": lambda: 0, "get_world_size": lambda: 1},
    "paddle.fluid": lambda: _FLUID,
    "paddle.fluid.core": lambda: _BUILD | _PLACES | _inference(),
    "paddle.inference": _inference,
    "paddle.static": lambda: {"Executor": Executor},
    "paddle.utils": lambda: {"try_import": try_import},
    "paddle.version": lambda: {"full_version": PADDLE_VERSION},
    "paddle2onnx": _paddle2onnx,
}


def fill(module: ModuleType) -> None:
    def missing(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        full_name = f"{module.__name__}.{name}"
        if full_name in _CONTENTS:
            return importlib.import_module(full_name)
        return vars(module).setdefault(name, refused(full_name))

    vars(module).update(_CONTENTS.get(module.__name__, dict)(), __getattr__=missing)
