"""Print ops' signatures in every generation: signature.py OP..."""

import sys

from modelio import signatures
from modelio.model.desc import AttrType


def show(label, signature):
    def argument(a):
        kind = AttrType(a.kind).name if isinstance(a.kind, int) else a.kind
        text = a.name + ("" if kind == "tensor" else f":{kind}") + "?" * a.optional
        return text if a.default is signatures.NO_DEFAULT else f"{text}={a.default!r}"

    if signature:
        parts = [", ".join(map(argument, p.values())) for p in (signature.inputs, signature.attrs, signature.outputs)]
        print("{}({}; {}) -> {}".format(label, *parts))


for op in sys.argv[1:]:
    first, second = (signatures.legacy_signature(op, generation) for generation in (1, 2))
    show(f"v1 {op}", first)
    show(f"v2 {op}", second)
    renamed = signatures.legacy_names(op).op if first or second else op
    for name in dict.fromkeys([renamed, op]):
        show(f"v3 {name}", signatures.pir_signature(name))
