"""Feature hashing: XXH64 of each row's bytes, in wrapping 64-bit arithmetic."""

from __future__ import annotations

from modelio.converters.onnx import emit as g
from modelio.converters.onnx.graph import Tensor
from modelio.converters.onnx.rules import rule

_PRIMES = (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5)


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


@rule("hash", ignore=("runtime_shape",))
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
