import numpy as np
import pytest

import modelio
from modelio.converters.canonical.ir import Block, Canonical, Op, Origin, Value, constant
from modelio.converters.normalize import normalize, prune
from modelio.converters.normalize.upgrade.legacy_op import make_op
from modelio.converters.onnx.lowering.lower import lower
from modelio.signatures import canonical_signature
from tests.helpers import cases
from tests.helpers.build import run_legacy_op, run_lowered

CONTROL = "ops/control.tar.xz"


def canonical(name, archive="ops/base.tar.xz"):
    return normalize(modelio.load(cases.case(name, archive).model))


def node_types(name, archive="ops/base.tar.xz"):
    return [node.op for node in lower(canonical(name, archive)).graph.walk()]


def emit(block, op_type, **arguments):
    signature = canonical_signature(op_type)
    outputs = {name: Value(name) for name in (signature.outputs if signature else ())}
    block.ops.append(make_op(op_type, arguments, outputs, Origin(op_type)))
    return next(iter(outputs.values()), None)


def branch(block, condition, then, otherwise):
    outputs = [Value("chosen") for _ in then.results]
    block.ops.append(Op("if", {"cond": condition}, {"out": outputs}, {}, Origin("if"), [then, otherwise]))
    return outputs


def repeat(block, count, initial, step):
    """Append a loop that replaces one value by `step(body, counter, value)`."""
    zero, body, out = constant(0), Block([Value(), Value()]), Value("out")
    following = emit(body, "add", x=body.args[0], y=constant(1))
    body.results = [emit(body, "less_than", x=following, y=count), following, step(body, *body.args)]
    inputs = {"cond": emit(block, "less_than", x=zero, y=count), "carried": [zero, initial]}
    block.ops.append(Op("while", inputs, {"out": [Value(), out]}, {}, Origin("while"), [body]))
    return out


def runner(block, result):
    block.results = [result]
    prune(block)
    lowered = lower(Canonical(block, ["out"], {}, 3))
    return lambda *feeds: run_lowered(lowered, {arg.name: np.asarray(feed) for arg, feed in zip(block.args, feeds)})[0]


@pytest.mark.parametrize("name", ["v1/cond_basic", "v1/switch_block", "v2/dy2static_if", "v3/translated_cond_basic"])
def test_legacy_choice_is_one_if_with_one_result(name):
    (choice,) = (op for op in canonical(name).block.walk() if op.blocks)
    assert (choice.type, len(choice.results())) == ("if", 1)
    assert all(block.ops and block.results[0].kind == "tensor" for block in choice.blocks)


@pytest.mark.parametrize("name", ["v1/static_rnn_basic", "v2/dy2static_append_stack", "v3/dy2static_append_stack"])
def test_growing_array_is_a_scan_output(name):
    assert not [op for op in node_types(name) if "Sequence" in op]


@pytest.mark.parametrize(
    ("name", "kernel"), [("v1/dynamic_gru_after_fc_False", "GRU"), ("v3/rnn_one_step_LSTM", "LSTM")]
)
def test_recurrence_is_one_kernel(name, kernel):
    types = node_types(name, CONTROL)
    assert types.count(kernel) == 1
    assert not {"Loop", "MatMul", "Gemm"} & set(types)


def test_reading_what_the_loop_never_set_is_an_error():
    block = Block([Value("n", "int64", ())])
    last = repeat(block, block.args[0], Value("last", kind="undefined"), lambda _body, counter, _old: counter)
    run = runner(block, emit(block, "add", x=last, y=constant(10)))
    assert run(3) == 12
    with pytest.raises(modelio.ModelioError, match="did not run"):
        run(0)


def test_assertion_in_a_branch_holds_only_there():
    block, then = Block([Value("go", "bool", ()), Value("ok", "bool", ())]), Block()
    emit(then, "assert", x0=block.args[1])
    branch(block, block.args[0], then, Block())
    run = runner(block, emit(block, "logical_not", x=block.args[0]))
    assert (run(False, False), run(True, True)) == (True, False)
    with pytest.raises(modelio.ModelioError, match="assertion"):
        run(True, False)


def test_branches_of_different_rank_warn():
    block = Block([Value("go", "bool", ()), Value("a", "float32", ()), Value("b", "float32", (2, 3))])
    block.results = branch(block, block.args[0], Block(results=[block.args[1]]), Block(results=[block.args[2]]))
    (warning,) = lower(Canonical(block, ["out"], {}, 2)).warnings
    assert "rank 0 on one path and 2 on another" in warning


def test_loop_that_adds_an_axis_each_step_is_refused():
    block = Block([Value("n", "int64", ())])
    out = repeat(block, block.args[0], constant(1.0), lambda body, _, old: emit(body, "unsqueeze", x=old, axis=[0]))
    with pytest.raises(modelio.ModelioError, match="changes its rank"):
        runner(block, out)


def test_deeply_nested_loops_that_each_change_a_size():
    block = Block([Value("n", "int64", ())])

    def nested(outer, depth):
        def step(body, _counter, old):
            return emit(body, "concat", x=[old, nested(body, depth - 1) if depth else old], axis=0)

        return repeat(outer, block.args[0], constant([1]), step)

    np.testing.assert_array_equal(runner(block, nested(block, 19))(1), np.ones(21))


@pytest.mark.parametrize("index", [2, -1])
def test_reading_outside_an_array_is_an_error(index):
    block = Block([Value("i", "int64", ())])
    array = emit(block, "array_write", array=emit(block, "create_array", dtype="int64"), x=constant(5), i=0)
    run = runner(block, emit(block, "array_read", array=array, i=block.args[0]))
    assert run(0) == 5
    with pytest.raises(modelio.ModelioError, match="array"):
        run(index)


def test_array_ops_of_backward_programs():
    block = Block([Value("n", "int64", ())])

    def append(body, counter, array):
        return emit(
            body, "array_write", array=array, x=emit(body, "tile", x=constant([2]), repeat_times=counter), i=counter
        )

    array = repeat(block, block.args[0], emit(block, "create_array", dtype="int64"), append)
    pieces = emit(block, "tensor_to_array", x=array, out_grad=constant([10, 20, 30]), axis=0, use_stack=False)
    total = emit(block, "add_n_array", inputs=[array, pieces, emit(block, "create_array_like", input=array, val=1.0)])
    backwards = emit_strided(block, total)
    run = runner(block, emit(block, "array_to_tensor", x=backwards, axis=0, use_stack=False))
    np.testing.assert_array_equal(run(3), [23, 33, 13])


def emit_strided(block, array):
    arguments = {"x": array, "starts": [-1], "ends": [-9], "strides": [-1]}
    block.ops.append(make_op("legacy.strided_slice_array", arguments, {"out": Value()}, Origin("strided_slice")))
    return block.ops[-1].results()[0]


def test_cudnn_lstm_unpacks_its_weights():
    rng = np.random.default_rng(0)
    shapes = [(8, 3), (8, 2)] * 2 + [(8, 4), (8, 2)] * 2 + [(8,)] * 8
    x, h, c, *weights = (
        rng.normal(size=shape).astype("float32") for shape in [(5, 2, 3), (4, 2, 2), (4, 2, 2), *shapes]
    )
    sizes = {"is_bidirec": True, "hidden_size": 2, "num_layers": 2}
    unpacked = {"Input": x, "PreState": [h, c], "WeightList": weights}
    (expected,) = run_legacy_op("rnn", unpacked, ["Out"], mode="LSTM", **sizes)
    inputs = {"Input": x, "InitH": h, "InitC": c, "W": np.concatenate([w.ravel() for w in weights])}
    out, last_h = run_legacy_op("cudnn_lstm", inputs, ["Out", "last_h"], generation=1, input_size=3, **sizes)
    np.testing.assert_allclose(out, expected, atol=1e-6)
    np.testing.assert_allclose(last_h[2], expected[-1, :, :2], atol=1e-6)


@pytest.mark.parametrize(("trips", "expected"), [(0, [7]), (3, [0, 1, 2, 7])])
def test_append_after_a_scan(trips, expected):
    block = Block([Value("n", "int64", ())])
    empty = emit(block, "create_array", dtype="int64")
    array = repeat(block, block.args[0], empty, lambda body, n, old: emit(body, "array_write", array=old, x=n, i=n))
    array = emit(block, "array_write", array=array, x=constant(7), i=emit(block, "array_length", x=array))
    run = runner(block, emit(block, "array_to_tensor", x=array, axis=0, use_stack=True))
    np.testing.assert_array_equal(run(trips), expected)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3)])
def test_rnn_on_nothing_is_an_error(shape):
    predictor = modelio.Predictor(cases.case("v3/rnn_basic_LSTM").model, device="cpu", cache=False)
    with pytest.raises(modelio.ModelioError, match="no sequences or no steps"):
        predictor.run({"x": np.ones(shape, "float32")})
