"""The bytes of a part's file, and its rows back from them."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from modelio.errors import ModelioError
from modelio.formats.numpy_files import DAMAGE
from modelio.infer.batch.rows import Decoded, Failure, Rows
from modelio.infer.data.output_files import as_arrays, write_npz

FORMATS = ("npz", "parquet")
DECODED_FORMAT = "jsonl"


class PartFile(NamedTuple):
    number: int
    size: int  # rows, failed ones included
    results: bytes  # empty if every row failed
    errors: bytes  # JSON Lines


def encode(number: int, ids: Sequence[str], items: Sequence[Rows | Decoded | Failure], form: str) -> PartFile:
    failures = sorted(item for item in items if isinstance(item, Failure))
    groups = [item for item in items if isinstance(item, Rows)]
    positions = np.concatenate([np.empty(0, "int64"), *(rows.positions for rows in groups)])
    decoded = sorted(item for item in items if isinstance(item, Decoded))
    others = np.array([position for position, _ in (*failures, *decoded)], "int64")
    counts = np.bincount(np.append(positions, others), minlength=len(ids))
    if len(counts) != len(ids) or (counts != 1).any():
        raise AssertionError(f"part {number} does not have each of its rows exactly once")
    errors = "".join(json.dumps({"id": ids[at], "error": cause}) + "\n" for at, cause in failures).encode()
    if not groups:
        lines = "".join(f'{{"id":{json.dumps(ids[at])},"result":{result}}}\n' for at, result in decoded)
        return PartFile(number, len(ids), lines.encode(), errors)
    order = np.argsort(positions, kind="stable")
    kept = [ids[position] for position in positions[order].tolist()] if failures else ids
    outputs = {_stored_name(name): _column(groups, name, order) for name in groups[0].values}
    if form == "parquet":
        from modelio.infer.batch import parquet

        return PartFile(number, len(ids), parquet.encode(kept, outputs), errors)
    return PartFile(number, len(ids), _npz(kept, outputs), errors)


def _stored_name(name: str) -> str:
    return "output.id" if name == "id" else name


def _column(groups: Sequence[Rows], name: str, order: np.ndarray) -> np.ndarray | list[np.ndarray]:
    """One output for every row: an array if the rows have one shape, else a list."""
    if len({rows.values[name].shape[1:] for rows in groups}) == 1:
        return as_arrays({name: np.concatenate([rows.values[name] for rows in groups])})[name][order]
    listed = [np.asarray(row) for rows in groups for row in as_arrays({name: rows.values[name]})[name]]
    return [listed[index] for index in order]


def _npz(ids: Sequence[str], outputs: Mapping[str, np.ndarray | list[np.ndarray]]) -> bytes:
    arrays = {"id": np.array(ids, f"U{max(map(len, ids)) or 1}")}
    for name, rows in outputs.items():
        if isinstance(rows, np.ndarray):
            arrays[name] = rows
            continue
        rank = max(row.ndim for row in rows)
        arrays[f"{name}.values"] = np.concatenate([row.ravel() for row in rows])
        arrays[f"{name}.shapes"] = np.array([row.shape + (-1,) * (rank - row.ndim) for row in rows], "int64")
    file = io.BytesIO()
    write_npz(arrays, file)
    return file.getvalue()


def count_rows(path: Path) -> int | None:
    """Reads the whole file, for its checksums. None if it is damaged."""
    try:
        if path.suffix == f".{DECODED_FORMAT}":
            return len(_decoded_rows(path))
        if path.suffix == ".parquet":
            from modelio.infer.batch import parquet

            return parquet.count_rows(path)
        with np.load(path, allow_pickle=False) as file:
            return None if file.zip.testzip() else len(file["id"])
    except (OSError, *DAMAGE):
        return None


def _decoded_rows(path: Path) -> list[tuple[str, dict[str, Any]]]:
    return [(row["id"], row["result"]) for row in map(json.loads, path.read_bytes().splitlines())]


def read_rows(path: Path) -> Iterable[tuple[str, dict[str, Any]]]:
    try:
        if path.suffix == f".{DECODED_FORMAT}":
            return _decoded_rows(path)
        if path.suffix == ".parquet":
            from modelio.infer.batch import parquet

            ids, outputs = parquet.read_rows(path)
        else:
            with np.load(path, allow_pickle=False) as file:
                outputs = dict(file)
            ids = outputs.pop("id").tolist()
            for name in [key.removesuffix(".shapes") for key in outputs if key.endswith(".shapes")]:
                if f"{name}.values" in outputs:
                    outputs[name] = _split(outputs.pop(f"{name}.values"), outputs.pop(f"{name}.shapes"))
    except (OSError, *DAMAGE) as error:
        raise ModelioError(f"{path} is damaged ({error}). Run the job again.") from None
    return ((row, {name: np.asarray(values[n]) for name, values in outputs.items()}) for n, row in enumerate(ids))


def _split(values: np.ndarray, shapes: np.ndarray) -> list[np.ndarray]:
    listed = [[size for size in shape if size >= 0] for shape in shapes.tolist()]
    ends = np.cumsum([math.prod(shape) for shape in listed])
    return [flat.reshape(shape) for flat, shape in zip(np.split(values, ends[:-1]), listed)]
