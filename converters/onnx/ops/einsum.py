"""Einstein sums, as transposes and matrix products."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.matmul import main_diagonal


@dataclass(frozen=True)
class _Term:
    tensor: Tensor
    labels: list[str]

    def arranged(self, labels: list[str]) -> Tensor:
        return g.transpose(self.tensor, [self.labels.index(label) for label in labels])

    def sizes(self, labels: list[str]) -> list[g.Size]:
        return [g.dim(self.tensor, self.labels.index(label)) for label in labels]

    def keeping(self, needed: set[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Term(g.reduce("Sum", self.tensor, axes), [label for label in self.labels if label in needed])


def _labels(text: str, broadcast_rank: int) -> list[str]:
    """The axes of an ellipsis are labelled by their distance from its end."""
    before, dots, after = text.partition("...")
    return [*before, *(f".{n}" for n in range(broadcast_rank if dots else 0, 0, -1)), *after]


def _without_repeats(x: Tensor, labels: list[str]) -> _Term:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = [axis for axis, other in enumerate(labels) if other == label][:2]
            rest = [axis for axis in range(x.rank) if axis not in pair]
            x, labels = main_diagonal(g.transpose(x, rest + pair)), [labels[axis] for axis in rest] + [label]
    return _Term(x, labels)


def _as_matrices(term: _Term, batch: list[str], first: list[str], second: list[str]) -> Tensor:
    arranged = term.arranged(batch + first + second)
    if len(first) == len(second) == 1:
        return arranged
    return g.reshape(arranged, [*term.sizes(batch), g.product(term.sizes(first)), g.product(term.sizes(second))])


def _contract(a: _Term, b: _Term, needed: set[str]) -> _Term:
    # A summed axis that one side only broadcasts is summed on the other side alone.
    ones = {label for term in (a, b) for label, size in zip(term.labels, term.tensor.dims) if size == 1}
    shared = (set(a.labels) & set(b.labels)) - ones
    a, b = a.keeping(needed | shared), b.keeping(needed | shared)
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label not in needed]
    left, right = ([label for label in term.labels if label not in batch + summed] for term in (a, b))
    product = _as_matrices(a, batch, left, summed) @ _as_matrices(b, batch, summed, right)
    if not len(left) == len(right) == 1:
        product = g.reshape(product, [*g.dims(product)[:-2], *a.sizes(left), *b.sizes(right)])
    return _Term(product, batch + left + right)


@rule("einsum", lod="keeps")
def einsum(x: list[Tensor], *, equation: str) -> Tensor:
    sources, arrow, target = equation.replace(" ", "").partition("->")
    texts = sources.split(",")
    ranks = [tensor.rank - len(text.replace("...", "")) for text, tensor in zip(texts, x)]
    if len(texts) != len(x) or any(rank < 0 or (rank and "..." not in text) for text, rank in zip(texts, ranks)):
        g.refuse(f"its equation {equation!r:.60} does not fit its operands")
    if not arrow:
        target = "..." + "".join(sorted(label for label, n in Counter(sources).items() if n == 1 and label.isalpha()))
    wanted = _labels(target, max(ranks))
    result, *rest = (_without_repeats(tensor, _labels(text, rank)) for tensor, text, rank in zip(x, texts, ranks))
    while rest:
        term = rest.pop(0)
        result = _contract(result, term, {*wanted, *(label for later in rest for label in later.labels)})
    distinct = list(dict.fromkeys(wanted))
    out = result.keeping(set(wanted)).arranged(distinct)
    for axis, label in enumerate(wanted):
        first = wanted.index(label)
        if first < axis:  # a label repeated in the result makes a diagonal
            steps = g.arange(g.dim(out, first))
            out = g.unsqueeze(out, axis)
            here, there = (g.unsqueeze(steps, *range(1, out.rank - n)) for n in (axis, first))
            out = g.where(g.equal(here, there), out, 0)
    return out
