"""The measure sees one changed character or box, and overlooks what no user would notice."""

import numpy as np
import pytest

from modelio.infer.quantize.error import ErrorMeasure, overall

BOXES = np.float32([[0, 0.9, 10, 10, 50, 50], [2, 0.6, 100, 100, 140, 120], [1, 0.02, 0, 0, 5, 5]])


def error(want, got):
    return ErrorMeasure([want]).of_sample(0, got)


def test_one_changed_character_in_64_lines_exceeds_the_default():
    line = np.eye(500, dtype="float32")[None, :40]
    changed = line.copy()
    changed[0, 7] = np.roll(changed[0, 7], 1)
    assert error([line], [changed]) == 1
    assert overall([1] + [0] * 63) == 0.125


def test_a_region_of_a_map_may_shift_but_not_vanish():
    page = np.zeros((1, 1, 200, 200), "float32")
    page[..., 32:48, 32:96] = 1
    assert error([page], [np.roll(page, 1, -1)]) == 1 / 16
    assert error([page], [page * 0]) == 1
    assert error([page[0].astype("int32")], [np.roll(page[0], 1, -1).astype("int32")]) == 1 / 16


def test_boxes_are_matched_whatever_their_order():
    count = np.int32([3])
    assert error([BOXES, count], [BOXES[::-1], count]) == 0
    assert error([BOXES, count], [BOXES[:2], count - 1]) == pytest.approx(0.02)
    assert error([BOXES, count], [BOXES[1:], count - 1]) == pytest.approx(0.9)
    assert error([BOXES[:2]], [BOXES[:0]]) == pytest.approx(0.9)
    moved = BOXES + np.float32([0, 0, 20, 0, 20, 0])  # the first now overlaps by a third
    assert error([BOXES], [moved]) == pytest.approx(0.9 * 2 / 3)


def test_other_numbers_count_by_their_spread():
    logits = np.float32([[-5, 5]])
    assert error([logits], [logits + 1]) == pytest.approx(0.1)
    assert error([logits * 100], [logits * 100 + 100]) == pytest.approx(0.1)


@pytest.mark.parametrize("got", [np.float32([[np.nan, 5]]), np.float32([[np.inf, 5]]), np.float32([[-5, 5, 0]])])
def test_nan_and_another_shape_are_wholly_wrong(got):
    assert error([np.float32([[-5, 5]])], [got]) == 1


def test_an_infinity_that_stays_is_no_error():
    assert error([np.float32([-np.inf, 1, 3])], [np.float32([-np.inf, 1, 3])]) == 0


@pytest.mark.parametrize(
    "frames, error_wanted",
    [("_a__b_b___", 0), ("__a_b_b___", 0), ("_aa_b_b___", 0), ("_a__b_____", 1), ("_c__b_b___", 1), ("_a__b_b_c_", 1)],
)
def test_a_character_may_move_by_a_frame_but_not_change(frames, error_wanted):
    def probabilities(text):
        return np.eye(40, dtype="float32")[None, ["_abc".index(letter) for letter in text]]

    assert error([probabilities("_a__b_b___")], [probabilities(frames)]) == error_wanted
