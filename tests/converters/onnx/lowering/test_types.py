import modelio
from modelio.converters.normalize import normalize
from modelio.converters.onnx.lowering.types import ValueType, infer_types
from tests.helpers.cases import case
from tests.helpers.support import ROOT


def test_types_follow_the_given_input_shapes():
    canonical = normalize(modelio.load(ROOT / "examples/digits"))
    (scores,) = canonical.block.results
    assert infer_types(canonical)[scores] == ValueType("float32", (None, 10))
    assert infer_types(canonical, {"image": (5, 1, 8, 8)})[scores] == ValueType("float32", (5, 10))


def test_each_op_is_seen_with_the_types_of_its_operands():
    canonical, seen = normalize(modelio.load(ROOT / "examples/digits")), {}
    infer_types(canonical, before_op=lambda op, types: seen.update({op.type: [types[x] for x in op.operands()]}))
    assert seen["softmax"] == [ValueType("float32", (None, 10))]


def test_lod_levels_are_part_of_a_type():
    canonical = normalize(modelio.load(case("v1/sequence_reverse_basic").model))
    assert infer_types(canonical)[canonical.block.results[0]].lod_level == 1
