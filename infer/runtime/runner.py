"""Takes the steps of a plan."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from modelio.errors import ModelioError
from modelio.infer.ort.messages import failed_check
from modelio.infer.ort.providers import Settings, providers_for
from modelio.infer.ort.session import Session
from modelio.infer.plan.plan import HostCall, HostControl, Plan, Segment, Step, Steps
from modelio.infer.runtime import host_kernels
from modelio.infer.runtime.size_advice import SizeAdvice


class Runner:
    """Holds a session for each segment. `run` keeps no state, so threads may share it."""

    def __init__(
        self, plan: Plan, settings: Settings, *, key: str | None = None, profile_prefix: str | None = None
    ) -> None:
        self.plan, self.settings = plan, settings
        self._sizes = SizeAdvice()
        providers = providers_for(settings, plan.inputs, key)
        segments = [step for step in self.all_steps() if isinstance(step, Segment)]
        self.sessions = {
            id(segment): Session(segment, settings, providers, plan.failures, profile_prefix and f"{profile_prefix}{n}")
            for n, segment in enumerate(segments)
        }

    def all_steps(self, steps: Steps | None = None) -> Iterator[Step]:
        for step in (steps or self.plan.main).steps:
            yield step
            for body in step.bodies if isinstance(step, HostControl) else ():
                yield from self.all_steps(body)

    def run(self, feeds: Mapping[str, Any], on_device: bool = False) -> dict[str, Any]:
        """Every value that crosses between steps, by name, the feeds included."""
        try:
            return self._run(feeds, on_device)
        except ModelioError as error:
            fed = [port for port in self.plan.inputs if isinstance(feeds.get(port.tensor), np.ndarray)]
            if free := [f"{p.name!r} {list(feeds[p.tensor].shape)}" for p in fed if None in (p.shape or ())]:
                advice = ""
                if not (self.settings.cuda_graph or self.settings.tensorrt):  # each trial would leave a graph or engine
                    advice = self._sizes.after(str(error), fed, feeds, self._run)
                error.args = (f"{error}\nThe feeds' shapes were {', '.join(free[:8])}.{advice}",)
            raise

    def _run(self, feeds: Mapping[str, Any], on_device: bool = False) -> dict[str, Any]:
        values, verdict = dict(feeds), self.plan.verdict
        self._take(self.plan.main, values, on_device)
        if verdict and (failed := failed_check(self.plan.failures, *on_host(values[verdict]).tolist())):
            raise failed
        return values

    def _take(self, steps: Steps, values: MutableMapping[str, Any], on_device: bool = False) -> None:
        values.update(steps.constants)
        for step in steps.steps:
            if isinstance(step, Segment):
                results = self.sessions[id(step)].run(values, on_device)
            else:
                operands = [on_host(values[name]) if name else None for name in step.inputs]
                results = _call(step, operands) if isinstance(step, HostCall) else self._control(step, operands, values)
            values.update(zip(step.outputs, results))

    def _body(self, body: Steps, arguments: list[Any], outer: MutableMapping[str, Any]) -> list[Any]:
        values = collections.ChainMap(dict(zip(body.inputs, arguments)), outer)
        self._take(body, values)
        return [on_host(values[name]) for name in body.outputs]

    def _control(self, step: HostControl, operands: list[Any], values: MutableMapping[str, Any]) -> list[Any]:
        if step.op == "If":
            return self._body(step.bodies[0 if operands[0] else 1], [], values)
        limit, go, *state = operands
        stacked: list[list[Any]] = []
        while go and (limit is None or len(stacked) < limit):
            go, *results = self._body(step.bodies[0], [np.array(len(stacked), "int64"), go, *state], values)
            state = results[: len(state)]
            stacked.append(results[len(state) :])
        return state + ([np.stack(column) for column in zip(*stacked)] if stacked else step.empty_results)


def on_host(value: Any) -> Any:
    return value if isinstance(value, np.ndarray | list) else value.numpy()


def _call(step: HostCall, operands: list[Any]) -> list[np.ndarray]:
    try:
        with np.errstate(all="ignore"):
            results = host_kernels.find(step.kernel)(*operands, **step.attrs)
        return [np.asarray(result, dtype, order="C") for result, dtype in zip(results, step.dtypes, strict=True)]
    except Exception as error:  # a user's kernel can raise anything
        raise ModelioError(f"Cannot run {step.origin or step.kernel}: {error}") from error
