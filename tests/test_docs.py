"""The README and the docs work as written: their `sh` and `python` blocks run, in order, and their links are whole.

Blocks with any other label, or none, are illustrations.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.helpers.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUN_ELSEWHERE = {"training.md"}  # by tests/infer/test_executor.py, beside training programs that Paddle saved
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
NOT_RUN = re.compile(r"\bpip install\b|\bpytest\b|\.ci/run")  # installing, and the test suite itself
OPTIONAL = {"paddle": r"^\s*(import|from) paddle\b", "ray": r"^\s*import ray\b|--ray\b", "pyarrow": r"\.parquet\b"}

# One process a page, so that its Python blocks share their names and a registered op stays out of other tests.
DRIVER = """
import json, subprocess, sys
names = {"__name__": "__main__"}
for language, place, code in json.loads(sys.argv[1]):
    print("running the block at", place, file=sys.stderr, flush=True)
    if language == "sh":
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", code], check=True)
    else:
        with open(place.replace(":", "_") + ".py", "w", encoding="utf-8") as file:  # tracing reads the source
            file.write(code)
        exec(compile(code, file.name, "exec"), names)
"""


def blocks(page):
    text, found = page.read_text(encoding="utf-8"), []
    for match in FENCE.finditer(text):
        indent, language, code = match.groups()
        lines = [line.removeprefix(indent) for line in code.splitlines()]
        if language == "sh":
            lines = [" && ".join(part for part in line.split(" && ") if not NOT_RUN.search(part)) for line in lines]
        if language in ("sh", "python"):
            line = text.count("\n", 0, match.start()) + 1
            found.append((language, f"{page.stem}:{line}", "\n".join(lines) + "\n"))
    return found


def needs(page):
    code = "".join(code for _, _, code in blocks(page))
    return [module for module, sign in OPTIONAL.items() if re.search(sign, code, re.MULTILINE)]


def parameter(page):
    return pytest.param(page, id=page.name, marks=[pytest.mark.paddle] * ("paddle" in needs(page)))


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("page", [parameter(page) for page in PAGES if blocks(page) and page.name not in RUN_ELSEWHERE])
def test_the_examples_run(page, tmp_path):
    for module in needs(page):
        pytest.importorskip(module)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "MODELIO_CACHE": str(tmp_path / ".cache"), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", DRIVER, json.dumps(blocks(page))]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr[-3000:]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    local = [target.partition("#") for target in targets if "://" not in target]
    return [((page.parent / file).resolve() if file else page, anchor) for file, _, anchor in local]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = [link for link in links(page) if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))]
    assert not broken


def test_the_readme_links_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}
