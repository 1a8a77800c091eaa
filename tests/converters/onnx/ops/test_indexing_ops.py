"""What recorded cases cannot show: failures on bad data, and ops that Paddle does not save."""

import numpy as np
import pytest

import modelio
from tests.helpers.build import legacy_program, run_op

TABLE = np.arange(12, dtype="float32").reshape(4, 3)


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        ("embedding", {"x": np.array([0, -1]), "weight": TABLE}, "negative or too large"),
        ("embedding", {"x": np.array([4]), "weight": TABLE, "padding_idx": 0}, "negative or too large"),
        ("one_hot", {"x": np.array([3]), "num_classes": 3}, "number of classes"),
        ("index_sample", {"x": TABLE, "index": np.full((4, 1), -1)}, "negative or too large"),
        ("scatter_nd_add", {"x": TABLE, "index": np.array([[0, 3]]), "updates": TABLE[0, :1]}, "out of range"),
        ("bincount", {"x": np.array([2, -1])}, "negative"),
        ("crop", {"x": TABLE, "shape": [3, 2], "offsets": [2, 0]}, "inside the tensor"),
        ("segment_pool", {"x": TABLE, "segment_ids": np.array([0, 1, 0, 1])}, "not sorted"),
        ("concat", {"x": [TABLE, TABLE], "axis": np.array([2])}, "axis is out of range"),
    ],
)
def test_bad_data_fails_as_in_paddle(op, arguments, message):
    with pytest.raises(modelio.ModelioError, match=message):
        run_op(op, **arguments)


def test_an_assertion_is_checked_although_no_output_reads_it():
    ops = [("assert", {"Cond": "ok"}, {}, {}), ("scale", {"X": "x"}, {"Out": "y"}, {"scale": 2.0})]
    program = legacy_program(ops, {"ok": ([1], "bool"), "x": ([4, 3], "float32")}, ["y"])
    predictor = modelio.Predictor(program, device="cpu", cache=False)
    np.testing.assert_array_equal(predictor.run({"ok": np.array([True]), "x": TABLE})[0], TABLE * 2)
    with pytest.raises(modelio.ModelioError, match="assertion"):
        predictor.run({"ok": np.array([False]), "x": TABLE})


def test_views():
    (strided,) = run_op("as_strided", input=TABLE, dims=[2, 2], stride=[6, 2], offset=4)
    (windows,) = run_op("legacy.tensor_unfold", input=TABLE, axis=0, size=2, step=2)
    assert strided.tolist() == [[1, 3], [7, 9]]
    np.testing.assert_array_equal(windows, np.lib.stride_tricks.sliding_window_view(TABLE, 2, 0)[::2])


def test_shape_broadcast():
    assert run_op("shape_broadcast", x=np.array([3, 1, 0]), y=np.array([5, 1]))[0].tolist() == [3, 5, 0]


def test_many_repeated_indices_all_add_up():
    index = np.zeros((50_000, 1), "int64")
    (out,) = run_op("scatter_nd_add", x=np.zeros(2, "int64"), index=index, updates=np.ones(50_000, "int64"))
    assert out.tolist() == [50_000, 0]
