"""What modelio asks of the CUDA libraries, as the stand-ins log it. They compute nothing, so no result is read."""

import ctypes
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import modelio
from modelio.converters.onnx.ir import emit as g
from modelio.infer.ort import cuda
from tests.helpers.cuda_graphs import compiled
from tests.helpers.support import ROOT
from tools.cuda import stand_ins

MODEL = ROOT / "examples/digits"
X, N = np.ones((2, 3), "float32"), np.array([2, 1])


def images(count):
    return {"image": np.zeros((count, 1, 8, 8), "float32")}


def test_each_shape_is_captured_once_whichever_thread_runs_it(log):
    predictor = modelio.Predictor(MODEL, "cuda", cuda_graph=True)
    for count in (1, 4, 1, 4):
        with ThreadPoolExecutor(1) as another:
            assert another.submit(predictor.run, images(count)).result()[0].shape == (count, 10)
    calls = log()
    assert calls.count("capture") == 2 and not [call for call in calls if call.startswith("invalid")]


def test_a_replay_waits_around_its_copy_of_a_gpu_feed(log):
    predictor = modelio.Predictor(MODEL, "cuda:1", cuda_graph=True)
    predictor.run(images(1))
    feed = cuda.onnxruntime().OrtValue.ortvalue_from_numpy(images(1)["image"], "cuda", 1)
    stand_ins.loaded().cudaSetDevice(0)
    log()
    predictor.run({"image": feed})
    assert log()[:4] == ["wait for device 1", "copy on the device", "wait for device 1", "replay"]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda x, n: g.op("Tile", x, n), "takes a size or a setting from the data"),
        (lambda x, n: g.op("RandomUniformLike", x), "draws random numbers"),
        (lambda x, n: g.op("NonZero", x), "size depends on the data"),
        (lambda x, n: g.loop(3, [x], lambda _, y: [y * y])[0], "needs a loop or a branch"),
        (lambda x, n: g.pad(n * n, {0: (1, 1)}) * 2, "runs on the CPU"),
    ],
)
def test_a_cuda_graph_refuses_by_name_what_a_replay_would_freeze(make, reason):
    with pytest.raises(modelio.UnsupportedError, match=rf"cuda_graph cannot be used: op 'matmul' .*{reason}"):
        compiled(make, X, N, cuda_graph=True)


def test_a_cuda_graph_takes_checks_and_arithmetic_on_sizes(log):
    def make(x, n):
        rows = g.gather(g.guard(x, g.dim(x, 0) > 1, "it is too short"), n % g.dim(x, 0))
        return rows / g.op("Sqrt", g.cast(g.dim(x, 1), "float32")), g.shape(x)

    run = compiled(make, X, N, cuda_graph=True)
    for rows in (2, 5, 2):
        assert run(np.ones((rows, 3), "float32"), N)[1].tolist() == [rows, 3]
    with pytest.raises(modelio.ModelioError, match="it is too short"):
        run(X[:1], N)
    calls = log()
    assert calls.count("capture") == 2 and not [call for call in calls if call.startswith("invalid")]


@pytest.mark.usefixtures("log")
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_the_threads_device_stays_as_it_was(cuda_graph):
    stand_ins.loaded().cudaSetDevice(0)
    predictor, current = modelio.Predictor(MODEL, "cuda:1", cuda_graph=cuda_graph), ctypes.c_int()
    predictor.run(images(1))
    stand_ins.loaded().cudaGetDevice(ctypes.byref(current))
    assert current.value == 0


def python(code, given=b"", **environment):
    done = subprocess.run([sys.executable, "-c", code], input=given, env=os.environ | environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return (done.stdout + done.stderr).decode()


def test_an_unpickled_predictor_loads_the_libraries_that_pip_brought():
    code = """if True:
        import os, pickle, sys, onnxruntime
        preload = onnxruntime.preload_dlls
        onnxruntime.preload_dlls = lambda: (os.write(1, b"preloaded"), preload())
        pickle.load(sys.stdin.buffer).placement()
    """
    assert "preloaded" in python(code, pickle.dumps(modelio.Predictor(MODEL, "cuda")))


@pytest.mark.usefixtures("log")
def test_a_gpu_that_the_wheel_has_no_code_for_is_not_chosen():
    printed = python(f"import modelio; print(modelio.Predictor({str(MODEL)!r}).device)", STAND_INS_LACK_KERNELS="1")
    assert printed.startswith("cpu") and "has no code for GPU 0" in printed
