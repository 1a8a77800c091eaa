"""Gradient ops of gradient ops, as in a model that returns a second or third derivative.

Each is the vector-Jacobian product of the op one order below. That op may have been pruned from the program, so it is
computed again from the operands at hand. Operands and results go by PIR's names: for a forward op of x that gives
out, the first gradient op takes "grad_out" and gives "grad_x", and the second takes "grad_x_grad".
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from modelio.converters.canonical.emit import Emitter
from modelio.converters.canonical.ir import Op, Origin, Value
from modelio.converters.normalize.training import backward
from modelio.errors import UnsupportedError

Named: TypeAlias = Mapping[str, Value]


_SUFFIXES = ("_double_grad", "_grad_grad", "_triple_grad")


def forward_type(op_type: str) -> str | None:
    """The op that a second or third gradient op comes from, or None for any other op."""
    name = op_type.rstrip("_")
    return next((name.removesuffix(suffix) for suffix in _SUFFIXES if name.endswith(suffix)), None)


class Derivation(Emitter):
    def __init__(
        self, ops: list[Op], origin: Origin, type: str, operand_names: Sequence[str], forward: Callable[[Named], Value]
    ) -> None:
        """`type` is PIR's name of the forward op. `forward` appends that op, on the operands that it is given."""
        super().__init__(ops, origin)
        self.type, self.operand_names, self.forward = type, operand_names, forward

    def second_order(self, given: Named) -> dict[str, Value]:
        """The gradient, named "{operand}_grad", for each operand of the first gradient op."""
        seeds = {name: given[f"grad_{name}_grad"] for name in self.operand_names if f"grad_{name}_grad" in given}
        if not seeds:
            raise UnsupportedError("it is given no gradient")
        if self.type in _FROM_RESULT:
            operands = self._watched({name: given[name] for name in ("y", "out") if name in given})
            operands |= self._watched({"grad_out": self._grad_out(given)})
            first = _FROM_RESULT[self.type](self, operands)
            zeros = self.emit("full_like", x=given["out"], value=0.0)
            seeds = {name: self.emit("add", x=seed, y=zeros) for name, seed in seeds.items()}
        else:
            operands, first = self._first_order(given, seeds)
        return self._product(operands, [(first[name], seed) for name, seed in seeds.items()])

    def third_order(self, given: Named, seeds: Named) -> dict[str, Value]:
        """`given` has the operands of the second gradient op, and `seeds` a gradient for some of its results."""
        operands = self._watched(given)
        second = self.second_order(operands)
        return self._product(operands, [(second[name], seed) for name, seed in seeds.items() if name in second])

    def _first_order(self, given: Named, seeds: Named) -> tuple[dict[str, Value], dict[str, Value]]:
        """Where an operand is not given, the gradient does not depend on it, and any of its shape will do."""
        known = {**seeds, **given}
        if self.type == "relu":  # its result has the same slope
            known["x"] = given["out"]
        if self.type == "reshape":
            known["shape"] = self.emit("shape64", input=given["grad_out"])
            known["shape"].dtype = "int64"
        for name in ("x", "y"):
            if name not in known and "grad_out" in given:
                known[name] = given["grad_out"]
        inputs = {name: known[name] for name in self.operand_names if name in known}
        operands = self._watched({name: value for name, value in inputs.items() if name in seeds or _may_vary(value)})
        out = self.forward(inputs | operands)
        grad_out = given.get("grad_out") or given.get("grad_y") or self.emit("full_like", x=out, value=1.0)
        operands |= self._watched({"grad_out": grad_out})
        first = self._product({name: operands[name] for name in seeds}, [(out, operands["grad_out"])])
        return operands, {name: first[f"{name}_grad"] for name in seeds}

    def _grad_out(self, given: Named) -> Value:
        """Some ops are given the first gradient's result in place of its operand."""
        if "grad_out" in given:
            return given["grad_out"]
        at_one = {**given, "grad_out": self.emit("full_like", x=given["out"], value=1.0)}
        return self.emit("divide", x=given["grad_x"], y=_FROM_RESULT[self.type](self, at_one)["x"])

    def _watched(self, values: Named) -> dict[str, Value]:
        ops = {name: backward.watch_op(value, self.origin) for name, value in values.items()}
        self.ops += ops.values()
        return {name: op.results()[0] for name, op in ops.items()}

    def _product(self, operands: Named, seeds: Sequence[tuple[Value, Value]]) -> dict[str, Value]:
        gradients = {f"{name}_grad": Value(dtype=value.dtype) for name, value in operands.items()}
        self.ops.append(backward.vjp_op(list(operands.values()), seeds, list(gradients.values()), self.origin))
        return gradients

    def times(self, *factors: Value, scale: float = 1.0) -> Value:
        product = self.emit("scale", x=factors[0], scale=scale)
        for factor in factors[1:]:
            product = self.emit("multiply", x=product, y=factor)
        return product

    def one_minus(self, x: Value) -> Value:
        return self.emit("scale", x=x, scale=-1.0, bias=1.0)


def _may_vary(value: Value) -> bool:
    return value.const is None and "float" in (value.dtype or "float")


def _quotient(d: Derivation, v: Named) -> dict[str, Value]:
    """Not summed over the axes that were broadcast: the seeds are stretched to match."""
    grad_x = d.emit("divide", x=v["grad_out"], y=v["y"])
    return {"x": grad_x, "y": d.times(grad_x, v["out"], scale=-1.0)}


# Paddle takes these first gradients as functions of the forward result, and so differentiates them by that.
_FROM_RESULT: dict[str, Callable[[Derivation, Named], dict[str, Value]]] = {
    "divide": _quotient,
    "exp": lambda d, v: {"x": d.times(v["grad_out"], v["out"])},
    "rsqrt": lambda d, v: {"x": d.times(v["grad_out"], v["out"], v["out"], v["out"], scale=-0.5)},
    "sigmoid": lambda d, v: {"x": d.times(v["grad_out"], v["out"], d.one_minus(v["out"]))},
    "sqrt": lambda d, v: {"x": d.emit("divide", x=d.times(v["grad_out"], scale=0.5), y=v["out"])},
    "tanh": lambda d, v: {"x": d.times(v["grad_out"], d.one_minus(d.times(v["out"], v["out"])))},
}
