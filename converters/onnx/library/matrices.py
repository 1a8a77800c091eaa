"""Matrix factorisations as ONNX loops, over the last two axes of float64 tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import numerics

_MOST_UNROLLED = 4
_MOST_SWEEPS = 30


def repeat(count: g.Size, carried: Sequence[Tensor], body: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
    """A loop whose variables keep their shapes. A short one is written out."""

    def step(k: Tensor, *state: Tensor) -> list[Tensor]:
        return [g.assume(after, before.dims) for before, after in zip(carried, body(k, *state))]

    if isinstance(count, Tensor) or count > _MOST_UNROLLED:
        return g.loop(count, carried, step)
    state = list(carried)
    for k in range(count):
        state = step(g.const(k), *state)
    return state


def shorter_side(a: Tensor) -> g.Size:
    rows, columns = g.dim(a, -2), g.dim(a, -1)
    if isinstance(rows, Tensor) or isinstance(columns, Tensor):
        return g.minimum(g.scalar(rows), g.scalar(columns))
    return min(rows, columns)


def row_numbers(a: Tensor) -> Tensor:
    return g.unsqueeze(g.arange(g.dim(a, -2)), 1)


def column_numbers(a: Tensor) -> Tensor:
    return g.arange(g.dim(a, -1))


def identity(like: Tensor, rows: g.Size, columns: g.Size) -> Tensor:
    """With the batch axes and dtype of `like`."""
    ones = g.cast(g.equal(g.unsqueeze(g.arange(rows), 1), g.arange(columns)), like.dtype)
    sizes = [*g.dims(like)[:-2], rows, columns]
    return g.assume(g.expand(ones, sizes), sizes)


def with_batch_of(a: Tensor, other: Tensor) -> Tensor:
    return g.op("Expand", a, g.ints([*g.dims(other)[:-2], 1, 1])) if other.rank > 2 else a


def _row(a: Tensor, k: Tensor) -> Tensor:
    return g.gather(a, g.unsqueeze(k, 0), a.rank - 2)


def _column(a: Tensor, k: Tensor) -> Tensor:
    return g.gather(a, g.unsqueeze(k, 0), a.rank - 1)


def swap_rows(a: Tensor, k: Tensor, other: Tensor) -> Tensor:
    """`other` holds a row number for each matrix, with shape [..., 1, 1]."""
    rows = row_numbers(a)
    order = g.where(g.equal(rows, k), other, g.where(g.equal(rows, other), k, rows))
    return g.assume(g.op("GatherElements", a, g.expand(order, g.shape(a)), axis=a.rank - 2), a.dims)


def permute_rows(a: Tensor, pivots: Tensor, backward: bool = False) -> Tensor:
    """Apply the swaps of an LU factorisation. `pivots` count from 0."""
    count, pivots = g.dim(pivots, -1), g.unsqueeze(pivots, pivots.rank)

    def step(k: Tensor, a: Tensor) -> list[Tensor]:
        k = count - 1 - k if backward else k
        return [swap_rows(a, k, _row(pivots, k))]

    return repeat(count, [a], step)[0]


def lu(a: Tensor) -> tuple[Tensor, Tensor]:
    """Elimination with partial pivoting: L below and U on and above the diagonal, and each step's pivot row."""
    rows, columns, count = row_numbers(a), column_numbers(a), shorter_side(a)

    def step(k: Tensor, a: Tensor, pivots: Tensor) -> list[Tensor]:
        best = g.op("ArgMax", g.where(rows >= k, abs(_column(a, k)), -1), axis=a.rank - 2)
        a = swap_rows(a, k, best)
        row, column = _row(a, k), _column(a, k)
        pivot = _row(column, k)
        factors = column / g.where(g.equal(pivot, 0), 1, pivot)
        reduced = g.where(g.equal(columns, k), factors, a - factors * row)
        a = g.where((rows > k) & (columns >= k), reduced, a)
        return [a, g.where(g.equal(g.arange(count), k), g.squeeze(best, a.rank - 1), pivots)]

    sizes = [*g.dims(a)[:-2], count]
    packed, pivots = repeat(count, [a, g.assume(g.full(sizes, 0, "int64"), sizes)], step)
    return packed, pivots


def substitute(a: Tensor, b: Tensor, *, upper: bool, unit_diagonal: bool = False) -> Tensor:
    """Solve a @ x = b, reading only one triangle of a."""
    rows, count = row_numbers(a), g.dim(a, -1)

    def step(k: Tensor, b: Tensor) -> list[Tensor]:
        k = count - 1 - k if upper else k
        column = _column(a, k)
        found = _row(b, k) if unit_diagonal else _row(b, k) / _row(column, k)
        return [g.where(g.equal(rows, k), found, g.where(rows < k if upper else rows > k, b - column * found, b))]

    return repeat(count, [with_batch_of(b, a)], step)[0]


def cholesky(a: Tensor) -> Tensor:
    """The lower factor, from the lower triangle. Its diagonal has a NaN unless a is positive definite."""
    rows, columns = row_numbers(a), column_numbers(a)

    def step(k: Tensor, a: Tensor) -> list[Tensor]:
        column = _column(a, k)
        column = g.where(rows >= k, column / g.op("Sqrt", _row(column, k)), 0)
        return [g.where(g.equal(columns, k), column, g.where(columns > k, a - column * transposed(column), a))]

    return repeat(g.dim(a, -1), [a], step)[0]


def qr(a: Tensor, columns_of_q: g.Size) -> tuple[Tensor, Tensor]:
    """Householder's method, with LAPACK's signs. R keeps all rows of a."""
    rows, columns, count = row_numbers(a), column_numbers(a), shorter_side(a)

    def reflect(target: Tensor, normal: Tensor) -> Tensor:
        return target - normal @ (transposed(normal) @ target) * 2

    def eliminate(k: Tensor, r: Tensor, normals: Tensor) -> list[Tensor]:
        column = _column(r, k)
        head, tail = _row(column, k), g.where(rows > k, column, 0)
        rest = g.reduce("Sum", tail * tail, -2, True)
        head = head + g.op("Sqrt", head * head + rest) * numerics.select(head < 0, -1, 1, a.dtype)
        normal = g.where(rest > 0, g.where(g.equal(rows, k), head, tail) / g.op("Sqrt", head * head + rest), 0)
        return [reflect(r, normal), g.where(g.equal(columns, k), normal, normals)]

    r, normals = repeat(count, [a, a], eliminate)
    start = identity(a, g.dim(a, -2), columns_of_q)
    q = repeat(count, [start], lambda k, q: [reflect(q, _column(normals, count - 1 - k))])[0]
    return q, g.where(rows <= columns, r, 0)


def singular_values(a: Tensor) -> Tensor:
    """Largest first. Pairs of rows are rotated until all are orthogonal (one-sided Jacobi)."""
    count, axis = shorter_side(a), a.rank - 2
    if (a.dims[-2] or g.END) > (a.dims[-1] or g.END):
        a = transposed(a)
    half = g.dim(a, -2) // 2 + 2
    a = g.pad(a, {axis: (0, half * 2 - g.dim(a, -2))})
    negligible = g.reduce("Sum", a * a, [-2, -1], True) * 1e-32
    # A round-robin tournament: the first row stays and the others move on by one seat.
    seats = g.ints([0, half, g.arange(1, half - 1), g.arange(half + 1, half * 2), half - 1])

    def rotate(_: Tensor, a: Tensor, unsettled: Tensor) -> list[Tensor]:
        top, bottom = g.narrow(a, axis, 0, half), g.narrow(a, axis, half)
        alpha, beta, gamma = (g.reduce("Sum", t, -1, True) for t in (top * top, bottom * bottom, top * bottom))
        skewed = abs(gamma) > g.op("Sqrt", alpha * beta) * 1e-14 + negligible
        gap = beta - alpha
        tangent = gamma * numerics.select(gap < 0, -2, 2, a.dtype) / (abs(gap) + numerics.hypot(gap, gamma * 2))
        tangent = g.where(skewed, tangent, 0)
        cosine = 1 / g.op("Sqrt", tangent * tangent + 1)
        turned = g.concat([(top - tangent * bottom) * cosine, (bottom + tangent * top) * cosine], axis)
        return [g.assume(g.gather(turned, seats, axis), a.dims), unsettled | g.any_(skewed)]

    def sweep(_: Tensor, a: Tensor) -> list[Tensor]:
        return g.loop(half * 2 - 1, [a, g.const(False)], rotate)[::-1]

    a = g.loop(_MOST_SWEEPS, [a], sweep, g.const(True))[0]
    lengths = g.op("Sqrt", g.reduce("Sum", a * a, -1))
    return g.ops("TopK", 2, lengths, g.ints([count]), axis=axis)[0]


def transposed(x: Tensor) -> Tensor:
    """Swap the last two axes. A vector stays as it is."""
    return g.move_axis(x, -1, -2) if x.rank > 1 else x
