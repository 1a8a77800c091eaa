"""A canonical program with some of its weights, and some layers' inputs, in int8."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from modelio.converters.canonical.ir import Block, Canonical, Op, Slot, Value
from modelio.converters.normalize.upgrade.legacy_op import make_op
from modelio.converters.onnx.library.int8 import LEVELS
from modelio.infer.quantize.layers import Layer, Product
from modelio.infer.quantize.rounding import Rounded
from modelio.model.params import Params


def quantized(canonical: Canonical, rounded: Mapping[Layer, Rounded]) -> Canonical:
    """A weight keeps its name. Its scales, and what fits the input, are named after it."""
    writer = _Writer(canonical, rounded)
    return replace(canonical, block=writer.main_block(canonical.block), params=writer.params)


class _Writer:
    def __init__(self, canonical: Canonical, rounded: Mapping[Layer, Rounded]) -> None:
        self.params = Params(canonical.params)
        self.taken = {*self.params, *canonical.variables, *canonical.output_names}
        self.waiting = {layer.name: (layer, values) for layer, values in rounded.items()}
        self.weights: dict[str, Value] = {}  # by name, those that are dequantised by now
        self.ops: list[Op] = []

    def main_block(self, block: Block) -> Block:
        for op in block.ops:
            wanted = dict.fromkeys(value.param for value in op.reads() if value.param in self.waiting)
            layers = [self.waiting.pop(name) for name in wanted if name]
            for layer, values in layers:
                self.weights[layer.name] = self.dequantized_weight(layer, values, op)
            integer = [(layer, values) for layer, values in layers if values.gain is not None]
            if integer and (product := integer[0][0].product):
                self.integer_product(integer[0][0].name, product, integer[0][1])
            else:
                self.ops.append(self.copied(op))
        return Block(block.args, self.ops, block.results)

    def copied(self, op: Op) -> Op:
        blocks = [Block(block.args, list(map(self.copied, block.ops)), block.results) for block in op.blocks]
        return replace(op, inputs={name: self.read(slot) for name, slot in op.inputs.items()}, blocks=blocks)

    def read(self, slot: Slot) -> Slot:
        if isinstance(slot, list):
            return [self.weights.get(value.param or "", value) for value in slot]
        return slot and self.weights.get(slot.param or "", slot)

    def dequantized_weight(self, layer: Layer, values: Rounded, reader: Op) -> Value:
        self.params.put(layer.name, values.codes)
        codes = Value(layer.name, "int8", values.codes.shape, param=layer.name)
        scale = self.param(f"{layer.name}@scale", values.steps * LEVELS)
        zero = self.param(f"{layer.name}@zero_point", np.zeros(1))
        result = Value(self.free(f"{layer.name}.dequantized"), "float32", values.codes.shape)
        return self.append(
            "dequantize_linear", reader, result, x=codes, scale=scale, zero_point=zero, quant_axis=layer.axis
        )

    def integer_product(self, name: str, product: Product, values: Rounded) -> None:
        op, x = self.copied(product.op), product.op.inputs[product.input]
        assert isinstance(x, Value) and values.gain is not None
        along = (-1, 1, 1) if product.channel_axis == 1 else (-1,)

        def like_x(step: str) -> Value:
            return Value(self.free(f"{name}.input.{step}"), "float32", x.shape, lod_level=x.lod_level)

        y = self.append("multiply", op, like_x("scaled"), x=x, y=self.param(f"{name}@gain", values.gain.reshape(along)))
        if values.shift is not None:
            y = self.append(
                "add", op, like_x("shifted"), x=y, y=self.param(f"{name}@shift", values.shift.reshape(along))
            )
        settings = {
            "scale": self.param(f"{name}@input_scale", np.full(1, LEVELS)),
            "zero_point": self.param(f"{name}@input_zero_point", np.zeros(1)),
            "quant_axis": -1,
        }
        y = self.append("quantize_linear", op, like_x("quantized"), x=y, **settings)
        op.inputs[product.input] = self.append("dequantize_linear", op, like_x("dequantized"), x=y, **settings)
        self.ops.append(op)
        if values.bias is not None:
            ((slot, result),) = op.outputs.items()
            assert isinstance(result, Value)
            partial = replace(result, name=self.free(f"{name}.product"))
            op.outputs = {slot: partial}
            self.append("add", op, result, x=partial, y=self.param(f"{name}@bias", values.bias.reshape(along)))

    def append(self, op_type: str, reader: Op, result: Value, **arguments: object) -> Value:
        slot = "y" if op_type.endswith("quantize_linear") else "out"
        self.ops.append(make_op(op_type, arguments, {slot: result}, reader.origin))
        return result

    def param(self, name: str, array: np.ndarray) -> Value:
        name = self.free(name)
        self.params.put(name, array.astype("float32"))
        return Value(name, "float32", array.shape, param=name)

    def free(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name
