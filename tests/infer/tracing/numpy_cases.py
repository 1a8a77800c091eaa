"""NumPy functions for the tracer. NumPy itself gives the expected values."""

import math
import random

import numpy as np

RNG = np.random.default_rng(0)
W = RNG.normal(size=(4, 3)).astype("float32")
SQUARE = RNG.normal(size=(4, 4)).astype("float32") / 2
TABLE = np.arange(40, dtype="float32").reshape(10, 4) ** 0.5
GAINS = [0.5, 2.0, 3.0, 4.0]
CALLS = []

# Each takes x: float32[N, 4]. Related calls share a case, which keeps the number of traces down.
STRAIGHT = {
    "arithmetic": lambda x: (
        x + 1,
        2 - x,
        x * W[:, 0],
        1 / (x * x + 1),
        -x,
        abs(x) ** 1.5,
        x**2,
        2**x,
        x // 0.7,
        x % 0.7,
    ),
    "promotion": lambda x: (
        x + np.float64(1),
        x / len(x),
        (x > 0) + 1,
        (x > 0) * 0.5,
        x.astype(int) / 2,
        x * np.arange(4),
    ),
    "integers": lambda x: (
        (n := (x * 9).astype("int32")) // 4,
        n % -3,
        n & 6,
        n | 1,
        ~n,
        n << 2,
        n >> 1,
        -n,
        np.sign(n),
    ),
    "narrow": lambda x: (
        (n := np.clip(abs(x) * 40, 0, 255).astype("uint8")) + 200,
        n / 255,
        n.max(),
        n > 300,
        n.mean(),
    ),
    "math": lambda x: (
        np.exp(x),
        np.log1p(abs(x)),
        np.tanh(x),
        np.sin(x),
        np.arctan2(x, 2),
        np.hypot(x, 1),
        np.cbrt(x),
    ),
    "rounding": lambda x: (np.floor(x), np.ceil(x), np.rint(x), np.trunc(x), x.round(1), np.sign(x), np.fmod(x, 0.7)),
    "logic": lambda x: (
        (x > 0) & (x < 1),
        ~(x > 0) | (x == 1),
        np.logical_xor(x, x > 0),
        np.isfinite(x),
        np.isclose(x, 1),
    ),
    "choosing": lambda x: (
        np.where(x > 0, x, 0),
        np.where(x[:, :1] > 0, 1, W[:, 0]),
        np.clip(x, -1, None),
        np.maximum(x, x[0]),
        np.select([x > 1, x > 0], [x, -x], 7),
        np.nan_to_num(np.log(x)),
        np.logaddexp(x, 0),
    ),
    "reductions": lambda x: (
        x.sum(),
        x.mean(0),
        x.max(1, keepdims=True),
        x.min(),
        x.prod(-1),
        (x > 0).sum(),
        np.ptp(x),
    ),
    "statistics": lambda x: (
        x.std(),
        x.var(1, ddof=1),
        np.median(x, axis=0),
        np.percentile(x, 30),
        np.linalg.norm(x, axis=1),
    ),
    "weighted": lambda x: (np.average(x, 1, [1, 2, 3, 4]), np.linalg.norm(x, 1, 0), np.nanmean(np.sqrt(abs(x) - 0.01))),
    "positions": lambda x: (
        x.argmax(),
        x.argmin(1),
        x.argmax(0, keepdims=True),
        (x > 0).any(1),
        np.all(x),
        x.cumsum(0),
    ),
    "sorting": lambda x: (np.sort(x), x.argsort(0), np.argsort(-x, 1)[:, :2], np.take_along_axis(x, x.argsort(1), 1)),
    "searching": lambda x: (
        np.searchsorted([-1, 0, 1], x),
        np.unique(x.astype(int)),
        np.interp(x, [0, 1, 2], [5, 3, 4]),
    ),
    "counting": lambda x: (
        np.bincount(x.argmax(1), minlength=2),
        np.count_nonzero(x > 0, axis=0),
        np.isin(x.argmax(1), [1, 2]),
    ),
    "products": lambda x: (
        x @ W,
        x @ W[:, 0],
        W[:, 0] @ x.T,
        x.dot(W),
        np.outer(x[0], x),
        W.T.dot(x[0]),
        x[None] @ x.T,
    ),
    "einsum": lambda x: (np.einsum("ij,jk->ki", x, W), np.einsum("...j,...j", x, x), np.einsum("ij,kj,kl->l", x, x, x)),
    "reshaping": lambda x: (x.reshape(-1, 2, 2), x.reshape(x.shape[0] * 2, -1), x.T, x.ravel(), x[:, None].squeeze(1)),
    "axes": lambda x: (
        np.moveaxis(x[None], 0, -1),
        x[None].swapaxes(0, 1),
        np.expand_dims(x, (0, 3)),
        np.flip(x),
        x.size,
    ),
    "joining": lambda x: (
        np.concatenate([x, TABLE]),
        np.stack([x, -x], -1),
        np.hstack([x, x[:, :1]]),
        np.vstack([x[0], x]),
    ),
    "splitting": lambda x: (*np.split(x, 2, axis=1), *np.array_split(x, 2), *np.split(x, [1], 1), np.append(x, 1)),
    "repeating": lambda x: (
        np.tile(x, (2, 3)),
        x.repeat(2, 0),
        np.repeat(x, [1, 0, 2, 1], 1),
        np.roll(x, 1),
        np.roll(x, -1, 0),
    ),
    "padding": lambda x: [
        np.pad(x, ((1, 2), (0, 3)), mode) for mode in ("constant", "edge", "wrap", "reflect", "symmetric")
    ],
    "making": lambda x: (
        np.zeros((len(x), 2)),
        np.ones_like(x),
        np.full(x.shape, x.max()),
        np.arange(len(x), 0, -2),
        np.eye(len(x)),
        np.linspace(0, 1, len(x)),
        np.array([x.min(), 1.0]),
        np.asarray(x, dtype=np.float64),
        np.tril(x),
    ),
    "slices": lambda x: (
        x[0],
        x[-1, -2],
        x[1:],
        x[:-1, 1:3],
        x[::2],
        x[::-1, 2:0:-1],
        x[-2::-2],
        x[..., None, 1],
        x[5:2],
    ),
    "traced_slices": lambda x: (x[: len(x) // 2], x[x[:, 0].argmax()], x[:, x[0].argmax() :], x[-len(x)], np.diff(x)),
    "index_arrays": lambda x: (
        x[:, [3, -4]],
        x[np.arange(len(x)), x.argmax(1)],
        TABLE[x.argsort(1)],
        x.reshape(-1, 2, 2)[[0], :, [1, 0]],
        x.reshape(-1, 2, 2)[:, [[0], [1]], [1, 0]],
        x.reshape(-1, 2, 2)[0, :, [1, 0, 1]],
        GAINS[x[0].argmax()],
    ),
    "masks": lambda x: (x[x > 0], x[x[:, 0] > 0], x[:, W[:, 0] > 0], *np.where(x > 0), np.argwhere(x > 1)),
    "builtins": lambda x: (
        max(x.max(), 1.0),
        min(len(x), 3),
        float(x.sum()),
        int(x[0, 0]),
        x / math.sqrt(len(x)),
        sum(x),
    ),
}


def writes(x):
    y = x.copy()
    same = y
    y[0] = 1
    y[:, 1:3] *= 2
    y[y < 0] = 0
    y[-1][0] = 5
    y += 1
    onehot = np.zeros((len(x), 4), "float32")
    onehot[np.arange(len(x)), x.argmax(1)] = x.max(1)
    fixed = np.zeros(3)
    fixed[1] = x.sum()
    return same, onehot, fixed


def comprehensions(x):
    y = np.empty_like(x)
    np.multiply(x, 2, out=y)
    totals = [row.sum() * index for index, row in enumerate(y)]
    positive = sum(row[0] for row in x if row[0] > 0)
    return np.array(totals), x + positive, np.c_[x, x[:, 0]], np.r_[x[0], x[0, 0]], x[x > 2].max(initial=0)


def elif_chain(x):
    level = x.mean()
    if level > 2:
        y = x @ SQUARE
    elif 0 < level <= 2 and not x.max() > 1.2:
        y = -x
    elif level < -200:
        y = x[:1]
    else:
        y = x * 3
    return y if len(x) > 1 else y + 1


def early_returns(x):
    if x.mean() > 2:
        return x * 2, 0
    y = x - 1
    if y.min() < -3:
        if len(x) == 1:
            return y, 1
        y = y * y
    return y + 1, 2


def halving(x):
    steps = 0
    while np.abs(x).max() > 1:
        x = x * 0.5
        steps += 1
    return x, steps


def scan(x):
    state, states = np.zeros(4, "float32"), []
    for index, row in enumerate(x):
        state = np.tanh(row @ SQUARE + state) / (index + 1)
        states.append(state)
    return np.stack(states), states[-1], len(states)


def filtered(x):
    kept = []
    for index in range(len(x)):
        if x[index].sum() < 0:
            continue
        kept.append(index)
        if len(kept) == 3:
            break
    else:
        kept.append(-1)
    return np.array(kept)


def return_in_loop(x):
    while True:
        x = abs(x) * 2 + 1
        if x.max() > 40:
            return x


def search(x):
    for row in x:
        for value in row:
            if value > 1:
                return value
    return np.float32(-1)


def nested_loops(x):
    total = 0
    for i in range(len(x)):
        for j in range(i):
            total += x[i] @ x[j]
    return x + total


def fixed_loop_with_break(x):
    for step in range(100):
        if x.std() < 0.05 or step == 30:
            break
        x = (x + x.mean()) / 2
    for gain in GAINS:
        if x.max() > 5:
            break
        x = x * gain
    return x, step


def suppression(x):
    order, keep = np.argsort(-x[:, 0]), []
    while order.size > 0:
        best = order[0]
        keep.append(best)
        order = order[1:][np.abs(x[order[1:], 1] - x[best, 1]) > 0.2]
    return x[np.array(keep)]


def growing(x):
    out = np.zeros((0, 4), "float32")
    table = np.zeros(4)
    for row in reversed(x):
        out = np.concatenate([out, row[None] * 2])
        table[row.argmax()] += 1
    return out, table


def _scaled(x, options):
    if x.max() > 1:
        options["gain"] = 0.5
        return x / x.max()
    return x


class Pipeline:
    offset = 2.0

    def shift(self, x):
        return x + self.offset if x.sum() > 0 else x

    def __call__(self, x):
        def twice(y):
            if y.min() < -2:
                y = y * 2
            return y

        options = {"gain": 1.0}
        with np.errstate(over="ignore"):
            y = _scaled(twice(self.shift(x)), options)
        return {"y": y, "gain": options["gain"]}


def guarded_index(x):
    if len(x) > 2 and x[2].sum() > 0:
        return x[2]
    return x[0]


def size_check(x):
    if len(x) % 2:
        raise ValueError("rows come in pairs")
    assert x.shape[1] == 4
    return x.reshape(-1, 8)


STEERED = {
    function.__name__: function
    for function in (
        writes,
        comprehensions,
        elif_chain,
        early_returns,
        halving,
        scan,
        filtered,
        return_in_loop,
        search,
        nested_loops,
        fixed_loop_with_break,
        suppression,
        growing,
        guarded_index,
        size_check,
    )
} | {"pipeline": Pipeline()}


def unsupported_function(x):
    y = x + 1
    return np.fft.fft(y).real  # hazard: unsupported-call


def unsupported_argument(x):
    return np.sum(x, where=x > 0)  # hazard: unsupported-call


def to_list(x):
    return x * sorted(x[0].tolist())[0]  # hazard: tensor-escape


def repeated_list(x):
    return x * np.sum([0.5] * len(x))  # hazard: dynamic-dim-as-int


def comprehension_filter(x):
    return sum([part for part in (x, -x) if part.mean() > 0])  # hazard: unconverted-code


def remembers(x):
    CALLS.append(1)  # hazard: state-mutation
    return x / len(CALLS)


def python_noise(x):
    return x + random.random()  # hazard: python-random


def fresh_generator(x):
    return x + np.random.default_rng().normal()  # hazard: python-random


def one_arm(x):
    if x.mean() > 0:  # hazard: one-branch-variable
        y = x * 2
    return y


def text_in_branch(x):
    name = "sin"
    if x.mean() > 0:  # hazard: branch-mismatch
        name = "cos"
    return getattr(np, name)(x)


def dtype_in_branch(x):
    if x.mean() > 0:  # hazard: branch-mismatch
        x = x.astype("int64")
    return x


def through_view(x):
    y = x * 2
    first = y[0]
    first[1:3] = 0  # hazard: aliased-write
    return y


def asserts(x):
    assert x.min() >= 0  # hazard: raise-or-assert
    return x * 2


def raises(x):
    if x.max() > 500:
        raise ValueError("out of range")  # hazard: raise-or-assert
    return x * 2


def handles(x):
    try:
        gain = math.log(x.mean())  # hazard: try-except
    except ValueError:
        gain = 1.0
    return x * gain


def tests_type(x):
    return x * 2 if type(x) is np.ndarray else x  # hazard: mode-dependent


HAZARDS = [
    unsupported_function,
    unsupported_argument,
    to_list,
    repeated_list,
    comprehension_filter,
    remembers,
    python_noise,
    fresh_generator,
    one_arm,
    text_in_branch,
    dtype_in_branch,
    through_view,
    asserts,
    raises,
    handles,
    tests_type,
]
