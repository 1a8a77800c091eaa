"""The same job on Ray Data actors. They read the inputs and send each part back; only the driver writes."""

from __future__ import annotations

import collections
import logging
import os
import pickle
import socket
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from modelio.errors import ModelioError
from modelio.extras import needed
from modelio.formats import load, write_program
from modelio.infer.batch.faults import stopped
from modelio.infer.batch.results import PartFile
from modelio.infer.batch.rows import Part
from modelio.infer.batch.worker import Job, Worker
from modelio.infer.predictor import Predictor
from modelio.model.program import Program

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
ray = needed("ray", "ray")
pa = needed("pyarrow", "ray")
needed("ray.data", "ray")

_CORES_PER_ACTOR = 4
_TRIES = 4  # of a part whose worker dies; Ray's default is to try for ever


class Pool(NamedTuple):
    size: int
    cores: int
    gpus: int


def pool_for(nodes: Sequence[Mapping[str, float]], device: str, threads: int | None) -> Pool:
    """An actor for each GPU, or else for each group of cores. `nodes` holds each node's resources."""
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
    if device != "cpu" and with_gpus:
        share = min(int(node.get("CPU", 0) // node["GPU"]) for node in with_gpus)
        return Pool(sum(int(node["GPU"]) for node in with_gpus), min(threads or _CORES_PER_ACTOR, share), 1)
    if device not in ("cpu", "auto"):
        raise ModelioError("The Ray cluster has no GPU. Use --device cpu.")
    counts = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    cores = threads or min([_CORES_PER_ACTOR, *counts])
    if cores > max(counts, default=0):
        raise ModelioError(f"No node of the Ray cluster has {cores} core(s) for a worker. Add one, or lower --threads.")
    return Pool(sum(count // cores for count in counts), cores, 0)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the caller's script already has is used, and left open."""
    if ray.is_initialized():
        yield
        return
    try:
        if address.startswith("ray://"):
            raise ValueError("Ray Data does not work through Ray Client; run on a node of the cluster")
        if address not in ("auto", "local"):
            place = urlsplit(f"//{address}")
            if place.port is None:
                raise ValueError("give HOST:PORT, or `auto` for the cluster that runs on this machine")
            socket.create_connection((place.hostname, place.port), timeout=10).close()  # Ray would retry for minutes
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, include_dashboard=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ModelioError(f"Cannot connect to Ray at {address}: {str(error).rstrip('.')}.") from None
    try:
        yield
    finally:
        ray.shutdown()


class _Tries:
    """Counts the starts of each part, since Ray Data has no lasting option to limit them."""

    def __init__(self) -> None:
        self._counts: collections.Counter[int] = collections.Counter()

    def begin(self, number: int) -> int:
        self._counts[number] += 1
        return self._counts[number]


class _Actor:
    def __init__(self, shared: list[Any]) -> None:
        self._shipment, self._tries = shared
        self._worker: Worker | None = None

    def _start(self) -> Worker:
        job, options, entry, files = ray.get(self._shipment)
        if not job.source.root.is_dir():
            raise ModelioError(f"Node {socket.gethostname()} cannot see {job.source.root}. Every node must mount it.")
        self._folder = tempfile.TemporaryDirectory(prefix="modelio-")
        for name, data in files.items():
            Path(self._folder.name, name).parent.mkdir(parents=True, exist_ok=True)
            Path(self._folder.name, name).write_bytes(data)
        return Worker(job, Predictor(load(Path(self._folder.name, entry)), cache=False, **options))

    def __call__(self, table: Any) -> Any:
        made: list[PartFile | ModelioError] = []
        try:
            parts = [pickle.loads(part) for part in table.column("part").to_pylist()]
            for part in parts:
                if ray.get(self._tries.begin.remote(part.number)) > _TRIES:
                    raise stopped(f"A worker died {_TRIES} times on part {part.number}, perhaps for lack of memory")
            self._worker = self._worker or self._start()
            self._worker.run(parts, made.append)
        except ModelioError as error:  # as data, so that it reaches the user without Ray's traceback
            made.append(ModelioError(str(error)))
        return pa.table({"made": pa.array([pickle.dumps(item) for item in made], pa.large_binary())})


def _model_files(program: Program) -> tuple[str, dict[str, bytes]]:
    """The model travels with the job: it may have been edited, or be on no disk that the workers share."""
    with tempfile.TemporaryDirectory(prefix="modelio-") as folder:
        entry = write_program(program, Path(folder, "model"))
        entry = entry.parent if program.format == "fluid" else entry
        files = {
            file.relative_to(folder).as_posix(): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
        }
        return entry.relative_to(folder).as_posix(), files


def run_on_ray(
    job: Job, program: Program, options: Mapping[str, Any], parts: Sequence[Part], deliver: Callable[[PartFile], Any]
) -> None:
    """`options` are the Predictor's. Call this while `connected`."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    device = str(options["device"]).strip().lower()
    if device not in ("auto", "cpu", "cuda", "gpu"):
        raise ModelioError(f"On Ray the device is auto, cpu or cuda, not {device!r}: Ray gives each worker its GPU.")
    pool = pool_for(nodes, device, options["threads"])
    options = {**options, "device": device if pool.gpus else "cpu", "threads": pool.cores or 1}
    shipment = ray.put((job, options, *_model_files(program)))
    tries = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Tries).remote()
    size, left = min(pool.size, len(parts)), {part.number for part in parts}
    try:
        with _quiet():
            tasks = ray.data.from_arrow([pa.table({"part": [pickle.dumps(part)]}) for part in parts])
            made = tasks.map_batches(
                _Actor,
                fn_constructor_args=([shipment, tries],),
                batch_size=1,
                batch_format="pyarrow",
                compute=ray.data.ActorPoolStrategy(min_size=1, max_size=size, initial_size=size),
                num_cpus=pool.cores,
                num_gpus=pool.gpus,
            )
            for table in made.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                for item in map(pickle.loads, table.column("made").to_pylist()):
                    if isinstance(item, ModelioError):
                        raise item
                    if item.number in left:
                        left.remove(item.number)
                        deliver(item)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1:]
        raise ModelioError(f"The job failed on Ray: {''.join(cause)} Run it again to go on from here.") from error
    if left:
        raise ModelioError(f"Ray did not return {len(left)} part(s). Run the job again to go on from here.")


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray Data's own bars count parts, not rows, and its log would run through ours."""
    context, logger = ray.data.DataContext.get_current(), logging.getLogger("ray.data")
    before, level = (context.enable_progress_bars, context.print_on_execution_start), logger.level
    context.enable_progress_bars = context.print_on_execution_start = False
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is deprecated")
            yield
    finally:
        context.enable_progress_bars, context.print_on_execution_start = before
        logger.setLevel(level)
