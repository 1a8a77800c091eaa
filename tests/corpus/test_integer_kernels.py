import json
from pathlib import Path

import modelio
from tests.helpers.cases import Case
from tests.helpers.support import suite


def test_without_our_kernels_a_quantised_model_runs_on_onnx_runtimes_integer_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELIO_KERNELS", "off")
    case = Case(suite("zoo") / "v2/mobilenet_v1_qat", suite("zoo"))
    predictor = modelio.Predictor(case.model, "cpu")
    runner = predictor._new_runner(predictor._default, str(tmp_path / "profile"))
    runner.run(next(case.samples())[0])
    (session,) = runner.sessions.values()
    kernels = {event["args"].get("op_name") for event in json.loads(Path(session.native.end_profiling()).read_text())}
    assert {"QLinearConv", "MatMulIntegerToFloat"} <= kernels and not {"Conv", "FusedConv", "MatMul"} & kernels
