"""Turns parts into their files' bytes. Reading, running and encoding each have a thread, so they overlap."""

from __future__ import annotations

import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from modelio.infer.batch import results
from modelio.infer.batch.batching import RowRunner, batches
from modelio.infer.batch.decoding import decoded
from modelio.infer.batch.reader import Reader, Source
from modelio.infer.batch.results import PartFile
from modelio.infer.batch.rows import Decoded, Failure, Part, Rows
from modelio.infer.images.results.decoder import Decoder
from modelio.infer.predictor import Predictor
from modelio.progress import Advance, no_progress

Item = TypeVar("Item")
_HANDOVER_BYTES = 2**20  # waking a thread for each small batch would cost more than running it


@dataclass(frozen=True)
class Job:
    """All that a worker needs beside the model."""

    source: Source
    by_row: bool  # whether the first axis of each output counts the rows
    batch_size: int  # how many different rows share a run
    format: str
    good_row: Rows
    decoder: Decoder | None


class _End(NamedTuple):
    number: int
    ids: list[str]


class Worker:
    def __init__(self, job: Job, predictor: Predictor) -> None:
        self._job = job
        self._runner = RowRunner.of(predictor, job.by_row, job.good_row)
        self._reader = Reader(job.source, predictor.program)
        self.close = self._reader.close

    def run(
        self,
        parts: Iterable[Part],
        deliver: Callable[[PartFile], object],
        advance: Advance = no_progress,
    ) -> None:
        """`deliver` gets each part in order, on another thread; `advance` gets counts of finished rows."""

        def finish(end: _End, items: list[Rows | Decoded | Failure]) -> None:
            deliver(results.encode(end.number, end.ids, items, self._job.format))

        done: list[Rows | Decoded | Failure] = []
        writing: Future[None] | None = None
        with ThreadPoolExecutor(1, "modelio-write") as writer, closing(_ahead(self._handovers(parts))) as handovers:
            for item in itertools.chain.from_iterable(handovers):
                if isinstance(item, Rows):
                    done += self._results(item)
                    advance(len(item))
                elif isinstance(item, Failure):
                    done.append(item)
                    advance(1)
                else:
                    if writing:
                        writing.result()
                    writing, done = writer.submit(finish, item, done), []
            if writing:
                writing.result()

    def _results(self, rows: Rows) -> Iterable[Rows | Decoded | Failure]:
        return decoded(self._job.decoder, self._runner, rows) if self._job.decoder else self._runner.run(rows)

    def _handovers(self, parts: Iterable[Part]) -> Generator[list[Rows | Failure | _End]]:
        for part in parts:
            ids: list[str] = []
            ready: list[Rows | Failure | _End] = []
            held = 0
            for item in batches(self._reader.rows(part, ids), self._job.batch_size):
                ready.append(item)
                held += item.nbytes if isinstance(item, Rows) else 0
                if held >= _HANDOVER_BYTES:
                    yield ready
                    ready, held = [], 0
            yield [*ready, _End(part.number, ids)]


def _ahead(items: Iterator[Item]) -> Generator[Item]:
    """The items, made on another thread while the caller works on the ones before."""
    made: queue.Queue[tuple[Item] | BaseException | None] = queue.Queue(2)
    stopped = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                made.put((item,))
                if stopped.is_set():
                    return
            made.put(None)
        except BaseException as error:
            made.put(error)

    thread = threading.Thread(target=produce, name="modelio-read", daemon=True)
    thread.start()
    try:
        while isinstance(entry := made.get(), tuple):
            yield entry[0]
        if entry:
            raise entry
    finally:
        stopped.set()
        while thread.is_alive():
            with suppress(queue.Empty):
                made.get_nowait()
            thread.join(0.01)
