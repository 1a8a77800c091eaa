"""Checkpoints: tensors and plain values without a program."""

from __future__ import annotations

import io
import json
import struct
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np

from modelio.errors import FormatError, ModelioError, ModelioWarning, suggest
from modelio.formats import atomic, locate, tensors
from modelio.formats.checkpoints import distributed, flat
from modelio.formats.checkpoints import pickle as checkpoint_pickle
from modelio.formats.detect import PROGRAMS, Kind, sniff, wrong_kind
from modelio.formats.numpy_files import DAMAGE
from modelio.formats.reading import PathLike, file_errors, load
from modelio.formats.snapshot import consistently, hold
from modelio.state.tree import Leaf, StateDict, StreamArray, as_saveable, map_leaves, named, tensor_leaves

_WRITERS: dict[str, Callable[[Any, IO[bytes]], None]] = {
    ".pdparams": checkpoint_pickle.write_pickle,
    ".pdopt": checkpoint_pickle.write_pickle,
    ".pdstates": checkpoint_pickle.write_pickle,
    ".pdema": checkpoint_pickle.write_pickle,
    ".pdtensor": checkpoint_pickle.write_pickle,
    ".safetensors": flat.write_safetensors,
    ".npz": flat.write_npz,
}
SUFFIXES = tuple(_WRITERS)

_INDEX_ENDING = ".index.json"  # of a checkpoint saved in shards


def load_state(path: PathLike) -> Any:
    """Return the object saved in a checkpoint, with NumPy arrays as its tensors. No code in the file is run."""

    def owned(leaf: Leaf) -> Any:
        array = leaf.value
        if not isinstance(array, np.ndarray) or array.flags.writeable:
            return array
        copy = array.copy(order="C")
        if isinstance(array, StreamArray):
            vars(copy).update(vars(array))
        return copy

    source = locate.as_source(path)
    return consistently(lambda: map_leaves(read_state(source), owned), source)


def read_state(path: PathLike) -> Any:
    """`load_state` without the copy: where the format allows, arrays are read-only views of the mapped file."""
    path = locate.as_source(path)
    with file_errors(path):
        if path.is_dir():
            return _read_folder(path)
        archive = locate.archive_around(path)
        if archive and not _is_npz(archive):
            return _read_archive(archive, path.relative_to(archive))
        if not path.exists() and path.name and (with_suffix := locate.with_ending(path, ".pdparams")).exists():
            path = with_suffix
        if not path.exists():
            locate.require_no_loop(path)
            nearby = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
            raise FormatError(f"{path} does not exist.{suggest(path.name, nearby[:2000])}")
        if path.name.endswith(_INDEX_ENDING):
            return _read_shards(path)
        if path.suffix == ".metadata":
            return distributed.read_distributed(path, _read_file)
        return _read_file(path)


def is_checkpoint(path: PathLike) -> bool:
    """Whether a path holds weights and no program. It is told by content, and by name where that says nothing."""
    path = locate.as_source(path)
    with file_errors(path):
        if any(map(locate.is_model_part, _files_in(path) if path.is_dir() else [path])):
            return False
        if path.is_file():
            kind = sniff(path)
            if kind is Kind.TENSORS:
                return not locate.programs_for_weights(path)
            is_named_so = path.name.lower().endswith((*SUFFIXES, _INDEX_ENDING))
            return kind in (Kind.PICKLE, Kind.SAFETENSORS) or (is_named_so and kind not in PROGRAMS)
        if _has_program(path):
            return False
        if path.is_dir():
            return bool(_checkpoint_in(path) or _variable_files(path))
        return bool(path.name) and locate.with_ending(path, ".pdparams").is_file()


def save_state(state: Any, path: PathLike, overwrite: bool = False) -> None:
    """Save tensors and plain values, nested in any way, in the format that the file's suffix names."""
    path = locate.as_path(path)
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise ModelioError(
            f"Cannot tell the format of {path}: end its name with .pdparams, .pdopt, .safetensors or .npz."
        )
    atomic.check_destination(path, overwrite)
    state = map_leaves(state, as_saveable)
    extras = [key for key, leaf in tensor_leaves(state).items() if _has_stream_fields(leaf.value)]
    is_stream = bool(extras) and suffix == ".pdtensor" and isinstance(state, StreamArray)
    if extras and not is_stream:
        message = (
            f"Only the values of {extras[0]!r} are saved: its LoD or row numbers need a .pdtensor file of its own."
        )
        warnings.warn(message, ModelioWarning, stacklevel=2)
    with atomic.atomic_file(path, overwrite=overwrite) as file:
        (_write_stream if is_stream else _WRITERS[suffix])(state, file)


def _read_file(path: Path) -> Any:
    kind = sniff(path)
    if kind is Kind.ZIP:
        return flat.read_npz(path)
    if kind in PROGRAMS or (kind is Kind.TENSORS and locate.programs_for_weights(path)):
        return _weights_of(path)
    if kind is Kind.TENSORS:
        arrays = [_stream_array(record) for record in tensors.read_records(hold(path))]
        return arrays[0] if len(arrays) == 1 else arrays
    if kind not in (Kind.PICKLE, Kind.SAFETENSORS, Kind.UNKNOWN):
        raise wrong_kind(path, kind, "a checkpoint")
    data = hold(path).buffer()
    if kind is Kind.SAFETENSORS:
        return flat.read_safetensors(data, str(path))
    if kind is Kind.UNKNOWN and data[:1] not in b"c(}]":  # how pickles begin that have no protocol mark
        raise wrong_kind(path, kind, "a checkpoint")
    return checkpoint_pickle.read_pickle(data, str(path))


def _is_npz(archive: Path) -> bool:
    """Under any name. A damaged zip file is left to the reader of .npz, to say so."""
    if sniff(archive) is not Kind.ZIP:
        return False
    with suppress(*DAMAGE), zipfile.ZipFile(archive) as members:
        names = members.namelist()
        return archive.suffix.lower() != ".zip" or not names or names[0].endswith(".npy")
    return True


def _read_archive(archive: Path, inner: Path) -> Any:
    from modelio.formats import archives

    with archives.unpacked(archive) as folder:
        return load_state(folder / inner if inner.parts else archives.model_folder(folder))


def _weights_of(model: Path) -> StateDict:
    return StateDict({name: named(array, name) for name, array in load(model).params.items()})


def _has_program(path: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            locate.find_program(path)
    except FormatError:
        return path.is_dir() and any(sniff(file) in PROGRAMS for file in _files_in(path))
    return True


def _files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))


def _checkpoint_in(folder: Path) -> list[Path]:
    """The files that could stand for the folder, from the best kind that it has."""
    if metadata := distributed.latest_metadata(folder):
        return [metadata]
    files = _files_in(folder)
    for endings in (_INDEX_ENDING, (".pdparams", ".safetensors"), ".pdopt"):
        if found := [file for file in files if file.name.lower().endswith(endings)]:
            return found
    return []


def _variable_files(folder: Path) -> list[Path]:
    """The files of a 1.x `save_persistables`. A variable with slashes in its name is in a subfolder."""
    if not any(file.suffix != ".pdiparams" and sniff(file) is Kind.TENSORS for file in _files_in(folder)):
        return []
    files = sorted(file for file in folder.rglob("*") if file.is_file() and not file.name.startswith("."))
    return [file for file in files if sniff(file) is Kind.TENSORS]


def _read_folder(folder: Path) -> Any:
    if _has_program(folder):
        return _weights_of(folder)
    found = _checkpoint_in(folder)
    if len(found) > 1:
        names = ", ".join(file.name for file in found[:8])
        raise FormatError(f"{folder} holds more than one checkpoint: {names}. Name the file that you mean.")
    if found:
        return read_state(found[0])
    state = StateDict()
    for file in _variable_files(folder):
        name = file.relative_to(folder).as_posix()
        state[name], state.names[name] = _read_file(file), name
    if not state:
        raise FormatError(f"{folder} holds no checkpoint: no .pdparams, .safetensors, .metadata or variable files.")
    return state


def _read_shards(index: Path) -> StateDict:
    try:
        files = {key: Path(file).name for key, file in json.loads(index.read_bytes())["weight_map"].items()}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise FormatError(f"{index} is not the index of a sharded checkpoint: it has no weight_map.") from None
    shards = {file: tensor_leaves(_read_file(index.parent / file)) for file in dict.fromkeys(files.values())}
    for key, file in files.items():
        if key not in shards[file]:
            raise FormatError(f"{index} places {key!r} in {file}, which does not hold it.")
    return StateDict({key: named(shards[file][key].value, shards[file][key].name) for key, file in files.items()})


def _stream_array(record: tensors.Record) -> np.ndarray:
    if record.rows is not None:
        array = replace(record, rows=None, shape=(len(record.rows), *record.shape[1:])).array().view(StreamArray)
        array.rows, array.height = record.rows.tolist(), record.shape[0]
    elif record.lod:
        array = record.array().view(StreamArray)
        array.lod = [level.tolist() for level in record.lod]
    else:
        return record.array()
    return array


def _has_stream_fields(array: np.ndarray) -> bool:
    return isinstance(array, StreamArray) and (bool(array.lod) or array.rows is not None)


def _write_stream(array: StreamArray, file: BinaryIO) -> None:
    """A record with LoD or rows differs from a plain one only between its version and its body."""
    plain = io.BytesIO()
    tensors.write_record(plain, np.asarray(array))
    if array.rows is not None:
        numbers = [len(array.rows), *array.rows, array.height]
    else:
        numbers = [len(array.lod or ()), *(n for level in array.lod or () for n in (8 * len(level), *level))]
    file.write(struct.pack(f"<I{len(numbers)}q", 0, *numbers))
    file.write(plain.getbuffer()[struct.calcsize("<IQ") :])
