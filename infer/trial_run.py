"""Runs an exported file once, in stock ONNX Runtime."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from modelio import dtypes
from modelio.converters.onnx.graph import Lowered
from modelio.errors import ModelioError
from modelio.infer import cuda, feeds
from modelio.infer.plan import Plan, Steps
from modelio.infer.session import plain_cause

_SECONDS = 120  # made-up values can keep a loop going for ever


def try_file(path: Path, lowered: Lowered, attempts: Iterable[Mapping[str, Any]]) -> str | None:
    """Return None once one set of feeds runs, else why the first did not. Raise if the file does not even load."""
    runtime = cuda.onnxruntime()
    options, limits = runtime.SessionOptions(), runtime.RunOptions()
    options.log_severity_level = limits.log_severity_level = 4
    try:
        session = runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise ModelioError(f"ONNX Runtime rejects the exported model: {plain_cause(str(error))}") from None
    if any(dtypes.is_foreign(port.dtype) for port in (*lowered.inputs, *lowered.outputs)):
        return "NumPy cannot hold its inputs or outputs"
    wanted = [value.name for value in session.get_inputs()]
    signature = Plan(Steps([], [], []), lowered.inputs, [], wanted, [])
    timer = threading.Timer(_SECONDS, setattr, (limits, "terminate", True))
    timer.daemon = True
    timer.start()
    causes = []
    try:
        for attempt in attempts:
            values = feeds.prepare(attempt, signature, None)
            try:
                session.run(None, {name: values[name] for name in wanted}, limits)
                return None
            except Exception as error:
                causes.append(plain_cause(str(error)))
    finally:
        timer.cancel()
    return causes[0]
