import json
import os
import subprocess
import sys

import pytest

from tests.helpers.support import ROOT


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_every_result_is_that_of_one_saved_model():
    command = [sys.executable, "-m", "tests.helpers.stress", "--seconds", "3"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr[-3000:]
    assert {"saves", "loads", "starts", "runs", "forks"} <= set(json.loads(result.stdout))
