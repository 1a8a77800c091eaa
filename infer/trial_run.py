"""Runs an exported file once, in stock ONNX Runtime."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from modelio.converters.onnx.ir.graph import Lowered
from modelio.errors import ModelioError
from modelio.formats.held import utf8_folder
from modelio.infer.data import made_up_feeds
from modelio.infer.ort import cuda, interrupts
from modelio.infer.ort.messages import plain_cause
from modelio.infer.plan.memory import machine_bytes, oversized
from modelio.infer.plan.plan import Plan, Steps
from modelio.infer.runtime import feeds
from modelio.model import dtypes

_SECONDS = 120
_SECONDS_FOR_GUESSES = 15  # made-up values can keep a loop going for ever


@contextlib.contextmanager
def readable_name(staged: Path) -> Iterator[str]:
    """A name of a staged file that native libraries take, although its own or its folder's may not be UTF-8."""
    alias = staged if staged.name.isprintable() else staged.with_name("trial.onnx")
    staged.rename(alias)
    try:
        with utf8_folder(staged.parent) as folder:
            yield os.path.join(folder, alias.name)
    finally:
        alias.rename(staged)


def try_file(path: str, lowered: Lowered, given: Mapping[str, Any] | None = None) -> str | None:
    """Return None if `given`, or else some made-up feeds, run; otherwise why not. Raise if the file does not load."""
    runtime = cuda.onnxruntime()
    options, limits = runtime.SessionOptions(), interrupts.run_options() or runtime.RunOptions()
    options.log_severity_level = limits.log_severity_level = 4
    try:
        session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise ModelioError(f"ONNX Runtime rejects the exported model: {plain_cause(str(error))}") from None
    if any(dtypes.is_foreign(port.dtype) for port in (*lowered.inputs, *lowered.outputs)):
        return "NumPy cannot hold its inputs or outputs"
    if cause := oversized(lowered.graph, machine_bytes() if given else made_up_feeds.MAX_BYTES):
        return cause
    wanted = [value.name for value in session.get_inputs()]
    signature = Plan(Steps([], [], []), lowered.inputs, [], wanted, [])
    timer = threading.Timer(_SECONDS if given else _SECONDS_FOR_GUESSES, setattr, (limits, "terminate", True))
    timer.daemon = True
    timer.start()
    causes = []
    try:
        for attempt in [given] if given else made_up_feeds.candidates(feeds.specs_of(lowered.inputs)):
            values = feeds.prepare(attempt, signature, None)
            try:
                session.run(None, {name: values[name] for name in wanted}, limits)
                return None
            except Exception as error:
                causes.append("it took too long" if limits.terminate else plain_cause(str(error)))
            if limits.terminate:
                break
    finally:
        timer.cancel()
    return causes[0] if causes else "its inputs are too large"
