"""How a program becomes a Runner. Lowering is imported on use, since a start from the cache needs none of it."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import NamedTuple

from modelio import collector
from modelio.converters.onnx.ir.graph import Lowered
from modelio.converters.onnx.targets import Target
from modelio.errors import ModelioError, ModelioWarning
from modelio.infer.ort.channel_block import channel_block
from modelio.infer.ort.providers import Settings
from modelio.infer.plan import cache
from modelio.infer.plan.plan import Plan
from modelio.infer.runtime.runner import Runner
from modelio.model.program import Program
from modelio.user_ops import USER_OPS

MAX_RUNNERS = 8  # for one model; each holds its own copy of the packed weights
_MAX_WINOGRAD_THREADS = 2  # its many small steps divide badly: a second thread already halves its gain


class Request(NamedTuple):
    """What a run is to compute. Each request has a graph of its own."""

    fetch: tuple[str, ...] | None = None
    loss: str | None = None


def target_for(settings: Settings) -> Target:
    if settings.gpu is None:
        block, threads = channel_block(), settings.threads or os.cpu_count() or 1
        return Target("cpu", block=block, winograd=block > 0 and threads <= _MAX_WINOGRAD_THREADS)
    if settings.tensorrt:
        return Target("standard")
    return Target("cuda", fp16=settings.precision == "fp16")


@collector.paused()
def compile_program(
    program: Program, request: Request, settings: Settings, use_cache: bool, profile_prefix: str | None = None
) -> Runner:
    """A runner for one request to an inference model."""
    target = target_for(settings)
    content = cache.content_key(program) if use_cache and not USER_OPS else None
    key = content and cache.entry_key(content, request, target)
    plan = cache.read(key) if key else None
    if plan is None:
        plan = _lower(program, request, target, cache.folder() if key else None)
        if key:
            cache.write(key, plan)
    return _runner(plan, settings, key, profile_prefix)


@collector.paused()
def compile_graph(lowered: Lowered, program: Program, settings: Settings) -> Runner:
    """A runner for a graph that the caller lowered from `program`, such as a training step."""
    from modelio.converters.onnx.targets.passes import rewrite

    target = target_for(settings)
    rewrite(lowered, target)
    return _runner(_plan(lowered, program, target), settings)


def _lower(program: Program, request: Request, target: Target, scratch: Path | None) -> Plan:
    from modelio.converters.onnx.pipeline import build_graph

    return _plan(build_graph(program, target, request.fetch, request.loss), program, target, scratch)


def _plan(lowered: Lowered, program: Program, target: Target, scratch: Path | None = None) -> Plan:
    from modelio.infer.plan.memory import machine_bytes, oversized
    from modelio.infer.plan.planning import make_plan

    if target.device == "cpu" and (cause := oversized(lowered.graph, machine_bytes())):
        raise ModelioError(f"Cannot run {program.path or 'the model'}: {cause}, more than this machine's memory.")
    return make_plan(lowered, program.params, scratch)


def _runner(plan: Plan, settings: Settings, key: str | None = None, profile_prefix: str | None = None) -> Runner:
    for message in plan.warnings:
        warnings.warn(message, ModelioWarning, stacklevel=7)
    return Runner(plan, settings, key=key, profile_prefix=profile_prefix)
