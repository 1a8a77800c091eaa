"""Joins lines of layers into "Chain" nodes, which c/chain.c runs."""

from __future__ import annotations

import collections
import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple

from modelio.converters.canonical.ir import Origin
from modelio.converters.onnx.ir.graph import Graph, Node, Tensor
from modelio.converters.onnx.rewrites.engine import operands
from modelio.infer.kernels.layout import LAYER, MEAN
from modelio.infer.kernels.library import DOMAIN
from modelio.infer.kernels.steps import CONVOLUTIONS, MAX_STEPS, Activation, Kind, Step

# Steps that are worth a line of a profile. The others count for the one before or after them.
_MAIN_KINDS = (*CONVOLUTIONS, Kind.MAX_POOL, Kind.MEAN_POOL, Kind.BILINEAR, Kind.NORMALIZE, Kind.SOFTMAX)
_MAX_ORIGIN_LENGTH = 200


class _Link(NamedTuple):
    step: Step
    other: Tensor | None
    origin: Origin | None


@dataclass(eq=False)
class _Chain:
    source: Tensor
    links: list[_Link] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)  # the last map, and perhaps its mean

    def can_take(self, step: Step, for_profile: bool) -> bool:
        if for_profile and step.kind in _MAIN_KINDS and any(link.step.kind in _MAIN_KINDS for link in self.links):
            return False
        meets_planes = self.links[-1].step.kind == Kind.TO_PLANES or step.kind in (Kind.STEM, Kind.FROM_PLANES)
        return len(self.links) < MAX_STEPS and not meets_planes

    def add(self, link: _Link) -> None:
        if self.links and (merged := _merged(self.links[-1].step, link.step)):
            self.links[-1] = self.links[-1]._replace(step=merged)
        else:
            self.links.append(link)


def _merged(before: Step, step: Step) -> Step | None:
    """One step that does both, if the first has room for the second."""
    if before.kind == Kind.SOFTMAX and step.kind == Kind.SELECT and step.out_pitch == step.channels == before.filters:
        return dataclasses.replace(before, out_pitch=step.out_pitch)
    if step.kind != Kind.ACTIVATE or before.scale:
        return None
    is_convolution = before.kind in CONVOLUTIONS
    if step.scale is None:
        fits = before.kind in (Kind.ACTIVATE, Kind.ADD, Kind.MULTIPLY)
        if before.activation or not (fits or (is_convolution and step.activation <= Activation.LEAKY_RELU)):
            return None
        return dataclasses.replace(before, activation=step.activation, alpha=step.alpha, beta=step.beta)
    assert step.scale.const is not None
    factors, shifts = step.scale.const
    has_no_bias = before.bias and before.bias.const is not None and not before.bias.const.any()
    if has_no_bias and not before.activation and (factors[: step.channels] == 1).all():
        return dataclasses.replace(before, bias=Tensor("float32", shifts.shape, shifts))
    return dataclasses.replace(before, scale=step.scale) if is_convolution or before.kind == Kind.ACTIVATE else None


def origin_lines(origins: list[Origin | None]) -> str:
    """What c/host.c quotes when a step fails."""
    return "\n".join(str(origin or "the model")[:_MAX_ORIGIN_LENGTH] for origin in origins)


def _as_node(chain: _Chain, lanes: int) -> Node:
    inputs: list[Tensor | None] = [chain.source]
    fields, settings = [], []
    for step, other, _ in chain.links:
        fields += step.fields()
        settings += [float(step.alpha), float(step.beta)]
        for tensor in (other, *step.parameters()):
            fields.append(len(inputs) if tensor else 0)
            if tensor:
                inputs.append(tensor)
    attrs = {
        "steps": fields,
        "settings": settings,
        "origins": origin_lines([link.origin for link in chain.links]),
        "rank": chain.outputs[0].rank,
        "mean": len(chain.outputs) - 1,
        "lanes": lanes,
    }
    main = next((link for link in chain.links if link.step.kind in _MAIN_KINDS), chain.links[0])
    node = Node("Chain", inputs, chain.outputs, attrs, main.origin, DOMAIN)
    for tensor in chain.outputs:
        tensor.node = node
    return node


def form_chains(graph: Graph, lanes: int, for_profile: bool) -> None:
    """A layer joins the one that makes its input, if nothing else reads that. A chain stands where its last did."""
    uses = collections.Counter([tensor for node in graph.nodes for tensor in node.reads()] + graph.outputs)
    ending_in: dict[Tensor, _Chain] = {}
    order: dict[Node | _Chain, None] = {}
    for node in graph.nodes:
        for inner in node.subgraphs():
            form_chains(inner, lanes, for_profile)
        if node.domain != DOMAIN or node.op not in (LAYER, MEAN):
            order[node] = None
            continue
        source, *other = operands(node)
        chain = ending_in.get(source)
        if node.op == MEAN:
            if chain is None or len(chain.outputs) > 1:  # a copy, for the mean to be taken of
                pitch = node.outputs[0].dims[-1] or 0
                link = _Link(Step(Kind.ACTIVATE, pitch, pitch, in_pitch=pitch, out_pitch=pitch), None, node.origin)
                chain = _Chain(source, [link], [Tensor("float32", source.shape)])
                order[chain] = None
            chain.outputs += node.outputs
            continue
        if chain and uses[source] == 1 and chain.can_take(node.attrs["step"], for_profile):
            del order[chain]
        else:
            chain = _Chain(source)
        chain.add(_Link(node.attrs["step"], other[0] if other else None, node.origin))
        chain.outputs, ending_in[node.outputs[0]], order[chain] = list(node.outputs), chain, None
    graph.nodes = [item if isinstance(item, Node) else _as_node(item, lanes) for item in order]
