"""These tests run on a GPU or, through tests/infer/ort/test_rehearsal.py, on the stand-ins of tools/cuda."""

import contextlib

import pytest

from modelio.infer.ort import cuda
from tools.cuda import stand_ins


@pytest.fixture(autouse=True)
def cuda_loads():
    if problem := cuda.problem():
        pytest.skip(f"needs CUDA: {problem}")


@pytest.fixture
def real_gpu():
    if stand_ins.are_in_use():
        pytest.skip("needs a real GPU")


@pytest.fixture
def log():
    """Gives the calls that the stand-ins have logged since it was last asked."""
    if not stand_ins.are_in_use():
        pytest.skip("needs the stand-ins")
    stand_ins.take_log()
    return stand_ins.take_log


@pytest.fixture
def computing():
    """Makes CUDA give real results: the stand-ins need the rehearsal for that, whose sessions this then lists."""
    from tools.cuda import walk

    with walk.intercepted() if stand_ins.are_in_use() else contextlib.nullcontext() as sessions:
        yield sessions
