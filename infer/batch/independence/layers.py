"""Rules for ops that compute: each says which axes the op keeps apart."""

from __future__ import annotations

from modelio.converters.onnx.ir.graph import Node
from modelio.infer.batch.independence import sizes
from modelio.infer.batch.independence.facts import (
    Fact,
    Facts,
    Mixed,
    Rule,
    Stacked,
    constant,
    dims,
    from_front,
    has_operand,
    operand,
    require,
)

_ELEMENTWISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu Clip
    Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN
    LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor
""".split()
_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum".split()
# Op -> the inputs whose first axis is a batch. The others are weights.
_BATCHED_INPUTS = {"GridSample": (0, 1), "DeformConv": (0, 2, 4)} | dict.fromkeys(
    """
    AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalMaxPool GroupNormalization
    InstanceNormalization LRN LpPool MaxPool SpaceToDepth
    """.split(),
    (0,),
)
_RECURRENT_BATCH_AXES = {0: 1, 4: 0, 5: 1, 6: 1}  # of the sequence, its lengths and the initial states


def _elementwise(node: Node, facts: Facts) -> Fact:
    given = [tensor for tensor in node.inputs if tensor is not None]
    rank = max(len(dims(tensor)) for tensor in given)
    return facts.joined((tensor, rank - len(dims(tensor))) for tensor in given)


def _batched(node: Node, facts: Facts) -> list[Fact]:
    """Further results, such as MaxPool's indices, count across rows."""
    batched = _BATCHED_INPUTS[node.op]
    facts.require_shared(tensor for n, tensor in enumerate(node.inputs) if n not in batched)
    found = [facts.stacked(operand(node, n)) for n in batched if has_operand(node, n)]
    require(all(rows.axis == 0 for rows in found) and not node.attrs.get("training_mode"))
    return [found[0], *(Mixed(node) for _ in node.outputs[1:])]


def _along_one_axis(node: Node, facts: Facts) -> Fact:
    rows = facts.first_stacked(node)
    axes = constant(node, 1) if node.op == "CumSum" else [node.attrs.get("axis", -1)]
    require(rows.axis not in from_front(axes, len(dims(operand(node, 0)))))
    return rows


def _layer_normalization(node: Node, facts: Facts) -> Fact:
    rows, rank = facts.first_stacked(node), len(dims(operand(node, 0)))
    require(rows.axis < from_front([node.attrs.get("axis", -1)], rank)[0])
    return _elementwise(node, facts)


def _quantization(node: Node, facts: Facts) -> Fact:
    rows, rank = facts.first_stacked(node), len(dims(operand(node, 0)))
    require(not node.attrs.get("block_size"))
    require(dims(operand(node, 1)) in ((), (1,)) or [rows.axis] != from_front([node.attrs.get("axis", 1)], rank))
    return rows


def _reduction(node: Node, facts: Facts) -> Fact:
    rows = facts.first_stacked(node)
    given = [node.attrs.get("axis", 0)] if node.op.startswith("Arg") else constant(node, 1)
    axes = set(from_front(given, len(dims(operand(node, 0)))))
    require(axes and rows.axis not in axes)
    if node.attrs.get("keepdims", 1):
        return rows
    return Stacked(rows.axis - sum(axis < rows.axis for axis in axes), rows.length)


def _matmul(node: Node, facts: Facts) -> Fact:
    a, b = operand(node, 0), operand(node, 1)
    rank_a, rank_b = len(dims(a)), len(dims(b))
    left, right = facts[a], facts[b]
    if isinstance(left, Stacked):
        require(left.axis != rank_a - 1)
    if isinstance(right, Stacked):
        require(right.axis != rank_b - 2 and min(rank_a, rank_b) >= 2)
    rank = max(rank_a, rank_b)
    if isinstance(left, Stacked) and (left.axis == rank_a - 2 or rank_b == 1):
        facts.require_shared([b])
        return Stacked(left.axis + rank - rank_a, left.length)
    if isinstance(right, Stacked) and right.axis == rank_b - 1:
        facts.require_shared([a])
        return Stacked(rank - 1, right.length)
    return facts.joined([(a, rank - rank_a), (b, rank - rank_b)])


def _trilu(node: Node, facts: Facts) -> Fact:
    rows = facts.first_stacked(node)
    require(rows.axis < len(dims(operand(node, 0))) - 2)
    return rows


def _recurrent(node: Node, facts: Facts) -> list[Fact]:
    require(not node.attrs.get("layout"))
    length = facts.stacked(operand(node, 0)).length
    for n, tensor in enumerate(node.inputs):
        if tensor is None or n not in _RECURRENT_BATCH_AXES:
            facts.require_shared([tensor])
        elif isinstance(rows := facts[tensor], Stacked):
            require(rows.axis == _RECURRENT_BATCH_AXES[n])
        else:
            facts.require_alike(tensor, _RECURRENT_BATCH_AXES[n])
    return [Stacked(2, length), Stacked(1, length), Stacked(1, length)]


def _resize(node: Node, facts: Facts) -> Fact:
    source = operand(node, 0)
    rows, rank = facts.stacked(source), len(dims(source))
    require(not has_operand(node, 1) and node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch")
    axes = from_front(node.attrs.get("axes", range(rank)), rank)
    if rows.axis not in axes:
        facts.require_shared(node.inputs[1:])
        return rows
    place = axes.index(rows.axis)
    if not has_operand(node, 3):
        require(constant(node, 2)[place] == 1)
    elif scaled := sizes.scaled_axes(operand(node, 3), facts):
        require(scaled == [Stacked(place, rows.length)])
    else:
        require(facts.fixed_batch and dims(source)[rows.axis] is not None)
        require(sizes.known_values(operand(node, 3))[place] == dims(source)[rows.axis])
    return rows


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(_BATCHED_INPUTS, _batched),
    **dict.fromkeys([*_REDUCTIONS, "ArgMax", "ArgMin"], _reduction),
    **dict.fromkeys(["CumSum", "LogSoftmax", "Softmax", "TopK"], _along_one_axis),
    **dict.fromkeys(["DequantizeLinear", "QuantizeLinear"], _quantization),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], _recurrent),
    "LayerNormalization": _layer_normalization,
    "MatMul": _matmul,
    "Resize": _resize,
    "Trilu": _trilu,
}
