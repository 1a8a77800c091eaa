"""Pack a self-contained check for a GPU machine with no network. Needs `zstandard`, and the corpus in ../shared.

    python -m tools.cuda.pack gpu-check.tar [--python 3.12] [--arch 90]

There:  tar -xf gpu-check.tar && gpu-check/run

That machine needs only the named Python, the NVIDIA driver, and CUDA 13 with cuDNN 9, from pip or the system.
"""

import argparse
import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from importlib.metadata import version
from pathlib import Path

from tests.helpers.cases import cases_in
from tests.helpers.support import ROOT, SHARED, suite
from tools.cuda.slim import slim

MAX_BYTES = 60 * 2**20
SMALL_MODEL_BYTES = 2**21  # of the trained models, whose weights do not compress
NOT_NEEDED = ("netron", "onnxruntime")  # the viewer's layout, and the build without CUDA
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64")
NOT_CARRIED = re.compile(
    r"onnxruntime/(transformers|tools|quantization|datasets|backend)\b|libonnxruntime\.so|providers_tensorrt"
    r"|site/onnx/(backend|test)\b|site/numpy/.*\btests\b|__pycache__|\.pyi$"
)
RUN = """#!/bin/sh
set -e
cd "$(dirname "$0")"
[ -d project ] || for archive in *.tar.xz; do tar -xJf "$archive"; done
export PYTHONPATH="$PWD/site" XDG_CACHE_HOME="$PWD/cache" ORT_DISABLE_FLASH_ATTENTION=1
cd project
exec "${{PYTHON:-python{python}}}" -m tools.cuda.gpu_check --report ../report.md "$@"
"""


def install_packages(site, python):
    """The versions that are installed here, built for that Python."""
    platforms = [f"--platform={platform}" for platform in PLATFORMS]
    options = [
        "--quiet",
        "--no-warn-conflicts",
        "--no-compile",
        "--only-binary=:all:",
        f"--python-version={python}",
        f"--target={site}",
    ]
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = [re.match(r"[\w-]+", line)[0] for line in (*required, "pytest")]
    pinned = [f"{name}=={version(name)}" for name in names if name not in NOT_NEEDED]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *platforms, *pinned], check=True)


def copy_source(stage):
    """The package goes among the others, laid out as pip would install it."""
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    homes = {"modelio": "site", "converters": "site/modelio", "infer": "site/modelio"}
    for name in filter(None, tracked):
        target = stage / homes.get(name.partition("/")[0], "project") / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, target)


def copy_corpus(shared):
    """The architectures come whole, since a few numbers stand for their weights until they are unpacked."""
    (shared / "corpus").mkdir(parents=True)
    for name in ("conformance.py", "unpack_weights.py", "corpus/zoo.tar.xz", "corpus/reports.tar.xz"):
        shutil.copyfile(SHARED / name, shared / name)
    with tarfile.open(shared / "corpus/core.tar.xz", "w:xz") as archive:
        for case in cases_in(suite("core")):
            if sum(file.stat().st_size for file in case.folder.rglob("*")) <= SMALL_MODEL_BYTES:
                archive.add(case.folder, case.name)


def compress(folder, kit):
    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 2**26}]
    with (
        lzma.open(kit / f"{folder.name}.tar.xz", "wb", filters=filters) as packed,
        tarfile.open(fileobj=packed, mode="w|") as archive,
    ):
        archive.add(folder, folder.name, filter=lambda member: None if NOT_CARRIED.search(member.name) else member)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kit", type=Path)
    parser.add_argument("--python", default="3.12", help="the version on the GPU machine")
    parser.add_argument("--arch", type=int, default=90, help="the compute capability; 90 is an H100 or H200")
    args = parser.parse_args()
    if args.kit.exists():
        parser.error(f"{args.kit} exists")
    if not (SHARED / "conformance.py").exists():
        parser.error("it needs the model corpus in ../shared")
    with tempfile.TemporaryDirectory() as scratch:
        stage, kit = Path(scratch), Path(scratch, "gpu-check")
        install_packages(stage / "site", args.python)
        slim(stage / "site/onnxruntime/capi/libonnxruntime_providers_cuda.so", args.arch)
        copy_source(stage)
        copy_corpus(kit / "shared")
        compress(stage / "site", kit)
        compress(stage / "project", kit)
        (kit / "run").write_text(RUN.format(python=args.python))
        (kit / "run").chmod(0o755)
        with tarfile.open(args.kit, "x") as archive:
            archive.add(kit, kit.name)
    size = args.kit.stat().st_size
    print(f"{args.kit}: {size / 2**20:.1f} MiB, of at most {MAX_BYTES / 2**20:.0f}")
    return int(size > MAX_BYTES)


if __name__ == "__main__":
    sys.exit(main())
