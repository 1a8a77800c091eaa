"""Starts a plan's sessions on exactly the weights that were loaded, and starts them again in a forked child."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from modelio import forking
from modelio.errors import ModelioError
from modelio.formats.held import HeldFile, utf8_folder, version_of
from modelio.infer.ort import cuda
from modelio.infer.ort.providers import Settings
from modelio.infer.plan.plan import HostControl, Plan, Segment, Steps
from modelio.infer.runtime.runner import Runner

_running: weakref.WeakSet[Runner] = weakref.WeakSet()
_left_to_parent: set[int] = set()  # by id, which stays theirs since they are never freed
_cuda_process: int | None = None
_CUDA_AFTER_FORK = (
    "CUDA cannot be used in a process that was forked after its parent had used it. Make the predictor in "
    "each worker and none before the fork (no --preload), or start workers with the 'spawn' method."
)


def start(plan: Plan, settings: Settings, key: str | None = None, profile_prefix: str | None = None) -> Runner:
    if settings.gpu is not None:
        _claim_cuda()
    # A CUDA graph starts a session for each new shape, when the files' names may lead elsewhere.
    starts_later = settings.cuda_graph and settings.gpu is not None
    runner = None if starts_later else _start_mapped(plan, settings, key, profile_prefix)
    if runner is None:
        for segment in _segments(plan.main):
            mapped = segment.mapped_weights.items()
            segment.loose_weights |= {name: span.read(dtype, shape) for name, (span, dtype, shape) in mapped}
            segment.weights_folder, segment.mapped_weights = None, {}
        runner = Runner(plan, settings, key=key, profile_prefix=profile_prefix)
    _running.add(runner)
    return runner


def _start_mapped(plan: Plan, settings: Settings, key: str | None, profile_prefix: str | None) -> Runner | None:
    """ONNX Runtime opens weights by name. None unless each name led to the held file from before until after."""
    segments = [segment for segment in _segments(plan.main) if segment.mapped_weights]
    if not segments:
        return None
    with ExitStack() as stack:
        versions = {}
        for segment in segments:
            files = _files_of(segment)
            folder = segment.weights_folder = stack.enter_context(utf8_folder(files[0].real_path.parent))
            for file in files:
                file.require_unchanged()
                versions[Path(folder, file.real_path.name)] = version_of(file.status)
        if not _are_in_place(versions):
            return None
        try:
            runner = Runner(plan, settings, key=key, profile_prefix=profile_prefix)
        except ModelioError as error:
            # It also fails if the folder moves while it is working out the files' real paths.
            if _are_in_place(versions) and "path" not in str(error):
                raise
            return None
        return runner if _are_in_place(versions) else None


def _are_in_place(versions: dict[Path, tuple[int, ...]]) -> bool:
    try:
        return all(str(path).isprintable() and version_of(os.stat(path)) == held for path, held in versions.items())
    except OSError:
        return False


def _segments(steps: Steps) -> Iterator[Segment]:
    for step in steps.steps:
        if isinstance(step, Segment):
            yield step
        elif isinstance(step, HostControl):
            for body in step.bodies:
                yield from _segments(body)


def _files_of(segment: Segment) -> list[HeldFile]:
    return list(dict.fromkeys(weight.span.file for weight in segment.mapped_weights.values()))


def mapped_files(plan: Plan) -> list[HeldFile]:
    """The files that a run of a started plan reads from."""
    return list(dict.fromkeys(file for segment in _segments(plan.main) for file in _files_of(segment)))


def _claim_cuda() -> None:
    global _cuda_process
    if _cuda_process not in (None, os.getpid()) and not cuda.answers():
        raise ModelioError(_CUDA_AFTER_FORK)
    _cuda_process = os.getpid()


def is_usable(runner: Runner) -> bool:
    """False in a forked child for a runner that must be started again from its plan."""
    return id(runner) not in _left_to_parent


def in_this_process(runner: Runner) -> Runner:
    if is_usable(runner):
        return runner
    if runner.settings.gpu is not None:
        raise ModelioError(_CUDA_AFTER_FORK)
    return start(runner.plan, runner.settings)


def _leave_to_parent(interrupted: bool) -> None:
    """A session of one thread that was at rest works on, and shares its memory. Others wait for lost threads."""
    for runner in _running:
        if interrupted or runner.settings.threads != 1 or runner.settings.gpu is not None:
            _left_to_parent.add(id(runner))
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(runner))  # freeing it would hang, even at exit


forking.in_child(_leave_to_parent)
