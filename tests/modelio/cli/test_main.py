import errno
import json
import subprocess
import sys
import warnings

import pytest
from click.shell_completion import BashComplete
from click.testing import CliRunner

import modelio
from modelio.cli import load, main
from modelio.cli.shared.output import echo_json, format_size, safe
from tests.helpers.models import cli, report


def completions(*words):
    return [item.value for item in BashComplete(main, {}, "modelio", "").get_completions(list(words[:-1]), words[-1])]


def test_completion_offers_verbs_and_options():
    assert completions("s") == ["save", "split"]
    assert completions("load", "--va") == ["--vars", "--var"]


def test_wrong_usage_has_status_2():
    assert "Did you mean 'load'" in cli("laod", status=2).stderr
    assert "--var" in cli("load", "m", "-o", "x.npy", status=2).stderr


@pytest.mark.parametrize(
    "error, text",
    [
        (modelio.ModelioError("bad \x1b[2J name"), "Error: bad \\x1b[2J name\n"),
        (PermissionError(errno.EACCES, "Permission denied", "m.json"), "Error: m.json: Permission denied.\n"),
        (KeyboardInterrupt(), "Error: Interrupted.\n"),
        (ZeroDivisionError("oops"), "Error: ZeroDivisionError: oops\nThis is a fault in modelio."),
    ],
)
def test_errors_and_warnings_are_a_few_plain_lines(error, text, monkeypatch):
    def fail(_):
        warnings.warn("careful", modelio.ModelioWarning, stacklevel=1)
        raise error

    monkeypatch.delenv("MODELIO_DEBUG", raising=False)
    monkeypatch.setattr(load, "is_checkpoint", fail)
    result = CliRunner().invoke(main, ["load", "m"], catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith(f"Warning: careful\n{text}")


def test_load_imports_no_engine_and_is_quiet_when_its_reader_leaves():
    command = [sys.executable, "-X", "importtime", "-m", "modelio", "load", report("json").model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        lines = process.stderr.read().splitlines()
    assert all(line.startswith("import time:") for line in lines), lines[-3:]
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "modelio.converters.onnx.lowering.support" in imported and not imported & {"onnx", "onnxruntime"}


def test_formatting(capsys):
    assert safe("模型\n\u202e") == "模型\\n\\u202e"
    assert [format_size(size) for size in (999, 1500, 4 * 10**12)] == ["999 B", "1.5 kB", "4000.0 GB"]
    echo_json({"a": (float("nan"), 1.5)})
    assert json.loads(capsys.readouterr().out) == {"a": ["nan", 1.5]}
