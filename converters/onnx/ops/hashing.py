"""Feature hashing: XXH64 and XXH32 of rows of ids, in wrapping 64-bit arithmetic."""

from __future__ import annotations

import numpy as np

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.lowering.rules import rule

_PRIMES = (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5)
_PRIMES_32 = (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1)


def _shift(x: Tensor, bits: int) -> Tensor:
    return g.op("BitShift", x, abs(bits), direction="LEFT" if bits > 0 else "RIGHT")


def _rotate(x: Tensor, bits: int) -> Tensor:
    return g.op("BitwiseOr", _shift(x, bits), _shift(x, bits - 64))


def _xor(a: Tensor, b: Tensor) -> Tensor:
    return g.op("BitwiseXor", a, b)


def _xxh64(words: list[Tensor], tail: Tensor | None, seed: Tensor) -> Tensor:
    """`words` hold eight bytes each, and `tail` four."""
    p1, p2, p3, p4, p5 = _PRIMES

    def absorb(state: Tensor | int, word: Tensor) -> Tensor:
        return _rotate(word * p2 + state, 31) * p1

    striped = len(words) // 4 * 4
    state = seed + p5
    if striped:
        lanes = [seed + start % 2**64 for start in (p1 + p2, p2, 0, -p1)]
        for n, word in enumerate(words[:striped]):
            lanes[n % 4] = absorb(lanes[n % 4], word)
        state = _rotate(lanes[0], 1) + _rotate(lanes[1], 7) + _rotate(lanes[2], 12) + _rotate(lanes[3], 18)
        for lane in lanes:
            state = _xor(state, absorb(0, lane)) * p1 + p4
    state += 8 * len(words) + (4 if tail else 0)
    for word in words[striped:]:
        state = _rotate(_xor(state, absorb(0, word)), 27) * p1 + p4
    if tail:
        state = _rotate(_xor(state, tail * p1), 23) * p2 + p3
    for bits, factor in ((33, p2), (29, p3)):
        state = _xor(state, _shift(state, -bits)) * factor
    return _xor(state, _shift(state, -32))


@rule("hash", lod="keeps", ignore=("runtime_shape",))
def hash_(x: Tensor, *, num_hash: int, mod_by: int) -> Tensor:
    width = x.dims[-1]
    if width is None:
        g.refuse("the size of its operand's last axis must be known before the run")
    if x.dtype not in ("int32", "int64") or mod_by <= 0:
        g.refuse("it needs int32 or int64 values, and a positive mod_by")
    bits = g.cast(g.cast(x, f"u{x.dtype}"), "uint64")
    words, tail = [g.narrow(bits, -1, n, n + 1) for n in range(width)], None
    if x.dtype == "int32":
        tail = words.pop() if width % 2 else None
        words = [low + _shift(high, 32) for low, high in zip(words[::2], words[1::2])]
    buckets = _xxh64(words, tail, g.const(range(num_hash), "uint64")) % mod_by
    return g.alias(g.unsqueeze(g.cast(buckets, x.dtype), -1), x.lod)


def _xxh32(words: list[Tensor], seed: Tensor) -> Tensor:
    """In the low halves of uint64 tensors; `words` hold four bytes each."""
    p1, p2, p3, p4, p5 = _PRIMES_32

    def rotate(x: Tensor, bits: int) -> Tensor:
        return _shift(x, bits) + _shift(x % 2**32, bits - 32)

    striped = len(words) // 4 * 4
    state = seed + p5
    if striped:
        lanes = [seed + start % 2**32 for start in (p1 + p2, p2, 0, -p1)]
        for n, word in enumerate(words[:striped]):
            lanes[n % 4] = rotate(lanes[n % 4] + word * p2, 13) * p1
        state = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18)
    state += 4 * len(words)
    for word in words[striped:]:
        state = rotate(state + word * p3, 17) * p4
    for bits, factor in ((15, p2), (13, p3), (16, 1)):
        state = _xor(state, _shift(state % 2**32, -bits)) * factor
    return state % 2**32


def _float_bits(ids: Tensor) -> Tensor:
    """The bit patterns of a column of whole numbers as float32."""
    size, powers = abs(g.cast(g.cast(ids, "float32"), "int64")), g.const(2 ** np.arange(32), "int64")
    exponent = g.reduce("Sum", g.cast(size >= powers, "int64"), 1, keepdim=True) - 1
    bits = (exponent + 126) * 2**23 + size * 2**23 / g.gather(powers, exponent) + g.cast(ids < 0, "int64") * 2**31
    return g.cast(g.where(size > 0, bits, 0), "uint64")


@rule("pyramid_hash", lod="keeps", ignore=("white_list", "black_list", "seed", "lr", "distribute_update_vars"))
def pyramid_hash(
    x: Tensor,
    w: Tensor,
    *,
    num_emb: int,
    space_len: int,
    pyramid_layer: int,
    rand_len: int,
    drop_out_percent: float,
    is_training: int,
    use_filter: bool,
    white_list_len: int,
    black_list_len: int,
) -> Tensor:
    """A row for each n-gram of each sequence, shortest first; one of zeros for a sequence that has none."""
    if use_filter and (white_list_len or black_list_len):
        g.refuse("use_filter=True is not implemented with a white or black list")
    if is_training and drop_out_percent:
        g.refuse(f"drop_out_percent={drop_out_percent} is not implemented in training")
    if min(rand_len, space_len, num_emb) < 1 or num_emb % rand_len or not 1 < pyramid_layer <= 64:
        g.refuse("it needs positive sizes, a num_emb that is a multiple of rand_len, and 2 to 64 pyramid layers")
    level, count = lod.checked_offsets(x), g.dim(x, 0)
    bits = _float_bits(g.pad(g.reshape(x, [count, 1]), {0: (0, pyramid_layer)}))
    words = [g.narrow(bits, 0, n, count + n) for n in range(pyramid_layer)]
    seeds = g.const(range(0, num_emb, rand_len), "uint64")
    slots = [g.cast(_xxh32(words[:n], seeds) % space_len, "int64") for n in range(2, pyramid_layer + 1)]
    pieces = g.gather(g.reshape(w, [-1]), g.unsqueeze(g.concat(slots, 0), 2) + g.arange(rand_len))
    table = g.reshape(pieces, [count * len(slots), num_emb])
    table = lod.with_spare_row(table if is_training else table * drop_out_percent)
    starts, lengths, layers = g.unsqueeze(lod.starts(level), 1), g.unsqueeze(lod.lengths(level), 1), len(slots)
    sizes = g.concat([g.maximum(lengths - g.arange(1, pyramid_layer), 0), g.cast(lengths < 2, "int64")], 1)
    firsts = g.concat([starts + g.arange(layers) * count, g.full_like(starts, -1)], 1)
    rows, _ = lod.ranges(g.ints(firsts), g.ints(sizes))
    return g.alias(g.gather(table, rows), [lod.from_lengths(g.reduce("Sum", sizes, 1))])
