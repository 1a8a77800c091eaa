"""Distributed checkpoints: a folder of `{rank}_{n}.distcp` shards and the `{n}.metadata` that places them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from modelio.errors import FormatError
from modelio.formats.checkpoints.unpickle import unpickle
from modelio.state.tree import MAX_DEPTH, StateDict, named, variable_name

_Piece = tuple[tuple[int, ...], tuple[int, ...], int, np.ndarray]  # offset, shape, start within that box, values


def latest_metadata(folder: Path) -> Path | None:
    """Saving to the same folder again counts `n` up, and Paddle loads the highest."""
    return max(folder.glob("*.metadata"), key=lambda path: (len(path.stem), path.stem), default=None)


def read_distributed(metadata: Path, read_shard: Callable[[Path], Any]) -> StateDict:
    """Join the shards of every tensor, and restore the nesting."""
    record = unpickle(metadata.read_bytes(), str(metadata), records=True)
    try:
        return _assemble(metadata, record.fields, functools.cache(read_shard))
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise FormatError(f"{metadata} does not describe the shards beside it: {error!r:.200}.") from None


def _place(fields: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(fields["global_offset"]), tuple(fields.get("flattened_range") or ())


def _assemble(metadata: Path, fields: dict[str, Any], read_shard: Callable[[Path], Any]) -> StateDict:
    files = {(i.fields["tensor_key"], _place(i.fields)): file for i, file in fields["storage_metadata"].items()}
    state = StateDict()
    for key, records in fields["state_dict_metadata"].items():
        pieces: list[_Piece] = []
        name = shape = None
        paths: set[Path] = set()
        for place, piece in {_place(record.fields): record.fields for record in records}.items():
            path = metadata.parent / Path(files[key, place]).name
            if not path.is_file():
                raise FormatError(f"{path} is missing, and holds part of {key!r}. Copy every rank's shards here.")
            if path in paths:
                raise ValueError(f"it places the one shard of {key!r} in {path.name} twice")
            paths.add(path)
            shard = read_shard(path)
            name, shape = variable_name(shard[key], shard, key), piece.get("global_shape")
            pieces.append((place[0], tuple(piece["local_shape"]), place[1][0] if place[1] else 0, shard[key]))
        *parents, last = (fields.get("flat_mapping") or {}).get(key, (key,))
        if len(parents) > MAX_DEPTH:
            raise ValueError(f"{key!r} is nested too deep")
        holder = state
        for parent in parents:
            holder = holder.setdefault(parent, StateDict())
        holder[last] = named(_joined(key, pieces, shape), name)
        if name:
            holder.names[last] = name
    return state


def _joined(key: str, pieces: list[_Piece], shape: tuple[int, ...] | None) -> np.ndarray:
    if shape is None:
        rank = len(pieces[0][1])
        shape = tuple(max(offset[axis] + box[axis] for offset, box, _, _ in pieces) for axis in range(rank))
    if sum(values.size for *_, values in pieces) < math.prod(shape):
        raise ValueError(f"the shards of {key!r} do not cover its shape {list(shape)}")
    if len(pieces) == 1:
        return pieces[0][3].reshape(shape)
    whole, covered = np.empty(shape, pieces[0][3].dtype), np.zeros(shape, bool)
    for offset, box, start, values in pieces:
        region: Any = (*(slice(low, low + size) for low, size in zip(offset, box, strict=True)), ...)
        if whole[region].shape != box or values.dtype != whole.dtype or start + values.size > math.prod(box):
            raise ValueError(f"a shard of {key!r} does not fit it")
        if values.size == math.prod(box):
            whole[region], covered[region] = values.reshape(box), True
        else:
            whole[region].flat[start : start + values.size] = values
            covered[region].flat[start : start + values.size] = True
    if not covered.all():
        raise ValueError(f"the shards of {key!r} do not cover its shape {list(shape)}")
    return whole
