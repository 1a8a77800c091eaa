"""hf:// addresses, against a stand-in for the Hub on the loopback address."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

import modelio
from tests.helpers.support import ROOT

DIGITS = {name: (ROOT / "examples/digits" / name).read_bytes() for name in ("model.json", "model.pdiparams")}
YML = b"PostProcess: {Topk: {label_list: [a, b, c, d, e, f, g, seven, i, j]}}"
COMMITS = {
    "1" * 40: DIGITS | {"inference.yml": YML, "model.onnx": b"not wanted"},
    "2" * 40: {f"{folder}/{name}": data for folder in ("small", "large") for name, data in DIGITS.items()},
}
REVISIONS = dict(zip(["main", "v2"], COMMITS)) | {commit: commit for commit in COMMITS}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        match = re.fullmatch(r"(?:/api/models)?/me/digits(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        if match is None:
            return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if (commit := REVISIONS.get(match[2] or "main")) is None:
            return self.answer(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        files = COMMITS[commit]
        tags = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if match[1] == "resolve":
            self.server.asked.append(match[3])
            return self.answer(200, files[match[3]], {"X-Repo-Commit": commit, "ETag": f'"{tags[match[3]]}"'})
        tree = [{"type": "file", "path": name, "size": len(data), "oid": tags[name]} for name, data in files.items()]
        info = {"id": "me/digits", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return self.answer(200, json.dumps(tree if match[1] == "tree" else info).encode(), {})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    """`hub.python` starts a new process, since huggingface_hub reads its endpoint when it is imported."""
    pytest.importorskip("huggingface_hub")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    clean = {key: value for key, value in os.environ.items() if not re.match(r"HF_|HUGGING|\w+_PROXY$", key.upper())}
    settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}

    def python(*arguments, **more):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, cwd=ROOT, env=clean | settings | more, capture_output=True, text=True, timeout=120
        )

    server.python, server.asked = python, []
    yield server
    server.shutdown()
    server.server_close()


def test_run_with_labels_and_then_offline(hub):
    command = ["-m", "modelio", "run", "hf://me/digits", "-i", "examples/digits/seven.png", "--device", "cpu"]
    result = hub.python(*command)
    assert "labels seven" in result.stdout, result.stderr
    assert "model.onnx" not in hub.asked
    hub.asked.clear()
    assert "labels seven" in hub.python(*command, HF_HUB_OFFLINE="1").stdout and not hub.asked


VERBS = """
import sys
from click.testing import CliRunner
from modelio.cli import main
for line in sys.argv[1:]:
    result = CliRunner().invoke(main, line.split("|"))
    assert result.exit_code == 0, (line, result.output)
"""


def test_other_verbs_take_an_address(hub, tmp_path):
    lines = [
        "load|hf://me/digits",
        "diff|hf://me/digits|hf://me/digits@v2/large",
        f"save|hf://me/digits|{tmp_path / 'copy.json'}",
        f"split|hf://me/digits|--parts|2|-o|{tmp_path / 'parts'}",
        f"export|--model_dir|hf://me/digits|--model_filename|model.json|-pf|model.pdiparams|-s|{tmp_path / 'm.onnx'}",
    ]
    result = hub.python("-c", VERBS, *lines)
    assert result.returncode == 0, result.stderr


SCRIPT = """
import pathlib, sys, modelio
for address in sys.argv[1:]:
    try:
        print(modelio.load(pathlib.Path(address)).inputs[0].name, modelio.load(address).path.parent.name)
    except modelio.ModelioError as error:
        print(error)
"""


def test_revisions_folders_files_and_mistakes(hub):
    expected = {
        "hf://me/digits@v2/small/model.json": "image small",
        "hf://me/digits@v2/small/model": "image small",
        "hf://me/digits@v2/small/": "image small",
        "hf://me/digits@v2/tiny": "has nothing at 'tiny'",
        "hf://me/digits@v3": "no such revision",
        "hf://me/other": "no such repository",
        "hf://me/digits/../..": "not a Hugging Face address",
        "hf://digits": "not a Hugging Face address",
    }
    result = hub.python("-c", SCRIPT, *expected)
    assert result.returncode == 0, result.stderr
    for line, part in zip(result.stdout.splitlines(), expected.values(), strict=True):
        assert part in line
    assert not any(name.startswith("large") for name in hub.asked)


def test_the_extra_is_named_and_nothing_is_written_there(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(modelio.ModelioError, match="`hub` extra"):
        modelio.load("hf://me/digits")
    with pytest.raises(modelio.ModelioError, match="only be read"):
        modelio.save(ROOT / "examples/digits", "hf://me/digits")
