"""What the page shows, as plain data. Tensors and nodes refer to one another by their place in their list."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from modelio.converters.describe.summary import op_counts, parameter_totals, written_by
from modelio.converters.describe.view.folding import fold, layer_paths
from modelio.converters.describe.view.shell import quoted
from modelio.converters.flow import flow_of
from modelio.converters.flow.for_inference import is_training_program
from modelio.converters.flow.graph import Flow, FlowValue, Step, is_random, producers, used_by
from modelio.converters.split.cuts import possible_cuts, weight_before
from modelio.converters.split.schedule import Schedule
from modelio.formats.layer_names import layer_names
from modelio.model import dtypes
from modelio.model.ops import layer_of
from modelio.model.program import Program
from modelio.printable import safe

MAX_CROSSING = 16  # a place that more tensors cross is not offered as a cut
_MAX_VALUE_LENGTH = 120
_BOOKKEEPING = frozenset(
    "op_callstack op_device op_namescope op_role op_role_var struct_name with_quant_attr origin_id".split()
)


def contents_of(program: Program, split_command: str) -> dict[str, Any]:
    flow = flow_of(program)
    steps, operands = _drawn_steps(flow)
    numbers: dict[FlowValue, int] = {}

    def listed(tensors: Any) -> list[int]:
        return [numbers.setdefault(tensor, len(numbers)) for tensor in tensors]

    used = used_by(flow.steps, flow.outputs)
    declared = program.persistables()
    inner = {name: FlowValue(name, name, spec.dtype, spec.shape, is_param=True) for name, spec in declared.items()}
    weights = [[tensor.name for tensor in operands[step] if tensor.is_param] for step in steps]
    paths = layer_paths([layer_of(step.op) for step in steps], weights, layer_names(program))
    nodes = [{"kind": "input", "type": tensor.name, "reads": [], "writes": listed([tensor])} for tensor in flow.inputs]
    nodes += [
        {
            "kind": "op",
            "type": step.type,
            "layer": "/".join(path),
            "reads": listed([*operands[step], *(inner[name] for name in step.inner_params if name in inner)]),
            "writes": listed([tensor for tensor in step.writes if tensor in used] or step.writes),
            "attributes": _attributes(step),
        }
        for step, path in zip(steps, paths)
    ]
    nodes += [
        {"kind": "output", "type": name, "reads": listed([tensor]), "writes": []} for name, tensor in flow.outputs
    ]
    first = len(flow.inputs)
    places = {step: number for number, step in enumerate(steps, first)}
    is_training = is_training_program(program)
    cuts = [
        {
            "node": places[step],
            "crossing": listed(crossing),
            "before": before,
            "command": " ".join([split_command, *(_at(tensor.name) for tensor in named), "-o parts"]),
        }
        for step, crossing, named, before in ([] if is_training else _cuts(flow))
        if step in places
    ]
    return {
        "format": written_by(program) + (", a training program" if is_training else ""),
        "ops": op_counts(program),
        "weights": parameter_totals(program),
        "tensors": [_tensor(tensor) for tensor in numbers],
        "nodes": nodes,
        "tree": [*range(first), *fold(paths, _widths(steps, operands), first), *range(first + len(steps), len(nodes))],
        "cuts": cuts,
    }


def _drawn_steps(flow: Flow) -> tuple[list[Step], dict[Step, list[FlowValue]]]:
    """The steps to draw, and what each reads. Constants and packed lists are shown as part of the op that uses them."""
    used, outputs = used_by(flow.steps, []), {tensor for _, tensor in flow.outputs}
    behind: dict[FlowValue, list[FlowValue]] = {}  # the result of a hidden step -> what stands for it
    hidden: set[Step] = set()
    operands = {}
    for step in flow.steps:
        reads = list(dict.fromkeys(each for tensor in step.reads for each in behind.get(tensor, [tensor])))
        is_constant = all(t.is_param or t.producer in hidden for t in reads) and not is_random(step)
        is_inside = not used.isdisjoint(step.writes) and outputs.isdisjoint(step.writes) and not step.has_blocks
        if is_inside and (is_constant or step.type == "combine"):
            hidden.add(step)
            kept = [tensor for tensor in reads if tensor.is_param or not is_constant]
            behind.update((tensor, kept or [tensor]) for tensor in step.writes)
        else:
            operands[step] = reads
    return list(operands), operands


def _widths(steps: list[Step], operands: Mapping[Step, list[FlowValue]]) -> list[int]:
    """How many tensors are alive after each step."""
    last_use = {tensor: number for number, step in enumerate(steps) for tensor in operands[step]}
    ending = Counter(last_use[tensor] for step in steps for tensor in step.writes if tensor in last_use)
    widths, alive = [], 0
    for number, step in enumerate(steps):
        alive += sum(tensor in last_use for tensor in step.writes) - ending[number]
        widths.append(alive)
    return widths


def _cuts(flow: Flow) -> Iterator[tuple[Step, list[FlowValue], list[FlowValue], int]]:
    """Each cut's last step, what crosses it, the tensors to name for just that cut, and the weights before it."""
    schedule = Schedule(flow)
    order = schedule.order(set())
    weights = weight_before(schedule, order)
    ancestors: dict[Step, int] = {}  # a bit for each op's index
    for step in schedule.live:
        ancestors[step] = 0
        for earlier in producers(step.reads):
            ancestors[step] |= ancestors[earlier] | 1 << earlier.index
    known = flow.by_name | dict(flow.outputs)
    for cut in possible_cuts(schedule, order):
        if len(cut.crossing) > MAX_CROSSING:
            continue
        implied = 0
        for step in producers(cut.crossing):
            implied |= ancestors[step]
        # Naming one that another is computed from would make a second cut.
        named = list(
            {t.producer: t for t in cut.crossing if t.producer and not implied >> t.producer.index & 1}.values()
        )
        if named and all(known.get(tensor.name) is tensor for tensor in named):
            yield order[cut.position - 1], cut.crossing, named, weights[cut.position]


def _at(name: str) -> str:
    """`split` also takes a name as modelio prints it, which is safe to paste into any shell."""
    return f"--at{'=' if name.startswith('-') else ' '}{quoted(safe(name))}"


def _tensor(tensor: FlowValue) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": tensor.name, "dtype": tensor.dtype, "shape": tensor.shape}
    if tensor.is_param:
        size = dtypes.to_numpy(tensor.dtype).itemsize if tensor.dtype else 0
        entry["bytes"] = size * math.prod(max(length, 0) for length in tensor.shape or ())
    elif tensor.producer and not tensor.producer.reads:
        constant = tensor.producer.op.attrs.get("value")
        entry["value"] = constant and _text(constant.value)
    return entry


def _attributes(step: Step) -> list[tuple[str, str]]:
    listed = [(name, _text(step.op.attrs[name].value)) for name in sorted(step.op.attrs.keys() - _BOOKKEEPING)]
    if not step.has_blocks:
        return listed
    inner = [op.type for op in step.inner_ops]
    return [("ops inside", ", ".join(f"{count} {name}" for name, count in Counter(inner).most_common())), *listed]


def _text(value: Any) -> str:
    text = str(value[:_MAX_VALUE_LENGTH] if isinstance(value, list) else value)
    return text if len(text) <= _MAX_VALUE_LENGTH else text[:_MAX_VALUE_LENGTH] + "…"
