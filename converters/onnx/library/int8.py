"""Facts about int8 arithmetic that the quantiser, the export and the kernels share."""

from __future__ import annotations

import numpy as np

LEVELS = 127
# Without VNNI, x86 adds the products of two neighbouring input channels in 16 bits. 255 times this still fits.
PAIR_LIMIT = 128


def pair_sums(filters: np.ndarray) -> np.ndarray:
    """For [filter, input channel, ...]: the most that two neighbouring channels' weights add up to, of either sign."""
    wide = filters.astype("float32", copy=False)
    if wide.shape[1] % 2:
        wide = np.concatenate([wide, np.zeros_like(wide[:, :1])], axis=1)
    first, second = wide[:, 0::2], wide[:, 1::2]
    return np.maximum(np.abs(first + second), np.maximum(np.abs(first), np.abs(second)))
