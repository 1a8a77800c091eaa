"""Fourier transforms, and cutting signals into frames."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Complex, Tensor
from modelio.converters.onnx.library import numerics
from modelio.converters.onnx.lowering.rules import complex_rule, rule

Normalization: TypeAlias = Literal["backward", "forward", "ortho"]
# Up to here a matrix product beats ONNX Runtime's DFT, which also has no CUDA kernel.
_LONGEST_BY_MATRIX = 2048


def _by_matrix(x: Tensor | Complex, size: int, bins: g.Size, forward: bool) -> Complex:
    dtype = (x.real if isinstance(x, Complex) else x).dtype
    turns = g.cast(g.unsqueeze(g.arange(size), 1) * g.arange(bins) % size, "float64") / size
    angles = turns * (-2 * math.pi if forward else 2 * math.pi)
    # Exact zeros keep a real bin real, so that its phase is not noise.
    cosines, sines = (g.cast(g.where(abs(t) < 1e-12, 0, t), dtype) for t in (g.op("Cos", angles), g.op("Sin", angles)))
    if isinstance(x, Tensor):
        return Complex(x @ cosines, x @ sines)
    return Complex(x.real @ cosines - x.imag @ sines, x.real @ sines + x.imag @ cosines)


def _by_dft(x: Tensor | Complex, bins: g.Size, forward: bool) -> Complex:
    parts = [x.real, x.imag if forward else -x.imag] if isinstance(x, Complex) else [x]
    sizes = g.dims(parts[0])
    signal = g.reshape(g.stack(parts, -1), [g.product(sizes[:-1]), sizes[-1], len(parts)])
    spectrum = g.cast(g.op("DFT", g.cast(signal, "float64"), None, g.const(1)), signal.dtype)
    real, imag = (g.reshape(g.gather(g.narrow(spectrum, 1, 0, bins), n, 2), [*sizes[:-1], bins]) for n in (0, 1))
    return Complex(real, imag if forward else -imag)


def _transform(x: Tensor | Complex, axis: int, normalization: str, forward: bool, onesided: bool = False) -> Complex:
    if isinstance(x, Complex):
        x = Complex(g.move_axis(x.real, axis, -1), g.move_axis(x.imag, axis, -1))
    else:
        x = g.move_axis(x, axis, -1)
    size = g.dim(x.real if isinstance(x, Complex) else x, -1)
    bins = size // 2 + 1 if onesided else size
    if isinstance(size, int) and size <= _LONGEST_BY_MATRIX:
        result = _by_matrix(x, size, bins, forward)
    else:
        result = _by_dft(x, bins, forward)
    parts = [result.real, result.imag]
    count = g.scalar(size, result.real.dtype)
    if normalization != ("backward" if forward else "forward"):
        parts = [part / (g.op("Sqrt", count) if normalization == "ortho" else count) for part in parts]
    return Complex(*(g.move_axis(part, -1, axis) for part in parts))


@complex_rule("fft_c2c")
def fft_c2c(x: Complex, *, axes: list[int], normalization: Normalization, forward: bool) -> Complex:
    for axis in axes:
        x = _transform(x, axis, normalization, forward)
    return x


@rule("fft_r2c", lod="keeps")
def fft_r2c(x: Tensor, *, axes: list[int], normalization: Normalization, forward: bool, onesided: bool) -> Complex:
    if not axes:
        g.refuse("it names no axes")
    first = _transform(numerics.floating(x), axes[-1], normalization, forward, onesided)
    return fft_c2c(first, axes=axes[:-1], normalization=normalization, forward=forward)


@complex_rule("fft_c2r")
def fft_c2r(x: Complex, *, axes: list[int], normalization: Normalization, forward: bool, last_dim_size: int) -> Tensor:
    if not axes:
        g.refuse("it names no axes")
    x = fft_c2c(x, axes=axes[:-1], normalization=normalization, forward=forward)
    axis = g.axis_of(x.real, axes[-1])
    size = last_dim_size if last_dim_size > 0 else (g.dim(x.real, axis) - 1) * 2
    steps = g.arange(size)
    source = g.minimum(steps, size - steps)
    signs = g.unsqueeze(numerics.select(source < steps, -1, 1, x.real.dtype), *range(1, x.real.rank - axis))
    mirrored = Complex(g.gather(x.real, source, axis), g.gather(x.imag, source, axis) * signs)
    return _transform(mirrored, axis, normalization, forward).real


def _positions(count: g.Size, length: g.Size, hop: int) -> Tensor:
    """Where in the signal each element of each frame lies: [count, length]."""
    return g.unsqueeze(g.arange(count) * hop, 1) + g.arange(length)


@rule("frame", lod="keeps")
def frame(x: Tensor, *, frame_length: int, hop_length: int, axis: Literal[0, -1]) -> Tensor:
    size = g.dim(x, axis)
    count = g.guard(
        g.scalar((size - frame_length) // hop_length + 1), size >= frame_length, "the signal is shorter than a frame"
    )
    positions = _positions(count, frame_length, hop_length)
    return g.gather(x, g.transpose(positions, [1, 0]) if axis else positions, g.axis_of(x, axis))


@rule("overlap_add", lod="keeps")
def overlap_add(x: Tensor, *, hop_length: int, axis: Literal[0, -1]) -> Tensor:
    if axis == 0:
        return g.move_axis(
            overlap_add(g.transpose(x, [*range(2, x.rank), 1, 0]), hop_length=hop_length, axis=-1), -1, 0
        )
    *batch, length, count = g.dims(x, least=2)
    flat = g.reshape(x, [*batch, g.product([length, count])])
    positions = g.reshape(g.transpose(_positions(count, length, hop_length), [1, 0]), [-1])
    zeros = g.full([*batch, (count - 1) * hop_length + length], 0, x.dtype)
    return g.op("ScatterElements", zeros, g.expand(positions, g.shape(flat)), flat, axis=len(batch), reduction="add")


@rule("stft", lod="keeps")
def stft(x: Tensor, window: Tensor, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool) -> Complex:
    frames = frame(x, frame_length=n_fft, hop_length=hop_length, axis=-1) * g.unsqueeze(window, 1)
    return _transform(frames, -2, "ortho" if normalized else "backward", True, onesided)
