"""Feature ops of the 1.x model collections: distillation, text matching, click prediction and trees."""

from __future__ import annotations

from typing import Literal

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.graph import Tensor
from modelio.converters.onnx.library import boxes as geometry
from modelio.converters.onnx.library import lod
from modelio.converters.onnx.library.suppression import greedy_pairs
from modelio.converters.onnx.lowering.rules import rule


@rule("legacy.fsp", lod="keeps")
def fsp(x: Tensor, y: Tensor) -> Tensor:
    pixels = g.dim(x, 2) * g.dim(x, 3)
    first, second = (g.reshape(maps, [*g.dims(maps)[:2], pixels]) for maps in (x, y))
    return first @ g.transpose(second, [0, 2, 1]) / g.scalar(pixels, x.dtype)


@rule("legacy.similarity_focus", lod="keeps")
def similarity_focus(x: Tensor, *, axis: Literal[1, 2, 3], indexes: list[int]) -> Tensor:
    marks = g.stack([greedy_pairs(g.gather(x, index, axis)) for index in indexes], axis)
    return g.expand(g.cast(g.any_(marks, axis, keepdim=True), x.dtype), g.dims(x))


@rule("add_position_encoding", lod="keeps")
def add_position_encoding(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    positions = g.arange(g.dim(x, 1)) if x.rank == 3 else lod.positions(lod.offsets(x))
    half = g.scalar(g.dim(x, -1) // 2, "int64")
    exponents = g.arange(half, dtype="float64") / g.cast(g.maximum(half - 1, 1), "float64")
    periods = g.op("Pow", g.const(10000, "float64"), g.where(half > 1, exponents, 1))
    angles = g.unsqueeze(g.cast(positions, "float64"), 1) / periods
    waves = g.concat([g.op("Sin", angles), g.op("Cos", angles)], 1)
    return g.alias(x * alpha + g.cast(waves * beta, x.dtype), x.lod)


@rule("cvm", lod="keeps", ignore=("cvm",))
def cvm(x: Tensor, *, use_cvm: bool) -> Tensor:
    embedding = g.narrow(x, 1, 2)
    shows, clicks = (g.op("Log", g.narrow(x, 1, n, n + 1) + 1) for n in (0, 1))
    return g.alias(g.concat([shows, clicks - shows, embedding], 1) if use_cvm else embedding, x.lod)


@rule("tdm_child", lod="keeps")
def tdm_child(
    x: Tensor, tree_info: Tensor, *, child_nums: int, dtype: Literal["int32", "int64"]
) -> tuple[Tensor, Tensor]:
    """A row of `tree_info` is (item, layer, parent, *children), and node 0 stands for none."""
    nodes = g.guard(x, x >= 0, "a node number is negative")
    children = g.narrow(g.gather(tree_info, nodes), -1, 3, 3 + child_nums)
    is_parent = (g.unsqueeze(nodes, -1) > 0) & g.cast(g.narrow(children, -1, 0, 1), "bool")
    is_item = g.cast(g.gather(g.gather(tree_info, 0, 1), children), "bool")
    return g.cast(g.where(is_parent, children, 0), dtype), g.cast(is_parent & is_item, dtype)


@rule("legacy.tree_conv", lod="keeps")
def tree_conv(nodes_vector: Tensor, edge_set: Tensor, filter: Tensor, *, max_depth: int) -> Tensor:
    """Edges are (parent, child), numbered from 1; the first with a 0 ends the list."""
    trees, nodes, features = g.dims(nodes_vector, rank=3)
    dtype, numbers = nodes_vector.dtype, g.arange(1, nodes + 1)
    whole = g.all_(edge_set, 2, keepdim=True)
    listed = g.equal(g.cumsum(g.cast(~whole, "int64"), 1), 0)
    ends = g.split(g.cast(edge_set, "int64"), [1, 1], 2)
    parents, children = (g.cast(g.equal(end, numbers) & listed, dtype) for end in ends)
    elder = g.reduce("Sum", g.cumsum(parents, 1, exclusive=True) * parents, 2, keepdim=True)
    others = g.reduce("Sum", g.reduce("Sum", parents, 1, keepdim=True) * parents, 2, keepdim=True) - 1
    place = g.transpose(children, [0, 2, 1]) @ g.where(others > 0, elder / g.maximum(others, 1), 0.5)
    links = g.transpose(parents, [0, 2, 1]) @ children

    patches = None
    for depth in reversed(range(max_depth)):
        sunk = depth / max_depth
        shares = g.stack([place * sunk, (1 - place * sunk) * sunk, g.full_like(place, 1 - sunk)], 3)
        own = g.reshape(g.unsqueeze(nodes_vector, 3) * shares, [trees, nodes, features * 3])
        patches = own if patches is None else own + links @ patches
    if patches is None:
        g.refuse(f"max_depth={max_depth} is not positive")
    in_tree = g.unsqueeze(numbers <= geometry.count_true(whole, 1) + 1, 2)
    out = g.where(in_tree, patches, 0) @ g.op("Flatten", filter, axis=2)
    return g.reshape(out, [trees, nodes, *g.dims(filter)[2:]])
