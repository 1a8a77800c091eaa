import json
import pickle

import numpy as np

from modelio.converters.dygraph.kinds import KINDS
from modelio.findings import ConversionError, Finding, Report
from tests.helpers.support import ROOT

FINDING = Finding("kind", "error", "bad", "net.py", 7, "x = '\x1b[2J'", "harm", "remedy", {"x": np.array([np.nan])})


def test_a_finding_reads_as_a_compiler_message():
    assert str(FINDING).splitlines() == [
        "net.py:7: error: bad [kind]",
        "    7 | x = '\\x1b[2J'",
        "      = consequence: harm",
        "      = input: x = float64[1] [nan]",
        "      = fix: remedy",
    ]


def test_a_report_is_strict_json():
    data = json.loads(Report([FINDING]).to_json(), parse_constant=lambda name: 1 / 0)
    assert data["ok"] is False and data["findings"][0]["example"]["x"]["values"] == ["nan"]


def test_a_refusal_crosses_processes_with_its_report():
    assert pickle.loads(pickle.dumps(ConversionError(Report([FINDING])))).report.findings == [FINDING]


def test_every_kind_is_documented():
    page = (ROOT / "docs/findings.md").read_text()
    assert [kind for kind in KINDS if f"### {kind}\n" not in page] == []
