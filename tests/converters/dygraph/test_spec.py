import numpy as np
import pytest

from modelio import InputSpec, ModelioError
from modelio.converters.dygraph.probes import Space
from modelio.converters.dygraph.spec import Signature

X, N = np.zeros((2, 4)), np.array(3)
SIGNATURE = Signature([InputSpec([None, 4]), InputSpec([], np.int64, "count")], lambda x, n: None)


def test_unnamed_inputs_take_the_names_of_the_parameters():
    assert SIGNATURE.names == ["x", "count"]


@pytest.mark.parametrize("examples", [[(X, N)], (X, N), [[X, 3]], {"count": N, "x": X}, [{"x": X, "count": 3}]])
def test_the_forms_of_examples(examples):
    ((x, count),) = SIGNATURE.examples(examples)
    assert (x.dtype, x.shape, count.dtype, count) == ("float32", (2, 4), "int64", 3)


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([(X.T, N)], "has shape"),
        ([(X, 0.5)], "array of int64"),
        ([{"x": X}], "holds"),
        ([(X,)], "holds 1"),
        (3, "list"),
    ],
)
def test_a_wrong_example_is_explained(examples, message):
    with pytest.raises(ModelioError, match=message):
        SIGNATURE.examples(examples)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: InputSpec([2.5]), "dimension"),
        (lambda: InputSpec(4), "shape"),
        (lambda: InputSpec([4], "flaot32"), "Did you mean 'float32'"),
        (lambda: Signature(None, abs), "input_spec must be"),
        (lambda: Signature([InputSpec([1])], lambda x, y: None), "cannot take"),
        (lambda: Signature([InputSpec([1], name="y"), InputSpec([1])], lambda x, y: None), "same name"),
    ],
)
def test_a_wrong_spec_is_explained(make, message):
    with pytest.raises(ModelioError, match=message):
        make()


def test_dimensions_of_one_name_stay_equal():
    space = Space([InputSpec(["N", None]), InputSpec([3, "N"], "int64")], [])
    for seed in range(10):
        first, second = space.make(space.random(next(space.starts()), seed))
        assert first.shape[0] == second.shape[1]
