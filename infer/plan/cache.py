"""Lowered graphs on disk, keyed by the content of program and weights and by the code that lowered them.

The cache is disposable: any fault in reading or writing it is a miss.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import xxhash

import modelio
from modelio import converters, infer
from modelio.converters.canonical.ir import Origin
from modelio.converters.onnx.ir.graph import Port
from modelio.infer.plan.plan import Plan, Segment, Source, Steps

if TYPE_CHECKING:
    from modelio.model.program import Program

MAX_BYTES = 2**31
MAX_ENTRIES = 256
MAX_WEIGHT_BYTES = 2**29  # past this, hashing the weights takes longer than lowering again
_DIGEST_SIZE = 16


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


def new_digest(data: bytes = b"") -> Any:
    """A hash that keeps up with reading from memory, since every start reads all weights."""
    return xxhash.xxh3_128(data)


def content_key(program: Program) -> str | None:
    """A digest of everything in a model that lowering can depend on; None if the model is not worth caching."""
    from modelio.formats.writing import program_bytes

    params = program.params
    places = {name: params.location(name) for name in params}
    if (
        folder() is None
        or sum(place[2] if place else params[n].nbytes for n, place in places.items()) > MAX_WEIGHT_BYTES
    ):
        return None
    digest = new_digest(f"{_code_stamp()} {program.generation}".encode())
    digest.update(program_bytes(program))
    try:
        for name, place in places.items():
            digest.update(ascii((name, params.spec(name), place and (str(place[0]), *place[1:]))).encode())
            if place is None:
                digest.update(params[name].tobytes())
            else:
                _add_span(digest, *place)
    except OSError:
        return None
    return digest.hexdigest()


def _add_span(digest: Any, path: Path, offset: int, size: int) -> Any:
    """Not through a map, which would stay resident."""
    buffer = memoryview(bytearray(min(size, 2**17) or 1))
    with open(path, "rb", buffering=0) as file:
        file.seek(offset)
        for done in range(0, size, len(buffer)):
            digest.update(buffer[: file.readinto(buffer[: size - done]) or 0])
    return digest


def entry_key(content: str, *settings: object) -> str:
    return new_digest(ascii((content, settings)).encode()).hexdigest()


@functools.cache
def _code_stamp() -> str:
    """Installs from a git URL share a version number, so the source files count too."""
    import onnxruntime

    roots = {Path(file).parent for file in (modelio.__file__, converters.__file__, infer.__file__)}
    stamps = []
    for root in sorted(roots):
        for parent, folders, files in os.walk(root):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            stamps += [(s.st_size, s.st_mtime_ns) for name in sorted(files) if (s := os.stat(f"{parent}/{name}"))]
    return f"{modelio.__version__} {onnxruntime.__version__} {stamps}"


def read(key: str) -> Plan | None:
    root = folder()
    if root is None:
        return None
    path = root / f"{key}.plan"
    try:
        with open(path, "rb") as file:
            checksum, header, model = file.read(_DIGEST_SIZE), file.readline(), file.read()
        if checksum != _checksum(key, header, model):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        fields = json.loads(header)
        if derived := fields["derived_file"]:
            path = Path(fields["weights_folder"], derived)
            if _add_span(new_digest(), path, 0, path.stat().st_size).hexdigest() != path.stem:
                return None
            with contextlib.suppress(OSError):
                os.utime(path)
        return _decode(fields, model)
    except (OSError, ValueError, TypeError, KeyError):
        return None


def write(key: str, plan: Plan) -> None:
    """Store a plan that is one segment; the rare others are lowered each time."""
    root, steps = folder(), plan.main.steps
    if root is None:
        return
    with contextlib.suppress(OSError):
        segment = steps[0] if len(steps) == 1 and not plan.main.constants else None
        if isinstance(segment, Segment) and not segment.loose_weights and len(segment.model) < MAX_BYTES // 8:
            header = json.dumps(_encode(plan, segment)).encode() + b"\n"
            with new_file(root) as file:
                file.writelines([_checksum(key, header, segment.model), header, segment.model])
                file.close()
                os.replace(file.name, root / f"{key}.plan")
        _evict(root)


@contextlib.contextmanager
def new_file(root: Path) -> Iterator[IO[bytes]]:
    """A temporary file in the cache, which is removed unless the block renames it."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(suffix=".partial", dir=root, delete=False) as file:
        try:
            yield file
        finally:
            file.close()
            Path(file.name).unlink(missing_ok=True)


def engine_folder(key: str) -> Path | None:
    root = folder()
    if root is None:
        return None
    path = root / f"{key}.engines"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.utime(path)
    except OSError:
        return None
    return path


def _checksum(key: str, header: bytes, model: bytes) -> bytes:
    digest = new_digest(key.encode() + header)
    digest.update(model)
    return digest.digest()


def _evict(root: Path) -> None:
    """Drop the least recently used entries. Only the cache's own kinds of file are touched."""
    entries = []
    for path in root.iterdir():
        if path.suffix in (".plan", ".weights", ".engines") and len(path.stem) == 32 or path.match("tmp*.partial"):
            with contextlib.suppress(OSError):
                size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
                entries.append((path.stat().st_mtime_ns, size, path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True)):
        total += size
        if total > MAX_BYTES or count >= MAX_ENTRIES:
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


def _encode(plan: Plan, segment: Segment) -> dict[str, Any]:
    return {
        "ports": [[dataclasses.astuple(port) for port in ports] for ports in (plan.inputs, plan.outputs)],
        "main": [plan.main.inputs, plan.main.outputs],
        "segment": [segment.inputs, segment.outputs],
        "sources": [[o and [o.op, o.variable, o.layer, o.block, o.index], text] for o, text in segment.sources],
        "weights_folder": segment.weights_folder,
        "derived_file": segment.derived_file,
        "needed": plan.needed,
        "warnings": plan.warnings,
    }


def _decode(header: dict[str, Any], model: bytes) -> Plan:
    inputs, outputs = (
        [Port(name, dtype, None if shape is None else tuple(shape), *rest) for name, dtype, shape, *rest in ports]
        for ports in header["ports"]
    )
    sources = [Source(origin and Origin(*origin), failure) for origin, failure in header["sources"]]
    segment = Segment(model, header["segment"][0], header["segment"][1], sources, header["weights_folder"])
    main = Steps(header["main"][0], [segment], header["main"][1])
    return Plan(main, inputs, outputs, header["needed"], header["warnings"])
