"""A bad index, divisor or guarded value gives the CPU's error on CUDA, and never reaches a kernel."""

import numpy as np
import pytest

from modelio.converters.onnx.ir import emit as g
from modelio.errors import ModelioError
from tests.helpers.cuda_graphs import compiled

pytestmark = pytest.mark.usefixtures("computing")
TABLE = np.arange(12, dtype="float32").reshape(4, 3)


def positive(x):
    return g.guard(x, x > 0, "a value is not positive")


def in_a_branch(table, i):
    return g.branch(g.dim(table, 0) > 1, lambda: [g.gather(table, i)], lambda: [table])[0]


def in_a_loop(table, i):
    return g.loop(3, [g.gather(table, i * 0)], lambda step, total: [total + g.gather(table, i * (step / 2))])[0]


def in_a_loop_that_only_the_error_ends(table, i):
    def body(_step, at):
        return [g.all_(g.gather(table, at) >= 0) & g.any_(at < 0), at - 1]

    return g.loop(None, [i], body, g.const(True))[0]


INDEXED = {
    "fed": g.gather,
    "computed": lambda table, i: g.gather(table, i * 2 - i),
    "from floats": lambda table, i: g.gather(table, g.cast(g.cast(i, "float64") * 1.0, "int64")),
    "int32": lambda table, i: g.gather(table, g.cast(i, "int32")),
    "elements": lambda table, i: g.op("GatherElements", table, g.unsqueeze(i, 1)),
    "coordinates": lambda table, i: g.op("GatherND", table, g.unsqueeze(i, 1)),
    "scattered": lambda table, i: g.op("ScatterElements", g.gather(table, 0, 1), i, g.cast(i, "float32")),
    "scattered rows": lambda table, i: g.op("ScatterND", table, g.unsqueeze(i, 1), g.narrow(table, 0, 0, 2)),
    "becomes a size": lambda table, i: g.full(g.cast(g.gather(g.gather(table, 0, 1), i), "int64"), 1, "float32"),
    "decides a size": lambda table, i: g.op("NonZero", g.gather(table, i)),
    "in a branch": in_a_branch,
    "in a loop": in_a_loop,
}


def error_of(run, *arrays):
    with pytest.raises(ModelioError) as caught:
        run(*arrays)
    return str(caught.value).splitlines()[0]


def both(make, *examples, **options):
    return [compiled(make, *examples, device=device, **options) for device in ("cpu", "cuda")]


@pytest.mark.parametrize("free", [0, 1])
@pytest.mark.parametrize("use", INDEXED)
def test_a_bad_index_gives_the_error_of_the_cpu(use, free):
    good = np.array([3, -4])
    cpu, cuda = both(INDEXED[use], TABLE, good, free=free)
    for bad in ([0, 4], [-5, 1], [1, 2**31 - 1], [7, 9]):
        error = error_of(cuda, TABLE, bad)
        assert "is out of range" in error and "op 'matmul' (variable 'y')" in error
        assert error == error_of(cpu, TABLE, bad)
    np.testing.assert_array_equal(cuda(TABLE, good), cpu(TABLE, good), strict=True)


@pytest.mark.parametrize("use", ["fed", "becomes a size"])
@pytest.mark.parametrize("index", [-(2**63), 2**63 - 1])
def test_the_error_names_even_the_farthest_index(use, index):
    run = compiled(INDEXED[use], TABLE, np.array([0]))
    assert f"index {index} is out of range" in error_of(run, TABLE, [index])


@pytest.mark.parametrize(("index", "rows", "named"), [([1, 3], 3, 3), ([1, -3], 2, -3), (0, 0, 0)])
def test_a_constant_index_is_held_against_the_size_that_is_fed(index, rows, named):
    run = compiled(lambda table: g.gather(table, index), TABLE)
    assert f"index {named} is out of range" in error_of(run, TABLE[:rows])
    np.testing.assert_array_equal(run(TABLE), TABLE[index])


def test_an_index_that_comes_from_another_size():
    run = compiled(lambda table, other: g.gather(table, g.dim(other, 0)), TABLE, TABLE)
    assert "index 4 is out of range" in error_of(run, TABLE, TABLE)
    np.testing.assert_array_equal(run(TABLE, TABLE[:2]), TABLE[2])


def test_positions_in_one_tensor_may_not_fit_another():
    run = compiled(lambda x, other: g.gather(other, g.op("ArgMax", x, axis=0)), TABLE, TABLE)
    assert "index 3 is out of range" in error_of(run, TABLE, TABLE[:2])


@pytest.mark.parametrize("use", ["fed", "coordinates"])
def test_no_index_fits_an_empty_axis(use):
    assert "is out of range" in error_of(compiled(INDEXED[use], TABLE, np.array([0])), TABLE[:0], [0])


def test_a_bad_index_ends_a_loop():
    run = compiled(in_a_loop_that_only_the_error_ends, TABLE, np.array([0]))
    assert "index -5 is out of range" in error_of(run, TABLE, [-1])


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_an_integer_divisor_of_zero(op):
    x = np.array([4, 5])
    cpu, cuda = both(lambda x, y: g.op(op, x, y), x, x)
    assert "by zero" in error_of(cuda, x, [2, 0]) == error_of(cpu, x, [2, 0])


GUARDED = {
    "values": lambda n: positive(n) * 2,
    "a size": lambda n: g.full(positive(n), 1, "float32"),
    "before a bad index": lambda n: g.gather(g.const([1.0, 2.0, 3.0]), positive(n)),
    "a count of steps": lambda n: g.loop(g.scalar(positive(n)), [n], lambda _, total: [total + 1])[0],
    "a size in a branch": lambda n: g.branch(n < 9, lambda: [g.arange(g.scalar(positive(n)))], lambda: [n])[0],
    "a size after a branch": lambda n: g.full(g.branch(n < 9, lambda: [positive(n)], lambda: [n])[0], 1, "float32"),
    "an assertion": lambda n: g.check(n > 0, "a value is not positive") or n + 1,
    "a size of the host": lambda n: g.guard(n, g.dim(g.arange(g.scalar(n)), 0) > 0, "a value is not positive"),
}


@pytest.mark.parametrize("use", GUARDED)
def test_a_guard_gives_its_own_error(use):
    good = np.array([2])
    cpu, cuda = both(GUARDED[use], good, free=0)
    assert error_of(cuda, [-7]) == "Cannot run op 'matmul' (variable 'y'): a value is not positive."
    np.testing.assert_array_equal(cuda(good), cpu(good), strict=True)


@pytest.mark.usefixtures("log")
@pytest.mark.parametrize("use", ["fed", "elements", "coordinates", "in a branch"])
def test_the_host_does_not_wait_for_a_check(use, computing):
    def make(table, i):
        return INDEXED[use](g.guard(table, g.dim(table, 0) > 2, "it is too short"), positive(i))

    compiled(make, TABLE, np.array([1]))
    assert "MemcpyToHost" not in computing[-1].graph.ops()
