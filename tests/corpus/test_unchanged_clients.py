"""Real programs under `modelio exec`, with no Paddle. Each test runs where its client is installed.

pip install 'paddleocr==3.7.*'; or, in another environment:
pip install 'paddleocr==2.10.*' 'setuptools<80' && pip install --no-deps --no-build-isolation lac==2.1.2
"""

import json
import subprocess
import sys
from importlib import metadata

import onnx
import pytest

from tests.helpers.clients import PROGRAMS, lay_out, offline_environment
from tests.helpers.support import ROOT, suite

PAGE = str(ROOT / "tests/data/ocr_page.png")
# What the same clients give on Paddle 3.3.1, and LAC on 1.8.5. The page's last line is upside down.
UPRIGHT_LINES = ["Invoice No.20417", "Total due: $1,284.50", "The quick brown fox jumps"]
WORDS = ["百度", "是", "一家", "高科技", "公司"]


def needs(name, release):
    found = next(metadata.distributions(name=name), None)
    return pytest.mark.skipif(not found or not found.version.startswith(release), reason=f"needs {name} {release}")


@pytest.fixture
def models(tmp_path):
    lay_out(suite("core"), tmp_path)
    return tmp_path


def under_exec(folder, *command):
    environment = offline_environment(folder)
    command = [sys.executable, "-m", "modelio", "exec", *command]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def read(folder, client, source):
    script = f"import json\noptions = {{}}\n{PROGRAMS[client]}\nprint(json.dumps(read({source!a})))"
    return json.loads(under_exec(folder, sys.executable, "-c", script).splitlines()[-1])


@needs("paddleocr", "3.")
def test_the_paddleocr_command_reads_a_page(models):
    options = """
        --text_detection_model_name PP-OCRv4_mobile_det --text_detection_model_dir v3/det
        --text_recognition_model_name PP-OCRv4_mobile_rec --text_recognition_model_dir v3/rec
        --use_doc_orientation_classify False --use_doc_unwarping False --use_textline_orientation False
    """
    output = under_exec(models, "sh", "-c", 'paddleocr "$@" 2>&1', "sh", "ocr", "-i", PAGE, *options.split())
    assert f"'rec_texts': {[*UPRIGHT_LINES, 'mon']}" in output


@needs("paddlex", "3.")
def test_paddlex_converts_to_onnx(models):
    under_exec(models, "paddlex", "--paddle2onnx", "--paddle_model_dir", "v3/det", "--onnx_model_dir", "onnx")
    assert onnx.load(models / "onnx/inference.onnx").producer_name == "modelio"


@needs("paddleocr", "2.")
def test_paddleocr_2_reads_a_page(models):
    assert read(models, "paddleocr2", PAGE) == [*UPRIGHT_LINES, "Upsidedownline"]


@needs("lac", "2.")
def test_lac_segments_a_sentence(tmp_path):
    assert read(tmp_path, "lac", "".join(WORDS)) == WORDS
