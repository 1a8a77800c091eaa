"""Conversion between generations, held against outputs that real Paddle recorded for the source."""

import numpy as np
import pytest

import modelio
from modelio.converters.canonical.emit import make_op
from modelio.converters.canonical.ir import Block, Canonical, Origin, Value
from modelio.converters.retarget.convert import from_canonical
from modelio.signatures import legacy_signature
from tests.helpers import cases
from tests.helpers.build import legacy_program

# Control flow, LoD, differences between versions, and each fault of real Paddle that conversion steers around.
CHOSEN = """
    v1/box_decoder_and_assign_basic v1/dynamic_rnn_basic v1/sequence_pool_max v1/unpool_basic
    v1/unique_first_seen_order v1/dynamic_gru_origin_True_reverse_False
    v2/einsum_ellipsis v2/moving_average_abs_max_scale_basic v2/sequence_conv_basic
    v3/gather_axis_m1 v3/repeat_interleave_m1 v3/cast_float16 v3/cast_bfloat16_round_trip v3/sum_zero_size
    v3/reshape_zero_size v3/rnn_stacked_bidirectional_GRU v3/topk_smallest_axis0 v3/grid_sample_border_corners_True
    v1/matmul_outer v2/us_uint8_linear_True v3/activations_at_threshold v3/batch_norm_training_results_False
    v3/lu_singular v3/rms_norm_fused v3/take_along_axis_negative v3/us_flow_warp v3/ut_scan_options_4
    v3/weight_quantize_layouts v3/flow_pop_in_loop v3/gather_empty_index v2/cond_empty_side v1/if_else_one_sided
    v1/ctc_greedy_decoder_all_blank v1/dynamic_rnn_attention v1/one_hot_out_of_range v1/vis_proposal_labels_cascade
    v3/complex_det_batched
    """.split()
BY_NAME = {case.name: case for case in cases.op_cases()}
BASE = cases.cases_in(cases.DATA / "ops/base.tar.xz")
WITH_BLOCKS = [
    case for case in BASE if case.ops & {"while", "if", "conditional_block"} and "beam_search" not in case.ops
]
SAMPLE = list(
    {case.name: case for case in [*(BY_NAME[name] for name in CHOSEN), *WITH_BLOCKS[::5], *BASE[::80]]}.values()
)
NO_0D_OR_EMPTY = [
    "v2/add_n_three",
    "v2/gather_axis_1",
    "v3/rnn_basic_GRU",
    "v3/grid_sample_border_corners_True",
    "v3/topk_smallest_axis0",
    "v2/dynamic_lstm_basic",
]


def other_format(case):
    return "pdmodel" if case.model.suffix == ".json" else "json"


def saved(model, format, folder):
    path = folder / ("model" if format == "fluid" else f"model.{format}")
    modelio.save(modelio.convert(model, format), path)
    return path


def runner(model):
    return modelio.Predictor(model, device="cpu", threads=1).run


def op_types(program):
    if program.format == "json":
        return [op.name.partition(".")[2] for op in program.ir.block.walk()]
    return [op.type for block in program.ir.blocks for op in block.ops]


def pir_program(op_type, of="float32", operands=("x",), **arguments):
    inputs = {name: Value(name, of, (-1,)) for name in operands}
    op = make_op(op_type, inputs | arguments, {"out": Value()}, Origin(op_type, "out"))
    return from_canonical(Canonical(Block(list(inputs.values()), [op], op.results()), ["out"], {}, 3))


@pytest.mark.parametrize("case", SAMPLE, ids=repr)
def test_the_converted_model_gives_the_recorded_outputs(case, tmp_path):
    path = saved(case.model, other_format(case), tmp_path)
    source, converted = modelio.load(case.model), modelio.load(path)
    assert converted.format == other_format(case)
    assert [(s.name, s.dtype, s.shape) for s in converted.inputs] == [(s.name, s.dtype, s.shape) for s in source.inputs]
    assert [spec.name for spec in converted.outputs] == [spec.name for spec in source.outputs]
    case.verify(runner(path))


@pytest.mark.parametrize("name", NO_0D_OR_EMPTY)
def test_to_1x_and_on_to_2x(name, tmp_path):
    case = cases.case(name)
    path = saved(case.model, "fluid", tmp_path)
    old = modelio.load(path)
    assert old.generation == 1
    assert all(legacy_signature(op, 1) for op in op_types(old))
    case.verify(runner(path))
    case.verify(runner(saved(path, "pdmodel", tmp_path)))


@pytest.mark.parametrize("format", ["pdmodel", "fluid"])
def test_3x_keeps_rounding_halves_to_even(format):
    x = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 2.6, np.inf, -np.inf, 8388609], "float32")
    (out,) = runner(modelio.convert(pir_program("round"), format))({"x": x})
    np.testing.assert_array_equal(out, np.round(x))
    np.testing.assert_array_equal(np.signbit(out), np.signbit(x))


@pytest.mark.parametrize("format", ["pdmodel", "fluid"])
def test_3x_keeps_comparing_floats_exactly(format):
    model = modelio.convert(pir_program("equal", operands=("x", "y")), format)
    (out,) = runner(model)({"x": np.float32([0, 1, np.inf, np.nan]), "y": np.float32([1e-9, 1, np.inf, np.nan])})
    assert out.tolist() == [False, True, True, False]


def test_floor_division_keeps_flooring_in_1x():
    model = modelio.convert(pir_program("floor_divide", of="int64", operands=("x", "y")), "fluid")
    x, y = np.array([7, -7, 7, -7, 6]), np.array([2, 2, -2, -2, -3])
    np.testing.assert_array_equal(runner(model)({"x": x, "y": y})[0], x // y)


def test_a_cast_to_float16_keeps_rounding_to_nearest():
    x = np.float32([1.00048828125, 1.00146484375, 0.1, -0.3, 65519, 65520, 1e-7, 3e-8, -np.inf, np.nan, 0])
    (out,) = runner(modelio.convert(pir_program("cast", dtype="float16"), "pdmodel"))({"x": x})
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out, x.astype("float16"))


def test_a_0d_output_has_shape_1_in_1x():
    model = modelio.convert(pir_program("mean"), "fluid")
    assert model.outputs[0].shape == (1,)
    assert runner(model)({"x": np.float32([1, 2, 6])})[0].tolist() == [3]


def test_layers_stay_single_ops_and_weights_stay_in_their_file(tmp_path):
    params = {"w": np.ones((4, 3, 3, 3), "float32"), "b": np.arange(4, dtype="float32")}
    ops = [
        ("conv2d", {"Input": ["x"], "Filter": ["w"]}, {"Output": ["conv"]}, {}),
        ("elementwise_add", {"X": ["conv"], "Y": ["b"]}, {"Out": ["biased"]}, {"axis": 1}),
        ("hard_swish", {"X": ["biased"]}, {"Out": ["y"]}, {}),
    ]
    modelio.save(legacy_program(ops, {"x": ([-1, 3, 8, 8], "float32")}, ["y"], params), tmp_path / "m.pdmodel")
    new, old = (modelio.convert(tmp_path / "m.pdmodel", format) for format in ("json", "fluid"))
    assert new.ir.version == 1
    assert {"conv2d", "add", "hardswish"} <= set(op_types(new))
    assert {"conv2d", "elementwise_add", "hard_swish"} <= set(op_types(old))
    assert {"conv", "biased", "y"} <= set(old.ir.blocks[0].vars)
    for program in (new, old):
        assert set(program.params) == {"w", "b"}
        assert program.params.location("w")[0] == (tmp_path / "m.pdiparams").resolve()


def test_version_4_is_written_only_where_float32_would_change_a_result():
    assert pir_program("leaky_relu", negative_slope=0.1).ir.version == 1
    assert pir_program("leaky_relu", of="float64", negative_slope=0.1).ir.version == 4


def test_the_same_format_gives_an_independent_copy():
    source = modelio.load(cases.case("v2/add_n_three").model)
    copy = modelio.convert(source, "pdmodel")
    assert op_types(copy) == op_types(source)
    copy.ir.blocks[0].ops.clear()
    assert source.inputs


def test_an_op_without_a_substitute_is_refused_by_name(tmp_path):
    with pytest.raises(modelio.ModelioError, match=r"op 'eigvals'.*Paddle 1\.8"):
        modelio.save(cases.case("v2/eigvals_sorted").model, tmp_path / "old")
    assert not list(tmp_path.iterdir())


def test_an_output_with_two_levels_of_lod_is_refused():
    with pytest.raises(modelio.ModelioError, match="2 levels of LoD"):
        modelio.convert(cases.case("v1/beam_search_loop").model, "json")


def test_a_substitute_that_2x_would_fail_on_is_refused_but_serves_in_3x():
    case = cases.case("v1/locality_aware_nms_basic")
    case.verify(runner(modelio.convert(case.model, "json")))
    with pytest.raises(modelio.ModelioError, match=r"op 'locality_aware_nms'.*Paddle 2\.6"):
        modelio.convert(case.model, "pdmodel")


def test_an_unknown_format_is_refused():
    with pytest.raises(modelio.ModelioError, match="'json', 'pdmodel' and 'fluid'"):
        modelio.convert(cases.case("v2/add_n_three").model, "onnx")


@pytest.mark.paddle
@pytest.mark.parametrize("case", SAMPLE, ids=repr)
def test_real_paddle_runs_the_converted_model(case, tmp_path):
    paddle = pytest.importorskip("paddle")
    format = "json" if paddle.__version__.startswith("3") else "pdmodel"
    if case.model.suffix == f".{format}":
        pytest.skip("the case is of this Paddle's own generation")
    if format == "pdmodel" and "locality_aware_nms" in case.ops:  # Paddle 2.6 would fail on its substitute
        with pytest.raises(modelio.ModelioError, match="locality_aware_nms"):
            saved(case.model, format, tmp_path)
        return
    prefix = str(saved(case.model, format, tmp_path).with_suffix(""))
    static, core = paddle.static, paddle.base.core

    def fed(value):
        if not isinstance(value, modelio.LoDTensor):
            return value
        tensor = (getattr(core, "DenseTensor", None) or core.LoDTensor)()
        tensor.set(np.asarray(value), core.CPUPlace())
        tensor.set_lod([list(map(int, level)) for level in value.lod])
        return tensor

    def run(feeds):
        with static.scope_guard(core.Scope()):
            executor = static.Executor(core.CPUPlace())
            program, _, fetches = static.load_inference_model(prefix, executor)
            results = executor.run(program, {name: fed(v) for name, v in feeds.items()}, fetches, return_numpy=False)
            return [np.array(result) for result in results]

    paddle.enable_static()
    try:
        case.verify(run)
    finally:
        paddle.disable_static()
