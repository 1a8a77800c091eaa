import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import modelio
from modelio.converters.describe.view import page_of
from modelio.converters.describe.view.contents import contents_of
from modelio.converters.describe.view.folding import MAX_CHILDREN
from modelio.converters.describe.view.shell import quoted
from tests.helpers.build import legacy_program
from tests.helpers.models import FORMATS, cli, model_copy, training_copy
from tests.helpers.support import ROOT

DIGITS = ROOT / "examples" / "digits"
HOSTILE = [
    "</script><script>document.title='run'</script>",
    "<img src=x onerror=\"document.title='run'\">",
    "<!--<script>",
    "--force $(touch run) `touch run` @SCRIPT@ \\1",
    "__proto__",
    "名前\u2028\u202e\x1b[31m",
]
BROWSER_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
).split() + ["--host-resolver-rules=MAP * ~NOTFOUND"]


def residual(blocks, name="block_{}".format):
    """Five ops a block: two weights, a skip connection, and an input that every block reads."""
    ops, weights, last = [], {}, "x"
    for block in map(name, range(blocks)):
        a, b, c, d = (f"{block}.{step}" for step in "abcd")
        weights |= {f"{block}.w_0": np.eye(2, dtype="float32"), f"{block}.b_0": np.ones(2, "float32")}
        ops += [
            ("matmul_v2", {"X": last, "Y": f"{block}.w_0"}, {"Out": a}, {}),
            ("elementwise_add", {"X": a, "Y": f"{block}.b_0"}, {"Out": b}, {}),
            ("relu", {"X": b}, {"Out": c}, {"note": block}),
            ("elementwise_mul", {"X": c, "Y": "mask"}, {"Out": d}, {}),
            ("elementwise_add", {"X": d, "Y": last}, {"Out": block}, {}),
        ]
        last = block
    return legacy_program(ops, dict.fromkeys(["x", "mask"], ((-1, 2), "float32")), [last], weights)


def leaves(children):
    assert len(children) <= MAX_CHILDREN + 3  # the top level also has the inputs and the output
    return [n for child in children for n in ([child] if isinstance(child, int) else leaves(child["children"]))]


def data_in(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


def test_five_thousand_ops_fold_into_small_groups_with_each_op_once():
    data = contents_of(residual(1000), "")
    assert leaves(data["tree"]) == list(range(5003))


def branching():
    ops = [("relu", {"X": "x"}, {"Out": "a"}, {}), ("tanh", {"X": "x"}, {"Out": "b"}, {})]
    ops += [("exp", {"X": "a"}, {"Out": "c"}, {}), ("sum", {"X": ["a", "b", "c"]}, {"Out": "y"}, {})]
    return legacy_program(ops, {"x": ((-1, 2), "float32")}, ["y"])


@pytest.mark.parametrize("name", [*FORMATS, "hostile", "branching"])
def test_each_split_command_makes_the_cut_that_the_page_shows(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    if name in FORMATS:
        model = model_copy(name, tmp_path / "my model")
    else:
        model = tmp_path / "m.pdmodel"
        modelio.save(residual(2, HOSTILE[3::2].__getitem__) if name == "hostile" else branching(), model)
    cli("view", model, "-o", "page.html")
    data = data_in(tmp_path / "page.html")
    assert len(data["cuts"]) >= 3
    for cut in data["cuts"]:
        assert cut["command"].isprintable()
        cli(*shlex.split(cut["command"])[1:], "--force")
        assert not list(tmp_path.glob("parts/part_2*"))
        first = modelio.load(tmp_path / "parts" / "part_0")
        crossing = sorted(data["tensors"][number]["name"] for number in cut["crossing"])
        assert sorted(spec.name.removesuffix(".part0") for spec in first.outputs) == crossing
        assert sum(array.nbytes for array in first.params.values()) == cut["before"]


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("view", DIGITS).stdout == "digits.html\n"
    assert "--force" in cli("view", DIGITS, status=1).stderr
    cli("view", DIGITS, "-o", "model.json", status=2)
    shutil.copy(DIGITS / "model.json", tmp_path)
    cli("view", "model.json")  # with no weights
    assert data_in(tmp_path / "model.html")["weights"]["values"] == 16 * (4 + 10) + 24 * 145 + 10 * 385
    cli("view", training_copy("adam_lr_change/2.6.2", tmp_path / "training"))
    assert "adam" in {node["type"] for node in data_in(tmp_path / "before.html")["nodes"]}


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("typed", "offered"), [("vi", "view"), ("batch m --ba", "--batch-size"), ("batch m --format p", "parquet")]
)
def test_completion_in_bash(tmp_path, typed, offered):
    (tmp_path / "modelio").write_text(f"#!{sys.executable}\nfrom modelio.cli import main\nmain()\n")
    (tmp_path / "modelio").chmod(0o755)
    script = f"""eval "$(_MODELIO_COMPLETE=bash_source modelio)"
        COMP_WORDS=(modelio {typed}); COMP_CWORD={len(typed.split())}; _modelio_completion modelio; echo $COMPREPLY"""
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    assert (
        subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True).stdout.strip()
        == offered
    )


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a model's page. The test fails if the page logs an error or asks for anything but itself."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("page.html") or faults.append(request.url))

    def open_page(program, title="model"):
        (tmp_path / "page.html").write_text(page_of(program, title, "modelio split m"), encoding="utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    page.close()
    assert not faults


def find(page, text):
    page.fill("#search", text)
    page.press("#search", "Enter")


def test_a_real_model_in_a_browser(opened):
    page = opened(modelio.load(DIGITS))
    assert "7,554 parameters" in page.inner_text("#summary") and page.locator(".box", has_text="matmul").count() == 0
    page.locator(".box", has_text="Linear").click()
    page.locator(".box", has_text="matmul").click()
    assert re.search(r"linear_0\.w_0\s+float32 \[384, 10\] · 15\.4 kB", page.inner_text("#panel"))
    find(page, "CONV2D_1.W_0")
    assert "[?, 24, 8, 8]" in page.text_content(".box.chosen")
    page.click("#show-cuts")
    page.locator("button.row", has_text="pool2d_31").click()
    assert page.inner_text("pre") == "modelio split m --at pool2d_31 -o parts"


def test_names_stay_text(opened):
    page = opened(residual(len(HOSTILE), HOSTILE.__getitem__), HOSTILE[0])
    page.click("#unfold")
    for name in HOSTILE[:-1]:
        find(page, f"{name}.c")
        assert f"{name}.c" in page.inner_text("#panel")
    find(page, "名前")
    assert "\\u{202e}\\u{1b}[31m" in page.inner_text("#panel")
    assert page.title() == HOSTILE[0] and page.locator("img").count() == 0 and page.locator("script").count() == 2


def test_five_thousand_ops_in_a_browser(opened):
    page = opened(residual(1000))
    assert page.locator(".box").count() < 40
    find(page, "block_777.c")
    box = page.locator(".box.chosen").bounding_box()
    assert 0 < box["y"] < page.viewport_size["height"] and page.locator(".box").count() < 120
    page.click("#unfold")
    assert page.locator(".box.op").count() == 5000


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", [*HOSTILE, "a\nb'\\!\x9b", os.fsdecode(b"\xca\xfd")])
def test_commands_hold_no_control_character_and_give_the_name_back(name):
    assert quoted(name).isprintable()
    assert subprocess.run(["bash", "-c", f"printf %s {quoted(name)}"], capture_output=True).stdout == os.fsencode(name)
