"""Predictors in a forked child."""

import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import modelio
from modelio import forking
from modelio.infer.ort.providers import Settings
from modelio.infer.runtime import compile as compiling
from modelio.infer.runtime import starting
from tests.helpers import variants
from tests.helpers.models import training_copy
from tests.helpers.processes import forked, status_of
from tests.helpers.support import ROOT
from tests.helpers.variants import FEEDS, computed_by, variant

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# In a process of its own, since the children must end as a program does, with all objects freed.
ORDINARY_EXITS = """
import os, signal, sys, time
import modelio
from modelio import inference
from tests.helpers.processes import status_of
from tests.helpers.variants import FEEDS, computed_by, variant, which

path = sys.argv[1]
modelio.save(variant(1), path)
config = inference.Config(path, path.replace("pdmodel", "pdiparams"))
config.set_cpu_math_library_num_threads(2)
program, dropin = modelio.load(path), inference.create_predictor(config)
predictors = [modelio.Predictor(path, "cpu", threads) for threads in (1, None, 4)]

def all_right():
    return {*map(computed_by, predictors), which(program(FEEDS)), which(dropin.run([*FEEDS.values()])[0])} == {1}

assert all_right()
time.sleep(1.5)  # the pools' threads stop spinning, and sleep
for uses_them in (True, False):
    if not (pid := os.fork()):
        signal.alarm(30)
        sys.exit(uses_them and not all_right())
    print(status_of(pid), flush=True)
assert all_right()
"""


def test_a_child_uses_or_ignores_its_parents_predictors_and_exits(tmp_path):
    command = [sys.executable, "-c", ORDINARY_EXITS, tmp_path / "m.pdmodel"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (result.stdout.split(), result.returncode) == (["0", "0"], 0), result.stderr


@pytest.mark.parametrize("threads", [1, 2])
def test_a_child_keeps_the_model_that_its_parent_loaded(tmp_path, monkeypatch, threads):
    variants.treat_as_large(monkeypatch.setattr)
    modelio.save(variant(0), tmp_path / "m.pdmodel")
    predictor = modelio.Predictor(tmp_path, "cpu", threads)
    runner = predictor._runner(predictor._default)
    modelio.save(variant(1), tmp_path / "m.pdmodel", overwrite=True)

    def child():
        assert computed_by(predictor) == 0
        assert (predictor._runner(predictor._default) is runner) == (threads == 1)
        return status_of(forked(lambda: computed_by(predictor) != 0))

    assert status_of(forked(child)) == 0


@pytest.mark.parametrize("outlasts_the_wait", [False, True])
def test_a_fork_while_another_thread_builds_a_graph(monkeypatch, outlasts_the_wait):
    predictor, lower = modelio.Predictor(variant(0), "cpu", 1), compiling._lower
    building, may_go_on = threading.Event(), threading.Event()

    def slowly(*args):
        monkeypatch.setattr(compiling, "_lower", lower)
        building.set()
        may_go_on.wait(60 if outlasts_the_wait else 0.1)
        return lower(*args)

    def child():
        assert len(predictor._compiled) == (1 if outlasts_the_wait else 2)
        assert variants.which(predictor.run(FEEDS, ["y", "m"])[0]) == computed_by(predictor) == 0
        assert gc.isenabled()

    monkeypatch.setattr(compiling, "_lower", slowly)
    monkeypatch.setattr(forking, "MAX_WAIT_SECONDS", 0.01 if outlasts_the_wait else 60)
    builder = threading.Thread(target=predictor.run, args=[FEEDS, ["y", "m"]])
    builder.start()
    building.wait()
    pid = forked(child)
    may_go_on.set()
    builder.join()
    assert status_of(pid) == 0 and gc.isenabled()


def test_a_child_trains_on_from_its_parents_state(tmp_path):
    executor = modelio.Executor(training_copy("adam_lr_change/2.6.2", tmp_path), "cpu", 2)
    feeds = {"x": np.ones((2, 6)), "label": [[1], [2]]}
    executor.run(feeds)
    assert status_of(forked(lambda: np.save(tmp_path / "loss.npy", executor.run(feeds)[0]))) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "loss.npy"), executor.run(feeds)[0])


def test_cuda_after_a_fork_is_a_clear_error(monkeypatch):
    predictor = modelio.Predictor(variant(0), "cpu", 1)
    runner = predictor._runner(predictor._default)
    monkeypatch.setattr(runner, "settings", Settings(gpu=0, threads=1))
    monkeypatch.setattr(starting, "_cuda_process", os.getpid())

    def child():
        with pytest.raises(modelio.ModelioError, match="CUDA cannot be used .* forked .* 'spawn'"):
            predictor.run(FEEDS)

    assert status_of(forked(child)) == 0
