"""What recorded cases cannot show of the detection ops: random sampling, bad inputs and empty batches."""

import numpy as np
import pytest

import modelio
from tests.helpers.build import run_op

SETTINGS = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}


def sequence(rows, dtype="float32"):
    return modelio.LoDTensor(np.array(rows, dtype), [[0, len(rows)]])


def one_truth():
    return {
        "gt_boxes": sequence([[0, 0, 9, 9]]),
        "is_crowd": sequence([[0]], "int32"),
        "im_info": np.array([[100, 100, 1]], "float32"),
    }


def test_rpn_targets_are_a_random_subset_of_each_kind():
    anchors = np.array([[0, 0, 9, 9]] * 200 + [[50, 50, 59, 59]] * 200, "float32")
    located, scored, deltas, labels = map(
        np.asarray,
        run_op(
            "legacy.rpn_target_assign",
            results=4,
            anchor=anchors,
            **one_truth(),
            rpn_batch_size_per_im=80,
            rpn_straddle_thresh=0.0,
        ),
    )
    assert labels.ravel().tolist() == [1] * 20 + [0] * 60
    assert len(set(scored)) == 80
    assert scored[:20].tolist() == located.tolist()
    assert 20 <= located.max() < 200 <= scored[20:].min()
    assert scored.max() >= 260
    assert not deltas.any()


def test_proposal_labels_are_a_random_subset_of_each_kind():
    nudges = np.arange(200)[:, None] / 1000
    proposals = np.concatenate([[0, 0, 9, 9] + nudges, [50, 50, 59, 59] + nudges])
    rois, labels = map(
        np.asarray,
        run_op(
            "legacy.generate_proposal_labels",
            results=2,
            rpn_rois=sequence(proposals),
            gt_classes=sequence([[2]], "int32"),
            **one_truth(),
            batch_size_per_im=40,
            fg_fraction=0.5,
            fg_thresh=0.5,
            bg_thresh_hi=0.5,
            bg_thresh_lo=0.0,
            bbox_reg_weights=[1.0] * 4,
            class_nums=3,
        ),
    )
    assert labels.ravel().tolist() == [2] * 20 + [0] * 20
    assert 0.02 < rois[:20, 0].max() < 1
    assert rois[20:, 0].min() >= 50
    assert rois[20:, 0].max() > 50.02


@pytest.mark.parametrize("op", ["multiclass_nms3", "matrix_nms"])
@pytest.mark.parametrize(("images", "boxes"), [(0, 5), (2, 0)])
def test_nothing_to_suppress(op, images, boxes):
    inputs = {"bboxes": np.ones((images, boxes, 4), "float32"), "scores": np.ones((images, 3, boxes), "float32")}
    rows, index, counts = run_op(op, results=3, **inputs, **SETTINGS)
    assert (rows.shape, index.shape, counts.tolist()) == ((0, 6), (0, 1), [0] * images)


@pytest.mark.parametrize("op", ["roi_align", "roi_pool", "psroi_pool"])
@pytest.mark.parametrize("counts", [[3], [1, 1]])
def test_counts_that_do_not_fit_the_boxes_are_an_error(op, counts):
    inputs = {"x": np.ones((2, 1, 4, 4), "float32"), "boxes": np.ones((3, 4), "float32")}
    with pytest.raises(modelio.ModelioError, match="boxes per image"):
        run_op(op, **inputs, boxes_num=np.array(counts, "int32"))


def test_a_region_without_area_pools_to_zero():
    inputs = {"x": np.ones((1, 1, 4, 4), "float32"), "boxes": np.ones((1, 4), "float32")}
    (out,) = run_op("roi_align", **inputs, boxes_num=np.array([1], "int32"), aligned=True)
    assert out.tolist() == [[[[0]]]]
