"""What the samples show of a layer's input, gathered in memory that does not grow with their number."""

from __future__ import annotations

import numpy as np

_MOST_CORRELATED = 1024  # channels; their products take the square of this in memory
_POSITIONS = 512  # of each sample, for the products


class Statistics:
    """For each channel: its extremes, its mean, and the mean of its product with itself or with each other one."""

    def __init__(self, channels: int) -> None:
        self.low, self.high = np.full(channels, np.inf), np.full(channels, -np.inf)
        self.count = 0
        self.most_positions = 0  # in one sample
        self._sum = np.zeros(channels)
        self._products = np.zeros((channels, channels) if channels <= _MOST_CORRELATED else channels)
        self._random = np.random.default_rng(0)

    def add(self, x: np.ndarray, channel_axis: int) -> None:
        rows = np.moveaxis(x, channel_axis, -1).reshape(-1, len(self.low))
        if not len(rows):
            return
        self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
        self.most_positions = max(self.most_positions, len(rows))
        if len(rows) > _POSITIONS:
            rows = rows[self._random.choice(len(rows), _POSITIONS, replace=False)]
        rows = rows.astype("float64")
        with np.errstate(all="ignore"):
            self._sum += rows.sum(0)
            self._products += rows.T @ rows if self._products.ndim == 2 else np.square(rows).sum(0)
        self.count += len(rows)

    @property
    def is_usable(self) -> bool:
        return self.count > 0 and bool(np.isfinite(self.high - self.low).all())

    @property
    def mean(self) -> np.ndarray:
        return self._sum / self.count

    @property
    def variance(self) -> np.ndarray:
        squares = np.diag(self._products) if self._products.ndim == 2 else self._products
        return np.maximum(squares / self.count - self.mean**2, 0)

    def products(self, centred: bool) -> np.ndarray | None:
        """The covariance, or the plain mean products; None where too little was seen to trust them."""
        if self._products.ndim < 2 or self.count < 2 * len(self.low):
            return None
        return self._products / self.count - (np.outer(self.mean, self.mean) if centred else 0)
