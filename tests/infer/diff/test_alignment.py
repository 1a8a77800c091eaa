import random

import pytest

from modelio.infer.diff import alignment
from modelio.infer.diff.alignment import aligned


def longest_common_length(a, b):
    row = [0] * (len(b) + 1)
    for item in a:
        above, row = row, [0]
        for n, other in enumerate(b):
            row.append(above[n] + 1 if item == other else max(above[n + 1], row[-1]))
    return row[-1]


@pytest.mark.parametrize("window", [64, 6])
def test_pairs_are_equal_and_in_order_and_within_a_window_as_many_as_can_be(monkeypatch, window):
    monkeypatch.setattr(alignment, "WINDOW", window)
    dice = random.Random(0)
    for _ in range(300):
        a, b = (dice.choices("abcdefgh"[: dice.randint(1, 8)], k=dice.randint(0, 40)) for _ in range(2))
        pairs = aligned(a, b)
        assert all(a[i] == b[j] for i, j in pairs)
        assert all(i < k and j < m for (i, j), (k, m) in zip(pairs, pairs[1:]))
        assert window < 40 or len(pairs) == longest_common_length(a, b)


@pytest.mark.parametrize("layers", [1100, 10_000])
def test_repetitive_ops_of_which_every_second_activation_differs(layers):
    a, b = ["matmul", "tanh", "add"] * layers, ["matmul", "tanh", "add", "matmul", "sigmoid", "add"] * (layers // 2)
    assert aligned(a, b) == [(n, n) for n in range(len(a)) if a[n] == b[n]]
