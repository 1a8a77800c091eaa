"""A job's output folder: which job it belongs to, and which parts are done."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelio.errors import ModelioError
from modelio.formats.atomic import write_bytes
from modelio.formats.writing import program_bytes
from modelio.infer.batch import results
from modelio.infer.batch.faults import stopped
from modelio.infer.batch.rows import Part
from modelio.model.program import Program

LAYOUT_VERSION = 1
# Readers of Parquet folders pass over names that start with an underscore.
JOB_FILE, ERRORS_FOLDER, SUCCESS_FILE = "_job.json", "_errors", "_SUCCESS"
_PART = re.compile(r"part-\d+\.(npz|parquet|jsonl)")


@dataclass(frozen=True)
class BatchResult:
    """A finished job. Iterating gives `(id, {output: array})` for each row that ran, in the order of the inputs.

    With `decode`, the second is the row's decoded result.
    """

    folder: Path
    rows: int  # failed ones included
    failed: int
    resumed: int  # how many of the rows an earlier run had done

    def __iter__(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for path in _parts_in(self.folder):
            yield from results.read_rows(path)

    def errors(self) -> Iterator[tuple[str, str]]:
        """`(id, cause)` for each row that failed."""
        return _errors_in(self.folder)


def _parts_in(folder: Path) -> list[Path]:
    found = [path for path in folder.glob("part-*") if _PART.fullmatch(path.name)]
    return sorted(found, key=lambda path: (len(path.name), path.name))


def _errors_in(folder: Path) -> Iterator[tuple[str, str]]:
    for path in _parts_in(folder / ERRORS_FOLDER):
        yield from _failures_in(path)


def _failures_in(path: Path) -> list[tuple[str, str]]:
    try:
        entries = [json.loads(line) for line in path.read_bytes().splitlines()]
        return [(entry["id"], entry["error"]) for entry in entries]
    except (ValueError, KeyError, TypeError):
        raise ModelioError(f"{path} is damaged. Run the job again.") from None


def model_digest(program: Program) -> str:
    """Of the program and its weights, wherever their files are."""
    digest = hashlib.sha256(program_bytes(program))
    for name in sorted(program.params):
        digest.update(ascii(name).encode())
        for chunk in program.params.chunks(name):
            digest.update(chunk)
    return digest.hexdigest()


class OutputFolder:
    def __init__(self, path: Path, form: str) -> None:
        self.path, self._format = path, form

    def earlier_job(self, identity: Mapping[str, Any], overwrite: bool) -> dict[str, Any] | None:
        """The record of the same job, if the folder has one. Raises if it holds anything else that may not go."""
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise ModelioError(f"Cannot write the folder {self.path}: a file has that name.")
        advice = "Choose another folder, or pass --force (overwrite=True) to replace those results."
        if overwrite:
            return None
        if not (self.path / JOB_FILE).exists():
            if old := _parts_in(self.path) + _parts_in(self.path / ERRORS_FOLDER):
                raise ModelioError(f"{old[0]} already exists, and no {JOB_FILE} says what made it. {advice}")
            return None
        try:
            record = json.loads((self.path / JOB_FILE).read_bytes())
            changed = [key for key, value in json.loads(json.dumps(identity)).items() if record.get(key) != value]
            is_whole = record["part_rows"] >= 1 and {"alone_because", "batch_size", "rows"} <= record.keys()
        except (ValueError, KeyError, TypeError, AttributeError):
            is_whole = False
        if not is_whole:
            raise ModelioError(f"{self.path / JOB_FILE} is damaged. {advice}")
        if changed:
            raise ModelioError(
                f"{self.path} holds the results of a job with different {' and '.join(changed)}. {advice}"
            )
        return dict(record)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep a second run out, where the system has locks."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ModelioError(f"Cannot write {self.path}: {error.strerror}.") from None
        if sys.platform == "win32":
            yield
            return
        import fcntl

        handle = os.open(self.path, os.O_RDONLY)
        try:
            with suppress(OSError):  # some network file systems have none
                try:
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise ModelioError(f"Another run is writing to {self.path}.") from None
            yield
        finally:
            os.close(handle)

    def begin(self, record: Mapping[str, Any], *, is_new: bool) -> None:
        (self.path / SUCCESS_FILE).unlink(missing_ok=True)
        for folder in (self.path, self.path / ERRORS_FOLDER):
            for unfinished in folder.glob(".modelio-*"):
                if any(_PART.fullmatch(file.name) for file in unfinished.glob("new/*")):
                    shutil.rmtree(unfinished, ignore_errors=True)
            for old in _parts_in(folder) if is_new else []:
                old.unlink()
        if is_new:
            write_bytes(self.path / JOB_FILE, json.dumps(record, indent=2).encode() + b"\n", overwrite=True)

    def _files(self, number: int) -> tuple[Path, Path]:
        return self.path / f"part-{number:06}.{self._format}", self.path / ERRORS_FOLDER / f"part-{number:06}.jsonl"

    def has(self, part: Part) -> bool:
        """A part in which every row failed has no file, so it is tried again: its disk may have been away."""
        path, errors = self._files(part.number)
        if not path.exists() or (count := results.count_rows(path)) is None:
            return False
        try:
            return count + len(_failures_in(errors) if errors.exists() else []) == part.size
        except ModelioError:
            return False

    def write(self, part: results.PartFile) -> None:
        """The results come last, since they are what marks a part as done."""
        path, errors = self._files(part.number)
        path.unlink(missing_ok=True)
        if part.errors:
            write_bytes(errors, part.errors, overwrite=True)
        else:
            errors.unlink(missing_ok=True)
        if part.results:
            write_bytes(path, part.results, overwrite=True)

    def finish(self, parts: Sequence[Part], resumed: int) -> BatchResult:
        """`parts` are all of the job's."""
        for part in parts:
            path, errors = self._files(part.number)
            has_results = path.exists() and path.stat().st_size > 0
            if not has_results and not (errors.exists() and len(_failures_in(errors)) == part.size):
                raise stopped(f"{path} was emptied or removed while the job ran")
        rows = sum(part.size for part in parts)
        with suppress(OSError):
            (self.path / ERRORS_FOLDER).rmdir()
        write_bytes(self.path / SUCCESS_FILE, b"", overwrite=True)
        return BatchResult(self.path, rows, sum(1 for _ in _errors_in(self.path)), resumed)
