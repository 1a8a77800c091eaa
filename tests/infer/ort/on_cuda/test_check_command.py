"""`modelio check MODEL --device cuda`"""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from modelio.cli.check import command
from tests.helpers.support import ROOT

pytestmark = pytest.mark.usefixtures("computing")
MODEL = str(ROOT / "examples/digits")


def test_devices_that_agree():
    result = CliRunner().invoke(command, [MODEL, "--device", "cuda", "-i", f"{MODEL}/seven.png"])
    assert result.exit_code == 0 and "cuda:0 agrees with the CPU in " in result.stdout


@pytest.mark.usefixtures("log")
def test_the_first_variable_that_differs_is_named(monkeypatch):
    from tools.cuda import hazards

    monkeypatch.setitem(hazards.MODELS, "MaxPool", lambda node, inputs: [node.on_cpu(inputs)[0] * np.float32(1.01)])
    result = CliRunner().invoke(command, [MODEL, "--device", "cuda", "--json"])
    report = json.loads(result.stdout)
    assert result.exit_code == 1 and not report["same"] and report["made_up_inputs"] == ["image"]
    assert report["first_divergence"]["op"] == "pool2d"
