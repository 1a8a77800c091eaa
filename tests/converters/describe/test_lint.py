import numpy as np
import pytest

import modelio
from tests.helpers import training
from tests.helpers.build import legacy_program

X = {"x": ((-1, 2), "float32")}


def load(folder):
    return modelio.load(next(path for path in folder.glob("before.*") if path.suffix in (".json", ".pdmodel")))


def found(program):
    return [(finding.kind, finding.severity) for finding in modelio.check(program).findings]


@pytest.mark.parametrize(
    "folder", training.runs("training.tar.xz") + training.runs("training_runs.tar.xz"), ids=training.label_of
)
def test_only_the_faulty_recorded_program_has_findings(folder):
    assert found(load(folder)) == [("updated-twice", "error")] * 2 * ("twice" in folder.parent.name)


@pytest.mark.parametrize("version", ["1.8.5", "2.6.2", "3.3.1"])
def test_a_parameter_without_an_update(version):
    program = load(next(f for f in training.runs("training.tar.xz") if f.match(f"adam_lr_change/{version}")))
    (program.ir.block if version == "3.3.1" else program.ir.blocks[0]).ops.pop()
    assert found(program) == [("no-gradient", "warning")]


def test_a_read_before_the_write():
    ops = [("relu", {"X": "late"}, {"Out": "y"}, {}), ("relu", {"X": "x"}, {"Out": "late"}, {})]
    (finding,) = modelio.check(legacy_program(ops, X, ["y"])).findings
    assert finding.kind == "read-before-write" and "'late'" in finding.message


@pytest.mark.parametrize("is_test", [False, True])
def test_training_mode_in_an_inference_model(is_test):
    ops = [("dropout", {"X": "x"}, {"Out": "y", "Mask": "mask"}, {"is_test": is_test, "dropout_prob": 0.5})]
    assert found(legacy_program(ops, X, ["y"])) == [("training-mode", "error")] * (not is_test)


@pytest.mark.parametrize(
    ("name", "value", "severity"), [("w", np.nan, "error"), ("w", -np.inf, "error"), ("mask", -np.inf, "warning")]
)
def test_weights_that_are_not_finite(name, value, severity):
    ops = [("elementwise_add", {"X": "x", "Y": name}, {"Out": "y"}, {})]
    program = legacy_program(ops, X, ["y"], {name: np.array([1, value], "float32")})
    assert found(program) == [("non-finite-weight", severity)]
