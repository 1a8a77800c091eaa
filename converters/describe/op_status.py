"""For each op: whether it runs, exports, and stays on the GPU."""

from __future__ import annotations

import collections
import functools
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from modelio.converters.flow.for_inference import for_inference, is_training_program
from modelio.converters.normalize import normalize
from modelio.converters.onnx.lowering.rules import all_rules
from modelio.converters.onnx.lowering.support import unsupported_ops

if TYPE_CHECKING:
    from modelio.model.program import Program

TABLE = Path(__file__).with_name("op_status.tsv")  # written by tools/op_table.py


class OpStatus(NamedTuple):
    op: str
    generations: str  # those that have an op of this name, such as "1 2"
    runs: str  # "yes" or "no"
    exports: str
    cuda: str  # "yes", "3 of 4 cases" (the others leave tensor work on the CPU), "no" or "unknown"


@functools.cache
def all_ops() -> list[OpStatus]:
    return [OpStatus(*line.split("\t")) for line in TABLE.read_text(encoding="utf-8").splitlines()[1:]]


def ops_of(program: Program) -> list[tuple[OpStatus, int, str]]:
    """The ops that a model's outputs need, each with its count and, if it does not run, the reason."""
    program = for_inference(program) if is_training_program(program) else program
    generation, refused = str(program.generation), unsupported_ops(program)
    known = {status.op: status for status in all_ops() if generation in status.generations}
    origins, on_host = collections.defaultdict(set), set()
    for op in normalize(program).block.walk():
        origins[op.origin.op].add(op.origin)
        if (rule := all_rules().get(op.type)) and rule.on_host:
            on_host.add(op.origin.op)
    found = []
    for name in sorted(origins):
        listed = known.get(name.rstrip("_"))
        runs, exports = name not in refused, name not in refused and name not in on_host
        cuda = "no" if not exports else listed.cuda if listed else "unknown"
        status = OpStatus(name, generation, "yes" if runs else "no", "yes" if exports else "no", cuda)
        found.append((status, len(origins[name]), refused.get(name, "")))
    return found
