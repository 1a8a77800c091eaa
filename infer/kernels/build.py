"""Compiles the kernels, with nothing but a C compiler. `python -m modelio.infer.kernels.build` does so in place.

setup.py loads this file by its path, so it imports only the standard library.
"""

from __future__ import annotations

import functools
import os
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
_FLAGS = "-std=gnu11 -O2 -fPIC -shared -fvisibility=hidden -ffp-contract=off -fno-math-errno -mavx2 -mfma".split()


class Variant(NamedTuple):
    """The same source, for one instruction set."""

    name: str
    lanes: int  # floats in a vector
    flags: tuple[str, ...] = ()

    @property
    def file_name(self) -> str:
        """It holds a digest of the source, so that a library that was built from other source is never loaded."""
        return f"{self.name.lower().replace('-', '')}_{_source_digest():08x}.so"


VARIANTS = (Variant("AVX-512", 16, ("-mavx512f",)), Variant("AVX2", 8))  # the best first


class BuildError(Exception):
    pass


@functools.cache
def _source_digest() -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted((HERE / "c").glob("*.[ch]"))))


def is_supported_platform() -> bool:
    return sys.platform == "linux" and os.uname().machine == "x86_64" and sys.maxsize > 2**32


def compiler() -> list[str] | None:
    """The command of the C compiler: $CC, else the system's."""
    import shlex
    import shutil

    choices = [shlex.split(os.environ["CC"])] if os.environ.get("CC") else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in choices if command and shutil.which(command[0])), None)


def build(variant: Variant, folder: Path) -> Path:
    """Compile one variant into `folder`, unless it is there."""
    import subprocess
    import tempfile

    path = folder / variant.file_name
    if path.exists():
        return path
    if not is_supported_platform():
        raise BuildError("they are for Linux on x86-64")
    if (command := compiler()) is None:
        raise BuildError("there is no C compiler")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        made, sources = Path(scratch, path.name), sorted((HERE / "c").glob("*.c"))
        arguments = [*command, *_FLAGS, *variant.flags, *map(str, sources), "-o", str(made), "-lm"]
        result = subprocess.run(arguments, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode or not made.exists():
            raise BuildError(f"{command[0]} failed: {result.stderr.strip()[-2000:]}")
        made.replace(path)
    return path


def build_all(folder: Path, variants: Sequence[Variant] = VARIANTS) -> list[Path]:
    """Compile the variants side by side, and remove those of other source."""
    from concurrent.futures import ThreadPoolExecutor

    for stale in set(folder.glob("avx*.so")) - {folder / variant.file_name for variant in VARIANTS}:
        stale.unlink()
    with ThreadPoolExecutor() as pool:
        return list(pool.map(functools.partial(build, folder=folder), variants))


if __name__ == "__main__":
    try:
        print(*build_all(HERE), sep="\n")
    except (BuildError, OSError) as error:
        sys.exit(f"Cannot build the kernels: {error}")
