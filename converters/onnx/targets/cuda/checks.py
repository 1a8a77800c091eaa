"""Gives each run-time check its form for CUDA, and adds those that only the CPU's kernels make by themselves.

y = Gather(x, i)      ok = (i >= -n) & (i < n)
                      y = Gather(x, Where(ok, i, 0)), and a report of `ok`: see verdicts.py
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder, active
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.ir.graph import OWN_DOMAIN, VERDICT, Graph, Lowered, Node, Tensor
from modelio.converters.onnx.rewrites.engine import operands
from modelio.converters.onnx.targets.cuda import verdicts
from modelio.converters.onnx.targets.cuda.bounds import Bounds, guarding_condition, size_needed
from modelio.converters.onnx.targets.cuda.residence import RECURRENCES, SIZE_OPS, Residence, host_operands, on_device
from modelio.converters.onnx.targets.cuda.verdicts import Report
from modelio.converters.onnx.targets.deferred import INDEX
from modelio.model import dtypes

# In the words that the CPU's own errors are put in.
_BAD_INDEX, _SOME_BAD_INDEX = f"index {INDEX} is out of range", "an index is out of range"
_BAD_LENGTH = "a length is negative or exceeds the number of steps"
_ZERO_DIVISOR = {"Div": "Integer division by zero", "Mod": "Integer modulo by zero"}


@dataclass
class _Scope:
    """The state of one graph or subgraph, at the node that the pass has come to."""

    reports: list[Report] = field(default_factory=list)
    passed: int = 0  # this many checks were read before the subgraph began
    probe: Tensor | None = None  # the latest reading of the reports
    probed: int = 0  # how many checks that covers


def defer_checks(lowered: Lowered) -> None:
    """Afterwards the graph has no Guard or Check. If any report is left at its end, its last output is the verdict."""
    graph, scope = lowered.graph, _Scope()
    _Checker(graph, lowered.failures).rebuild(graph, scope)
    for node in graph.walk():
        for result in node.outputs:
            result.node = node
    if scope.reports:
        with Builder(graph):
            graph.outputs.append(verdicts.as_output(verdicts.first_failure(scope.reports)))
        lowered.output_names = [*lowered.output_names, VERDICT]
    graph.prune()


class _Checker:
    def __init__(self, graph: Graph, failures: list[str]) -> None:
        self.failures = failures
        self.residence, self.bounds = Residence(graph), Bounds(graph)
        self.relies_on: dict[Tensor, int] = {}  # a tensor's values are sound if this many checks have passed
        self.inside: dict[Tensor, Tensor] = {}  # the checked index for each condition, so that each is reported once

    def rebuild(self, graph: Graph, scope: _Scope) -> None:
        nodes, graph.nodes = graph.nodes, []
        with Builder(graph) as builder:
            for node in nodes:
                builder.origin = node.origin
                if node.domain == OWN_DOMAIN and node.op in ("Guard", "Check"):
                    self._explicit(node, scope)
                    continue
                if not node.domain:
                    self._implicit(node, scope)
                for position, operand in host_operands(node).items():
                    node.inputs[position] = self._sound(operand, self._reliance([operand]), scope)
                if node.op == "If":
                    self._branches(node, scope)
                elif node.op == "Loop":
                    self._loop(node, scope)
                elif node.op not in SIZE_OPS:
                    self.relies_on.update(dict.fromkeys(node.outputs, self._reliance(operands(node))))
                graph.nodes.append(node)

    def _reliance(self, tensors: list[Tensor]) -> int:
        return max((self.relies_on.get(tensor, 0) for tensor in tensors), default=0)

    def _sound(self, x: Tensor, checks: int, scope: _Scope) -> Tensor:
        """`x`, once the first `checks` checks are known to have passed."""
        if checks <= scope.passed or not scope.reports or x.is_sequence:
            return x
        if scope.probe is None or checks > scope.probed:
            scope.reports = [verdicts.first_failure(scope.reports)]
            scope.probe, scope.probed = verdicts.fail_on(scope.reports[0]), len(self.failures)
        return verdicts.after(x, scope.probe, self.residence)

    def _number(self, failure: str) -> int:
        self.failures.append(f"{active().origin or 'the model'}: {failure}")
        return len(self.failures) - 1

    def _defer(self, x: Tensor, ok: Tensor, failure: str, scope: _Scope, values: Tensor | None = None) -> Tensor:
        scope.reports = [*scope.reports, verdicts.report(ok, self._number(failure), values)]
        checked = g.alias(x)
        checked.const = None  # or it would not count among the operands that the host reads
        self.relies_on[checked] = len(self.failures)
        return checked

    def _after(self, x: Tensor, probe: Tensor) -> Tensor:
        assert probe.node
        probe.node.is_assertion = True
        if x.is_sequence:
            return x
        checked = verdicts.after(x, probe, self.residence)
        self.relies_on[checked] = self._reliance([x])
        return checked

    def _explicit(self, node: Node, scope: _Scope) -> None:
        x, ok = operands(node)[0], operands(node)[-1]
        if self.residence.on_host(ok):
            checked = self._after(x, verdicts.fail_unless(ok, node.failure))
        else:
            checked = self._defer(x, ok, node.failure, scope)
        for result in node.outputs:
            # The guard stays the result's maker for `bounds`, until every node has been looked at.
            active().graph.nodes.append(Node("Identity", [checked], [result], {}, node.origin))
            self.relies_on[result] = self._reliance([checked])

    def _implicit(self, node: Node, scope: _Scope) -> None:
        if node.op in ("Gather", "GatherElements", "ScatterElements"):
            self._check_along_axis(node, scope)
        elif node.op in ("GatherND", "ScatterND"):
            self._check_coordinates(node, scope)
        elif node.op in RECURRENCES and len(node.inputs) > 4 and node.inputs[4]:
            self._check_lengths(node, node.inputs[4], scope)
        elif node.op == "RoiAlign":
            self._check_images(node, scope)
        elif node.op in _ZERO_DIVISOR and dtypes.is_integer(node.outputs[0].dtype):
            self._check_divisor(node, scope)

    def _check_along_axis(self, node: Node, scope: _Scope) -> None:
        data, index = operands(node)[:2]
        axis = node.attrs.get("axis", 0)
        if self.bounds.is_inside(index, data, axis):
            return
        size = g.scalar(g.dim(data, axis), "int64")
        failure = _SOME_BAD_INDEX if node.op == "GatherElements" else _BAD_INDEX
        if index.const is not None:
            needed = size_needed(index)
            farthest = needed - 1 if index.const.max() == needed - 1 else -needed
            probe = verdicts.fail_unless(size > needed - 1, failure.replace(INDEX, str(farthest)))
            node.inputs[0] = self._after(data, probe)
        elif self.residence.on_host(index) and static_size(index.shape) == 1:
            wide = g.cast(index, "int64")
            verdict = verdicts.report((wide >= -size) & (wide < size), self._number(failure), wide, dtype="int64")
            node.inputs[1] = self._after(index, verdicts.fail_on(verdict))
        elif (ok := guarding_condition(index, data, axis)) and not self.residence.on_host(ok):
            node.inputs[1] = g.where(ok, index, 0)
            self.relies_on[operands(node)[1]] = self._reliance([index])
        else:
            node.inputs[1] = self._inside(index, on_device(g.dim(data, axis)), failure, scope)

    def _check_coordinates(self, node: Node, scope: _Scope) -> None:
        data, index = operands(node)[:2]
        first = node.attrs.get("batch_dims", 0)
        sizes = g.narrow(g.shape(data), 0, first, g.dim(index, -1) + first)
        self._require_room(node, sizes, index)
        if sizes.const is None and static_size(sizes.shape):
            sizes = g.stack([on_device(size) for size in g.entries(sizes)], 0)
        node.inputs[1] = self._inside(index, sizes, _BAD_INDEX, scope)

    def _check_images(self, node: Node, scope: _Scope) -> None:
        images, _, index = operands(node)
        self._require_room(node, g.shape(images, 0, 1), index)
        node.inputs[2] = self._inside(index, on_device(g.dim(images, 0)), _BAD_INDEX, scope)

    def _check_lengths(self, node: Node, lengths: Tensor, scope: _Scope) -> None:
        wide = g.cast(lengths, "int64")
        ok = (wide >= 0) & (wide <= on_device(g.dim(operands(node)[0], 0)))
        if ok.const is None or not ok.const.all():
            node.inputs[4] = self._defer(lengths, ok, _BAD_LENGTH, scope)

    def _require_room(self, node: Node, sizes: Tensor, index: Tensor) -> None:
        """These kernels do not test an index at all, and along an empty axis even 0 is out of range."""
        if sizes.const is None or not sizes.const.all():
            has_room = (sizes > 0) | g.equal(g.scalar(g.numel(index), "int64"), 0)
            node.inputs[0] = self._after(operands(node)[0], verdicts.fail_unless(has_room, _SOME_BAD_INDEX))

    def _inside(self, index: Tensor, sizes: Tensor, failure: str, scope: _Scope) -> Tensor:
        wide = g.cast(index, "int64")
        ok = (wide >= -sizes) & (wide < sizes)
        if ok.const is not None and ok.const.all():
            return index
        if ok not in self.inside:
            self.inside[ok] = self._defer(g.where(ok, wide, 0), ok, failure, scope, wide)
        return self.inside[ok]

    def _check_divisor(self, node: Node, scope: _Scope) -> None:
        divisor, failure = operands(node)[1], _ZERO_DIVISOR[node.op]
        if self.residence.on_host(node.outputs[0]) or (divisor.const is not None and divisor.const.all()):
            return
        ok = g.cast(divisor, "bool")
        if self.residence.on_host(divisor):
            node.inputs[1] = self._after(divisor, verdicts.fail_unless(ok, failure))
        else:
            node.inputs[1] = self._defer(g.where(ok, divisor, 1), ok, failure, scope)

    def _branches(self, node: Node, scope: _Scope) -> None:
        """Each branch hands out its verdict as two more results."""
        count, arms = len(self.failures), [(arm, dataclasses.replace(scope)) for arm in node.subgraphs()]
        for arm, inner in arms:
            self.rebuild(arm, inner)
        results = [tensor for arm, _ in arms for tensor in arm.outputs]
        self.relies_on.update(dict.fromkeys(node.outputs, self._reliance(results)))
        if len(self.failures) == count:
            return
        for arm, inner in arms:
            with Builder(arm):
                arm.outputs += verdicts.first_failure(inner.reports or [verdicts.all_well()])
        verdict = Report(Tensor("float32", (1,), node=node), Tensor("int64", (1,), node=node))
        node.outputs = [*node.outputs, *verdict]
        scope.reports = [verdict]

    def _loop(self, node: Node, scope: _Scope) -> None:
        """The host waits for the condition of every step, so the verdict is read with it. No bad value can then keep
        the loop from ending."""
        body = node.attrs["body"]
        node.inputs[1] = self._sound(node.inputs[1] or g.const(True), self._reliance(node.reads()), scope)
        inner = _Scope(passed=len(self.failures))
        self.rebuild(body, inner)
        with Builder(body) as builder:
            builder.origin = node.origin
            body.outputs[0] = self._sound(body.outputs[0], len(self.failures), inner)
