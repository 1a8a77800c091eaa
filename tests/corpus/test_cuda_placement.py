"""Where ONNX Runtime puts each node under CUDA. The libraries are stand-ins, so nothing is computed."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from modelio.infer.ort import cuda
from tests.helpers.cases import DATA
from tests.helpers.support import ROOT, suite

DETECTION_POST_PROCESSING = ("nms", "generate_proposals", "distribute_fpn_proposals", "collect_fpn_proposals")


@pytest.fixture(scope="module")
def placed(tmp_path_factory):
    if sys.platform != "linux" or cuda.build_problem() or not (shutil.which("gcc") and shutil.which("nm")):
        pytest.skip("needs Linux, onnxruntime-gpu, gcc and nm")
    stand_ins = tmp_path_factory.mktemp("cuda")
    subprocess.run([sys.executable, ROOT / "tools/cuda_stand_ins.py", stand_ins], check=True)

    def read(source):
        command = [sys.executable, "-m", "tools.cuda_placement", source]
        environment = {**os.environ, "LD_LIBRARY_PATH": str(stand_ins)}
        output = subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True, text=True).stdout
        return [json.loads(line) for line in output.splitlines()]

    return read


@pytest.mark.parametrize(("name", "count"), [("core", 14), ("zoo", 76)])
def test_whole_models_keep_tensor_work_on_the_gpu(placed, name, count):
    cases = placed(suite(name))
    stray = [(case["case"], *node) for case in cases for node in case["on_cpu"]]
    assert len(cases) >= count
    assert [node for node in stray if not any(op in node[1] for op in DETECTION_POST_PROCESSING)] == []


def test_most_op_cases_place_wholly_on_the_gpu(placed):
    cases = [case for case in placed(DATA / "ops/base.tar.xz") if case["float32"] and case["on_cpu"] is not None]
    whole = sum(not case["on_cpu"] for case in cases)
    print(f"{whole} of {len(cases)}")
    assert whole >= 0.9 * len(cases) > 0
