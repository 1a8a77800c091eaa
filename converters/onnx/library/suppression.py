"""Ranking and greedy suppression, on rows of candidates that are padded to one length."""

from __future__ import annotations

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import boxes as geometry

NOTHING = float("-inf")  # the score of a candidate that is not there
ODD_BOXES = "boxes that are inside out, empty or thinner than a pixel overlap as in Paddle"


def top(scores: Tensor, count: g.Size) -> list[Tensor]:
    """The highest scores of each row and their positions, earlier ones first among equals. -1 takes all."""
    size = g.dim(scores, -1)
    if isinstance(count, int) and count < 0:
        count = size
    else:
        count = min(count, size) if isinstance(count, int) and isinstance(size, int) else g.minimum(count, size)
    return g.ops("TopK", 2, scores, g.ints([count]), axis=-1)


def candidates(scores: Tensor, threshold: float, top_k: int) -> tuple[Tensor, Tensor]:
    """Of [images, classes, boxes]: the best scores above the threshold, then NOTHING, and their boxes' numbers."""
    # Most boxes of a real image pass in no class, and dropping them first spares most of the sorting.
    wanted = g.true_indices(g.any_(scores > threshold, [0, 1]))
    scores = g.gather(scores, wanted, 2)
    passes = scores > threshold
    most = g.cast(g.maximum(g.reduce("Max", g.reduce("Sum", g.cast(passes, "float32"), 2)), 0), "int64")
    best, order = top(g.where(passes, scores, NOTHING), most if top_k < 0 else g.minimum(most, top_k))
    return best, g.gather(wanted, order)


def best_of_image(scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of [images, classes, boxes]: the best scores of each image, their flat positions, and how many each has."""
    images, size = g.dim(scores, 0), g.product(g.dims(scores)[1:])
    best, order = top(g.reshape(scores, [images, size]), count)
    real = best > NOTHING
    chosen = g.true_indices(flat(real))
    positions = order + g.unsqueeze(g.arange(images) * size, 1)
    return g.gather(flat(best), chosen), g.gather(flat(positions), chosen), geometry.count_true(real, 1)


def flat(x: Tensor) -> Tensor:
    return g.reshape(x, [-1])


def mask_at(positions: Tensor, like: Tensor) -> Tensor:
    """A mask that is set at these flat positions."""
    marks = g.op(
        "ScatterElements", g.full([g.numel(like)], False, "bool"), positions, g.full_like(positions, 1, "bool")
    )
    return g.reshape(marks, g.dims(like))


def suits_onnx(boxes: Tensor, threshold: float, eta: float) -> bool:
    """Whether ONNX's NonMaxSuppression does the same, but for `ODD_BOXES`."""
    is_constant_threshold = eta >= 1 or threshold <= 0.5
    return boxes.dtype == "float32" and boxes.dims[-1] in (4, None) and is_constant_threshold and 0 < threshold <= 1


def survivors(boxes: Tensor, real: Tensor, threshold: float, *, eta: float, extra: float, limit: int) -> Tensor:
    """Which of the ranked boxes [..., count, 4] no better one suppresses: at most `limit` a row, or all if it is -1."""
    *leading, count = g.dims(real, least=1)
    rows = g.product(leading)
    boxes, real = g.reshape(boxes, [rows, count, g.dim(boxes, -1)]), g.reshape(real, [rows, count])
    if suits_onnx(boxes, threshold, eta):
        kept = _standard(boxes, real, threshold, extra, limit)
        redo = g.true_indices(_standard_op_may_differ(boxes, real, threshold, extra))
    else:
        kept, redo = real, g.true_indices(g.any_(real, 1))
    exact = _stepwise(g.gather(boxes, redo), g.gather(real, redo), threshold, eta, extra, limit)
    mended = g.op("ScatterND", kept, g.unsqueeze(redo, 1), exact)
    return g.reshape(mended if kept is real else g.exactly(mended, kept, ODD_BOXES), [*leading, count])


def _standard_op_may_differ(boxes: Tensor, real: Tensor, threshold: float, extra: float) -> Tensor:
    """ONNX turns inside-out boxes around, keeps all boxes without area, and lets thin boxes overlap across a gap."""
    x1, y1, x2, y2 = geometry.columns(boxes)
    side = g.minimum(x2 - x1, y2 - y1)
    thin = real & (side <= (1 / threshold - 1 if extra else 0))
    return g.any_(real & ~(side >= 0), 1) | (geometry.count_true(thin, 1) > 1)


def _standard(boxes: Tensor, real: Tensor, threshold: float, extra: float, limit: int) -> Tensor:
    count = g.dim(real, 1)
    merit = g.unsqueeze(g.cast(real, "float32") * g.arange(count, 0, -1, "float32"), 1)
    boxes = boxes + g.const([0.0, 0.0, extra, extra]) if extra else boxes
    settings = g.ints([count if limit < 0 else limit]), g.const([threshold], "float32"), g.const([0.5])
    found = g.op("NonMaxSuppression", boxes, merit, *settings)
    return mask_at(g.gather(found, 0, 1) * count + g.gather(found, 2, 1), real)


def _stepwise(boxes: Tensor, real: Tensor, threshold: float, eta: float, extra: float, limit: int) -> Tensor:
    """Each step keeps one more box in every row."""
    rows, count = g.dims(real, rank=2)
    table = g.reshape(boxes, [rows * count, g.dim(boxes, -1)])
    row_starts = g.unsqueeze(g.arange(rows) * count, 1)
    geometry.area(boxes, extra)  # made once out here, where the steps find it

    def step(_: Tensor, alive: Tensor, kept: Tensor, worst: Tensor, bound: Tensor) -> list[Tensor]:
        first = g.op("ArgMax", g.cast(alive, "float32"), axis=1, keepdims=1)
        chosen = alive & g.equal(g.arange(count), first)
        overlap = geometry.suppression_overlap(boxes, g.gather(table, first + row_starts), extra)
        if eta < 1:
            bound = g.where(bound > 0.5, bound * eta, bound)
        worst = g.maximum(worst, overlap)
        alive = alive & ~chosen & (overlap <= bound) & (worst <= bound)
        return [g.any_(alive), alive, kept | chosen, worst, bound]

    dtype = boxes.dtype
    state = [real, g.full_like(real, False), g.full_like(real, NOTHING, dtype), g.const(threshold, dtype)]
    return g.loop(None if limit < 0 else limit, state, step, g.any_(real))[1]


def greedy_pairs(merit: Tensor) -> Tensor:
    """Of [images, rows, columns]: a mask of the best entry, then the best in another row and column, and so on."""
    images, rows, columns = g.dims(merit, rank=3)

    def step(_: Tensor, left: Tensor, taken: Tensor) -> list[Tensor]:
        best = g.unsqueeze(g.op("ArgMax", g.reshape(left, [images, rows * columns]), axis=1, keepdims=1), 2)
        row, column = (
            g.equal(g.unsqueeze(g.arange(rows), 1), best / columns),
            g.equal(g.arange(columns), best % columns),
        )
        taken = taken | (row & column & (left > NOTHING))
        left = g.where(row | column, NOTHING, left)
        return [g.any_(left > NOTHING), left, taken]

    return g.loop(None, [merit, g.full_like(merit, False, "bool")], step, g.any_(merit > NOTHING))[1]
