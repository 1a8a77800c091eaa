"""Each test starts a process, since the stand-in stays for as long as one lives."""

import json
import os
import signal
import subprocess
import sys

import onnx
import pytest

from tests.helpers.models import cli
from tests.helpers.support import ROOT

DIGITS = ROOT / "examples" / "digits"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs sh")


def python(*arguments, **named):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, **{"cwd": ROOT, "capture_output": True, "text": True} | named)


def under_exec(*command, path=(), **named):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT]))}
    return python("-m", "modelio", "exec", *command, env=environment, **named)


IN_PROCESS = """
import abc, importlib.metadata, importlib.util, inspect, pickle, sys, typing
import numpy as np, onnx, pytest, modelio

modelio.stand_in()
assert importlib.util.find_spec("paddle") and "paddle" not in sys.modules
import paddle, paddle.nn.functional as F, paddle.distributed as dist, paddle2onnx
from paddle.fluid.core import AnalysisConfig
from paddle.io import Dataset
modelio.stand_in()

assert paddle.inference.Config is AnalysisConfig is modelio.inference.Config
assert dist.get_rank() == 0 and not paddle.is_compiled_with_rocm()
assert (paddle.get_device() != "cpu") == paddle.is_compiled_with_cuda() == (paddle.device.cuda.device_count() > 0)
assert paddle.utils.try_import("json").__name__ == "json"

class Pictures(Dataset, abc.ABC):
    @paddle.no_grad()
    def first(self, x: typing.Optional[paddle.Tensor], y: paddle.Tensor | None): ...

assert not isinstance(np.ones(1), paddle.Tensor) and not hasattr(Pictures, "second") and inspect.stack()
for use, name in [
    (Pictures, "paddle.io.Dataset"),
    (F.relu, "paddle.nn.functional.relu"),
    (paddle.optimizer.lr.StepDecay, "paddle.optimizer.lr.StepDecay"),
    (paddle.inference.convert_to_mixed_precision, "paddle.inference.convert_to_mixed_precision"),
    (lambda: paddle.fluid.Executor(paddle.fluid.CPUPlace()).run(), "Executor.run"),
]:
    with pytest.raises(modelio.UnsupportedError, match=f"{name} is not available"):
        use()

assert importlib.metadata.version("paddle2onnx") == paddle2onnx.__version__
files = "examples/digits/model.json", "examples/digits/model.pdiparams"
assert onnx.load_from_string(paddle2onnx.export(*files, opset_version=16)).opset_import[0].version == 16
with pytest.warns(modelio.ModelioWarning, match="Wrote opset"):
    paddle2onnx.export(*files, sys.argv[1])
"""


def test_in_process(tmp_path):
    done = python("-c", IN_PROCESS, tmp_path / "m.onnx")
    assert done.returncode == 0, done.stderr
    onnx.checker.check_model(tmp_path / "m.onnx")


def test_it_is_too_late_once_paddle_is_imported():
    done = python("-c", "import sys, modelio; sys.modules['paddle'] = sys; modelio.stand_in()")
    assert "paddle is already imported" in done.stderr


GRANDCHILD = """
import sys, json, paddle, numpy as np
predictor = paddle.inference.create_predictor(paddle.inference.Config("examples/digits"))
print(json.dumps([predictor.run([np.ones((1, 1, 8, 8), "f")])[0].shape, sys.argv[1:], sys.customized, input()]))
sys.exit(7)
"""


@posix
def test_exec_reaches_a_grandchild_and_hands_everything_through(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = True")
    (tmp_path / "paddle.py").write_text("raise SystemExit('the real one')")
    arguments = ["--help", "-i", "a b", "--", "$HOME"]
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", GRANDCHILD, *arguments]
    done = under_exec(*command, path=[tmp_path], input="typed\n")
    assert (done.returncode, json.loads(done.stdout)) == (7, [[1, 10], arguments, True, "typed"]), done.stderr


@posix
def test_signals_keep_their_meaning():
    assert under_exec("sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


@posix
def test_the_paddle2onnx_command(tmp_path):
    (tmp_path / "m.onnx").write_text("an earlier export")
    done = under_exec("paddle2onnx", "--model_dir", DIGITS, "--save_file", tmp_path / "m.onnx", "--opset_version", "14")
    assert done.returncode == 0, done.stderr
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == 14


def test_a_python_without_modelio_says_so(tmp_path):
    (tmp_path / "modelio.py").write_text("raise ImportError")
    done = under_exec(sys.executable, "-c", "print('started'); import paddle", path=[tmp_path])
    assert done.stdout == "started\n" and "paddle needs modelio. Install it for" in done.stderr


def test_a_command_that_does_not_exist():
    assert "modelio exec python absent.py" in cli("exec", "absent.py", status=1).stderr
    cli("exec", status=2)
