import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import modelio
from modelio.cli import main

SOURCE = """
import random, time
print("loading")

def good(x, n):
    return x * n if x.sum() > 0 else x * -n

def bad(x):
    return x + random.random()

def stuck(x):
    time.sleep(60)

def build():
    return good
"""
INPUTS = ["--input", "x:N,4:float32", "--input", "n::int64"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "traced_here.py").write_text(SOURCE)
    yield lambda *arguments: CliRunner().invoke(main, arguments)
    sys.modules.pop("traced_here", None)


def test_trace_writes_a_model_and_keeps_an_old_one(run):
    result = run("trace", "traced_here:build", *INPUTS, "-o", "net.json")
    assert result.exit_code == 0 and "branch coverage 2/2" in result.stdout
    assert modelio.load("net.json")(np.ones((1, 4), "float32"), np.array(3)).tolist() == [[3] * 4]
    assert "--force" in run("trace", "traced_here:build", *INPUTS, "-o", "net.json").stderr


def test_an_example_can_stand_for_the_inputs(run, tmp_path):
    np.savez("in.npz", x=np.ones((2, 4), "float32"), n=np.array(2))
    assert run("trace", "traced_here.py:good", "--example", "in.npz", "-o", "net.onnx").exit_code == 0
    assert (tmp_path / "net.onnx").exists()


def test_a_refusal_writes_nothing(run, tmp_path):
    result = run("trace", "traced_here.py:bad", *INPUTS[:2], "-o", "net.json", "--json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.exit_code, finding["kind"], finding["line"]) == (1, "python-random", 9)
    assert not (tmp_path / "net.json").exists()


def test_the_time_limit_stops_a_run_that_hangs(run):
    result = run("check", "traced_here.py:stuck", *INPUTS[:2], "--time-limit", "1.5", "--json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.exit_code, finding["kind"]) == (1, "time-limit")


def test_a_file_alone_is_not_run(run):
    result = run("check", "traced_here.py")
    assert result.exit_code == 0 and result.stdout.startswith("traced_here.py:9: warning:")
    assert "loading" not in result.output
    assert run("check", "traced_here.py", "--strict").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["traced_here.py:god", *INPUTS], 1, "Did you mean 'good'"),
        (["absent.py:good", *INPUTS], 1, "no file absent.py"),
        (["absent:good", *INPUTS], 1, "No module named"),
        (["traced_here.py:good"], 2, "--input"),
        (["traced_here.py", *INPUTS], 2, "traced_here.py:Net"),
        (["traced_here.py:good", "--input", "x:4.5"], 2, "'4.5' is not a size"),
        (["traced_here.py:good", "--input", "x:4:flt"], 2, "not a tensor dtype"),
    ],
)
def test_mistakes_are_explained(run, arguments, status, message):
    result = run("check", *arguments)
    assert result.exit_code == status and message in result.stderr
