import json

import numpy as np
import pytest
from click.testing import CliRunner

import modelio
from modelio.cli import main
from modelio.infer.diff.structure import compare_structure
from modelio.infer.diff.values import Tolerance, compare_states, tensor_difference
from tests.helpers.build import legacy_program
from tests.helpers.cases import case
from tests.helpers.models import report as model_report


def diff(*arguments):
    result = CliRunner().invoke(main, ["diff", *map(str, arguments)])
    return result.exit_code, result.output


@pytest.mark.parametrize(("name", "variable"), [("edit_weights", "linear_0.tmp_0"), ("json_classifier", "matmul_24")])
def test_the_first_divergence_is_where_the_changed_weight_is_used(name, variable, tmp_path):
    recorded = case(name, "reports.tar.xz")
    program, edited = modelio.load(recorded.model), tmp_path / recorded.model.name
    (weight,) = (key for key, array in program.params.items() if array.ndim == 2)
    program.params[weight] = -program.params[weight]
    modelio.save(program, edited)
    np.save(tmp_path / "x.npy", next(recorded.samples())[0]["x"])
    status, text = diff(recorded.model, edited, "-i", tmp_path / "x.npy", "--json")
    report = json.loads(text)
    assert (status, report["structure"], [entry["name"] for entry in report["weights"]]) == (1, [], [weight])
    assert report["first_divergence"]["variable"] == variable
    assert f"First divergence: {variable}" in diff(recorded.model, edited, "-i", tmp_path / "x.npy")[1]
    assert diff(edited, edited, "-i", tmp_path / "x.npy")[0] == 0


def test_generations_that_compute_the_same_do_not_diverge(tmp_path):
    recorded, other = (case(f"{version}/baked_attention", "editing.tar.xz") for version in ("v2", "v3"))
    program = modelio.load(other.model)
    program.params.update(modelio.load(recorded.model).params)
    modelio.save(program, tmp_path / "m.json")
    np.save(tmp_path / "x.npy", next(recorded.samples())[0]["x"])
    report = json.loads(diff(recorded.model, tmp_path / "m.json", "-i", tmp_path / "x.npy", "--json")[1])
    assert (report["weights"], report["first_divergence"], report["outputs"]) == ([], None, [])


def test_a_checkpoint_meets_its_model_by_variable_name():
    folder = case("edit_weights", "reports.tar.xz").folder
    assert diff(folder / "source.pdparams", folder / "model.pdmodel") == (0, "Weights: the same (8 compared)\n")
    assert "cannot run" in diff(folder / "source.pdparams", folder / "model.pdmodel", "-i", "x.npy")[1]


def test_states():
    a = {"w": np.array([1, 2, np.nan]), "same": np.array([np.inf]), "old": np.ones(1), "epoch": 3, "s": np.ones(2)}
    b = {"w": np.array([1, 2.5, np.nan]), "same": np.array([np.inf]), "new": np.ones(1), "epoch": 4, "s": np.ones(3)}
    found, same = compare_states(a, b, Tolerance())
    assert same == 1
    assert dict(found) == {
        "w": "1 of 3 values differ, by up to 0.5",
        "old": "only in A",
        "new": "only in B",
        "epoch": "3 -> 4",
        "s": "shape [2] -> [3]",
    }
    assert "w" not in dict(compare_states(a, b, Tolerance(atol=0.5))[0])


def test_tolerance_hides_neither_nan_nor_a_changed_integer():
    assert tensor_difference(np.array([1.0]), np.array([np.nan]), Tolerance(1, 1)) == "1.0 -> nan"
    assert tensor_difference(np.array([2**60]), np.array([2**60 + 1]), Tolerance(1, 1))


def structure(*ops):
    def program(ops):
        return legacy_program(ops, {"x": ([2], "float32")}, ["out"])

    return [tuple(entry) for entry in compare_structure(program([scale("a", 2.0), sub("a", "x")]), program(ops))]


def scale(out, factor):
    return "scale", {"X": "x"}, {"Out": out}, {"scale": factor}


def sub(x, y):
    return "elementwise_sub", {"X": x, "Y": y}, {"Out": "out"}, {}


def test_structure():
    assert structure(scale("renamed", 2.0), sub("renamed", "x")) == []
    assert structure(scale("a", 3.0), sub("a", "x")) == [("op scale (a)", "scale: 2.0 -> 3.0")]
    assert len(structure(scale("a", 2.0), sub("x", "a"))) == 2
    assert ("op relu (b)", "only in B") in structure(
        scale("a", 2.0), ("relu", {"X": "a"}, {"Out": "b"}, {}), sub("b", "x")
    )


def test_generations_line_up_their_biases_differently_but_that_is_no_difference():
    report = json.loads(diff(*(model_report(format).model for format in ("pdmodel", "json")), "--json")[1])
    assert not [each for each in report["structure"] if "align" in str(each) or "op add" in str(each)]
