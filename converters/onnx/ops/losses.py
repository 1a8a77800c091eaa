"""Losses and metrics."""

from __future__ import annotations

import math
from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import windows
from modelio.converters.onnx.lowering.lod_passage import Keeps
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.normalization import widened

_LOG_OF_ZERO = -1e20  # Paddle's stand-in for minus infinity
_WIDEST_LOGIT_GAP = 64  # Paddle's softmax raises lower logits to this far below the largest


def _log(x: Tensor) -> Tensor:
    return g.op("Log", x)


def _softplus(x: Tensor) -> Tensor:
    return g.op("Softplus", x)


def _row_sums(x: Tensor) -> Tensor:
    return g.reduce("Sum", g.op("Flatten", x, axis=1), 1, keepdim=True)


def _classes(label: Tensor, count: g.Size, ignore_index: int | None) -> tuple[Tensor, Tensor]:
    """Labels that are safe as indices, and which of them count."""
    label = g.cast(label, "int64")
    counted = g.full_like(label, True, "bool") if ignore_index is None else ~g.equal(label, ignore_index)
    label = g.where(counted, label, 0)
    return g.guard(label, (label >= 0) & (label < count), "a label is not one of the classes"), counted


def _at_label(x: Tensor, label: Tensor, axis: int, ignore_index: int | None) -> tuple[Tensor, Tensor]:
    label = label if label.rank == x.rank else g.unsqueeze(label, axis)
    classes, counted = _classes(label, g.dim(x, axis), ignore_index)
    return g.op("GatherElements", x, classes, axis=axis), counted


def _entropy_of_probabilities(x: Tensor, label: Tensor, soft_label: bool, axis: int, ignore_index: int) -> Tensor:
    if soft_label:
        return -g.reduce("Sum", g.cast(label, x.dtype) * g.maximum(_log(x), _LOG_OF_ZERO), axis, keepdim=True)
    picked, counted = _at_label(x, label, axis, ignore_index)
    return -g.maximum(_log(g.where(counted, picked, 1)), _LOG_OF_ZERO)


def _raised_to(logs: Tensor, limit: Tensor) -> Tensor:
    """max(logs, limit), but with the gradient of `logs`, as in Paddle: none flows through Floor."""
    logs = g.maximum(logs, -1e4)
    return logs + g.op("Floor", g.maximum(limit - logs, 0) * 2**20) / 2**20


@rule("cross_entropy_with_softmax", lod=Keeps(every_result=True), ignore=("numeric_stable_mode",))
def cross_entropy_with_softmax(
    input: Tensor, label: Tensor, *, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int
) -> tuple[Tensor, Tensor]:
    axis = g.axis_of(input, axis)
    if not use_softmax:
        return input, _entropy_of_probabilities(input, label, soft_label, axis, ignore_index)
    logs = g.op("LogSoftmax", widened(input), axis=axis)
    limit = g.reduce("Max", logs, axis, keepdim=True) - _WIDEST_LOGIT_GAP
    if soft_label:
        loss = -g.reduce("Sum", g.cast(label, logs.dtype) * _raised_to(logs, limit), axis, keepdim=True)
    else:
        picked, counted = _at_label(logs, label, axis, ignore_index)
        loss = g.where(counted, -_raised_to(picked, limit), 0)
    return g.op("Softmax", input, axis=axis), g.cast(loss, input.dtype)


@rule("legacy.cross_entropy", "legacy.cross_entropy2", lod="keeps")
def cross_entropy(x: Tensor, label: Tensor, *, ignore_index: int, soft_label: bool = False) -> Tensor:
    loss = _entropy_of_probabilities(x, label, soft_label, x.rank - 1, ignore_index)
    return loss if label.rank == x.rank else g.squeeze(loss, label.rank)


@rule("nll_loss", lod="keeps")
def nll_loss(
    input: Tensor, label: Tensor, weight: Tensor | None, *, ignore_index: int, reduction: Literal["none", "mean", "sum"]
) -> tuple[Tensor, Tensor]:
    classes, counted = _classes(label, g.dim(input, 1), ignore_index)
    weights = g.cast(counted, input.dtype) if weight is None else g.where(counted, g.gather(weight, classes), 0)
    picked = g.squeeze(g.op("GatherElements", input, g.unsqueeze(classes, 1), axis=1), 1)
    losses, total = g.where(counted, -picked * weights, 0), g.reduce("Sum", weights)
    if reduction == "none":
        return losses, g.const(0, input.dtype)
    loss = g.reduce("Sum", losses)
    return loss / g.where(g.equal(total, 0), 1, total) if reduction == "mean" else loss, total


@rule("bce_loss", lod="keeps")
def bce_loss(input: Tensor, label: Tensor) -> Tensor:
    x = g.guard(input, (input >= 0) & (input <= 1), "a probability is not between 0 and 1")
    return (label - 1) * g.maximum(_log(1 - x), -100) - label * g.maximum(_log(x), -100)


@rule("sigmoid_cross_entropy_with_logits", lod="keeps")
def sigmoid_cross_entropy(
    x: Tensor, label: Tensor, pos_weight: Tensor | None, *, normalize: bool, ignore_index: int
) -> Tensor:
    loss = _softplus(x) - x * label if pos_weight is None else (1 - label) * x + pos_weight * _softplus(-x)
    loss = g.where(g.equal(g.cast(label, "int32"), ignore_index), 0, loss)
    if normalize:
        return loss / g.maximum(g.reduce("Sum", g.cast(abs(label - ignore_index) > 1e-6, x.dtype)), 1e-5)
    return loss


@rule("legacy.sigmoid_focal_loss", lod="keeps")
def sigmoid_focal_loss(x: Tensor, label: Tensor, fg_num: Tensor, *, gamma: float, alpha: float) -> Tensor:
    """Label 0 is the background, and -1 is ignored."""
    label, p = g.cast(label, "int64"), g.op("Sigmoid", x)
    positive = alpha * g.op("Pow", 1 - p, gamma) * _softplus(-x)
    negative = g.where(g.equal(label, -1), 0, (1 - alpha) * g.op("Pow", p, gamma) * _softplus(x))
    loss = g.where(g.equal(label, g.arange(g.dim(x, 1)) + 1), positive, negative)
    return loss / g.maximum(g.scalar(fg_num, x.dtype), 1)


@rule("kldiv_loss", lod="keeps")
def kl_divergence(
    x: Tensor, label: Tensor, *, reduction: Literal["none", "mean", "sum", "batchmean"], log_target: bool
) -> Tensor:
    if log_target:
        loss = g.op("Exp", label) * (label - x)
    else:
        loss = g.where(label <= 0, 0, label * (_log(g.where(label <= 0, 1, label)) - x))
    if reduction == "batchmean" and x.rank:
        return g.reduce("Sum", loss) / g.cast(windows.larger(g.dim(x, 0), 1), x.dtype)
    return loss if reduction in ("none", "batchmean") else g.reduce(reduction.title(), loss)


def _huber(residual: Tensor, delta: float) -> Tensor:
    return g.where(abs(residual) <= delta, 0.5 * residual * residual, delta * (abs(residual) - 0.5 * delta))


@rule("huber_loss", lod="keeps")
def huber_loss(input: Tensor, label: Tensor, *, delta: float) -> tuple[Tensor, Tensor]:
    return _huber(label - input, delta), label - input


@rule("legacy.smooth_l1_loss", lod="keeps")
def smooth_l1_loss(
    x: Tensor, y: Tensor, inside_weight: Tensor | None, outside_weight: Tensor | None, *, sigma: float
) -> tuple[Tensor, Tensor]:
    if inside_weight is None or outside_weight is None:  # Paddle uses both weights or neither
        return x - y, _row_sums(_huber(x - y, sigma**-2) * sigma**2)
    difference = (x - y) * inside_weight
    return difference, _row_sums(_huber(difference, sigma**-2) * sigma**2 * outside_weight)


@rule("legacy.modified_huber_loss", lod="keeps")
def modified_huber_loss(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    margin = x * (2 * y - 1)
    shortfall = g.maximum(1 - margin, 0)
    return margin, g.where(margin < -1, -4 * margin, shortfall * shortfall)


@rule("hinge_loss", lod="keeps")
def hinge_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return g.maximum(1 - logits * (2 * labels - 1), 0)


@rule("log_loss", lod="keeps")
def log_loss(input: Tensor, label: Tensor, *, epsilon: float) -> Tensor:
    return -(label * _log(input + epsilon)) - (1 - label) * _log(1 - input + epsilon)


@rule("legacy.rank_loss", lod="keeps")
def rank_loss(label: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return _softplus(left - right) - label * (left - right)


@rule("legacy.margin_rank_loss", lod="keeps")
def margin_rank_loss(x1: Tensor, x2: Tensor, label: Tensor, *, margin: float) -> tuple[Tensor, Tensor]:
    loss = g.maximum(margin - label * (x1 - x2), 0)
    return g.cast(loss > 0, loss.dtype), loss


@rule("legacy.bpr_loss", lod="keeps")
def bpr_loss(x: Tensor, label: Tensor) -> Tensor:
    picked, _ = _at_label(x, label, x.rank - 1, None)
    others = g.reduce("Sum", _softplus(x - picked), -1, keepdim=True) - math.log(2)
    return others / g.cast(g.dim(x, -1) - 1, x.dtype)


@rule("legacy.teacher_student_sigmoid_loss", lod="keeps", ignore=("soft_max_up_bound", "soft_max_lower_bound"))
def teacher_student_loss(x: Tensor, label: Tensor) -> Tensor:
    """The label is -2 or -1 for a click of 0 or 1 alone, else the click plus the teacher's score."""
    base = _softplus(x)
    return g.where(label < -1, base, g.where(label < 0, base - x, 2 * base - x * label))


@rule("identity_loss", lod="keeps")
def identity_loss(x: Tensor, *, reduction: Literal[0, 1, 2]) -> Tensor:
    return x if reduction == 2 else g.reduce(("Sum", "Mean")[reduction], x)


@rule("label_smooth", lod="keeps")
def label_smooth(label: Tensor, prior_dist: Tensor | None, *, epsilon: float) -> Tensor:
    prior = 1 / g.cast(g.dim(label, -1), label.dtype) if prior_dist is None else g.reshape(prior_dist, [-1])
    return label * (1 - epsilon) + prior * epsilon


@rule("legacy.squared_l2_distance", lod="keeps")
def squared_l2_distance(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    difference = g.op("Flatten", x, axis=1) - g.op("Flatten", y, axis=1)
    return difference, _row_sums(difference * difference)


@rule("legacy.cos_sim", lod="keeps")
def cosine_similarity(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x_norm, y_norm = g.op("Sqrt", _row_sums(x * x)), g.op("Sqrt", _row_sums(y * y))
    return _row_sums(x * y) / (x_norm * y_norm), x_norm, y_norm


@rule("hsigmoid_loss", lod="keeps")
def hierarchical_sigmoid(
    x: Tensor,
    label: Tensor,
    w: Tensor,
    bias: Tensor | None,
    path: Tensor | None,
    code: Tensor | None,
    *,
    num_classes: int,
) -> tuple[Tensor, Tensor, Tensor]:
    if path is None or code is None:  # a complete binary tree, walked from the leaf
        leaves = g.reshape(_classes(label, num_classes, None)[0], [-1, 1]) + num_classes
        ancestors = leaves / g.const([2**level for level in range((num_classes - 1).bit_length())])
        path, code = ancestors / 2 - 1, ancestors % 2
    on_path = g.equal(g.cumsum(g.cast(path < 0, "int64"), 1), 0)
    nodes = g.where(on_path, path, 0)
    logits = g.squeeze(g.gather(w, nodes) @ g.unsqueeze(x, 2), 2)
    logits = logits if bias is None else logits + g.gather(g.reshape(bias, [-1]), nodes)
    logits = g.where(on_path, g.clip(logits, -40, 40), 0)  # as in Paddle, each step past the end adds log 2
    return _row_sums(_softplus(logits) - logits * g.cast(g.cast(code, "bool"), x.dtype)), _softplus(logits), w


def _class_probabilities(sampler: int, count: int, custom: Tensor | None) -> Tensor:
    if sampler == 0:
        return g.full([count], 1 / count, "float32")
    if sampler == 1:
        ranks = g.arange(count, dtype="float32")
        return _log((ranks + 2) / (ranks + 1)) / math.log(count)
    if custom is None:
        g.refuse("sampler=2 needs its operand 'custom_dist_probs'")
    return g.cast(custom, "float32")


@rule("nce", lod="keeps", ignore=("custom_dist_alias", "custom_dist_alias_probs"))
def noise_contrastive_estimation(
    input: Tensor,
    label: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    sample_weight: Tensor | None,
    custom_dist_probs: Tensor | None,
    *,
    num_total_classes: int,
    custom_neg_classes: list[int],
    num_neg_samples: int,
    sampler: Literal[0, 1, 2],
    seed: int,
) -> tuple[Tensor, Tensor, Tensor]:
    probabilities = _class_probabilities(sampler, num_total_classes, custom_dist_probs)
    sizes = [g.dim(input, 0), num_neg_samples]
    if custom_neg_classes:
        negatives = g.expand(g.const(custom_neg_classes), sizes)
    else:
        draws = g.op("RandomUniformLike", g.full(sizes, 0, "float32"), seed=float(seed) or None)
        if sampler == 2:
            negatives = g.reduce("Sum", g.cast(g.unsqueeze(draws, 2) >= g.cumsum(probabilities), "int64"), 2)
        elif sampler == 1:
            negatives = g.cast(g.op("Exp", draws * math.log(num_total_classes)), "int64") - 1
        else:
            negatives = g.cast(draws * num_total_classes, "int64")
        negatives = g.minimum(negatives, num_total_classes - 1)
    positives = g.op("Flatten", _classes(label, num_total_classes, None)[0], axis=1)
    classes = g.concat([positives, negatives], 1)
    logits = g.squeeze(g.gather(weight, classes) @ g.unsqueeze(input, 2), 2)
    scores = g.op("Sigmoid", logits if bias is None else logits + g.gather(g.reshape(bias, [-1]), classes))
    noise = g.cast(g.gather(probabilities, classes), input.dtype) * num_neg_samples
    is_positive = g.arange(g.dim(classes, 1)) < g.dim(positives, 1)
    cost = -_row_sums(_log(g.where(is_positive, scores, noise) / (scores + noise)))
    return cost if sample_weight is None else cost * g.reshape(sample_weight, [-1, 1]), scores, classes


@rule("accuracy", lod="drops", ignore=("x",))
def accuracy(indices: Tensor, label: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    hits = g.any_(g.equal(indices, g.reshape(g.cast(label, indices.dtype), [-1, 1])), 1)
    correct, total = g.reduce("Sum", g.cast(hits, "int32")), g.scalar(g.dim(indices, 0), "int32")
    return g.cast(correct, "float32") / g.maximum(g.cast(total, "float32"), 1), correct, total


@rule("legacy.mean_iou", lod="keeps")
def mean_iou(
    predictions: Tensor,
    labels: Tensor,
    in_wrongs: list[Tensor] | None,
    in_corrects: list[Tensor] | None,
    in_mean_iou: list[Tensor] | None,
    *,
    num_classes: int,
) -> tuple[Tensor, Tensor, Tensor]:
    def count(classes: Tensor, mask: Tensor) -> Tensor:
        zeros = g.full([num_classes], 0, "int32")
        return g.op("ScatterElements", zeros, classes, g.cast(mask, "int32"), reduction="add")

    predicted, true = (g.reshape(g.cast(classes, "int64"), [-1]) for classes in (predictions, labels))
    same = g.equal(predicted, true)
    wrong = sum(in_wrongs or (), count(predicted, ~same) + count(true, ~same))
    correct = sum(in_corrects or (), count(true, same))
    union = g.cast(wrong + correct, "float32")
    total = g.reduce("Sum", g.cast(correct, "float32") / g.maximum(union, 1), keepdim=True)
    return sum(in_mean_iou or (), total / g.reduce("Sum", g.cast(union > 0, "float32"))), wrong, correct
