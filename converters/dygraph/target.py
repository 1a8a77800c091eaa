"""Find the layer or function that a command line names, and give it its weights."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import sys
import warnings
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from modelio.converters.dygraph import source
from modelio.errors import ModelioError, ModelioWarning, suggest


def resolve(target: str) -> Any:
    """Run `file.py:Name` or `module:name`, and return the layer or function.

    A class is built and put in eval mode. A function that needs no arguments is a factory, and is called.
    """
    home, _, name = target.rpartition(":")
    if not home or not name:
        raise ModelioError(f"{target!r} names no layer or function: write FILE.py:Name or module:factory.")
    try:
        found: Any = _attribute(_import(home), home, name)
        if inspect.isclass(found):
            if not _needs_no_arguments(found):
                raise ModelioError(f"{name} needs arguments: name a function that builds it, as in {home}:build.")
            built: Any = found()
            if hasattr(built, "sublayers"):
                built.eval()
            found = built
        elif inspect.isfunction(found) and _needs_no_arguments(found, strictly=True):
            found = found()
    except ModelioError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "paddle":
            raise ModelioError(f"{home} needs Paddle: pip install 'modelio[paddle]'.") from None
        place = source.raised_at(error)
        where = f" at {place.file}:{place.line}" if place and place.file != sys.argv[0] else ""
        raise ModelioError(f"Loading {target} failed{where}: {source.describe(error)}") from error
    return found


def _import(home: str) -> ModuleType:
    if not home.lower().endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(home)
    if not Path(home).is_file():
        raise ModelioError(f"There is no file {home}.")
    sys.path.insert(0, str(Path(home).resolve().parent))  # as for a script
    name = Path(home).stem
    while name in sys.modules:
        name += "_"
    loader = SourceFileLoader(name, home)
    spec = importlib.util.spec_from_file_location(name, home, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _attribute(found: Any, home: str, name: str) -> Any:
    for part in name.split("."):
        if not hasattr(found, part):
            raise ModelioError(f"{home} defines no {name!r}.{suggest(part, dir(found))}")
        found = getattr(found, part)
    return found


def _needs_no_arguments(function: Any, *, strictly: bool = False) -> bool:
    """With `strictly`, `*args` counts as a place for inputs."""
    signature = inspect.signature(function)
    try:
        signature.bind()
    except TypeError:
        return False
    return not strictly or all(item.kind is not item.VAR_POSITIONAL for item in signature.parameters.values())


def set_weights(layer: Any, state: Any, path: Path) -> None:
    """Load a checkpoint into a layer. Paddle would only warn of a weight that is missing or does not fit."""
    if not hasattr(layer, "set_state_dict"):
        raise ModelioError("--weights is for Paddle layers; a NumPy function loads its own arrays.")
    wanted = layer.state_dict()
    if not isinstance(state, dict):
        raise ModelioError(f"{path} holds a {type(state).__name__}, not a layer's weights.")
    if missing := [name for name in wanted if name not in state]:
        raise ModelioError(
            f"{path} lacks {len(missing)} of the layer's {len(wanted)} weights, such as {missing[0]!r}."
            f"{suggest(missing[0], map(str, state))}"
        )
    for name, tensor in wanted.items():
        if list(shape := getattr(state[name], "shape", ())) != list(tensor.shape):
            raise ModelioError(f"{name!r} has shape {list(shape)} in {path}, but {list(tensor.shape)} in the layer.")
    if extra := [name for name in state if name not in wanted and hasattr(state[name], "shape")]:
        warnings.warn(
            f"The layer has no place for {len(extra)} weights of {path}, such as {extra[0]!r}.", ModelioWarning, 2
        )
    paddle = sys.modules["paddle"]
    for name, tensor in wanted.items():
        value = state[name].astype("float32") if state[name].dtype.name == "bfloat16" else state[name]
        tensor.set_value(paddle.to_tensor(value).astype(tensor.dtype))
