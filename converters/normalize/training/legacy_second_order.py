"""The second gradient ops of a ProgramDesc, whose slots have two styles of name."""

from __future__ import annotations

from modelio.converters.canonical.ir import Origin, Value
from modelio.converters.normalize.from_desc import Scope
from modelio.converters.normalize.training.higher_order import Derivation, Named
from modelio.errors import UnsupportedError
from modelio.model.desc import GRAD, OpDesc
from modelio.signatures import legacy_signature, traits

_OPERANDS = {
    "DDX": "grad_x_grad",
    "DDY": "grad_y_grad",
    "DDInput": "grad_input_grad",
    "DDFilter": "grad_filter_grad",
    "DOut": "grad_out",
    "DOutput": "grad_out",
    "DX": "grad_x",
}
_RESULTS = {
    "DDOut": "grad_out_grad",
    "DDOutput": "grad_out_grad",
    "DFilter": "filter_grad",
    "DInput": "input_grad",
    "DOut": "out_grad",
    "DOutNew": "out_grad",
    "DX": "x_grad",
    "DY": "y_grad",
}


def _pir_name(slot: str, older_names: dict[str, str]) -> str:
    return older_names.get(slot) or slot.replace(GRAD, "_grad").removeprefix("fwd_").lower()


def translate_second_order(scope: Scope, desc: OpDesc, forward_type: str, origin: Origin) -> None:
    signature = legacy_signature(forward_type, scope.generation)
    if signature is None or desc.type.endswith("_triple_grad"):
        raise UnsupportedError("there is no rule for it")
    slots = {slot.lower(): slot for slot in signature.inputs}
    if forward_type == "pool2d" and "X" not in desc.inputs and desc.attr("pooling_type") != "avg":
        raise UnsupportedError("it is not given the tensor that was pooled")

    def forward(operands: Named) -> Value:
        """The op's own upgrade runs in a scope where the operands have names of their own."""
        inner = scope.child(scope.desc.index)
        inner.block = scope.block
        inner.values.update({f"{name}@OPERAND": value for name, value in operands.items()})
        inputs = {slots[name]: [f"{name}@OPERAND"] for name in operands}
        attrs = {name: attr for name, attr in desc.attrs.items() if name in signature.attrs}
        outputs = {traits.main_result(signature.outputs) or "Out": ["@RESULT"]}
        Scope.translate_op(inner, OpDesc(forward_type, inputs, outputs, attrs), origin.index)
        return inner.read("@RESULT")

    given = {_pir_name(slot, _OPERANDS): scope.read(names[0]) for slot, names in desc.inputs.items() if names}
    given = {name: value for name, value in given.items() if value.kind != "undefined"}
    derivation = Derivation(scope.block.ops, origin, traits.base_name(forward_type), list(slots), forward)
    gradients = derivation.second_order(given)
    for slot, names in desc.outputs.items():
        if names and (gradient := gradients.get(_pir_name(slot, _RESULTS))):
            scope.write(names[0], gradient)
