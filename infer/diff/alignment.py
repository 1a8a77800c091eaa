"""Pairs up the items that two long, repetitive sequences have in common."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

WINDOW = 8192  # items of each sequence that are compared at once; the table takes WINDOW² bits


def aligned(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The indices of a common subsequence: a longest one, if all differences lie within one window.

    Past that the window slides on, so that time stays linear.
    """
    shortest = min(len(a), len(b))
    head = next((n for n in range(shortest) if a[n] != b[n]), shortest)
    tail = next((n for n in range(shortest - head) if a[-1 - n] != b[-1 - n]), shortest - head)
    end_a, end_b = len(a) - tail, len(b) - tail
    pairs = [(n, n) for n in range(head)]
    i = j = head
    while i < end_a and j < end_b:
        found = _longest_common(a[i : min(i + WINDOW, end_a)], b[j : min(j + WINDOW, end_b)])
        if max(end_a - i, end_b - j) <= WINDOW:
            pairs += [(i + m, j + n) for m, n in found]
            break
        if found:
            # Pairs near the window's end are chosen blind to what follows.
            found = [pair for pair in found if max(pair) < WINDOW // 2] or found[:1]
            pairs += [(i + m, j + n) for m, n in found]
            i, j = pairs[-1][0] + 1, pairs[-1][1] + 1
        elif end_a - i > end_b - j:
            i += WINDOW // 2
        else:
            j += WINDOW // 2
    return pairs + [(end_a + n, end_b + n) for n in range(tail)]


def _longest_common(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The usual table of subsequence lengths, with each row held in the bits of one integer (Crochemore et al., 2001).

    Bit k stands for the k-th item from the end of b. In `rows[n]` it is set if what follows that item shares as much
    with the last n items of a as it does with the item.
    """
    places: dict[Hashable, int] = {}
    for bit, item in enumerate(reversed(b)):
        places[item] = places.get(item, 0) | 1 << bit
    full = (1 << len(b)) - 1
    rows = [full]
    for item in reversed(a):
        matches = rows[-1] & places.get(item, 0)
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & full)
    pairs = []
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif rows[len(a) - i] >> (len(b) - 1 - j) & 1:
            j += 1
        else:
            i += 1
    return pairs
