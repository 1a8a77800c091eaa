"""Files as other releases and tools write them, against what their writer computed.

tests/data/wild.tar.xz holds `deployed_*` from tools/record_deployed_models.py, `*_derivative_*` from the op table of
that name, and op cases that were recorded with 3.0.0b2 (`beta_*`), with 3.0.0 (`first_*`), and with 3.3.1 under
FLAGS_enable_pir_api=0 (`written_by_3_*`). between_releases.tar.xz holds op cases recorded with 3.1.0 and 3.2.0.
"""

import numpy as np
import pytest

import modelio
from modelio.converters.retarget.convert import convert_for
from modelio.converters.retarget.releases import release_named
from modelio.model.desc import Attr, AttrType
from modelio.signatures import first_pir_signature
from tests.helpers.build import legacy_program
from tests.helpers.cases import DATA, case, cases_in
from tests.helpers.models import cli

WILD = {each.name: each for name in ("wild", "between_releases") for each in cases_in(DATA / f"{name}.tar.xz")}


def runner(model):
    return modelio.Predictor(model, device="cpu", threads=1).run


@pytest.mark.parametrize("name", WILD)
def test_a_file_gives_what_its_writer_gave(name):
    WILD[name].verify(runner(WILD[name].model))


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("v2/deployed_ptq_fake_262", "json"),
        ("v2/deployed_weights_int8_262", "json"),
        ("v2/second_derivative_layers", "json"),
        ("v3/second_derivative_quotient", "pdmodel"),
        ("v3/beta_getitem_negative_step", "pdmodel"),
    ],
)
def test_it_keeps_that_meaning_in_another_generation(name, format):
    WILD[name].verify(runner(modelio.convert(WILD[name].model, format)))


@pytest.mark.parametrize(
    ("version", "expected"), [(2_006_002, [1, 3]), (3_000_000, [1, 3]), (3_001_000, [0, 2]), (3_003_001, [0, 2])]
)
def test_the_version_of_a_pdmodel_says_how_halves_round(version, expected):
    program = legacy_program([("round", {"X": "x"}, {"Out": "y"}, {})], {"x": ([2], "float32")}, ["y"])
    program.ir.version = version
    np.testing.assert_array_equal(program(np.float32([0.5, 2.5])), expected)


def test_a_development_build_is_told_by_any_op_that_1x_lacks():
    inputs = {f"x{n}": ([1], "int64") for n in range(300)}
    program = legacy_program([("tile", {"X": "x0"}, {"Out": "y"}, {"repeat_times": [1]})], inputs, ["y"])
    program.ir.version, program.format = 0, "fluid"
    assert program.generation == 2
    program.ir.top_ops()[300].type = "expand"
    assert program.generation == 1


def test_weights_whose_scales_were_saved_as_integers_are_refused():
    program = modelio.load(WILD["v2/deployed_weights_int8_262"].model)
    conv = next(op for op in program.ir.walk() if op.type == "conv2d")
    conv.attrs[f"{conv.inputs['Filter'][0]}_quant_scale"] = Attr(AttrType.INTS, [0, 0, 0, 0])
    with pytest.raises(modelio.UnsupportedError, match="saved as whole numbers"):
        runner(program)


@pytest.mark.parametrize("name", ["v3/round_float64", "v3/equal_nearly", "v3/cast_float16", "v3/nansum_nans"])
def test_a_model_for_3_0_holds_only_ops_that_it_has_and_computes_alike(name):
    converted = convert_for(case(name).model, release_named("3.0"))
    assert converted.ir.version == 1
    for op in converted.ir.walk():
        if op.name.startswith("pd_op."):
            assert first_pir_signature(op.type), op.name
            assert op.type not in ("round", "equal") or "float" not in op.operands[0].type.dtype
    case(name).verify(runner(converted))


@pytest.mark.parametrize(
    ("version", "release"), [("3.0", "3.0"), ("3", "3.0"), ("3.2.1", "3.0"), ("3.3.1", "3.3"), ("2.6.2", "2.6")]
)
def test_a_version_names_the_latest_release_that_it_can_stand_in_for(version, release):
    assert release_named(version).version == release


def test_for_paddle_checks_the_version_and_the_format(tmp_path):
    model = case("v3/round_float64").model
    cli("save", model, tmp_path / "m.json", "--for-paddle", "3.0")
    assert modelio.load(tmp_path / "m.json").ir.version == 1
    assert "a .pdmodel file" in cli("save", model, tmp_path / "n.json", "--for-paddle", "2.6", status=1).stderr
    assert "Choose 1.8" in cli("save", model, tmp_path / "n.pdmodel", "--for-paddle", "2.3", status=1).stderr
