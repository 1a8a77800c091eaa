"""Arithmetic that real Paddle cannot record, or records imprecisely, against mathematics."""

import math

import numpy as np
import pytest

import modelio
from tests.helpers.build import run_op


def test_rrelu_draws_slopes_between_its_bounds_when_training():
    x = np.tile(np.float32([-1, 2]), (2000, 1))
    (out,) = run_op("rrelu", x=x, lower=0.1, upper=0.3, is_test=False)
    slopes = -out[:, 0]
    assert (out[:, 1] == 2).all()
    assert np.float32(0.1) <= slopes.min() < 0.11
    assert 0.29 < slopes.max() <= np.float32(0.3)


def test_erfinv_inverts_erf_near_zero_and_one():
    x = np.array([1e-30, -1e-7, 0.3, -2.0, 3.5])
    (out,) = run_op("erfinv", x=np.vectorize(math.erf)(x))
    np.testing.assert_allclose(out, x, rtol=1e-9)


def test_integer_matmul_and_power_are_exact():
    x = np.array([[10**9 + 1, -(10**9) + 7], [3, 10**9]])
    np.testing.assert_array_equal(run_op("matmul", x=x, y=x)[0], x @ x)
    assert run_op("pow", x=np.array([3]), y=39)[0].tolist() == [3**39]


def test_logsumexp_of_nothing_but_minus_infinity():
    assert run_op("logsumexp", x=np.full((1, 3), -np.inf, "float32"), axis=[1])[0].tolist() == [-np.inf]


@pytest.mark.parametrize("shape", [(2, 12, 9), (1, 3, 20), (3, 1, 1)])
def test_singular_values_of_deficient_matrices(shape):
    x = np.random.default_rng(0).normal(size=shape)
    x[..., -1, :] = x[..., 0, :]
    np.testing.assert_allclose(run_op("svdvals", x=x)[0], np.linalg.svd(x, compute_uv=False), atol=1e-12)


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        ("inverse", {"x": np.float32([[1, 2], [2, 4]])}, "singular"),
        ("cholesky", {"x": np.float32([[1, 2], [2, 1]])}, "positive definite"),
        ("clip", {"x": np.float32([1, 2]), "min": np.float32([3]), "max": np.float32([0])}, "lower bound"),
        ("frame", {"x": np.zeros((3, 2), "float32"), "frame_length": 4, "hop_length": 2, "axis": 0}, "shorter"),
    ],
)
def test_bad_data_fails_as_in_paddle(op, arguments, message):
    with pytest.raises(modelio.ModelioError, match=message):
        run_op(op, **arguments)


def test_einsum_refuses_an_equation_that_does_not_fit():
    with pytest.raises(modelio.ModelioError, match="does not fit"):
        run_op("einsum", x=[np.zeros((2, 2), "float32")], equation="ijk->i")


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
@pytest.mark.parametrize("op", ["divide", "trunc_divide", "floor_divide", "remainder"])
def test_the_lowest_integer_over_minus_one_wraps_around(op, dtype):
    lowest = np.iinfo(dtype).min
    (out,) = run_op(op, x=np.array([lowest, 7, lowest, 6], dtype), y=np.array([-1, -1, 1, -3], dtype))
    assert out.tolist() == ([0, 0, 0, 0] if op == "remainder" else [lowest, -7, lowest, -2])
