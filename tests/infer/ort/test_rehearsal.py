"""Starts processes on stand-in CUDA libraries, which have to be on the loader's path from the start."""

import os
import subprocess
import sys

import pytest

from tests.helpers.support import ROOT
from tools.cuda import stand_ins


@pytest.mark.skipif(not stand_ins.can_be_built(), reason="needs Linux, onnxruntime-gpu, gcc and nm")
def test_what_runs_on_cuda_passes_on_the_stand_ins():
    environment = os.environ | {"LD_LIBRARY_PATH": str(stand_ins.folder()), "CUDA_VISIBLE_DEVICES": "0,1"}
    environment.pop("PYTEST_ADDOPTS", None)  # they are for the outer run, and may silence the count
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/infer/ort/on_cuda"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-5000:] + done.stderr[-2000:]
