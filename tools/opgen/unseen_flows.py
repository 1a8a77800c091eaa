"""Bodies of the cases in tables/unseen.txt: edits and control flow as models write them."""

# ruff: noqa: B007, SIM108  (dygraph-to-static turns each spelling into different ops)

import paddle
from paddle.nn import functional


def decode_boxes(x):
    boxes = x.clone()
    boxes[..., :2] = x[..., :2] - x[..., 2:] / 2
    boxes[..., 2:] += x[..., :2]
    boxes[:, 0::2] *= 3
    return boxes


def shifted_window_mask(x):
    mask = paddle.zeros([1, paddle.shape(x)[1], paddle.shape(x)[2], 1])
    count = 0
    for rows in (slice(0, -3), slice(-3, -1), slice(-1, None)):
        for columns in (slice(0, -3), slice(-3, -1), slice(-1, None)):
            mask[:, rows, columns, :] = count
            count += 1
    return mask + paddle.roll(x, (-1, -1), (1, 2))


def sinusoids(x):
    steps = paddle.arange(paddle.shape(x)[1], dtype="float32").unsqueeze(1)
    table = paddle.zeros([paddle.shape(x)[1], 4])
    rates = paddle.exp(paddle.arange(0, 4, 2, dtype="float32") * -1.3)
    table[:, 0::2] = paddle.sin(steps * rates)
    table[:, 1::2] = paddle.cos(steps * rates)
    return x + table


def pad_if_odd(x):
    if paddle.shape(x)[2] % 2 == 1:
        x = functional.pad(x, [0, 0, 0, 1])
    return x[:, :, 0::2] + x[:, :, 1::2]


def keep_if_any(x):
    kept = paddle.nonzero(x[:, 0] > 0)
    if paddle.shape(kept)[0] == 0:
        rows = paddle.zeros([1, 3])
    else:
        rows = paddle.gather(x, kept.squeeze(1))
    return rows


def per_image(x, counts):
    parts = []
    start = paddle.zeros([1], "int64")
    for n in range(paddle.shape(counts)[0]):
        end = start + counts[n]
        parts.append(paddle.slice(x, [0], start, end).mean(0, keepdim=True))
        start = end
    return paddle.concat(parts)


def until_finished(x):
    done = paddle.zeros([paddle.shape(x)[0]], "bool")
    tokens = paddle.zeros([paddle.shape(x)[0], 1], "int64")
    while not paddle.all(done):
        x = x * 1.7
        done = paddle.logical_or(done, x.abs().max(1) > 6)
        tokens = paddle.concat(
            [tokens, paddle.where(done, paddle.full_like(done, 9, "int64"), x.argmax(1))[:, None]], 1
        )
    return tokens


def growing_cache(x, n):
    cache = paddle.zeros([paddle.shape(x)[0], 0, 4])
    for step in range(n):
        cache = paddle.concat([cache, x[:, None]], 1)
        weights = functional.softmax(paddle.matmul(x[:, None], cache, transpose_y=True) * 0.5)
        x = paddle.tanh(paddle.matmul(weights, cache)[:, 0] + 0.3)
    return x, cache


def both_and_either(x, y):
    if x.mean() > 0 and y.sum() < 100:
        x = x * y
    if x.max() > 50 or not y.min() > 0:
        x = x - 1
    return x if x.sum() > 0 else -x


def write_each_step(x):
    out = paddle.zeros_like(x)
    state = paddle.zeros_like(x[:, 0])
    for step in range(paddle.shape(x)[1]):
        state = paddle.tanh(state + x[:, step])
        out[:, step, :] = state
    return out


def backwards(x):
    total = x[0] * 0
    for step in range(paddle.shape(x)[0] - 1, -1, -1):
        total = total * 0.5 + x[step]
    return total


def enumerated(x):
    total = paddle.zeros([3])
    for n, row in enumerate(x):
        total = total + row * n
    return total


def from_sizes(x):
    height, width = x.shape[2], x.shape[3]
    return functional.interpolate(x, [height // 2 + 1, width * 2], mode="bilinear").reshape([-1, width * 2]) / height


def swaps_rows(x, order):
    y = x.clone()
    for step in range(paddle.shape(order)[0]):
        if order[step] > 1:
            y[step] = y[order[step]] * 2
    return y


def counts_down(x, n):
    picked = []
    while n > 0:
        best = x.argmax(1, keepdim=True)
        picked.append(best)
        x = paddle.put_along_axis(x, best, paddle.full([1, 1], -9.0), 1)
        n = n - 1
    return paddle.concat(picked, 1), x


def chunked(x):
    outputs = []
    for start in range(0, paddle.shape(x)[1], 3):
        outputs.append(functional.softmax(x[:, start : start + 3], 1))
    return paddle.concat(outputs, 1)


def resize_if_large(x):
    if paddle.shape(x)[2] > 8:
        x = functional.interpolate(x, scale_factor=0.5, mode="bilinear")
    elif paddle.shape(x)[3] > 8:
        x = functional.max_pool2d(x, 2)
    return x.mean([2, 3]), paddle.shape(x)


def suppresses(scores):
    order = paddle.argsort(scores, descending=True)
    kept = paddle.zeros([0], "int64")
    while paddle.shape(order)[0] > 0:
        first = order[:1]
        kept = paddle.concat([kept, first])
        order = paddle.masked_select(order, paddle.gather(scores, first) - paddle.gather(scores, order) > 0.8)
    return kept


def repeats_frames(x, durations):
    frames = []
    for step in range(paddle.shape(x)[0]):
        if durations[step] > 0:
            frames.append(paddle.tile(x[step : step + 1], [durations[step], 1]))
    return paddle.concat(frames)
