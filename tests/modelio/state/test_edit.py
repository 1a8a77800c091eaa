import numpy as np
import pytest

import modelio
from modelio.state import edit
from modelio.state.tree import StateDict, flat_tensors, named, variable_names


@pytest.fixture
def state():
    model = {
        "fc.weight": named(np.ones((2, 2), "float32"), "linear_0.w_0"),
        "fc.bias": named(np.zeros(2, "float32"), "linear_0.b_0"),
        "steps": np.array([3]),
    }
    return StateDict(model=StateDict(model), epoch=3, best=np.float64(0.5))


def test_set_keeps_dtype_name_and_the_original(state):
    edited, changes = edit.set_value(state, "linear_0.w_0", 2)
    assert changes == ["set model.fc.weight: float32 [2, 2] -> float32 [2, 2]"]
    np.testing.assert_array_equal(edited["model"]["fc.weight"], np.full((2, 2), 2, "float32"), strict=True)
    assert variable_names(edited) == variable_names(state)
    assert state["model"]["fc.weight"].sum() == 4


def test_set_plain_values(state):
    edited, changes = edit.set_value(state, "epoch", np.array(0.0))
    assert (repr(edited["epoch"]), changes) == ("0", ["set epoch: 3 -> 0"])
    assert repr(edit.set_value(state, "best", 1)[0]["best"]) == "np.float64(1.0)"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("model.fc.wieght", 1, "Did you mean 'model.fc.weight'"),
        ("model.fc.weight", np.ones(2), r"has shape \[2, 2\]"),
        ("model.steps", 1.5, "does not fit"),
        ("model.fc.bias", 1e300, "does not fit"),
        ("epoch", np.ones(2), "plain value"),
    ],
)
def test_set_refuses(state, name, value, message):
    with pytest.raises(modelio.ModelioError, match=message):
        edit.set_value(state, name, value)


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("model.fc.bias", "model.fc.b", {"model.fc.weight": "linear_0.w_0", "model.fc.b": "linear_0.b_0"}),
        ("model.fc", "model.head", {"model.head.weight": "linear_0.w_0", "model.head.bias": "linear_0.b_0"}),
        ("model", "net", {"net.fc.weight": "linear_0.w_0", "net.fc.bias": "linear_0.b_0"}),
        ("linear_0.b_0", "b", {"model.fc.weight": "linear_0.w_0", "model.fc.bias": "b"}),
    ],
)
def test_rename(state, old, new, names):
    edited, changes = edit.rename(state, old, new)
    assert variable_names(edited) == names and changes
    assert list(flat_tensors(state))[:2] == ["model.fc.weight", "model.fc.bias"]


def test_rename_never_replaces(state):
    with pytest.raises(modelio.ModelioError, match="already has 'fc.weight'"):
        edit.rename(state, "model.fc.bias", "model.fc.weight")


@pytest.mark.parametrize(
    ("name", "left"),
    [("model.fc", ["model.steps"]), ("*.bias", ["model.fc.weight", "model.steps"]), ("model", [])],
)
def test_drop(state, name, left):
    edited, _ = edit.drop(state, name)
    assert list(flat_tensors(edited)) == left and edited["epoch"] == 3


def test_dtype_leaves_integers_and_refuses_overflow(state):
    edited, changes = edit.set_dtype(state, "bfloat16")
    assert [array.dtype.name for array in flat_tensors(edited).values()] == ["bfloat16", "bfloat16", "int64"]
    assert len(changes) == 2 and variable_names(edited) == variable_names(state)
    with pytest.raises(modelio.ModelioError, match="does not fit"):
        edit.set_dtype({"w": np.array([1e6])}, "float16")


def test_learning_rate_everywhere():
    scheduler = {"last_epoch": 3, "last_lr": 0.1, "LinearWarmup_LR": {"last_lr": 0.1}}
    state = {"learning_rate_0": np.array([0.1], "float32"), "w": np.array([0.1]), "LR_Scheduler": scheduler}
    with pytest.warns(modelio.ModelioWarning, match="scheduler"):
        edited, changes = edit.set_learning_rate(state, 0.5)
    assert edited["LR_Scheduler"] == {"last_epoch": 3, "last_lr": 0.5, "LinearWarmup_LR": {"last_lr": 0.5}}
    assert (edited["learning_rate_0"].tolist(), edited["w"].tolist(), len(changes)) == ([0.5], [0.1], 3)
    assert edit.set_learning_rate({"w": np.ones(1)}, 0.5)[1] == []
