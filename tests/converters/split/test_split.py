"""Parts must chain to the outputs that real Paddle recorded for the whole model."""

import random

import numpy as np
import pytest

import modelio
from modelio.converters.flow import flow_of
from modelio.converters.split import cut_points
from tests.helpers.build import legacy_program
from tests.helpers.cases import DATA, case, cases_in, op_cases
from tests.helpers.chains import chained, reloaded

CONTROL_FLOW = {"while", "if", "conditional_block", "recurrent"}
MODELS = [
    *cases_in(DATA / "reports.tar.xz"),
    *(case(f"{v}/{name}", "editing.tar.xz") for v in ("v2", "v3") for name in ("mutating", "training")),
    case("v1/training", "editing.tar.xz"),
]


def names(specs):
    return [spec.name for spec in specs]


def random_cuts(program, rng, count):
    """Splits at variables drawn from all that the model names; those inside control flow are refused."""
    variables = sorted({name for point in cut_points(program) for name in point.tensors} - set(names(program.inputs)))
    for _ in range(count if variables else 0):
        at = rng.sample(variables, min(len(variables), rng.randint(1, 3)))
        try:
            parts = modelio.split(program, at)
        except modelio.ModelioError as error:
            assert "Cannot cut at" in str(error)
            continue
        assert set(at) <= {name.partition(".part")[0] for part in parts[:-1] for name in names(part.outputs)}
        yield parts


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_random_cuts_chain(model):
    splits = list(random_cuts(modelio.load(model.model), random.Random(model.name), 5))
    assert splits
    for parts in splits:
        model.verify(chained(parts))


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_cut_at_once_chains_from_files(model, tmp_path):
    program = modelio.load(model.model)
    parts = reloaded(modelio.split(program, parts=len(cut_points(program)) + 1), tmp_path)
    assert {(part.format, part.generation) for part in parts} == {(program.format, program.generation)}
    if program.format == "json":  # or Paddle's predictor refuses the part
        assert all(set(names(part.inputs)).isdisjoint(names(part.outputs)) for part in parts)
    model.verify(chained(parts))


@pytest.mark.parametrize("model", [each for each in op_cases() if each.ops & CONTROL_FLOW][::3], ids=str)
def test_cuts_around_control_flow(model):
    program = modelio.load(model.model)
    model.verify(chained(modelio.split(program, parts=len(cut_points(program)) + 1)))


def test_parts_hold_their_own_weights_and_leave_the_source():
    model = case("edit_weights", "reports.tar.xz")
    program = modelio.load(model.model)
    head, tail = modelio.split(program, at=["batch_norm_0.tmp_2"])
    assert names(head.outputs) == names(tail.inputs) == ["batch_norm_0.tmp_2"]
    assert sorted(tail.params) == ["linear_0.b_0", "linear_0.w_0"]
    assert sorted([*head.params, *tail.params]) == sorted(program.params)
    tail.params["linear_0.w_0"] = 0 * tail.params["linear_0.w_0"]
    model.verify(modelio.Predictor(program).run)


def test_default_names_of_a_json_model_survive_in_its_parts(tmp_path):
    model = case("json_classifier", "reports.tar.xz")
    feeds, _ = next(model.samples())
    want = modelio.Predictor(model.model).run(feeds, fetch=["conv2d_10", "matmul_24"])
    _, tail = reloaded(modelio.split(model.model, ["conv2d_10"]), tmp_path)
    np.testing.assert_allclose(modelio.Predictor(tail).run({"conv2d_10": want[0]}, ["matmul_24"])[0], want[1], 1e-5)


def test_a_stale_recorded_shape_is_not_trusted():
    _, tail = modelio.split(case("matrix_nms", "reports.tar.xz").model, ["matrix_nms_0.tmp_0"])
    assert tail.inputs[0].shape[0] == -1  # the file says 12, the most that there can be


def scale(x, out, factor):
    return "scale", {"X": x}, {"Out": out}, {"scale": factor}


def add(x, y, out):
    return "elementwise_add", {"X": x, "Y": y}, {"Out": out}, {}


def program_of(*ops, outputs=("out",), params=None):
    return legacy_program(ops, {"x": ([-1], "float32")}, outputs, params)


X = {"x": np.array([1, 2], "float32")}
RESIDUAL = program_of(scale("x", "a", 2.0), scale("a", "b", 3.0), scale("a", "c", 5.0), add("b", "c", "out"))


def test_a_path_around_the_cut_is_passed_on():
    parts = modelio.split(RESIDUAL, ["b"])
    assert names(parts[1].inputs) == ["b", "a"]
    assert chained(parts)(X)[0].tolist() == [16, 32]


def test_parallel_variables_share_a_cut_and_successive_ones_do_not():
    assert [names(part.outputs) for part in modelio.split(RESIDUAL, ["c", "a", "b"])] == [["a"], ["c", "b"], ["out"]]


def test_a_variable_is_read_before_it_is_overwritten():
    program = program_of(scale("x", "a", 2.0), scale("a", "b", 3.0), scale("x", "a", 5.0), add("a", "b", "out"))
    assert chained(modelio.split(program, ["a"]))(X)[0].tolist() == [11, 22]


def test_random_numbers_are_drawn_once():
    noise = "uniform_random", {}, {"Out": "r"}, {"shape": [2], "min": 1.0, "max": 2.0, "dtype": 5}
    program = program_of(noise, add("x", "r", "a"), scale("r", "minus", -1.0), add("a", "minus", "out"))
    np.testing.assert_allclose(chained(modelio.split(program, ["a"]))(X)[0], X["x"], 1e-6)


def test_parts_are_balanced_by_weight():
    params = {f"w{n}": np.zeros((size, 1), "float32") for n, size in enumerate([40, 10, 10, 10, 10, 20, 20])}
    ops = []
    for n in range(7):
        ops += [("mean", {"X": f"w{n}"}, {"Out": f"m{n}"}, {}), add(f"h{n}" if n else "x", f"m{n}", f"h{n + 1}")]
    parts = modelio.split(program_of(*ops, outputs=["h7"], params=params), parts=3)
    assert [sum(array.size for array in part.params.values()) for part in parts] == [40, 40, 40]


def test_extract():
    middle = modelio.extract(RESIDUAL, inputs=["a"], outputs=["c", "b"])
    assert [out.tolist() for out in modelio.Predictor(middle).run({"a": X["x"]})] == [[5, 10], [3, 6]]
    assert names(modelio.extract(RESIDUAL, outputs=["a"]).inputs) == ["x"]
    assert names(modelio.extract(RESIDUAL, inputs=["b", "c"]).outputs) == ["out"]
    with pytest.warns(modelio.ModelioWarning, match="do not depend on the input 'c'"):
        modelio.extract(RESIDUAL, ["a", "c"], ["b"])


def test_an_incomplete_cut_names_what_is_missing():
    with pytest.raises(modelio.ModelioError, match="also need 'c'.*or add 'x'"):
        modelio.extract(RESIDUAL, inputs=["b"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"at": ["a"], "parts": 2}, "either"),
        ({"at": []}, "one or more"),
        ({"at": ["outt"]}, "Did you mean 'out'"),
        ({"at": ["out"]}, "it is an output"),
        ({"at": ["x"]}, "it is an input"),
        ({"parts": 0}, "1 or more"),
        ({"parts": 5}, "at most 4 parts"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(modelio.ModelioError, match=message):
        modelio.split(RESIDUAL, **arguments)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_any_variable_either_cuts_or_is_refused(version):
    model = case(f"{version}/mutating", "editing.tar.xz")
    program, refusals = modelio.load(model.model), []
    for name in flow_of(program).by_name:
        try:
            parts = modelio.split(program, [name])
        except modelio.ModelioError as error:
            refusals.append(str(error))
        else:
            model.verify(chained(parts))
    assert any("it is a tensor array" in refusal for refusal in refusals)
