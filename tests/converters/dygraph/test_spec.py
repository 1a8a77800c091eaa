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
        (lambda: Signature([InputSpec([1], name="y")] * 2, lambda x, y: None), "same name"),
        (lambda: Signature({"maks": InputSpec([1])}, lambda mask=None: None), "Did you mean 'mask'"),
        (lambda: Signature({"image": InputSpec([1])}, lambda batch: None), r"write \[\{"),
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


def named(*names):
    return [InputSpec([1], name=name) for name in names]


@pytest.mark.parametrize(
    ("function", "spec", "received"),
    [
        (lambda ids, types=None, mask=None: (ids, types, mask), named("ids", "mask"), (0, None, 1)),
        (lambda ids, types=None, mask=None: (ids, types, mask), named("mask", None, "types"), (1, 2, 0)),
        (lambda ids, types=None, mask=None: (ids, types, mask), named("tokens", "segments"), (0, 1, None)),
        (lambda ids, types=None, mask=None: (ids, types, mask), [*named("ids", "mask"), "a"], (0, "a", 1)),
        (lambda x, y, /: (x, y), named("y", "x"), (1, 0)),
        (lambda x, *, mask: (x, mask), named("mask", None), (1, 0)),
        (lambda x, *rest: (x, rest), named("x", "a", "b"), (0, (1, 2))),
        (lambda x, **rest: (x, rest), named("x", "mask"), (0, {"mask": 1})),
        (lambda x, y=None, z=None: (x, y, z), {"z": InputSpec([1]), "x": InputSpec([1]), "y": 5}, (1, 5, 0)),
    ],
)
def test_specs_go_to_the_parameters_of_their_names(function, spec, received):
    signature = Signature(spec, function)
    assert signature.call(function, range(len(signature.specs))) == received
    assert signature.binding.doubts == []


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda ids, types=None, attention_mask=None: None, ["ids", "attn_mask"]),
        (lambda ids, types=None, **rest: None, ["ids", "mask"]),
        (lambda types, mask=None: None, ["mask"]),
    ],
)
def test_a_doubtful_binding_names_both_sides(function, names):
    (doubt,) = Signature(named(*names), function).binding.doubts
    assert repr(names[-1]) in doubt and "`types`" in doubt


def test_keys_name_inputs_and_the_numbered_names_are_aliases():
    spec = InputSpec([1])
    signature = Signature([{"mask": spec, "past": [spec], "z": InputSpec([1], name="own")}, spec], lambda a, mask: None)
    assert signature.names == ["a_mask", "past_0", "own", "mask"]
    assert signature.aliases == {"a_0": "a_mask", "a_1": "past_0"}


@pytest.mark.parametrize("example", [{"b": [2], "inputs_0": [1]}, ({"b": np.array([2]), "a": np.array([1])},)])
def test_an_example_for_a_dict_goes_by_its_keys(example):
    signature = Signature([{"a": InputSpec([1]), "b": InputSpec([1])}], lambda inputs: None)
    assert np.concatenate(*signature.examples([example])).tolist() == [1, 2]
