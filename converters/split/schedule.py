"""An order of a model's steps, and what crosses a cut between any two of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from modelio.converters.flow.graph import Flow, FlowValue, Step, is_random, needed_steps, producers, reachable


class Schedule:
    """The steps that a model's outputs need.

    Constants, and 3.x's packing of tensors into lists, are `repeatable`: they never cross a cut, since each part
    that needs one has its own copy.
    """

    def __init__(self, flow: Flow, keep: Iterable[FlowValue] = ()) -> None:
        self.flow = flow
        self.live = needed_steps(flow, flow.outputs)
        self.readers: dict[FlowValue, list[Step]] = defaultdict(list)
        self.repeatable: set[Step] = set()
        self.constant: set[Step] = set()
        kept = set(producers(keep))
        for step in self.live:
            for tensor in step.reads:
                self.readers[tensor].append(step)
            if step not in kept:
                self._classify(step)

    def _classify(self, step: Step) -> None:
        if step.has_blocks or is_random(step) or not step.writes:
            return
        if all(tensor.is_param or tensor.producer in self.constant for tensor in step.reads):
            self.constant.add(step)
        if any(tensor.overwritten or tensor.previous for tensor in step.writes):
            return
        if step.type == "combine":
            if not any(tensor.overwritten for tensor in step.reads):
                self.repeatable.add(step)
        elif step in self.constant and all(self.is_local(t) and not t.overwritten for t in step.reads):
            self.repeatable.add(step)

    def is_local(self, tensor: FlowValue) -> bool:
        """Whether any part can have the tensor without being given it."""
        return tensor.is_param or tensor.producer in self.repeatable

    def before(self, step: Step) -> list[Step]:
        """The steps that must run first: those that give its operands, and those that read what it overwrites."""
        replaced = [tensor.previous for tensor in step.writes if tensor.previous]
        found = producers(step.reads) + [reader for tensor in replaced for reader in self.readers[tensor]]
        return [each for each in found if each not in self.repeatable]

    def with_readers(self, step: Step) -> list[Step]:
        """`before`, and the readers of what the step writes that cannot cross a cut."""
        stuck = [tensor for tensor in step.writes if tensor.fixed_because]
        return self.before(step) + [r for tensor in stuck for r in self.readers[tensor] if r not in self.repeatable]

    def order(self, placed: set[Step]) -> list[Step]:
        """The steps not yet `placed`, in program order, but with constants put off until they are needed."""
        roots = [step for step in self.live if step not in self.constant] + self.live
        return [
            each for step in roots if step not in self.repeatable for each in reachable([step], self.before, placed)
        ]

    def crossings(self, order: list[Step]) -> Iterator[dict[FlowValue, None]]:
        """After each step but the last, the tensors that exist and are still needed. The dict is reused."""
        last_use = {tensor: number for number, step in enumerate(order) for tensor in step.reads}
        last_use |= {tensor: len(order) for _, tensor in self.flow.outputs}
        crossing = dict.fromkeys(tensor for tensor in self.flow.inputs if tensor in last_use)
        for number, step in enumerate(order[:-1]):
            for tensor in step.reads:
                if last_use[tensor] == number:
                    crossing.pop(tensor, None)
            crossing.update((tensor, None) for tensor in step.writes if tensor in last_use)
            yield crossing

    def completed(self, steps: list[Step], tensors: Iterable[FlowValue] = ()) -> list[Step]:
        """`steps`, and the repeatable steps that they and `tensors` need."""

        def repeatable(wanted: Iterable[FlowValue]) -> list[Step]:
            return [step for step in producers(wanted) if step in self.repeatable]

        return reachable(steps + repeatable(tensors), lambda step: repeatable(step.reads), set())
