"""A refusal names the line marked `# blamed`, and no other. Harmless code gets no warning.

The length of a tensor's name differs between the two modes, and stands for a cause that no rule knows.
"""

import warnings

import numpy as np
import pytest

import modelio

pytestmark = pytest.mark.paddle
paddle = pytest.importorskip("paddle")

from paddle import nn  # noqa: E402

from tests.infer.tracing.layer_cases.common import TwoLinears, rows  # noqa: E402

X = [modelio.InputSpec([None, 4], "float32", "x")]


class Harmless(nn.Layer):
    """Each line was once taken for a hazard, or could be."""

    def forward(self, x):
        self.inputs = {"x": x}
        self.parts = []
        self.parts.append(self.inputs["x"])
        y = self.parts[0] * 1.5
        y[:, 0] = 2.0
        if paddle.in_dynamic_mode():  # noqa: SIM108
            y = paddle.tanh(y)
        else:
            y = y.tanh()
        pair = y, x
        if type(pair) is tuple:
            y = pair[0]
        try:
            return y + x
        except RuntimeError:
            return y


class UnknownCause(nn.Layer):
    def __init__(self):
        super().__init__()
        self.before, self.after = Harmless(), Harmless()

    def forward(self, x):
        gain, y = len(x.name), self.before(x)
        if paddle.in_dynamic_mode():
            y = y * 1.0
        z = y * gain  # blamed
        return self.after(z).numpy()


class InvalidExport(nn.Layer):
    def forward(self, x):
        scale = paddle.ones([4])
        scale[0] = 2.0
        width = paddle.ones([4 if len(x.name) > 1 else 999], "int64").sum()  # blamed
        return (x * scale).reshape([-1, width])


class BreakInRange(TwoLinears):
    def forward(self, x):
        for _ in range(8):
            x = self.a(x)
            if int((x > 0).astype("int64").sum().item()) == 0:
                break  # blamed
            for k in range(3):
                x = x + 1
                if k == 1:
                    break
        return x


class CallerOfLoop(nn.Layer):
    def __init__(self):
        super().__init__()
        self.loop = BreakInRange()

    def forward(self, x):
        return self.loop(x * 2)


class BreakInWhile(TwoLinears):
    def forward(self, x):
        while True:
            x = x * 0.5
            if x.abs().max() < 1:
                break  # blamed
        return x


class BoolTestedWithIs(TwoLinears):
    def forward(self, x):
        positive = bool(x.mean() > 0)  # blamed
        return self.choose(x, positive)

    def choose(self, x, flag):
        if flag is True:
            return self.a(x)
        return self.b(x)


class ReadBeforeWritten(TwoLinears):
    def __init__(self):
        super().__init__()
        self.gain = 1.0

    def forward(self, x):
        self.inputs = x
        y = self.inputs * self.gain
        self.gain = self.gain + 1  # blamed
        return y


class LongStatement(nn.Layer):
    def forward(self, x):
        return self.scaled([x])

    def scaled(self, inputs):
        x = inputs[0]
        sizes = paddle.to_tensor(
            [[1.0, 2.0]] * x.shape[0],  # blamed
        )
        return x[:, :2] * sizes


class UnknownError(nn.Layer):
    def forward(self, x):
        y = x * x.mean().item()
        return y * {True: 1}[len(x.name) > 1]  # blamed


@pytest.mark.parametrize(
    ("layer", "kind", "words"),
    [
        (UnknownCause, "mismatch", "`z` is the first value that differs"),
        (InvalidExport, "invalid-export", "Paddle cannot run its own export"),
        (CallerOfLoop, "loop-exit", "range(paddle.full([], 8, 'int64'))"),
        (BreakInWhile, "loop-exit", "while not done"),
        (BoolTestedWithIs, "identity-test", "`if flag:`"),
        (ReadBeforeWritten, "state-mutation", "`self.gain`"),
        (LongStatement, "dynamic-dim-as-int", "paddle.tile"),
        (UnknownError, "capture-failed", "KeyError"),
    ],
)
def test_the_marked_line_is_blamed(layer, kind, words):
    report = modelio.check(layer(), X)
    (error,) = report.errors
    assert (error.kind, error.source.endswith("# blamed")) == (kind, True), str(report)
    assert words in str(error)
    assert bool(error.fix) == (kind not in ("mismatch", "invalid-export", "capture-failed"))


def test_what_the_proof_covers_gets_no_warning():
    assert modelio.check(Harmless(), X).findings == []


def test_a_test_of_the_mode_stays_a_warning_where_only_the_graph_branches():
    def clipped(x):
        if not paddle.in_dynamic_mode():  # noqa: SIM102
            if x.max() > 1e9:
                x = x * 0
        return x * 2

    assert [finding.kind for finding in modelio.check(clipped, X).findings] == ["mode-dependent"]


def test_the_fix_for_a_break_works():
    def halved(x):
        steps = []
        for _ in range(paddle.full([], 8, "int64")):
            x = x * 0.5
            steps.append(x)
            if x.abs().max() < 1:
                break
        return paddle.stack(steps)

    with warnings.catch_warnings():
        warnings.simplefilter("error", modelio.ModelioWarning)
        x = rows(2, 3.0)
        np.testing.assert_allclose(modelio.to_static(halved, X)(x), [x / 2, x / 4])


def test_the_fix_for_a_break_in_while_works():
    def halved(x):
        done = paddle.to_tensor(False)
        while not done:
            x = x * 0.5
            done = x.abs().max() < 1
        return x

    np.testing.assert_allclose(modelio.to_static(halved, X)(rows(2, 3.0)), rows(2, 3.0) / 4)
