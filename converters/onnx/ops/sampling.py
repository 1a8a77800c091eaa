"""Ops that pick among their input's elements at random."""

from __future__ import annotations

from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import randomness
from modelio.converters.onnx.lowering.rules import rule
from modelio.converters.onnx.ops.counting import unique
from modelio.converters.onnx.ops.indexing import checked_index, take_along_axis
from modelio.converters.onnx.ops.reshaping import merge_axes, repeated_positions
from modelio.converters.onnx.ops.scattering import count_of
from modelio.converters.onnx.ops.sorting import argsort, searchsorted, topk
from modelio.model import dtypes


def _first_reaching(totals: Tensor, marks: Tensor) -> Tensor:
    """For each row of running totals, the first position that reaches its mark, or else the last."""
    return g.minimum(searchsorted(totals, marks, out_int32=False, right=False), g.dim(totals, -1) - 1)


def _race(weights: Tensor, seed: int = 0) -> Tensor:
    """Keys whose descending order is a weighted draw without replacement."""
    return g.cast(weights, "float64") / randomness.exponential(g.shape(weights), seed, "float64")


@rule("multinomial", lod="keeps")
def multinomial(x: Tensor, num_samples: Tensor, *, replacement: bool) -> Tensor:
    count = g.cast(num_samples, "int64")
    possible = g.reduce("Sum", g.cast(x > 0, "int64"), -1, keepdim=True)
    x = g.guard(
        x, (x >= 0) & (possible >= (1 if replacement else count)), "a weight is negative, or too few are positive"
    )
    if not replacement:
        return topk(_race(x), count)[1]
    totals = g.cumsum(g.cast(x, "float64"), x.rank - 1)
    marks = randomness.uniform([*g.dims(x)[:-1], count], dtype="float64") * g.narrow(totals, -1, -1)
    return _first_reaching(totals, marks)


@rule("legacy.sampling_id", lod="drops")
def sampling_id(x: Tensor, *, min: float, max: float, seed: int) -> Tensor:
    marks = randomness.uniform([g.dim(x, 0), 1], seed, dtype=x.dtype) * (max - min) + min
    return g.squeeze(_first_reaching(g.cumsum(x, 1), marks), 1)


@rule("top_p_sampling", lod="keeps")
def top_p_sampling(
    x: Tensor,
    ps: Tensor,
    threshold: Tensor | None,
    topp_seed: Tensor | None,
    *,
    seed: int,
    k: int,
    mode: Literal["truncate", "truncated"],  # noqa: ARG001  two spellings of one mode
) -> tuple[Tensor, ...]:
    """Draw from the likeliest tokens whose probabilities add up to `ps`, leaving out those under `threshold`."""

    def column(setting: Tensor) -> Tensor:
        return g.reshape(setting, [-1, 1])

    scores, tokens = argsort(x, descending=True)
    key = column(topp_seed) if topp_seed is not None else 0 if seed < 0 else seed + 1
    marks = randomness.uniform([g.dim(x, 0), 1], key) * g.cast(column(ps), "float32")
    rank = _first_reaching(g.cumsum(g.cast(scores, "float32"), 1), marks)
    if threshold is not None:
        allowed = g.reduce("Sum", g.cast(scores >= column(threshold), "int64"), 1, keepdim=True)
        rank = g.minimum(rank, g.maximum(allowed - 1, 0))
    chosen = (take_along_axis(part, rank, axis=1) for part in (scores, tokens))
    return *chosen, g.narrow(scores, 1, 0, k), g.narrow(tokens, 1, 0, k)


def _next_seed(seed: g.Size) -> Tensor:
    return randomness.below([1], 2**31 - 2, seed) + 1


@rule("shuffle_batch", lod="keeps", ignore=("seed",))  # it holds the generator's state, which each run overwrites
def shuffle_batch(x: Tensor, *, startup_seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Row n, counted over all axes but the last, goes to the place that the second result gives for it."""
    rows = merge_axes(x, 0, x.rank - 1)
    places = randomness.permutation(g.dim(rows, 0), startup_seed)
    return g.reshape(g.gather(rows, argsort(places)[1]), g.shape(x)), places, _next_seed(startup_seed)


@rule("legacy.random_crop", lod="keeps", ignore=("seed", "startup_seed"))
def random_crop(x: Tensor, *, shape: list[int]) -> tuple[Tensor, Tensor]:
    """Crop the last axes, at a place of its own for each position along the first."""
    batch = g.dims(x)[: x.rank - len(shape)]
    for axis, size in enumerate(shape, len(batch)):
        room = g.scalar(g.dim(x, axis) - size + 1, "int64")
        starts = randomness.below(batch + [1] * len(shape), g.maximum(room, 1))
        window = g.unsqueeze(g.arange(size), *range(1, x.rank - axis))
        sizes = [size if n == axis else each for n, each in enumerate(g.dims(x))]
        x = take_along_axis(x, g.expand(starts + window, sizes), axis=axis)
    return x, _next_seed(0)


def _sample_edges(colptr: Tensor, nodes: Tensor, limit: int, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Up to `limit` edges of each node of a CSC graph, or all if it is negative, and how many each node has."""
    bounds = g.ints(colptr)
    nodes = checked_index(g.ints(nodes), g.dim(bounds, 0) - 1)
    firsts = g.gather(bounds, nodes)
    degrees = g.gather(bounds, nodes + 1) - firsts
    owners = repeated_positions(degrees)
    ranks = g.arange(g.dim(owners, 0)) - g.gather(g.cumsum(degrees, exclusive=True), owners)
    edges = g.gather(firsts, owners) + ranks
    if limit < 0:
        return edges, degrees
    keys = _race(g.full_like(edges, 1) if weights is None else g.gather(g.reshape(weights, [-1]), edges))
    order = argsort(g.where(g.gather(degrees, owners) > limit, keys, 0), descending=True)[1]
    order = g.gather(order, argsort(g.gather(owners, order))[1])
    return g.gather(edges, g.gather(order, g.true_indices(ranks < limit))), g.minimum(degrees, limit)


def _of_edges(values: Tensor | None, edges: Tensor) -> Tensor | None:
    return values and g.gather(g.reshape(values, [-1]), edges)


@rule("graph_sample_neighbors", lod="keeps", ignore=("perm_buffer", "flag_perm_buffer", "return_eids"))
def sample_neighbors(
    row: Tensor, colptr: Tensor, x: Tensor, eids: Tensor | None, edge_weight: Tensor | None = None, *, sample_size: int
) -> tuple[Tensor | None, ...]:
    edges, counts = _sample_edges(colptr, x, sample_size, edge_weight)
    return _of_edges(row, edges), g.cast(counts, "int32"), _of_edges(eids, edges)


@rule("weighted_sample_neighbors", lod="keeps", ignore=("return_eids",))
def weighted_sample_neighbors(
    row: Tensor, colptr: Tensor, edge_weight: Tensor, input_nodes: Tensor, eids: Tensor | None, *, sample_size: int
) -> tuple[Tensor | None, ...]:
    return sample_neighbors(row, colptr, input_nodes, eids, edge_weight, sample_size=sample_size)


@rule("graph_khop_sampler", lod="keeps", ignore=("return_eids",))
def khop_sampler(
    row: Tensor, colptr: Tensor, x: Tensor, eids: Tensor | None, *, sample_sizes: list[int]
) -> tuple[Tensor | None, ...]:
    """Each hop starts at the nodes that the last one newly reached. Nodes are numbered by first occurrence."""

    def distinct(nodes: Tensor, is_sorted: bool) -> tuple[Tensor, ...]:
        return unique(nodes, axis=[], dtype=x.dtype, is_sorted=is_sorted)

    x, row = g.reshape(x, [-1]), g.reshape(row, [-1])
    frontier, edges, centres = distinct(x, False)[0], [], []
    for limit in sample_sizes:
        chosen, counts = _sample_edges(colptr, frontier, limit)
        edges.append(chosen)
        centres.append(g.gather(frontier, repeated_positions(counts)))
        reached = distinct(g.gather(row, chosen), True)[0]
        seen = count_of(frontier, g.dim(colptr, 0))
        frontier = g.gather(reached, g.true_indices(g.equal(g.gather(seen, reached), 0)))
    parts = [x, g.gather(row, g.concat(edges, 0)), g.concat(centres, 0)]
    nodes, _, numbers, _ = distinct(g.concat(parts, 0), False)
    of_x, sources, targets = g.split(numbers, [g.dim(part, 0) for part in parts], 0)
    return g.unsqueeze(sources, 1), g.unsqueeze(targets, 1), nodes, of_x, _of_edges(eids, g.concat(edges, 0))


@rule("tdm_sampler", lod="keeps")
def tdm_sampler(
    x: Tensor,
    travel: Tensor,
    layer: Tensor,
    *,
    output_positive: bool,
    neg_samples_num_list: list[int],
    layer_offset: list[int],
    seed: int,
    dtype: int,
) -> tuple[Tensor, ...]:
    """For each layer of a tree: the node on an item's path, and other nodes. A node of 0 on the path is padding."""
    paths = g.cast(g.gather(travel, checked_index(g.ints(x), g.dim(travel, 0))), "int64")
    nodes, labels, masks = [], [], []
    for n, count in enumerate(neg_samples_num_list):
        positive, members = g.narrow(paths, 1, n, n + 1), g.narrow(g.ints(layer), 0, *layer_offset[n : n + 2])
        is_own = g.equal(members, positive)
        keys = g.where(is_own, -1, randomness.uniform(g.shape(is_own), seed, stream=n))
        drawn = g.gather(members, topk(keys, count)[1])
        if output_positive:
            drawn = g.concat([positive, drawn], 1)
        mask = g.expand(g.cast(~g.equal(positive, 0), "int64"), g.shape(drawn))
        nodes.append(drawn * mask)
        labels.append(mask * g.const([1] + [0] * count if output_positive else [0] * count))
        masks.append(mask)
    return tuple(g.cast(g.concat(parts, 1), dtypes.FROM_DESC[dtype]) for parts in (nodes, labels, masks))


def _log_uniform_samples(labels: Tensor, classes: g.Size, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """The labels and `count` distinct other draws, with the chance of each to be among the draws."""
    ranks = g.arange(classes, dtype="float64")
    chances = g.op("Log", (ranks + 2) / (ranks + 1)) / g.op("Log", g.scalar(classes + 1, "float64"))
    # Classes arrive as Poisson processes; Paddle's number of tries is estimated from when the last one came.
    keys, drawn = topk(_race(chances, seed), count)
    repeats = g.gather(chances, drawn) * (1 / g.narrow(keys, 0, -1)) - g.gather(chances, drawn) / keys
    tries = g.op("Round", g.reduce("Sum", repeats)) + count
    samples = g.concat([labels, g.expand(drawn, [g.dim(labels, 0), count])], 1)
    chance = g.gather(chances, samples)
    return samples, g.where(tries > count, 1 - g.op("Pow", 1 - chance, tries), chance * count)


@rule("legacy.sample_logits", lod="keeps", ignore=("uniq",))  # Paddle's draws are distinct either way
def sample_logits(
    logits: Tensor,
    labels: Tensor,
    customized_samples: Tensor | None,
    customized_probabilities: Tensor | None,
    *,
    use_customized_samples: bool,
    remove_accidental_hits: bool,
    num_samples: int,
    seed: int,
) -> tuple[Tensor | None, ...]:
    """The logits of the labels and of sampled classes, less the log of their chance to be sampled."""
    if use_customized_samples and customized_samples and customized_probabilities:
        samples, chances = customized_samples, customized_probabilities
    else:
        samples, chances = _log_uniform_samples(labels, g.dim(logits, 1), num_samples, seed)
    chances, true_count = g.cast(chances, logits.dtype), g.dim(labels, 1)
    picked = take_along_axis(logits, samples, axis=1)
    if remove_accidental_hits:
        is_label = g.any_(g.equal(g.unsqueeze(samples, 2), g.unsqueeze(g.narrow(samples, 1, 0, true_count), 1)), 2)
        picked = g.where(is_label & (g.arange(g.dim(samples, 1)) >= true_count), picked - 1e20, picked)
    corrected = g.clip(picked - g.op("Log", chances), -1e20, 1e20)
    return samples, chances, None, None, corrected, g.expand(g.arange(true_count), g.shape(labels))
