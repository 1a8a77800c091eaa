"""Plans on disk, keyed by the bytes of the model that was loaded and by the code that lowered it.

The cache is disposable: any fault in reading or writing it is a miss. An entry is copied into the process's own
memory and checked there, never mapped, so nothing that later happens to the folder can reach a run.
"""

from __future__ import annotations

import contextlib
import functools
import json
import mmap
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import xxhash

import modelio
from modelio import converters, infer
from modelio.errors import FormatError
from modelio.formats.held import MAX_DIGEST_BYTES, HeldFile, digest_of, open_for_reading
from modelio.formats.reading import Unparsed
from modelio.infer.plan import entry
from modelio.infer.plan.plan import Plan
from modelio.model.program import Program

MAX_BYTES = 2**31
MAX_ENTRIES = 256
_MAX_PLAN_BYTES = 2**28
_DIGEST_SIZE = 16
_CHUNK = 2**18  # is hashed while the processor's cache still holds it
_HUGE_PAGE = 2**21


def folder() -> Path | None:
    """The cache's folder, or None where it is turned off."""
    chosen = os.environ.get("MODELIO_CACHE", "")
    if chosen.lower() in ("0", "off", "false", "no"):
        return None
    if chosen:
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    try:
        return Path(base or Path.home() / ".cache", "modelio")
    except RuntimeError:  # no home folder
        return None


def key_of(model: Program | Unparsed, files: Sequence[HeldFile], *settings: object) -> str | None:
    """A digest of everything that a plan can depend on; None if the model is not to be cached."""
    if folder() is None or sum(file.size for file in files) > MAX_DIGEST_BYTES:
        return None
    try:
        digest = xxhash.xxh3_128(ascii((_code_stamp(), model.format, settings)).encode())
    except OSError:  # modelio is being installed again
        return None
    for file in files:
        digest.update(ascii((file.real_path.name, file.is_mapped, file.digest())).encode())
    if isinstance(model, Unparsed):
        digest.update(model.data)
        return digest.hexdigest()

    from modelio.formats.writing import program_bytes

    params, numbers = model.params, {file: number for number, file in enumerate(files)}
    if sum(params[name].nbytes for name in params if not params.span(name)) > MAX_DIGEST_BYTES:
        return None
    for name in params:
        span = params.span(name)
        content = (numbers[span.file], span.offset) if span else digest_of(params.chunks(name))
        digest.update(ascii((name, params.spec(name), content)).encode())
    digest.update(program_bytes(model))
    return digest.hexdigest()


@functools.cache
def _code_stamp() -> str:
    """Installs from a git URL share a version number, so the source files count too."""
    roots = {Path(file).parent for file in (modelio.__file__, converters.__file__, infer.__file__)}
    stamps = []
    for root in sorted(roots):
        for parent, folders, files in os.walk(root):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            stamps += [(s.st_size, s.st_mtime_ns) for name in sorted(files) if (s := os.stat(f"{parent}/{name}"))]
    return f"{modelio.__version__} {stamps}"


def has(key: str) -> bool:
    root = folder()
    return root is not None and os.path.exists(root / f"{key}.plan")


def read(key: str, files: Sequence[HeldFile]) -> Plan | None:
    """`files` are those that the key was made from."""
    root = folder()
    if root is None:
        return None
    try:
        with _opened(root / f"{key}.plan") as file:
            checksum, content = file.read(_DIGEST_SIZE), file.read(_MAX_PLAN_BYTES)
        if checksum != digest_of([key.encode(), content]):
            return None
        line, _, model = content.partition(b"\n")
        header = json.loads(line)
        weights = _read_weights(root, *header["weights"]) if header["weights"] else b""
        return None if weights is None else entry.decode(header, model, weights, files)
    except (OSError, FormatError):
        return None


def _opened(path: Path) -> BinaryIO:
    file = open(open_for_reading(path), "rb")  # noqa: SIM115 - the caller closes it
    with contextlib.suppress(OSError):
        os.utime(path)
    return file


def _read_weights(root: Path, name: str, size: int) -> memoryview | None:
    memory, digest = memoryview(_private_memory(size))[:size], xxhash.xxh3_128()
    with _opened(root / f"{name}.weights") as file:
        for offset in range(0, size, _CHUNK):
            chunk = memory[offset : offset + _CHUNK]
            file.readinto(chunk)  # type: ignore[attr-defined]
            digest.update(chunk)
    return memory if digest.hexdigest() == name else None


def _private_memory(size: int) -> mmap.mmap:
    """Aligned, shared with forked children until written, and in huge pages, which halve the time to fill it."""
    if not hasattr(mmap, "MADV_HUGEPAGE"):
        return mmap.mmap(-1, size)
    memory = mmap.mmap(-1, size + -size % _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def write(key: str, plan: Plan, files: Sequence[HeldFile]) -> None:
    """Store a plan that is one segment; the rare others are lowered each time."""
    root, segment = folder(), entry.only_segment(plan)
    if root is None or segment is None or len(segment.model) > _MAX_PLAN_BYTES // 2:
        return
    weights = entry.weight_chunks(segment)
    header, size = entry.encode(plan, segment, files), sum(map(len, weights))
    if size > MAX_BYTES // 2:
        return
    with contextlib.suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        header["weights"] = None
        if weights:  # named by content, so that the plans of one model share them
            name = digest_of(weights).hex()
            header["weights"] = name, size
            _put(root / f"{name}.weights", weights)
        content = [json.dumps(header).encode(), b"\n", segment.model]
        _put(root / f"{key}.plan", [digest_of([key.encode(), *content]), *content])
        _evict(root)


def _put(path: Path, chunks: Iterable[bytes | memoryview]) -> None:
    partial = path.with_name(f"tmp{os.urandom(8).hex()}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600), "wb") as file:
            file.writelines(chunks)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def engine_folder(key: str) -> Path | None:
    root = folder()
    if root is None or not str(root).isprintable():  # ONNX Runtime takes only UTF-8
        return None
    path = root / f"{key}.engines"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.utime(path)
    except OSError:
        return None
    return path


def _evict(root: Path) -> None:
    """Drop the least recently used entries. Only the cache's own kinds of file are touched."""
    import shutil

    entries = []
    for path in root.iterdir():
        if path.suffix in (".plan", ".weights", ".engines") and len(path.stem) == 32 or path.match("tmp*.partial"):
            with contextlib.suppress(OSError):
                size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
                entries.append((path.stat().st_mtime_ns, size, path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True)):
        total += size
        if total <= MAX_BYTES and count < MAX_ENTRIES:
            continue
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
