import numpy as np
import pytest

from modelio.infer.tracing.compare import compare, scales

ONE = np.array([1.0, -2.0], "float32")


def differs(expected, actual, **options):
    return compare([expected], [actual], scales([[expected]]), **options) is not None


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (ONE, ONE + 0.01),
        (ONE * 1e-9, ONE * 2e-9),
        (ONE, ONE.astype("float64")),
        (ONE, ONE[None]),
        (ONE, np.array([1, np.nan], "float32")),
        (np.array([np.inf], "float32"), np.array([-np.inf], "float32")),
        (np.array([2**60]), np.array([2**60 + 1])),
        (np.array([True]), np.array([False])),
        (3, np.array(4)),
    ],
)
def test_differences_are_seen(expected, actual):
    assert differs(expected, actual)
    assert not differs(expected, np.asarray(expected))


def test_rounding_is_allowed():
    assert not differs(ONE, ONE * np.float32(1 + 1e-6))


def test_a_nan_in_eager_mode_matches_anything_only_for_generated_probes():
    expected = np.array([np.nan, -2], "float32")
    assert differs(expected, ONE) and not differs(expected, ONE, skip_nan=True)


def test_of_a_random_output_only_the_type_counts():
    assert not differs(ONE, -ONE, noisy={0})
    assert differs(ONE, ONE[None], noisy={0})
