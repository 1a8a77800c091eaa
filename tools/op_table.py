"""Write converters/describe/op_status.tsv and docs/ops.md: python -m tools.op_table

With --keep-placement it needs no stand-ins for CUDA, and leaves the CUDA column as it is.
"""

import collections
import re
import sys
import warnings
from pathlib import Path

import modelio
from modelio import signatures
from modelio.converters.describe.op_status import TABLE, OpStatus, all_ops
from modelio.converters.normalize.upgrade import UPGRADES, Row
from modelio.converters.onnx.lowering.rules import all_rules
from modelio.signatures import traits
from tests.helpers.cases import op_cases
from tools.cuda import stand_ins
from tools.cuda.placement import left_on_cpu

ROOT = Path(__file__).parent.parent
CLASSES = [line.split("\t") for line in (ROOT / "tools/op_classes.tsv").read_text().splitlines()[1:]]
STRUCTURE = {"feed", "fetch", "fetch_v2", "data", "if", "while", "full_int_array", "shadow_output"}
PAGE = """# Ops

`modelio ops` prints this table, and `modelio ops MODEL` the rows of one model. `tools/op_table.py` writes it.

- **Generations**: 1.x and 2.x share their names; some of those mean another op in 3.x.
- **Runs**: modelio has a rule for the op. An attribute value that the rule lacks is refused by name.
- **Exports**: the rule needs only standard ONNX. The others run in NumPy, between ONNX Runtime segments.
- **CUDA**: where ONNX Runtime places the op's float32 and integer test cases. A count means that the other cases leave
  tensor work on the CPU, and "unknown" that the op has no such case. Placement is read with stand-in libraries,
  which compute nothing: see [CUDA](cuda.md).

Gradient, optimizer, distributed, sparse and vendor-specific ops are left out, and so are fused ops without a rule.
For an op that does not run, see [Custom ops](custom-ops.md).

| Op | Generations | Runs | Exports | CUDA |
|---|---|---|---|---|
"""


def op_class(op):
    if traits.is_optimizer(op):
        return "optimizer"
    return next((name for name, pattern in CLASSES if re.fullmatch(pattern, op)), "inference")


def support(op, generation):
    """Whether the op runs, and whether it exports."""
    entry = UPGRADES[generation].get(op, Row()) if generation < 3 else Row(op)
    default = signatures.legacy_names(op).op.rstrip("_")
    default = default if signatures.pir_signature(default) else f"legacy.{op}"
    target = entry.to or default if isinstance(entry, Row) else default
    rule = all_rules().get(target) or all_rules(is_complex=True).get(target)
    runs = rule is not None or op in STRUCTURE or not isinstance(entry, Row)
    return runs, runs and not (rule and rule.on_host)


def listed_ops():
    """Op name, generations, runs and exports."""
    rows = collections.defaultdict(list)
    for generation in (1, 2, 3):
        names = {name.rstrip("_") for name in signatures.op_names(generation)} | (
            {"if", "while"} if generation == 3 else set()
        )
        for op in names:
            runs, exports = support(op, generation)
            if runs or op_class(op) in ("inference", "quant"):
                rows[op, runs, exports].append(generation)
    return sorted((op, generations, runs, exports) for (op, runs, exports), generations in rows.items())


def measured_placement():
    """By op and generation: for each case, whether all of the op's tensor work is on CUDA."""
    found = collections.defaultdict(list)
    for case in op_cases():
        if {value.dtype.name for value in next(case.samples())[0].values()} & {"float64", "float16"}:
            continue
        try:
            on_cpu = left_on_cpu(case.model)
        except modelio.ModelioError:
            continue  # the stand-ins cannot prepare every kernel
        for op in case.ops if on_cpu is not None else ():
            found[op, int(case.meta["paddle"][0])].append(all(left.rstrip("_") != op for left, _, _ in on_cpu))
    return found


def main():
    warnings.simplefilter("ignore", modelio.ModelioWarning)
    keep = "--keep-placement" in sys.argv
    if not keep:
        stand_ins.restart_on_them()
    before = {(status.op, status.generations): status.cuda for status in all_ops() if keep}
    placed, rows = collections.defaultdict(list) if keep else measured_placement(), []
    for op, generations, runs, exports in listed_ops():
        cases = [whole for generation in generations for whole in placed[op, generation]]
        listed = " ".join(map(str, generations))
        share = "yes" if all(cases) else f"{sum(cases)} of {len(cases)} cases"
        cuda = share if cases else before.get((op, listed), "unknown")
        rows.append((op, listed, "yes" if runs else "no", "yes" if exports else "no", cuda if exports else "no"))
    TABLE.write_text("".join("\t".join(row) + "\n" for row in (OpStatus._fields, *rows)))
    (ROOT / "docs/ops.md").write_text(PAGE + "".join(f"| `{op}` | {' | '.join(rest)} |\n" for op, *rest in rows))


if __name__ == "__main__":
    main()
