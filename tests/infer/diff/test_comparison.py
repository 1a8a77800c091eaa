import numpy as np
import pytest

import modelio
from tests.helpers.support import ROOT

DIGITS = ROOT / "examples/digits"
FEEDS = {"image": np.random.default_rng(0).random((2, 1, 8, 8), "float32")}


def changed(amount):
    model = modelio.load(DIGITS)
    name = next(iter(model.params))
    model.params[name] = model.params[name] + np.float32(amount)
    return model, name


def test_a_model_equals_itself():
    found = modelio.diff(DIGITS, modelio.load(DIGITS), FEEDS)
    assert found.same and not found and found.compared_variables > 3
    assert found.to_dict() == {"same": True, "structure": [], "weights": [], "first_divergence": None, "outputs": []}


def test_a_changed_weight_shows_in_the_weights_and_in_a_run():
    model, name = changed(0.5)
    found = modelio.diff(DIGITS, model)
    assert found and not found.same and [difference.name for difference in found.weights] == [name]
    assert found.outputs is None and found.first_divergence is None
    assert modelio.diff(DIGITS, model, FEEDS).first_divergence
    assert modelio.diff(DIGITS, model, atol=0.6).same


def test_the_one_input_of_each_is_the_same_whatever_its_name():
    found = modelio.diff(DIGITS, modelio.edit(DIGITS, rename={"image": "x"}), FEEDS)
    assert found.structure and found.outputs == []


def test_a_state_meets_a_model_but_cannot_run():
    state = dict(modelio.load(DIGITS).params)
    found = modelio.diff(DIGITS, state)
    assert found.same and found.structure is None and found.same_weights == len(state)
    with pytest.raises(modelio.ModelioError, match="cannot run"):
        modelio.diff(DIGITS, state, FEEDS)


def test_an_unknown_feed_is_named():
    with pytest.raises(modelio.ModelioError, match="'imag'"):
        modelio.diff(DIGITS, DIGITS, {"imag": FEEDS["image"]})
