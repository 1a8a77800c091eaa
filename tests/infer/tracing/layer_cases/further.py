"""Further cases, most of them hazards, in the format of common.py."""

# ruff: noqa: B007

import math

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.infer.tracing.layer_cases.common import (
    BATCHES,
    COUNTS,
    COUNTS_AND_ZERO,
    LEVELS,
    SIGNS,
    Case,
    N,
    TwoLinears,
    X,
    build,
)

__all__ = ["CASES", "build"]


class NegativeFloorDivide(TwoLinears):
    def forward(self, x):
        chunks = -(-x.shape[0] // 4)
        return self.a(x) * chunks


class LoopIndexAfterLoop(TwoLinears):
    def forward(self, x, n):
        for step in range(n):
            x = x + paddle.tanh(self.a(x))
        return x / (step + 1)


class LoopIndexRebound(TwoLinears):
    def forward(self, x, n):
        for step in range(n):
            step = step + 1
            x = x + paddle.tanh(self.a(x)) / step
        return x


class LoopBoundChanges(TwoLinears):
    def forward(self, x, n):
        for _ in range(n):
            n = n - 1
            x = x + paddle.tanh(self.a(x))
        return x


class IntAsDictKey(TwoLinears):
    def forward(self, x, n):
        gain = {1: 10.0, 3: 30.0}.get(int(n), 1.0)  # hazard: tensor-escape
        return self.a(x) * gain


class IntOverflow(TwoLinears):
    def forward(self, x, n):
        nanoseconds = int(n) * 1_000_000_000  # hazard: python-number-semantics
        return self.a(x) * (nanoseconds % 7)


class MathOnDynamicDim(TwoLinears):
    def forward(self, x):
        return self.a(x).sum(axis=0) / math.sqrt(x.shape[0])  # hazard: dynamic-dim-as-int


class ShapeListEquality(TwoLinears):
    def forward(self, x):
        if x.shape == [1, 4]:  # hazard: dynamic-dim-as-int
            return self.a(x)
        return self.b(x)


class ShapeInProperty(TwoLinears):
    class Batch:
        def __init__(self, tensor):
            self.tensor = tensor

        @property
        def count(self):
            return self.tensor.shape[0]  # hazard: dynamic-dim-as-int

    def forward(self, x):
        batch = self.Batch(self.a(x))
        return batch.tensor.sum(axis=0) / batch.count


class ShapeInUnconvertedHelper(TwoLinears):
    @staticmethod
    @paddle.jit.not_to_static
    def average(y):
        return y.sum(axis=0) / y.shape[0]  # hazard: dynamic-dim-as-int

    def forward(self, x):
        return self.average(self.a(x))


class PreviousFrame(TwoLinears):
    def __init__(self):
        super().__init__()
        self.history = []

    def forward(self, x):
        feature = self.a(x).mean(axis=0)
        self.history.append(feature)  # hazard: state-mutation
        return paddle.stack(self.history).mean(axis=0)


class NumpyNoise(TwoLinears):
    def forward(self, x):
        noise = np.random.normal(size=4).astype("float32")  # hazard: python-random
        return self.a(x) + paddle.to_tensor(noise)


class NoneInOneBranch(TwoLinears):
    def forward(self, x):
        extra = None
        if x.mean() > 0:  # hazard: branch-mismatch
            extra = self.b(x)
        y = self.a(x)
        if extra is not None:
            y = y * extra
        return y


class StringSetInBranch(TwoLinears):
    def forward(self, x):
        name = "b"
        if x.mean() > 0:  # hazard: branch-mismatch
            name = "a"
        return getattr(self, name)(x)


class ExtendInLoop(TwoLinears):
    def forward(self, x, n):
        parts = [x]
        for _ in range(n):
            parts.extend([x * 2, x * 3])  # hazard: container-mutation
        return self.a(paddle.concat(parts))


class RaiseInBranch(TwoLinears):
    def forward(self, x):
        if x.min() < 0:
            raise ValueError("x must not be negative")  # hazard: raise-or-assert
        return self.a(x.sqrt())


class AssertOnTensor(TwoLinears):
    def forward(self, x):
        assert x.min() >= 0  # hazard: raise-or-assert
        return self.a(x)


class GeneratorBranch(TwoLinears):
    def active(self, x):
        yield self.a(x)
        if x.mean() > 0:  # hazard: unconverted-code
            yield self.b(x)

    def forward(self, x):
        return paddle.add_n(list(self.active(x)))


class ComprehensionFilter(TwoLinears):
    def forward(self, x):
        kept = [part for part in (x, -2 * x) if part.mean() > 0]  # hazard: unconverted-code
        return self.a(paddle.add_n(kept))


class BuiltinMax(TwoLinears):
    def forward(self, x):
        return self.a(x) / max(x.abs().max(), 1.0)  # hazard: unconverted-code


class ChainedComparison(TwoLinears):
    def forward(self, x):
        if 0 < x.mean() < 2:  # hazard: unconverted-code
            return self.a(x)
        return self.b(x)


class TrainModeDropout(TwoLinears):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(0.5)

    def forward(self, x):
        return self.drop(self.a(x))  # hazard: train-mode


class InplaceMethod(TwoLinears):
    def forward(self, x):
        y = self.a(x)
        y.clip_(min=0.0)  # hazard: aliased-write
        return y


class IntAccumulator(TwoLinears):
    def forward(self, x, n):
        total = 0
        for _ in range(n):
            total = total + x.mean()  # hazard: branch-mismatch
        return self.a(x) + total


class ModeDependentPath(TwoLinears):
    def forward(self, x):
        y = self.a(x)
        if type(y) is paddle.Tensor:  # hazard: mode-dependent
            y = F.softmax(y)
        return y


class ShortCircuitGuard(TwoLinears):
    def forward(self, x, n):
        if n < x.shape[0] and x[n].sum() < 0:  # hazard: eager-short-circuit
            return self.a(x)
        return self.b(x)


CASES = {
    "negative_floor_divide": Case(NegativeFloorDivide, [X], BATCHES),
    "loop_index_after_loop": Case(LoopIndexAfterLoop, [X, N], COUNTS),
    "loop_index_rebound": Case(LoopIndexRebound, [X, N], COUNTS),
    "loop_bound_changes": Case(LoopBoundChanges, [X, N], COUNTS),
    "int_as_dict_key": Case(IntAsDictKey, [X, N], COUNTS, "tensor-escape"),
    "int_overflow": Case(IntOverflow, [X, N], COUNTS, "python-number-semantics"),
    "math_on_dynamic_dim": Case(MathOnDynamicDim, [X], BATCHES, "dynamic-dim-as-int"),
    "shape_list_equality": Case(ShapeListEquality, [X], BATCHES, "dynamic-dim-as-int"),
    "shape_in_property": Case(ShapeInProperty, [X], BATCHES, "dynamic-dim-as-int"),
    "shape_in_unconverted_helper": Case(ShapeInUnconvertedHelper, [X], BATCHES, "dynamic-dim-as-int"),
    "previous_frame": Case(PreviousFrame, [X], SIGNS, "state-mutation"),
    "numpy_noise": Case(NumpyNoise, [X], SIGNS, "python-random"),
    "none_in_one_branch": Case(NoneInOneBranch, [X], SIGNS, "branch-mismatch"),
    "string_set_in_branch": Case(StringSetInBranch, [X], SIGNS, "branch-mismatch"),
    "extend_in_loop": Case(ExtendInLoop, [X, N], COUNTS, "container-mutation"),
    "raise_in_branch": Case(RaiseInBranch, [X], SIGNS, "raise-or-assert"),
    "assert_on_tensor": Case(AssertOnTensor, [X], SIGNS, "raise-or-assert"),
    "generator_branch": Case(GeneratorBranch, [X], LEVELS, "unconverted-code"),
    "comprehension_filter": Case(ComprehensionFilter, [X], SIGNS, "unconverted-code"),
    "builtin_max": Case(BuiltinMax, [X], LEVELS, "unconverted-code"),
    "chained_comparison": Case(ChainedComparison, [X], LEVELS, "unconverted-code"),
    "train_mode_dropout": Case(TrainModeDropout, [X], SIGNS, "train-mode", training=True),
    "inplace_method": Case(InplaceMethod, [X], SIGNS, "aliased-write"),
    "int_accumulator": Case(IntAccumulator, [X, N], COUNTS_AND_ZERO, "branch-mismatch"),
    "mode_dependent_path": Case(ModeDependentPath, [X], SIGNS, "mode-dependent"),
    "short_circuit_guard": Case(ShortCircuitGuard, [X, N], COUNTS, "eager-short-circuit"),
}
