"""Small layers for testing dygraph-to-static conversion.

`CASES` maps a name to a `Case`. Each probe is a tuple of arrays in the order of `specs`, and a
case's probes together reach every line of its `forward`. `hazard` is None for code that should
convert; otherwise it names the kind of risk, and a comment on the offending line repeats it.
Run the probes in order on one layer from `build`: some cases keep state between calls.
"""

# ruff: noqa: SIM108

import math
import random
import statistics
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec


class Case(NamedTuple):
    factory: Callable[[], nn.Layer]
    specs: list
    probes: list
    hazard: str | None = None
    training: bool = False


def build(case):
    """Return the case's layer, with the same weights on every call."""
    layer = case.factory()
    rng = np.random.RandomState(7)
    for parameter in layer.parameters():
        if not parameter.stop_gradient:
            parameter.set_value(rng.uniform(-0.8, 0.8, parameter.shape).astype("float32"))
    layer.train() if case.training else layer.eval()
    return layer


def rows(count, centre):
    """A [count, 4] float32 array whose values lie within 0.25 of `centre`."""
    noise = np.random.RandomState(count).uniform(-0.25, 0.25, (count, 4))
    return (centre + noise).astype("float32")


def scalar(value):
    return np.array(value, dtype="int64")


X = InputSpec([None, 4], "float32", "x")
N = InputSpec([], "int64", "n")
SIGNS = [(rows(2, 1.0),), (rows(3, -1.0),), (rows(1, 0.5),)]
LEVELS = [(rows(2, 3.0),), (rows(3, 0.5),), (rows(1, -0.5),), (rows(4, -3.0),)]
BATCHES = [(rows(count, 1.0),) for count in (2, 1, 3, 6)]
COUNTS = [(rows(2, 1.0), scalar(3)), (rows(3, -1.0), scalar(1)), (rows(1, 0.5), scalar(6))]
COUNTS_AND_ZERO = [*COUNTS, (rows(2, 0.5), scalar(0))]


class TwoLinears(nn.Layer):
    """Base of the cases: two 4-to-4 linear maps, `a` and `b`."""

    def __init__(self):
        super().__init__()
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)


class IfElse(TwoLinears):
    def forward(self, x):
        if x.mean() > 0:
            y = self.a(x)
        else:
            y = self.b(x)
        return y


class ElifChain(TwoLinears):
    def forward(self, x):
        level = x.mean()
        if level > 2:
            y = self.a(x)
        elif level > 0:
            y = self.b(x)
        elif level > -2:
            y = self.a(self.b(x))
        else:
            y = -x
        return y


class Ternary(TwoLinears):
    def forward(self, x):
        return self.a(x) if x.sum() > 0 else self.b(x)


class BooleanCondition(TwoLinears):
    def forward(self, x):
        if (x.mean() > 0 and not x.max() > 2) or x.min() < -2:
            y = self.a(x)
        else:
            y = self.b(x)
        return y


class EarlyReturn(TwoLinears):
    def forward(self, x):
        if x.mean() > 2:
            return self.a(x)
        y = self.b(x)
        if x.mean() < 0:
            return y * 3
        return y + 1


class TwoOutputBranch(TwoLinears):
    def forward(self, x):
        if x.mean() > 0:
            y, score = self.a(x), x.max(axis=1)
        else:
            y, score = self.b(x), x.min(axis=1)
        return y, score


class WhileHalving(TwoLinears):
    def forward(self, x):
        while x.abs().max() > 1:
            x = x * 0.5
        return self.a(x)


class ForRangeTensor(TwoLinears):
    def forward(self, x, n):
        for _ in range(n):
            x = paddle.tanh(self.a(x))
        return x


class ForContinue(TwoLinears):
    def forward(self, x, n):
        for i in range(n):
            if i % 2 == 1:
                continue
            x = x + paddle.tanh(self.a(x))
        return x


class ReturnInLoop(TwoLinears):
    def forward(self, x, n):
        for _ in range(n):
            x = x * 2
            if x.abs().max() > 9:
                return self.a(x)
        return self.b(x)


class NestedLoops(TwoLinears):
    def forward(self, x, n):
        for i in range(n):
            for _ in range(i):
                x = x + 0.1 * paddle.tanh(self.a(x))
            x = x * 0.9
        return x


class LoopInBranch(TwoLinears):
    def forward(self, x, n):
        if x.mean() > 0:
            for _ in range(n):
                x = paddle.tanh(self.a(x))
        else:
            x = self.b(x)
        return x


class ScanOverRows(TwoLinears):
    def forward(self, x):
        state = paddle.zeros([4])
        for row in x:
            state = paddle.tanh(self.a(row) + self.b(state))
        return state


class DynamicReshape(TwoLinears):
    def forward(self, x):
        count = paddle.shape(x)[0]
        pairs = self.a(x).reshape([count * 2, 2])
        return pairs + paddle.arange(count * 2).astype("float32").unsqueeze(1)


class PythonControlFlow(TwoLinears):
    """Branches and loops on configuration only: the graph is a straight line."""

    def __init__(self):
        super().__init__()
        self.activations = {"a": "relu", "b": None}
        self.repeats = np.int64(2)

    def forward(self, x):
        for name, activation in self.activations.items():
            for _ in range(int(self.repeats)):
                x = getattr(self, name)(x)
            if activation is not None:
                x = getattr(F, activation)(x)
        return x


class EvalDropoutBatchNorm(TwoLinears):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1D(4)

    def forward(self, x):
        y = self.norm(self.a(x))
        return F.dropout(y, 0.5, training=self.training)


class GreedyDecode(nn.Layer):
    """Emits up to `n` tokens and stops after the end token."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.head = nn.Linear(4, 5)

    def forward(self, x, n):
        state = x.mean(axis=0, keepdim=True)
        tokens = []
        for _ in range(n):
            token = self.head(state).argmax(axis=1)
            tokens.append(token)
            if state.sum() < -2:
                break
            state = state + 0.3 * self.embed(token) - 0.4
        return paddle.concat(tokens)


class DictWriteInBranch(TwoLinears):
    def forward(self, x):
        features = {"y": self.b(x)}
        if x.mean() > 0:
            features["y"] = self.a(x)
        return features["y"]


class NumpyBranch(TwoLinears):
    def forward(self, x):
        if x.numpy().mean() > 0:  # hazard: tensor-escape
            return self.a(x)
        return self.b(x)


class ItemBranch(TwoLinears):
    def forward(self, x):
        if x.mean().item() > 0:  # hazard: tensor-escape
            return self.a(x)
        return self.b(x)


class FloatBranch(TwoLinears):
    def forward(self, x):
        if float(x.mean()) > 0:  # hazard: tensor-escape
            return self.a(x)
        return self.b(x)


class TolistBranch(TwoLinears):
    def forward(self, x):
        if max(x[0].tolist()) > 0:  # hazard: tensor-escape
            return self.a(x)
        return self.b(x)


class NumpyOnValues(TwoLinears):
    def forward(self, x):
        centre = np.median(x.numpy())  # hazard: tensor-escape
        return self.a(x) - float(centre)


class LibraryHelper(TwoLinears):
    def forward(self, x):
        centre = statistics.median([x[0, 0], x[0, 1], x[0, 2]])  # hazard: unconverted-code
        return self.a(x) - centre


class LenRepeatsList(TwoLinears):
    def forward(self, x):
        weights = paddle.to_tensor([0.5] * len(x))  # hazard: dynamic-dim-as-int
        return self.a(x) * weights.sum()


class ShapeInSet(TwoLinears):
    def forward(self, x):
        if x.shape[0] in {1, 2}:  # hazard: dynamic-dim-as-int
            return self.a(x)
        return self.b(x)


class CallCounter(TwoLinears):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1  # hazard: state-mutation
        return self.a(x) / self.calls


class PythonRandom(TwoLinears):
    def forward(self, x):
        if random.random() < 0.5:  # hazard: python-random
            return self.a(x)
        return self.b(x)


class BranchDtypes(TwoLinears):
    def forward(self, x):
        if x.mean() > 0:  # hazard: branch-mismatch
            y = (self.a(x) * 10).astype("int64")
        else:
            y = self.b(x)
        return y


class DefinedInOneBranch(TwoLinears):
    def forward(self, x):
        if x.mean() > 0:  # hazard: one-branch-variable
            y = self.a(x)
        return y


class DictUpdateInBranch(TwoLinears):
    def forward(self, x):
        options = {"gain": 1.0}
        if x.mean() > 0:
            options.update(gain=5.0)  # hazard: container-mutation
        return self.a(x) * options["gain"]


class TryFallback(TwoLinears):
    def forward(self, x):
        try:
            gain = math.log(x.mean())  # hazard: try-except
        except (TypeError, ValueError):
            gain = 1.0
        return self.a(x) * gain


class TrainModeBatchNorm(TwoLinears):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1D(4)

    def forward(self, x):
        return self.norm(self.a(x))  # hazard: train-mode


class FunctionalDropout(TwoLinears):
    def forward(self, x):
        return F.dropout(self.a(x), 0.5)  # hazard: train-mode


class WriteThroughView(TwoLinears):
    def forward(self, x):
        y = self.a(x)
        first_row = y[0]
        first_row[1:3] = 0.0  # hazard: aliased-write
        return y


class ForElse(TwoLinears):
    def forward(self, x, n):
        for _ in range(n):
            x = x * 2
            if x.abs().max() > 9:
                break
        else:  # hazard: loop-semantics
            x = self.b(x)
        return self.a(x)


CASES = {
    "if_else": Case(IfElse, [X], SIGNS),
    "elif_chain": Case(ElifChain, [X], LEVELS),
    "ternary": Case(Ternary, [X], SIGNS),
    "boolean_condition": Case(BooleanCondition, [X], LEVELS),
    "early_return": Case(EarlyReturn, [X], LEVELS),
    "two_output_branch": Case(TwoOutputBranch, [X], SIGNS),
    "while_halving": Case(WhileHalving, [X], LEVELS),
    "for_range_tensor": Case(ForRangeTensor, [X, N], COUNTS_AND_ZERO),
    "for_continue": Case(ForContinue, [X, N], COUNTS_AND_ZERO),
    "return_in_loop": Case(ReturnInLoop, [X, N], COUNTS_AND_ZERO),
    "nested_loops": Case(NestedLoops, [X, N], COUNTS_AND_ZERO),
    "loop_in_branch": Case(LoopInBranch, [X, N], COUNTS_AND_ZERO),
    "scan_over_rows": Case(ScanOverRows, [X], BATCHES),
    "dynamic_reshape": Case(DynamicReshape, [X], BATCHES),
    "python_control_flow": Case(PythonControlFlow, [X], SIGNS),
    "eval_dropout_batch_norm": Case(EvalDropoutBatchNorm, [X], SIGNS),
    "greedy_decode": Case(GreedyDecode, [X, N], COUNTS),
    "dict_write_in_branch": Case(DictWriteInBranch, [X], SIGNS),
    "numpy_branch": Case(NumpyBranch, [X], SIGNS, "tensor-escape"),
    "item_branch": Case(ItemBranch, [X], SIGNS, "tensor-escape"),
    "float_branch": Case(FloatBranch, [X], SIGNS, "tensor-escape"),
    "tolist_branch": Case(TolistBranch, [X], SIGNS, "tensor-escape"),
    "numpy_on_values": Case(NumpyOnValues, [X], SIGNS, "tensor-escape"),
    "library_helper": Case(LibraryHelper, [X], SIGNS, "unconverted-code"),
    "len_repeats_list": Case(LenRepeatsList, [X], BATCHES, "dynamic-dim-as-int"),
    "shape_in_set": Case(ShapeInSet, [X], BATCHES, "dynamic-dim-as-int"),
    "call_counter": Case(CallCounter, [X], SIGNS, "state-mutation"),
    "python_random": Case(PythonRandom, [X], SIGNS + SIGNS, "python-random"),
    "branch_dtypes": Case(BranchDtypes, [X], SIGNS, "branch-mismatch"),
    "defined_in_one_branch": Case(DefinedInOneBranch, [X], SIGNS, "one-branch-variable"),
    "dict_update_in_branch": Case(DictUpdateInBranch, [X], SIGNS, "container-mutation"),
    "try_fallback": Case(TryFallback, [X], SIGNS, "try-except"),
    "train_mode_batch_norm": Case(TrainModeBatchNorm, [X], BATCHES[2:], "train-mode", training=True),
    "functional_dropout": Case(FunctionalDropout, [X], SIGNS, "train-mode"),
    "write_through_view": Case(WriteThroughView, [X], SIGNS, "aliased-write"),
    "for_else": Case(ForElse, [X, N], COUNTS, "loop-semantics"),
}
