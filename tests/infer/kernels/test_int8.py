"""The int8 tiles against exact integer arithmetic, through Paddle's own ops."""

import numpy as np
import pytest

import modelio
from modelio.infer.kernels import build, int8, library
from modelio.infer.kernels.steps import Format
from modelio.infer.quantize import quantize_program
from modelio.infer.quantize.samples import Reading
from tests.helpers.build import legacy_program
from tests.helpers.wide_models import perceptron, perceptron_in_numpy, sequences
from tests.infer.kernels.conftest import built, processor_has

UNIT = np.float32([127])  # the scale at which a code is worth 1


HAS_VNNI = build.is_supported_platform() and (processor_has("avx512_vnni") or processor_has("avx_vnni"))


@pytest.fixture(params=["with VNNI", "without VNNI"] if HAS_VNNI else ["without VNNI"])
def formats(request, kernels, monkeypatch):
    """The formats of the weights that are packed during a test."""
    uses_vnni = processor_has("avx512_vnni" if kernels.lanes == 16 else "avx_vnni")
    if uses_vnni and request.param == "without VNNI":
        variant = next(one for one in build.VARIANTS if one.lanes == kernels.lanes)
        older = built(variant._replace(name=f"{variant.name}_older", flags=(*variant.flags, "-DWITHOUT_VNNI")))
        monkeypatch.setattr(library, "installed", lambda: older)
    seen, pack = [], int8.pack
    monkeypatch.setattr(int8, "pack", lambda *arguments: seen.append(arguments[2]) or pack(*arguments))
    return seen


def linear_op(kind, x, scale, result, axis=-1):
    return (f"{kind}_linear", {"X": x, "Scale": scale, "ZeroPoint": "zero"}, {"Y": result}, {"quant_axis": axis})


def quantised(layer, x_shape, codes, axis, input_scale=UNIT, steps=1):
    """A model of one op that reads "rounded" and "weights". Without `input_scale`, it reads "x"."""
    params = {"codes": codes, "zero": np.float32([0]), "scales": (np.full(codes.shape[axis], 127) * steps).astype("f")}
    ops = [linear_op("dequantize", "codes", "scales", "weights", axis)]
    if input_scale is not None:
        params["scale"] = input_scale
        ops += [linear_op("quantize", "x", "scale", "q"), linear_op("dequantize", "q", "scale", "rounded")]
    return legacy_program([*ops, layer], {"x": (x_shape, "float32", 0)}, ["y"], params)


def product(codes, left="rounded", transposed=False, **options):
    layer = ("matmul_v2", {"X": left, "Y": "weights"}, {"Out": "y"}, {"trans_y": transposed})
    inner, outer = (1, 0) if transposed else (0, 1)
    return quantised(layer, (-1, -1, codes.shape[inner]), codes, outer, **options)


def run(model, x, threads=1):
    return modelio.Predictor(model, "cpu", threads, cache=False).run({"x": x.astype("float32")})[0]


def random_filters(random, shape, format):
    """[filter, channel, ...], with a first pair as large as the format allows."""
    limit = 64 if format == Format.BYTE_QUADS else 128
    codes = random.integers(-limit, limit, shape).astype("int8")
    codes[0, :2] = -limit
    return codes


INTEGER_FORMATS = pytest.mark.parametrize("format", [Format.BYTE_QUADS, Format.SHORT_PAIRS], ids=lambda f: f.name)


@INTEGER_FORMATS
def test_products_are_exact(formats, format):
    random = np.random.default_rng(0)
    for depth, count, rows in [(2, 2, 1), (5, 9, 4), (33, 17, 9), (64, 40, 13), (130, 73, 30), (700, 200, 300)]:
        filters, x = random_filters(random, (count, depth), format), random.integers(-128, 128, (2, rows, depth))
        model = product(filters, transposed=True) if rows % 2 else product(filters.T.copy())
        want = (x @ filters.T.astype("int64")).astype("float32")
        np.testing.assert_array_equal(run(model, x), want)
        np.testing.assert_array_equal(run(model, x, threads=3), want)
    assert set(formats) == {format}


@pytest.mark.parametrize("pair", [(64, 64), (-64, -64), (127, 1), (-128, 0), (127, -128), (65, 64), (-128, -128)])
def test_the_largest_sums_do_not_overflow(formats, pair):
    codes = np.tile(np.int8(pair)[:, None], (2**15, 8))  # the longest sum that the tiles take
    x = np.array([127, -128])[None, :, None] * np.ones(len(codes), "int64")
    np.testing.assert_array_equal(run(product(codes), x), (x @ codes.astype("int64")).astype("float32"))
    assert formats == [Format.BYTE_QUADS if abs(sum(pair)) <= 128 else Format.SHORT_PAIRS]


def test_a_sum_that_could_pass_32_bits_is_left_to_floats(formats):
    codes, x = np.full((2**17 + 2**10, 8), -128, "int8"), np.full((1, 1, 2**17 + 2**10), -128)
    np.testing.assert_array_equal(run(product(codes), x), np.full((1, 1, 8), 128 * 128 * len(codes)))
    assert not formats


@INTEGER_FORMATS
def test_convolutions_are_exact(formats, format):
    random = np.random.default_rng(1)
    for channels, count, kernel, stride, pad, dilation in [
        (8, 5, (1, 1), 1, 0, 1),
        (9, 33, (3, 3), 1, 1, 1),
        (18, 24, (3, 3), 2, 2, 2),
        (35, 70, (1, 3), 1, 1, 1),
        (16, 8, (1, 1), 2, 0, 1),
    ]:
        codes = random_filters(random, (count, channels, *kernel), format)
        attrs = {"strides": [stride] * 2, "paddings": [pad] * 2, "dilations": [dilation] * 2}
        layer = ("conv2d", {"Input": "rounded", "Filter": "weights"}, {"Output": "y"}, attrs)
        x = random.integers(-128, 128, (2, channels, 11, 30))
        padded, reach = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]), (np.array(kernel) - 1) * dilation + 1
        windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))
        want = np.einsum("nchwij,fcij->nfhw", windows[:, :, ::stride, ::stride, ::dilation, ::dilation], codes)
        for threads in (1, 3):
            got = run(quantised(layer, (-1, channels, -1, -1), codes, 0), x, threads)
            np.testing.assert_array_equal(got, want.astype("float32"))
    assert set(formats) == {format}


@pytest.mark.parametrize("step", [1, 0.25, 3])
def test_inputs_round_to_even_and_saturate(formats, step):
    values = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 0.49, 126.6, 127.5, 300, -128.5, -1e30, np.inf, -np.inf])
    want = np.array([0, 2, 2, 0, -2, 0, 127, 127, 127, -128, -128, 127, -128])
    model = product(np.eye(len(values), dtype="int8"), input_scale=UNIT * step)
    np.testing.assert_array_equal(run(model, values[None, None] * step), want[None, None] * step)
    assert formats == [Format.BYTE_QUADS]


def test_a_float_input_meets_weights_that_stay_bytes(formats):
    random = np.random.default_rng(2)
    for depth, count, rows in [(3, 2, 1), (33, 17, 1), (64, 40, 7), (300, 200, 50)]:
        codes, steps = random.integers(-128, 128, (depth, count)).astype("int8"), 2.0 ** random.integers(-4, 4, count)
        x, model = random.integers(-800, 800, (1, rows, depth)) / 8, product(codes, "x", input_scale=None, steps=steps)
        np.testing.assert_array_equal(run(model, x), x @ codes * steps)  # no sum needs more than 24 bits
        noisy = x + random.random(x.shape)
        np.testing.assert_array_equal(run(model, noisy, threads=3), run(model, noisy))
    assert set(formats) == {Format.BYTES}


def test_an_empty_batch(formats):
    assert run(product(np.ones((16, 8), "int8")), np.ones((0, 3, 16))).shape == (0, 3, 8)
    assert formats


@pytest.mark.parametrize("format", ["pdmodel", "json"])
def test_what_quantize_writes_runs_on_these_tiles(formats, format):
    outcome = quantize_program(perceptron(), sequences(48), Reading(), 0.1, False, 1, False)
    small = modelio.convert(outcome.program, format)
    formats.clear()
    x = sequences(8, seed=1)
    want = perceptron_in_numpy(x)
    assert np.sqrt(np.mean(np.square(run(small, x) - want))) < 0.03 * want.std()
    assert formats == [Format.BYTE_QUADS] * 3
