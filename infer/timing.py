"""A model's latency, and where its time goes."""

from __future__ import annotations

import collections
import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from modelio.infer.predictor import Predictor
from modelio.infer.runtime import feeds as feeding

_WARM_UP_RUNS = 3
_PROFILED_RUNS = 5


class Cost(NamedTuple):
    op: str
    layer: str  # the layer's path where the file records it, else the op's variable
    milliseconds: float


def latencies(predictor: Predictor, feeds: Mapping[str, Any], runs: int | None, seconds: float) -> list[float]:
    """Milliseconds of `runs` runs, or of as many as fit in `seconds` but at least five."""
    for _ in range(_WARM_UP_RUNS):
        predictor.run(feeds)
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < (runs or 5) or (runs is None and time.perf_counter() < deadline):
        start = time.perf_counter()
        predictor.run(feeds)
        times.append((time.perf_counter() - start) * 1e3)
    return times


def profile(predictor: Predictor, feeds: Mapping[str, Any]) -> list[Cost]:
    """Time per run in each Paddle op. Fused ops count for the last of them, and NumPy kernels are left out."""
    costs: dict[tuple[str, str], float] = collections.defaultdict(float)
    with tempfile.TemporaryDirectory() as folder:
        runner = predictor._new_runner(predictor._default, str(Path(folder, "profile")))
        values = feeding.prepare(feeds, runner.plan, runner.settings.gpu)
        for _ in range(1 + _PROFILED_RUNS):
            runner.run(values)
        for session in runner.sessions.values():
            events = json.loads(Path(session.native.end_profiling()).read_text("utf-8", "replace"), strict=False)
            first = next((event["ts"] + event["dur"] for event in events if event["name"] == "model_run"), 0)
            for event in events:
                is_kernel = event.get("cat") == "Node" and event["name"].endswith("_kernel_time")
                # The time of an If or Loop is that of the nodes inside it, which have events of their own.
                if is_kernel and event["ts"] >= first and event["args"]["op_name"] not in ("If", "Loop"):
                    origin = session.segment.source_of(event["name"]).origin
                    key = (
                        (origin.op, origin.layer or origin.variable)
                        if origin
                        else (f"({event['args']['op_name']})", "")
                    )
                    costs[key] += event["dur"] / 1e3 / _PROFILED_RUNS
    return [Cost(*key, milliseconds) for key, milliseconds in costs.items()]
