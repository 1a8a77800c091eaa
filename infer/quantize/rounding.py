"""The arithmetic: a layer's weights as int8, and the gain and shift that fit its input into int8.

Paddle's quantize_linear is symmetric, and TensorRT wants one scale for a whole input. So the model first maps each
channel's own range onto -127..127 with a multiply and an add, and the weights and a bias undo that.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelio.converters.onnx.library.int8 import LEVELS, PAIR_LIMIT, pair_sums
from modelio.infer.quantize.layers import Layer
from modelio.infer.quantize.statistics import Statistics

_HEADROOM = 1.25  # other inputs reach further than the samples did
_BUSY, _WEIGHTY = 0.8, 0.9  # quantiles over a layer's channels: see _expected_range
_DAMPING = 0.01
_SHARINGS = np.linspace(0, 0.6, 7)
_TINY = 1e-20


@dataclass(frozen=True)
class Rounded:
    codes: np.ndarray  # int8, in the weight's shape
    steps: np.ndarray  # what one unit of each filter's codes is worth
    gain: np.ndarray | None = None  # for each input channel; None if the input stays float
    shift: np.ndarray | None = None
    bias: np.ndarray | None = None
    input_share: float = 0.0  # of the expected squared error


def stored(layer: Layer, weight: np.ndarray, seen: Statistics | None) -> Rounded:
    """The weights alone."""
    filters = _as_filters(weight, layer.axis)
    steps = _steps(np.abs(filters).max((1, 2)) / LEVELS)
    products = seen.products(centred=False) if seen and seen.is_usable else None
    codes = _whole_numbers(filters / steps[:, None, None], products, in_pairs=False)
    return Rounded(_as_weight(codes, weight, layer.axis), steps)


def integer(layer: Layer, weight: np.ndarray, seen: Statistics) -> Rounded:
    """The weights and the input."""
    assert layer.product is not None
    filters, is_centred = _as_filters(weight, layer.axis), not layer.product.is_padded  # padding must stay zero
    low, high = _expected_range(filters, seen)
    centre = (high + low) / 2 if is_centred else np.zeros_like(low)
    reach = np.maximum(high - centre, centre - low)
    reach = np.maximum(reach, max(1e-6 * reach.max(), _TINY))
    power = seen.variance if is_centred else seen.variance + seen.mean**2
    units, input_share = _input_units(filters, reach / LEVELS, power)

    scaled = filters * units[:, None]
    steps = _pair_steps(scaled)
    products = seen.products(centred=is_centred)
    if products is not None:
        products = products / np.outer(units, units)
    codes = _whole_numbers(scaled / steps[:, None, None], products, in_pairs=True)
    gain, shift, bias = 1 / units, None, None
    if is_centred:
        shift = -centre * gain
        # Exact at the mean input, which also takes the rounded weights' steady error away.
        bias = filters.sum(2) @ seen.mean - steps * (codes.sum(2) @ (seen.mean * gain + shift))
    return Rounded(_as_weight(codes, weight, layer.axis), steps, gain, shift, bias, input_share)


def _expected_range(filters: np.ndarray, seen: Statistics) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's least and greatest value on inputs that the samples did not show.

    Clipping does far more harm than coarse steps, and a channel that the samples left quiet may yet wake. So each gets
    the room that its busier neighbours took, unless its weights are so large that this would crowd out the others'.
    """
    size = np.maximum(np.linalg.norm(filters, axis=(0, 2)), _TINY)
    sides = []
    for taken in (seen.mean - seen.low, seen.high - seen.mean):
        spare = np.minimum(np.quantile(taken, _BUSY), np.quantile(taken * size, _WEIGHTY) / size)
        sides.append(np.maximum(taken, spare) * _HEADROOM)
    return seen.mean - sides[0], seen.mean + sides[1]


def _as_filters(weight: np.ndarray, axis: int) -> np.ndarray:
    """[filter, input channel, tap]"""
    moved = np.moveaxis(weight, axis, 0)
    return moved.reshape(*moved.shape[:2], -1)


def _as_weight(codes: np.ndarray, weight: np.ndarray, axis: int) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(codes.reshape(np.moveaxis(weight, axis, 0).shape), 0, axis))


def _steps(wanted: np.ndarray) -> np.ndarray:
    return np.maximum(wanted, _TINY).astype("float32")


def _pair_steps(filters: np.ndarray) -> np.ndarray:
    """Steps at which no processor's integer kernels can overflow."""
    return _steps(np.maximum(np.abs(filters).max((1, 2)) / LEVELS, pair_sums(filters).max((1, 2)) / PAIR_LIMIT))


def _input_units(filters: np.ndarray, finest: np.ndarray, power: np.ndarray) -> tuple[np.ndarray, float]:
    """What one unit of each input channel's codes is worth, and the input's share of the error.

    The finest units suit the input, but leave the weights of a narrow channel only a few codes. So channels give up
    some of their range to their weights: as much as makes the two expected errors least together.
    """
    largest, energy = np.abs(filters).max(2), np.square(filters, dtype="float64").sum((0, 2))
    effect = np.maximum(largest.max(0) * finest, _TINY)
    slack = np.minimum(effect.max() / effect, 1e3)
    trials = []
    for sharing in _SHARINGS:
        units = (finest * slack**sharing).astype("float32")
        of_input = float(energy @ np.square(units, dtype="float64"))
        steps = (largest * units).max(1).astype("float64") / LEVELS
        of_weights = (
            float(np.square(steps).sum() * (power / np.square(units, dtype="float64")).sum()) * filters.shape[2]
        )
        trials.append((of_input + of_weights, of_input, units))
    total, of_input, units = min(trials, key=lambda trial: trial[0])
    return units, of_input / total if total else 0.0


def _whole_numbers(filters: np.ndarray, products: np.ndarray | None, in_pairs: bool) -> np.ndarray:
    """Round channel by channel. Given the mean products of the inputs, later channels make up for each error.

    That is the method of Frantar et al., "GPTQ" (2022), for filters of one tap.
    """
    if products is None or filters.shape[2] > 1 or not np.trace(products) > 0:
        codes = np.rint(filters).clip(-LEVELS, LEVELS)
        if in_pairs:
            odd = codes[:, 1::2]
            codes[:, 1::2] = _beside(codes[:, 0::2][:, : odd.shape[1]], odd)
        return codes.astype("int8")
    damped = products + np.eye(len(products)) * _DAMPING * np.diag(products).mean()
    factor = np.linalg.cholesky(np.linalg.inv(damped)).astype("float32")
    columns = np.ascontiguousarray(filters[:, :, 0].T, "float32")
    codes, errors = np.empty_like(columns), np.empty_like(columns)
    for channel, column in enumerate(columns):
        wanted = column - factor[channel, :channel] @ errors[:channel]
        chosen = np.rint(wanted).clip(-LEVELS, LEVELS)
        codes[channel] = _beside(codes[channel - 1], chosen) if in_pairs and channel % 2 else chosen
        errors[channel] = (wanted - codes[channel]) / factor[channel, channel]
    return codes.T[:, :, None].astype("int8")


def _beside(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The second codes of pairs, kept within what their first ones leave."""
    return second.clip(-PAIR_LIMIT - np.minimum(first, 0), PAIR_LIMIT - np.maximum(first, 0))
