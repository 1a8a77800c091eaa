"""A damaged model is refused, and a fault in a rule is reported as ours."""

import dataclasses

import numpy as np
import pytest
from click.testing import CliRunner

import modelio
from modelio.cli import main
from modelio.converters.canonical.ir import Block, Canonical, Origin, Value
from modelio.converters.normalize.upgrade.legacy_op import make_op
from modelio.converters.onnx.gradients import overrides
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.lowering import control_flow
from modelio.converters.onnx.lowering.lower import lower
from modelio.converters.onnx.lowering.rules import all_rules, rule
from modelio.errors import InternalError, UnsupportedError
from tests.helpers.support import ROOT

DIGITS = ROOT / "examples/digits"
TYPOS = {
    "AttributeError": lambda x: x.dtpye,
    "TypeError": lambda x: g.maximum(x),
    "NameError": lambda x: rleu(x),  # noqa: F821
    "IndexError": lambda x: [x][1],
    "KeyError": lambda x: {}["Relu"],
}


@pytest.fixture(params=TYPOS)
def typo(request, monkeypatch):
    monkeypatch.setitem(all_rules(), "relu", dataclasses.replace(all_rules()["relu"], function=TYPOS[request.param]))
    return request.param


def test_a_typo_in_a_rule_is_ours(typo):
    with pytest.raises(InternalError, match=f"The rule for op 'relu'.*{typo}") as raised:
        modelio.Predictor(DIGITS, "cpu")
    assert not isinstance(raised.value, modelio.ModelioError)


@pytest.mark.parametrize(
    "arguments",
    [
        ["export", "-o", "m.onnx"],
        ["split", "--parts", "2", "-o", "parts"],
        ["save", "fixed.json", "--shape", "image=2,1,8,8"],
        ["save", "old.pdmodel"],
    ],
    ids=" ".join,
)
def test_no_verb_takes_a_typo_as_a_cue_to_fall_back(typo, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MODELIO_DEBUG", raising=False)
    result = CliRunner().invoke(main, [arguments[0], str(DIGITS), *arguments[1:]])
    assert result.exit_code == 1 and "fault in modelio" in result.stderr
    assert not list(tmp_path.iterdir())


X = Value("x", "float32", (2, 3))


@pytest.mark.parametrize(
    ("op_type", "arguments", "cause"),
    [
        ("softmax", {"x": X, "axis": "last"}, "axis='last' is malformed: it must be of type int"),
        ("softmax", {"x": X, "axis": 0.5}, "axis=0.5 is malformed"),
        ("softmax", {"x": X, "axis": None}, "axis=None is malformed"),
        ("transpose", {"x": X, "perm": 1}, r"perm=1 is malformed: it must be of type list\[int\]"),
        ("transpose", {"x": X, "perm": [[1], [0]]}, "is malformed"),
        ("softmax", {"x": X, "axis": 2}, "axis 2 is out of range"),
        ("pixel_unshuffle", {"x": X, "downscale_factor": 2}, "has 2 axes, where it needs 4"),
        ("channel_shuffle", {"x": X, "groups": 0}, "groups=0 is not positive"),
        ("roll", {"x": X, "shifts": [1], "axis": [0, 1]}, "one length, but have 2, 1 entries"),
        ("relu", {}, "operand 'x' is missing"),
        ("relu", {"x": [X, X]}, "must be one tensor"),
        ("stack", {"x": X}, "must be a list of tensors"),
        ("frobenius_norm", {"x": X, "axis": [0], "keep_dim": "yes", "reduce_all": False}, "keep_dim='yes'"),
    ],
)
def test_a_malformed_op_is_found_by_its_signature(op_type, arguments, cause):
    op = make_op(op_type, arguments, {"out": Value("y")}, Origin(op_type, "y"))
    with pytest.raises(UnsupportedError, match=cause):
        lower(Canonical(Block([X], [op], op.results()), ["y"], {}, 3))


def test_a_rule_must_say_what_becomes_of_lod():
    with pytest.raises(TypeError, match="lod"):
        rule("new_op")


def test_an_op_has_one_rule():
    all_rules()
    with pytest.raises(InternalError, match="'relu' has more than one rule"):
        rule("relu", lod="keeps")(np.abs)


def test_what_a_rule_says_of_lod_names_its_own_arguments():
    for name, each in all_rules().items():
        named = [getattr(each.lod, field, "") for field in ("source", "unless_along")]
        named += [*getattr(each.lod, "sources", ()), *(getattr(each.lod, "neutral_start", None) or ())[:1]]
        if each.needs:
            named += [*each.needs.operands.split(), each.needs.unless_given]
        assert set(named) - {""} <= each.parameters.keys(), name


def test_a_rule_that_draws_must_be_marked_random(monkeypatch):
    """Every test that lowers an op checks this, through the switch in conftest.py."""
    noisy = dataclasses.replace(all_rules()["relu"], function=lambda x: g.op("RandomUniformLike", x))
    monkeypatch.setitem(all_rules(), "relu", noisy)
    with pytest.raises(InternalError, match="'relu' draws random numbers"):
        modelio.Predictor(DIGITS, "cpu")


def test_every_op_that_a_table_names_has_a_rule():
    named = {*overrides._OVERRIDES, *overrides._BEFORE_3, *control_flow._COPIES}
    assert not named - all_rules().keys()
