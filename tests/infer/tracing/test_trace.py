"""NumPy functions traced into models, against NumPy."""

import runpy
import warnings

import numpy as np
import pytest

import modelio
from modelio.converters.dygraph.spec import leaves
from tests.helpers.support import ROOT
from tests.infer.tracing import numpy_cases

X = modelio.InputSpec([None, 4], "float32", "x")
FUNCTIONS = numpy_cases.STRAIGHT | numpy_cases.STEERED


def inputs():
    """Not the tracer's own probes."""
    rng = np.random.default_rng(5)
    return [
        rng.normal(centre, 1, (count, 4)).astype("float32") for count, centre in ((2, 0), (8, 0.5), (6, 3), (4, -3))
    ]


def assert_same(actual, expected):
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected):
        assert got.shape == np.shape(want)
        np.testing.assert_allclose(got.astype(float), np.asarray(want, float), rtol=2e-4, atol=2e-5)


def eager(function, x):
    with np.errstate(all="ignore"):
        return leaves(function(x.copy()))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_traced_function_computes_what_numpy_does(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", modelio.ModelioWarning)
        predictor = modelio.Predictor(modelio.trace(FUNCTIONS[name], [X]), cache=False)
    for x in inputs():
        assert_same(predictor.run({"x": x}), eager(FUNCTIONS[name], x))


@pytest.mark.parametrize("function", numpy_cases.HAZARDS, ids=lambda function: function.__name__)
def test_a_hazard_is_refused_at_its_line(function):
    with pytest.raises(modelio.ConversionError) as refusal:
        modelio.trace(function, [X])
    (error,) = refusal.value.report.errors
    assert error.source.endswith(f"# hazard: {error.kind}")
    assert error.file == numpy_cases.__file__ and error.consequence and error.fix
    assert not numpy_cases.CALLS


def test_a_mismatch_carries_an_input_that_shows_it():
    (error,) = modelio.check(numpy_cases.raises, [X]).errors
    with pytest.raises(ValueError, match="out of range"):
        numpy_cases.raises(**error.example)


def test_the_search_finds_narrow_and_nested_branches():
    def rare(x, n):
        if len(x) == 37:
            x = x + 1
        if n == 1234 and x.mean() < -5000:
            x = x * 2
        return x

    report = modelio.check(rare, [X, modelio.InputSpec([], "int64")])
    assert (report.findings, report.coverage, len(report.branches)) == ([], 1.0, 2)


def test_loops_run_zero_one_and_many_times():
    (loop,) = modelio.check(numpy_cases.halving, [X]).branches
    assert (loop.kind, loop.reached) == ("loop", ("zero", "one", "many"))


def test_a_branch_never_reached_is_a_warning_until_an_example_takes_it():
    def magic(x):
        if np.array_equal(x[0], [3, 1, 4, 1]):
            return x * 0
        return x

    with pytest.warns(modelio.ModelioWarning, match="makes this condition true"):
        modelio.trace(magic, [X])
    assert modelio.check(magic, [X]).coverage == 0.5
    assert modelio.check(magic, [X], [np.array([[3.0, 1, 4, 1]])]).findings == []


def test_probes_stay_in_the_domain():
    def lookup(ids):
        return numpy_cases.TABLE[:2][ids].reshape(-1, 8, 4)

    report = modelio.check(lookup, [modelio.InputSpec([None], "int64")])
    assert report.findings == [] and report.probes > 3


def test_a_probe_that_never_ends_is_dropped():
    def grow(x):
        while x.max() < 100:
            x = x * 2
        return x

    assert modelio.check(grow, [X]).ok


def test_a_function_that_rejects_everything_is_refused():
    (error,) = modelio.check(lambda x: x @ np.ones((5, 5)), [X]).errors
    assert error.kind == "eager-failed" and "matmul" in error.message


def test_rounding_noise_is_no_mismatch():
    assert modelio.check(lambda x: (x - x.mean()).sum(), [X]).ok


def test_two_models_chain_into_one_file(tmp_path):
    first = modelio.trace(lambda x: x @ np.arange(400, dtype="float32").reshape(4, 100) / 400, [X])
    second = modelio.Predictor(modelio.trace(lambda y: y - np.arange(100), [modelio.InputSpec([None, 100])]))

    def both(x):
        return second.run({"y": first(x) + first(x=-2 * x)})[0]

    modelio.save(modelio.trace(both, [X]), tmp_path / "both.json")
    x = inputs()[0]
    expected = -x @ np.arange(400).reshape(4, 100) / 400 - np.arange(100)
    assert_same(modelio.Predictor(tmp_path / "both.json").run({"x": x}), [expected])


def test_a_called_program_sees_its_edited_weights():
    program = modelio.load(ROOT / "examples/digits/model.json")
    image = np.zeros((1, 1, 8, 8), "float32")
    assert program(image).std() > 0
    for name in list(program.params):
        if program.params[name].shape[-1] == 10:
            program.params[name] = np.zeros_like(program.params[name])
    np.testing.assert_allclose(program(image), 0.1, rtol=1e-5)
    with pytest.raises(modelio.ModelioError, match="takes the inputs"):
        program(image, image)


def test_without_fork_the_check_runs_in_this_process(monkeypatch):
    monkeypatch.delattr("os.fork")
    code = numpy_cases.halving.__code__
    assert modelio.check(numpy_cases.halving, [X]).ok
    assert numpy_cases.halving.__code__ is code


def traced_pipeline(folder):
    example = runpy.run_path(str(ROOT / "examples/pipeline/pipeline.py"))
    example["main"](folder / "reader.json")
    return example["sample_scans"](), example["read_digits"]


def test_the_pipeline_example(tmp_path, capsys):
    traced_pipeline(tmp_path)
    assert [int(line.split()[1]) for line in capsys.readouterr().out.splitlines()] == [7, 7, -1]


def run_in_paddle(paddle, path, x):
    outputs = paddle.jit.load(str(path.with_suffix("")))(paddle.to_tensor(x))
    return [tensor.numpy() for tensor in leaves(outputs)]


def paddle_3():
    paddle = pytest.importorskip("paddle")
    if paddle.__version__.startswith("2."):
        pytest.skip("Paddle 2 does not read .json")
    return paddle


@pytest.mark.paddle
def test_paddle_runs_the_pipeline_example(tmp_path):
    paddle = paddle_3()
    scans, read_digits = traced_pipeline(tmp_path)
    for batch in (scans[:1], scans):
        assert_same(run_in_paddle(paddle, tmp_path / "reader.json", batch), eager(read_digits, batch))


@pytest.mark.paddle
@pytest.mark.filterwarnings("ignore::modelio.ModelioWarning")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_paddle_runs_a_traced_function(name, tmp_path):
    paddle = paddle_3()
    modelio.save(modelio.trace(FUNCTIONS[name], [X]), tmp_path / "model.json")
    for x in inputs():
        assert_same(run_in_paddle(paddle, tmp_path / "model.json", x), eager(FUNCTIONS[name], x))
