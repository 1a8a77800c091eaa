"""What holds for layers and NumPy functions alike, shown on the latter."""

import dataclasses
import time

import numpy as np
import pytest

import modelio
from modelio.errors import InternalError
from modelio.infer.tracing import engines, schedule

X = [modelio.InputSpec([None, 4], "float32", "x")]


def doubled(x):
    return x * 2


def test_probes_stop_at_their_share_of_the_time_and_the_rest_is_compared(monkeypatch):
    def slow_on_one_row(x):
        while isinstance(x, np.ndarray) and len(x) == 1:
            time.sleep(0.05)
        return x * 2

    monkeypatch.setattr(schedule, "_PROBING_SHARE", 0.001)
    report = modelio.check(slow_on_one_row, X)
    assert report.ok and report.probes >= 1
    assert "time-limit" in [warning.kind for warning in report.warnings]


@pytest.mark.parametrize("limit", [0, -1, float("nan"), "5"])
def test_a_wrong_time_limit_is_refused(limit):
    with pytest.raises(modelio.ModelioError, match="positive number of seconds"):
        modelio.check(doubled, X, time_limit=limit)


@pytest.mark.parametrize("progress", [True, False])
def test_progress_goes_to_standard_error(progress, monkeypatch, capsys):
    monkeypatch.setattr(schedule, "_SILENT_SECONDS", 0)
    monkeypatch.setattr(schedule, "_LOG_INTERVAL", 0)
    modelio.check(doubled, X, progress=progress)
    out, err = capsys.readouterr()
    assert (out, "running the converted model in modelio" in err) == ("", progress)


@pytest.mark.parametrize("fault", [InternalError, TypeError])
def test_a_fault_of_ours_is_no_finding(fault, monkeypatch):
    def broken(*_args, **_kwargs):
        raise fault("a typo in a rule")

    monkeypatch.setattr(engines, "Predictor", broken)
    with pytest.raises(InternalError, match="a typo in a rule"):
        modelio.check(doubled, X)


class Scaler:
    def __init__(self):
        self.gain = 2.0

    def scratch(self, x):
        self.gain = 3.0
        return x * self.gain

    def memory(self, x):
        self.gain += 1
        return x * self.gain


def test_only_an_attribute_that_is_read_before_it_is_written_is_state():
    assert modelio.check(Scaler().scratch, X).findings == []
    (error,) = modelio.check(Scaler().memory, X).findings
    assert (error.kind, error.source) == ("state-mutation", "self.gain += 1")


@dataclasses.dataclass
class Result:
    total: np.ndarray
    product: np.ndarray


def test_a_function_takes_keywords_and_returns_a_dataclass():
    def combine(x, bias=0.5, *, mask):
        return Result(x + bias, x * mask)

    program = modelio.trace(combine, [modelio.InputSpec([1], name="mask"), modelio.InputSpec([1])])
    assert [spec.name for spec in program.outputs] == ["total", "product"]
    assert np.concatenate(program(x=np.float32([2]), mask=np.float32([3]))).tolist() == [2.5, 6]
