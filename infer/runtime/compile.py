"""How a program becomes a Runner. Lowering is imported on use, since a start from the cache needs none of it."""

from __future__ import annotations

import os
import warnings
from typing import NamedTuple

from modelio import collector, forking
from modelio.converters.onnx.ir.graph import Lowered
from modelio.converters.onnx.targets import Target
from modelio.errors import ModelioError, ModelioWarning
from modelio.formats.reading import Unparsed
from modelio.infer.kernels import library
from modelio.infer.ort import cuda
from modelio.infer.ort.channel_block import channel_block
from modelio.infer.ort.providers import Settings
from modelio.infer.plan import cache
from modelio.infer.plan.plan import Plan
from modelio.infer.runtime.runner import Runner
from modelio.infer.runtime.source import ModelSource
from modelio.infer.runtime.starting import start
from modelio.model.program import Program
from modelio.user_ops import USER_OPS

MAX_RUNNERS = 8  # for one model; each holds its own copy of the packed weights
_MAX_WINOGRAD_THREADS = 2  # its many small steps divide badly: a second thread already halves its gain


class Request(NamedTuple):
    """What a run is to compute. Each request has a graph of its own."""

    fetch: tuple[str, ...] | None = None
    loss: str | None = None


def target_for(settings: Settings, profiled: bool = False) -> Target:
    if settings.gpu is None and (kernels := library.in_use()):
        return Target("cpu", lanes=kernels.lanes, profiled=profiled)
    if settings.gpu is None:
        block, threads = channel_block(), settings.threads or os.cpu_count() or 1
        return Target("cpu", block=block, winograd=block > 0 and threads <= _MAX_WINOGRAD_THREADS)
    fp16 = settings.precision == "fp16"
    return Target("cuda", fp16=fp16, cuda_graph=settings.cuda_graph, tensorrt=bool(settings.tensorrt))


@collector.paused()
def compile_program(
    source: ModelSource, request: Request, settings: Settings, use_cache: bool, profile_prefix: str | None = None
) -> Runner:
    """A runner for one request to an inference model."""
    target = target_for(settings, profiled=bool(profile_prefix))
    key = _key(source, request, target) if use_cache else None
    plan = cache.read(key, source.files) if key else None
    if plan is None:
        plan = _lower(source.program, request, target)
        source.require_unchanged()
        if key:
            cache.write(key, plan, source.files)
    return _runner(plan, settings, key, profile_prefix)


@collector.paused()
def compile_graph(lowered: Lowered, program: Program, settings: Settings) -> Runner:
    """A runner for a graph that the caller lowered from `program`, such as a training step."""
    from modelio.converters.onnx.targets.passes import rewrite

    target = target_for(settings)
    rewrite(lowered, target)
    return _runner(_plan(lowered, program, target), settings)


@forking.postponed
def is_cached(source: ModelSource, request: Request, settings: Settings) -> bool:
    """Whether an unparsed model has an entry, which shows that it can run."""
    key = isinstance(source.loaded, Unparsed) and _key(source, request, target_for(settings))
    return bool(key and cache.has(key))


def _key(source: ModelSource, request: Request, target: Target) -> str | None:
    if USER_OPS:
        return None
    return cache.key_of(source.loaded, source.files, request, target, cuda.onnxruntime().__version__)


def _lower(program: Program, request: Request, target: Target) -> Plan:
    from modelio.converters.onnx.pipeline import build_graph

    return _plan(build_graph(program, target, request.fetch, request.loss), program, target)


def _plan(lowered: Lowered, program: Program, target: Target) -> Plan:
    from modelio.infer.plan.memory import machine_bytes, oversized
    from modelio.infer.plan.planning import make_plan

    if target.device == "cpu" and (cause := oversized(lowered.graph, machine_bytes())):
        raise ModelioError(f"Cannot run {program.path or 'the model'}: {cause}, more than this machine's memory.")
    if target.lanes:
        from modelio.infer.kernels.fuse import fuse

        fuse(lowered.graph, program.params, target.lanes, target.profiled)
    plan = make_plan(lowered, program.params)
    plan.declared = [spec.name for spec in program.inputs]
    return plan


def _runner(plan: Plan, settings: Settings, key: str | None = None, profile_prefix: str | None = None) -> Runner:
    for message in plan.warnings:
        warnings.warn(message, ModelioWarning, stacklevel=8)
    return start(plan, settings, key, profile_prefix)
