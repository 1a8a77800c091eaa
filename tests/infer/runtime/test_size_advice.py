import numpy as np
import pytest

import modelio
from modelio.infer.runtime.runner import Runner
from tests.helpers.build import legacy_program

HALVE = {"pooling_type": "max", "ksize": [2, 2], "strides": [2, 2], "paddings": [0, 0]}
DOUBLE = {"scale": [2.0, 2.0], "interp_method": "nearest", "align_corners": False}


def predictor_of(ops, shape):
    return modelio.Predictor(legacy_program(ops, {"x": (shape, "float32")}, ["y"]), "cpu")


def refusal(predictor, shape):
    with pytest.raises(modelio.ModelioError) as error:
        predictor.run({"x": np.ones(shape, "float32")})
    return str(error.value)


@pytest.mark.parametrize(
    "join",
    [
        ("elementwise_add", {"X": "x", "Y": "large"}, {"Out": "y"}, {}),
        ("concat", {"X": ["x", "large"]}, {"Out": "y"}, {"axis": 1}),
    ],
)
def test_a_pyramid_offers_the_sizes_on_either_side(join):
    ops = [
        ("pool2d", {"X": "x"}, {"Out": "small"}, HALVE),
        ("nearest_interp_v2", {"X": "small"}, {"Out": "large"}, DOUBLE),
    ]
    assert refusal(predictor_of([*ops, join], (-1, -1, -1, -1)), (2, 3, 155, 64)).endswith(
        "The model does take 'x' [2, 3, 160, 64], or 'x' [2, 3, 128, 64]. For an image file, pass --resize 160x64."
    )


def test_a_model_that_takes_one_size_offers_it():
    ops = [("reshape2", {"X": "x"}, {"Out": "y"}, {"shape": [0, 224 * 224]})]
    assert refusal(predictor_of(ops, (-1, -1, -1)), (1, 50, 60)).endswith("The model does take 'x' [1, 224, 224].")


def test_no_size_is_offered_that_did_not_run_and_a_failed_search_is_not_repeated(monkeypatch):
    predictor = predictor_of([("reshape2", {"X": "x"}, {"Out": "y"}, {"shape": [0, 997]})], (-1, -1))
    assert "does take" not in refusal(predictor, (1, 50))
    runs, take = [], Runner._take
    monkeypatch.setattr(Runner, "_take", lambda *arguments: runs.append(1) or take(*arguments))
    assert "does take" not in refusal(predictor, (1, 51)) and len(runs) == 1
