"""The syntax rules alone, which need no Paddle."""

import ast

import pytest

import modelio
from tests.helpers.support import ROOT

CASES = ROOT / "tests/infer/tracing/layer_cases"
# Only a run shows these: they turn on types, on modes, or on which code Paddle converts.
NEED_A_RUN = {
    "common.py": {"BranchDtypes", "TrainModeBatchNorm"},
    "further.py": {
        "ShapeInProperty",
        "ShapeInUnconvertedHelper",
        "NoneInOneBranch",
        "StringSetInBranch",
        "TrainModeDropout",
        "IntAccumulator",
    },
}


@pytest.mark.parametrize("name", NEED_A_RUN)
def test_the_rules_find_the_marked_lines_and_leave_safe_layers_alone(name):
    text = (CASES / name).read_text()
    report = modelio.check(CASES / name)
    assert report.ok
    for node in ast.parse(text).body:
        if isinstance(node, ast.ClassDef) and node.name not in NEED_A_RUN[name]:
            lines = dict(enumerate(text.splitlines()[node.lineno : node.end_lineno], node.lineno + 1))
            marked = [(number, line.split()[-1]) for number, line in lines.items() if "# hazard: " in line]
            assert [(item.line, item.kind) for item in report.findings if item.line in lines][:1] == marked


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "模型.PY"
    path.write_bytes("\ufeffdef forward(self, x):\r\n    return x.item()  # 值\r\n".encode())
    (finding,) = modelio.check(path).findings
    assert (finding.line, finding.source) == (2, "return x.item()  # 值")


@pytest.mark.parametrize(
    "content", [b"def f(:", b"\0", b"\xff\xfe", b"def f(x): return " + b"x+" * 50000 + b"x", None], ids=range(5)
)
def test_a_bad_file_is_named(content, tmp_path):
    if content is not None:
        (tmp_path / "bad.py").write_bytes(content)
    with pytest.raises(modelio.ModelioError, match="bad.py"):
        modelio.check(tmp_path / "bad.py")


REAL_CODE = """
class Net:
    def forward(self, x):
        self.inputs = x
        y = self.predict()
        self.last = y  # state-mutation
        if type(y) is tuple:
            y = y[0]
        for _ in range(8):
            if x.sum() > 0:
                break  # loop-exit
        for _ in range(paddle.full([], 8)):
            if x.sum() > 0:
                break
        flag = bool(x.sum() > 0)  # identity-test
        return x if flag is True else y

    def predict(self):
        return self.inputs + self.last
"""


def test_the_patterns_of_real_models(tmp_path):
    (tmp_path / "net.py").write_text(REAL_CODE)
    marked = [line.strip() for line in REAL_CODE.splitlines() if "#" in line]
    findings = modelio.check(tmp_path / "net.py").findings
    assert [(item.source, item.kind) for item in findings] == [(line, line.split()[-1]) for line in marked]
