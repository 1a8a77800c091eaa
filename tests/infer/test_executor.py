import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import modelio
from tests.helpers import training
from tests.helpers.build import run_op
from tests.helpers.cases import DATA, unpacked
from tests.helpers.support import ROOT

SAVED, RECORDED = (unpacked(DATA / name) for name in ("training.tar.xz", "training_runs.tar.xz"))
BATCH = {"x": np.ones((4, 6), "float32"), "label": np.zeros((4, 1), "int64")}


def executor_of(folder):
    return modelio.Executor(folder / ("before.json" if folder.name == "3.3.1" else "before.pdmodel"), "cpu", 1)


@pytest.fixture(params=["1.8.5", "3.3.1"])
def adam(request):
    return executor_of(SAVED / "adam_lr_change" / request.param)


@pytest.mark.parametrize(
    "folder", training.runs("training.tar.xz") + training.runs("training_runs.tar.xz"), ids=training.label_of
)
def test_replays_paddles_steps(folder):
    training.replay(folder)


@pytest.mark.paddle
@pytest.mark.parametrize("scenario", ["adam", "convnet"])
def test_paddle_resumes_where_modelio_stopped(scenario, tmp_path):
    folder = RECORDED / scenario / pytest.importorskip("paddle").__version__
    if not folder.exists():
        pytest.skip("recorded with other versions of Paddle")
    training.take_middle_steps(folder, tmp_path / "run")
    command = [sys.executable, ROOT / "tools/record_training.py", "--resume", tmp_path / "run", scenario]
    subprocess.run(command, check=True)
    ended = training.saved_state(tmp_path / "run")
    for name, expected in training.saved_state(folder / "ninth").items():
        np.testing.assert_allclose(ended[name], expected, 1e-4, 1e-5, err_msg=name)


def test_a_failed_step_changes_nothing(adam):
    before = dict(adam.state)
    with pytest.raises(modelio.ModelioError, match="not one of the classes"):
        adam.run(BATCH | {"label": np.full((4, 1), 10), "learning_rate_0": 5.0})
    assert all(np.array_equal(adam.state[name], value) for name, value in before.items())


def test_a_rate_of_zero_holds_the_parameters(adam):
    adam.run(BATCH)
    before, adam.state["learning_rate_0"] = adam.state["fc.w"], 0
    weights, rate = adam.run(BATCH, ["fc.w", "learning_rate_0"])
    assert rate == 0 and np.array_equal(weights, before)


def test_saved_files_go_on_alike(adam, tmp_path):
    adam.run(BATCH)
    adam.save(tmp_path / "run")
    with pytest.raises(modelio.ModelioError, match="exists"):
        adam.save(tmp_path / "run")
    again = modelio.Executor(tmp_path / "run", "cpu", 1)
    np.testing.assert_array_equal(again.run(BATCH, ["fc.w"]), adam.run(BATCH, ["fc.w"]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda e: e.run({"x": BATCH["x"]}), "No value was given for input 'label'"),
        (lambda e: e.run(BATCH | {"lable": 0}), "no input 'lable'"),
        (lambda e: e.run(BATCH, ["label@GRAD"]), "'label' holds int64"),
        (lambda e: e.run(BATCH, ["fc.x@GRAD"]), "no variable 'fc.x'"),
        (lambda e: e.state["learning_rate"], "learning_rate_0"),
        (lambda e: e.state.update({"fc.w": np.zeros(3)}), r"has shape \[6, 10\]"),
    ],
)
def test_mistakes_are_named(adam, mistake, message):
    with pytest.raises(modelio.ModelioError, match=message):
        mistake(adam)


def test_missing_optimizer_state_is_named(tmp_path):
    for name in ("before.json", "before.pdparams"):
        shutil.copy(SAVED / "adam_lr_change/3.3.1" / name, tmp_path)
    with pytest.raises(modelio.ModelioError, match=r"needs values for .*\.pdopt"):
        modelio.Executor(tmp_path / "before.json").run(BATCH)


def test_setting_a_scheduled_rate_warns():
    with pytest.warns(modelio.ModelioWarning, match="computes 'learning_rate_warmup'"):
        executor_of(SAVED / "clip_adamw_warmup/1.8.5").state["learning_rate_warmup"] = 1


def test_a_gradient_by_name_respects_stop_gradient():
    folder = RECORDED / "stopped/2.6.2"
    recorded = np.load(folder / "run.npz")
    (gradient,) = executor_of(folder).run({"x": recorded["s0.in.x"]}, ["x@GRAD"], loss="loss")
    np.testing.assert_allclose(gradient, recorded["s0.x@GRAD"], 1e-5)


def test_lazy_adam_leaves_rows_without_a_gradient():
    ones, half = np.ones((2, 1), "float32"), np.full(1, 0.5, "float32")
    state = {"param": ones, "moment1": ones, "moment2": ones, "beta1_pow": half, "beta2_pow": half}
    gradient = np.array([[0], [1]], "float32")
    param, moment = run_op("adam", 2, grad=gradient, learning_rate=half, lazy_mode=True, **state)
    np.testing.assert_allclose(param[:, 0], [1, 1 - 0.5**0.5], 1e-5)
    np.testing.assert_allclose(moment, ones)


def test_the_recipes_of_the_docs_run(tmp_path, monkeypatch):
    sources = {
        "adam.json": "adam_lr_change/3.3.1",
        "warmup.pdmodel": "clip_adamw_warmup/1.8.5",
        "lstm.pdmodel": "lstm_adadelta/1.8.5",
        "momentum.pdmodel": "momentum_l1decay/2.6.2",
        "reader.pdmodel": "py_reader/1.8.5",
        "minimized_twice.pdmodel": "adam_minimize_twice/2.6.2",
    }
    for name, folder in sources.items():
        for path in (SAVED / folder).glob("before.*"):
            shutil.copy(path, (tmp_path / name).with_suffix(path.suffix))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    recipes = re.findall(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(encoding="utf-8"), re.S)
    exec("\n".join(recipes), {})
    assert (tmp_path / "saliency.onnx").exists() and (tmp_path / "resumed.pdopt").exists()
