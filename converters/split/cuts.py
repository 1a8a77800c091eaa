"""Where to cut: the places that allow it, those that variables name, and those that balance the parts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from modelio.converters.flow.graph import Flow, FlowValue, Step, producers, reachable
from modelio.converters.split.schedule import Schedule
from modelio.errors import ModelioError
from modelio.model import dtypes

# Parts may be off their share by about a sixth to have one tensor fewer cross.
_COST_OF_A_TENSOR = 0.03
# How much op counts weigh beside parameter sizes: enough to place cuts among ops without weights.
_SHARE_OF_OPS = 0.02


@dataclass(slots=True)
class Cut:
    position: int  # how many steps of the order run before it
    crossing: list[FlowValue]


def possible_cuts(schedule: Schedule, order: list[Step]) -> list[Cut]:
    return [
        Cut(position, list(crossing))
        for position, crossing in enumerate(schedule.crossings(order), 1)
        if crossing and order[position - 1] not in schedule.constant and not any(t.fixed_because for t in crossing)
    ]


def weight_before(schedule: Schedule, order: list[Step]) -> list[int]:
    """For each position, the bytes of the weights first used before it."""
    totals, seen = [0], set[str]()
    for step in order:
        names = {name for each in schedule.completed([step]) for name in each.params()} - seen
        seen |= names
        totals.append(totals[-1] + sum(_size(schedule.flow, name) for name in names))
    return totals


def _size(flow: Flow, name: str) -> int:
    tensor = flow.by_name.get(name)
    if tensor is None or tensor.dtype is None or tensor.shape is None:
        return flow.program.params[name].nbytes if name in flow.program.params else 0
    return abs(math.prod(tensor.shape)) * dtypes.to_numpy(tensor.dtype).itemsize


def balanced_cuts(schedule: Schedule, order: list[Step], parts: int) -> list[Cut]:
    candidates = possible_cuts(schedule, order)
    if len(candidates) < parts - 1:
        raise ModelioError(
            f"The model can be cut into at most {len(candidates) + 1} parts, not {parts}. "
            "A branch or a loop, with the tensor arrays that it uses, stays in one part."
        )
    weights = weight_before(schedule, order)
    load = [weight / (weights[-1] or 1) + _SHARE_OF_OPS * number / len(order) for number, weight in enumerate(weights)]
    chosen: list[Cut] = []
    first, done = 0, 0.0
    for left in range(parts, 1, -1):
        share = (load[-1] - done) / left
        costs = [
            ((load[cut.position] - done) / share - 1) ** 2 + _COST_OF_A_TENSOR * len(cut.crossing)
            for cut in candidates[first : len(candidates) - left + 2]
        ]
        first += costs.index(min(costs)) + 1
        chosen.append(candidates[first - 1])
        done = load[chosen[-1].position]
    return chosen


def named_cuts(schedule: Schedule, named: Sequence[FlowValue]) -> tuple[list[Step], list[Cut]]:
    """Cut as soon as the `named` tensors exist. Those of which none is computed from another share a cut."""
    placed: set[Step] = set()
    order: list[Step] = []
    groups: dict[int, list[FlowValue]] = {}
    for group in _by_depth(schedule, named):
        order += reachable(producers(group), schedule.with_readers, placed)
        groups.setdefault(len(order), []).extend(group)
    order += schedule.order(placed)
    crossings = {n: list(crossing) for n, crossing in enumerate(schedule.crossings(order), 1) if n in groups}
    cuts = []
    for position, group in groups.items():
        crossing = crossings.get(position, [])
        for tensor in group:
            if tensor not in crossing:
                raise ModelioError(f"Cannot cut at {tensor.name!r}: {_why_not(schedule, tensor)}")
        cuts.append(Cut(position, list(dict.fromkeys(group + crossing))))
    return order, cuts


def _why_not(schedule: Schedule, tensor: FlowValue) -> str:
    if not schedule.readers[tensor]:
        return "it is an output, so nothing would be left for the next part. Name an earlier variable."
    return (
        "it is inside a stretch that must stay in one part, such as a loop with its tensor arrays or the two "
        "branches of an if. Name a variable before or after that; `modelio split MODEL --list` shows where."
    )


def _by_depth(schedule: Schedule, named: Sequence[FlowValue]) -> list[list[FlowValue]]:
    """Group tensors by how many of the others lie on a path to them."""
    wanted, live = set(named), set(schedule.live)
    for tensor in named:
        if tensor.producer is None:
            kind = "a weight" if tensor.is_param else "an input"
            raise ModelioError(f"Cannot cut at {tensor.name!r}: it is {kind}. Name a variable that an op computes.")
        if tensor.producer not in live:
            raise ModelioError(f"Cannot cut at {tensor.name!r}: no output depends on it. Use --outputs to extract it.")
    depths: dict[FlowValue, int] = {}
    groups: dict[int, list[FlowValue]] = {}
    for step in schedule.live:
        depth = max((depths.get(tensor, 0) + (tensor in wanted) for tensor in step.reads), default=0)
        depths.update((tensor, depth) for tensor in step.writes)
    for tensor in named:
        groups.setdefault(depths[tensor], []).append(tensor)
    return [groups[depth] for depth in sorted(groups)]
