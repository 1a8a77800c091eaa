"""Where tests find their data."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


@functools.cache
def suite(name):
    """The folder of one suite of the corpus beside the checkout; skips the test where there is none."""
    if not (SHARED / "conformance.py").exists():
        pytest.skip("needs the model corpus in ../shared")
    command = [sys.executable, SHARED / "conformance.py", "path", name]
    with FileLock(ROOT / "build" / f"{name}.lock"):  # of two that unpack a suite at once, one fails
        return Path(subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip())
