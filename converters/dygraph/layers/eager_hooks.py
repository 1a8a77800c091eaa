"""Hooks for the eager runs of a layer: values that leave tensors, writes in place, and training behaviour."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import paddle

from modelio.converters.dygraph import source
from modelio.converters.dygraph.kinds import Suspect, Weight
from modelio.converters.dygraph.patching import patched
from modelio.converters.dygraph.source import Place

Report = Callable[[Suspect], None]
_ESCAPES = {
    "numpy": "`.numpy()`",
    "item": "`.item()`",
    "tolist": "`.tolist()`",
    "__array__": "NumPy",
    "__float__": "`float()`",
    "__int__": "`int()`",
    "__index__": "a Python index",
}
_ESCAPE_FIXES = {
    "__array__": "use Paddle's function in place of NumPy's, as in `paddle.median(x)`",
    "__index__": "index a tensor of the values: `paddle.to_tensor(table)[index]`",
}
_CONVERTED_INDEX = re.compile(r"\brange\(")


@contextlib.contextmanager
def tensor_hooks(report: Report) -> Iterator[None]:
    writers = [name for name in dir(paddle.Tensor) if name.endswith("_") and not name.startswith("_")]
    with contextlib.ExitStack() as stack:
        for name in _ESCAPES:
            stack.enter_context(patched(paddle.Tensor, name, functools.partial(_escape_hook, report, name)))
        for name in ["__setitem__", "set_value", *writers]:
            if callable(getattr(paddle.Tensor, name)):
                stack.enter_context(patched(paddle.Tensor, name, functools.partial(_write_hook, report, name)))
        stack.enter_context(patched(paddle._C_ops, "rnn", _length_guard))
        yield


def _escape_hook(report: Report, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def hook(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        inside_paddle = source.is_framework(caller) and not caller.f_globals["__name__"].startswith("numpy")
        if not inside_paddle and (frame := source.user_frame(caller)) is not None:
            place = source.place_of(frame)
            if name != "__index__" or not _CONVERTED_INDEX.search(place.text()):
                # Paddle keeps the tensor through these, so what is done with the result decides.
                weight = Weight.LIKELY if name in ("tolist", "__array__") else Weight.HINT
                message = f"{_ESCAPES[name]} takes a tensor's value"
                fix = _ESCAPE_FIXES.get(name, f"drop {_ESCAPES[name]}, and go on with Paddle's operations")
                is_result = name == "numpy" and place.text().startswith("return")
                quiet = name == "__index__"
                report(Suspect("tensor-escape", place, message, weight, quiet, provable=is_result, fix=fix))
        return original(*args, **kwargs)

    return hook


def _write_hook(report: Report, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def hook(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1)
        if source.is_user(frame):
            place = source.place_of(frame)
            sharing = [
                variable
                for variable, other in frame.f_locals.items()
                if isinstance(other, paddle.Tensor) and other is not tensor and other._is_shared_buffer_with(tensor)
            ]
            if sharing:
                message = f"this write also changes `{sharing[0]}`, through a view"
                fix = f"write to `{sharing[0]}` itself, with one index, or `.clone()` the view to keep them apart"
                report(Suspect("aliased-write", place, message, provable=True, fix=fix))
            elif name != "__setitem__":
                fix = "assign the result of the plain operation, as `y = y.clip(min=0)` for `y.clip_(min=0)`"
                report(Suspect("aliased-write", place, f"`{name}` changes a tensor in place", provable=True, fix=fix))
            else:
                report(Suspect("aliased-write", place, "a tensor is changed in place", Weight.HINT, quiet=True))
        return original(tensor, *args, **kwargs)

    return hook


class NeedsGradients(BaseException):
    """The model differentiates in its call. Not an `Exception`, so that its own handlers let it through."""


@contextlib.contextmanager
def no_gradients() -> Iterator[None]:
    """Run without recording gradients, which saves memory, until the model asks for one."""

    def refuse(*_args: object, **_kwargs: object) -> None:
        raise NeedsGradients

    with (
        paddle.no_grad(),
        patched(paddle.base.core.eager, "run_partial_grad", lambda _: refuse),
        patched(paddle.base.core.eager, "run_backward", lambda _: refuse),
    ):
        yield


def _length_guard(original: Callable[..., Any]) -> Callable[..., Any]:
    """Paddle's recurrent kernel takes any lengths without complaint, but only some have a meaning."""

    def rnn(x: Any, state: Any, weights: Any, lengths: Any, *args: Any) -> Any:
        if lengths is not None and not 1 <= int(lengths.min()) <= int(lengths.max()) <= x.shape[0]:
            raise ValueError("a sequence length must be from 1 to the number of steps")
        return original(x, state, weights, lengths, *args)

    return rnn


@contextlib.contextmanager
def eval_mode(layer: Any, definition: Place | None, report: Report) -> Iterator[None]:
    """Make eager runs do what the saved model will, and report the first place where that changes anything."""
    affected = [part for part in layer.sublayers(include_self=True) if part.training and _trains_differently(part)]
    layer.eval()
    reported = False

    def on_call(part: Any, _inputs: Any) -> None:
        nonlocal reported
        if not reported:
            reported = True
            frame = source.user_frame()
            others = f" (with {len(affected) - 1} more)" if len(affected) > 1 else ""
            message = f"{type(part).__name__} is in training mode{others}, and was switched to eval mode"
            report(Suspect("train-mode", source.place_of(frame) if frame else definition, message, Weight.NOTE))

    def dropout_off(original: Callable[..., Any]) -> Callable[..., Any]:
        def dropout(x: Any, seed: Any, rate: Any, is_test: bool, *args: Any) -> Any:
            if not is_test:
                frame = source.user_frame()
                message = "this dropout is on in eager mode, and off in the saved model"
                report(Suspect("train-mode", source.place_of(frame) if frame else definition, message, Weight.NOTE))
            return original(x, seed, rate, True, *args)

        return dropout

    with patched(paddle._C_ops, "dropout", dropout_off), contextlib.ExitStack() as stack:
        for part in affected:
            stack.callback(part.register_forward_pre_hook(on_call).remove)
        yield


def _trains_differently(layer: Any) -> bool:
    names = getattr(getattr(type(layer).forward, "__code__", None), "co_names", ())
    if isinstance(layer, paddle.nn.layer.rnn.RNNBase):
        return layer.dropout > 0 and layer.num_layers > 1
    return "training" in names and getattr(layer, "p", getattr(layer, "dropout", None)) != 0
