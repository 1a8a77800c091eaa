"""Thirty layers that a model wrote after the checker was built, in the format of common.py."""

import functools
import time

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

from tests.infer.tracing.layer_cases.common import BATCHES, COUNTS, LEVELS, SIGNS, Case, N, TwoLinears, X, rows, scalar

STEPS = {"seen": 0}
IDS = InputSpec([None, None], "int64", "ids")
TOKENS = [(np.array(ids),) for ids in ([[1, 2, 0]], [[2, 1], [0, 0]], [[1]])]
IMAGE = InputSpec([None, 1, None, None], "float32", "image")
IMAGES = [(rows(side * side, 0.5).reshape(1, 1, 2 * side, 2 * side),) for side in (2, 4, 6)]
FAR = [*SIGNS, (rows(2, 4000.0),)]


class MaskedMean(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(3, 4)

    def forward(self, ids):
        mask = (ids != 0).astype("float32").unsqueeze(-1)
        return (self.embed(ids) * mask).sum(1) / mask.sum(1).clip(min=1)


class PatchEmbedding(TwoLinears):
    def forward(self, image):
        batch, _, height, width = image.shape
        patches = image.reshape([batch, height // 2, 2, width // 2, 2]).transpose([0, 1, 3, 2, 4])
        return self.a(patches.reshape([batch, -1, 4]))


class FarThreshold(TwoLinears):
    def forward(self, x):
        if x.mean() > 1000:
            return self.a(x / 1000)
        return self.b(x)


class LargeBatchPath(TwoLinears):
    def forward(self, x):
        if x.shape[0] > 40:
            x = x[:40]
        return self.a(x)


class NewtonRoot(TwoLinears):
    def forward(self, x):
        target = x * x + 1
        root = target  # hazard: aliased-write
        while ((root * root - target) / target).abs().max() > 1e-3:
            root = (root + target / root) / 2
        return self.a(root)


class TwoInputsAndDict(TwoLinears):
    def forward(self, x, other):
        scores = paddle.matmul(self.a(x), self.b(other), transpose_y=True)
        return {"scores": F.softmax(scores), "best": scores.max(axis=1)}


class CachedConstant(TwoLinears):
    def __init__(self):
        super().__init__()
        self.table = None

    def forward(self, x):
        if self.table is None:
            self.table = [0.5, 1.0, 1.5, 2.0]
        return self.a(x) * paddle.to_tensor(self.table)


class LayerDropInEval(TwoLinears):
    def forward(self, x):
        for layer in (self.a, self.b):
            chance = np.random.uniform()
            if self.training and chance < 0.1:
                continue
            x = layer(x)
        return x


class SampledLatent(TwoLinears):
    def forward(self, x):
        mean = self.a(x)
        return mean + paddle.randn(paddle.shape(mean)) * self.b(x).exp().clip(max=2), mean


class DirectWrite(TwoLinears):
    def forward(self, x):
        y = self.a(x)
        y[:, 0] = 0.0
        return y


class HelperWithBranch(TwoLinears):
    def limit(self, y):
        norm = y.norm()
        if norm > 1:
            y = y / norm
        return y

    def forward(self, x):
        return self.limit(self.a(x)) + self.limit(self.b(x))


class EarlyExitStack(TwoLinears):
    def forward(self, x):
        y = self.a(x)
        confident = F.softmax(y).max(axis=1).min() > 0.6
        if not confident:
            y = self.b(y)
        return y


class GlobalCounter(TwoLinears):
    def forward(self, x):
        STEPS["seen"] += 1  # hazard: state-mutation
        return self.a(x) * STEPS["seen"]


class RunningMean(TwoLinears):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", paddle.zeros([4]))

    def forward(self, x):
        self.level = 0.5 * self.level + 0.5 * x.mean(axis=0)  # hazard: state-mutation
        return self.a(x - self.level)


class WarmUp(TwoLinears):
    def __init__(self):
        super().__init__()
        self.first = True

    def forward(self, x):
        if self.first:
            self.first = False  # hazard: state-mutation
            return self.a(x)
        return self.b(x)


class OwnGenerator(TwoLinears):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(3)

    def forward(self, x):
        order = self.rng.permutation(4).tolist()  # hazard: python-random
        return self.a(x)[:, order]


class Clock(TwoLinears):
    def forward(self, x):
        phase = time.perf_counter_ns() % 1000  # hazard: python-random
        return self.a(x) * phase


class SizeTable(TwoLinears):
    def forward(self, x):
        count = x.shape[0]
        gain = {24: 2.0, 48: 4.0}.get(count, 1.0)  # hazard: dynamic-dim-as-int
        return self.a(x) * gain


class ShapeInLambda(TwoLinears):
    average = staticmethod(lambda y: y.sum(axis=0) / y.shape[0])  # hazard: dynamic-dim-as-int

    def forward(self, x):
        return self.average(self.a(x))


def _scale_by_rows(y, power):
    return y * y.shape[0] ** power  # hazard: dynamic-dim-as-int


class ShapeBehindPartial(TwoLinears):
    def forward(self, x):
        return list(map(functools.partial(_scale_by_rows, power=2), [self.a(x)]))[0]


class ShapeIsInt(TwoLinears):
    def forward(self, x):
        count = x.shape[0]
        if isinstance(count, int):  # hazard: mode-dependent
            x = x / count
        return self.a(x)


class DynamicModePath(TwoLinears):
    def forward(self, x):
        if paddle.in_dynamic_mode():  # hazard: mode-dependent
            return F.gelu(self.a(x))
        return F.relu(self.a(x))


class OrDefault(TwoLinears):
    def forward(self, x, n):
        divisor = n or 4  # hazard: python-number-semantics
        return self.a(x) / paddle.to_tensor(divisor).astype("float32")


class RareAssert(TwoLinears):
    def forward(self, x):
        assert x.abs().max() < 3000, "not normalised"  # hazard: raise-or-assert
        return self.a(x)


class WhileElse(TwoLinears):
    def forward(self, x):
        while x.abs().max() > 1:
            x = x / 2
            if x.mean() < -1:
                break
        else:  # hazard: loop-semantics
            x = self.b(x)
        return self.a(x)


class SetInBranch(TwoLinears):
    def forward(self, x):
        flags = set()
        if x.mean() > 0:
            flags.add("positive")  # hazard: container-mutation
        return self.a(x) if "positive" in flags else self.b(x)


class ObjectFieldInHelper(TwoLinears):
    class Options:
        gain = 1.0

        def boost(self):
            self.gain = 3.0

    def forward(self, x):
        options = self.Options()
        if x.mean() > 0:
            options.boost()  # hazard: container-mutation
        return self.a(x) * options.gain


class WriteThroughReshape(TwoLinears):
    def forward(self, x):
        y = self.a(x)
        flat = y.reshape([-1])
        flat[0] = 9.0  # hazard: aliased-write
        return y


class SortedByScore(TwoLinears):
    def forward(self, x):
        candidates = [self.a(x), self.b(x)]
        best = sorted(candidates, key=lambda y: y.mean())[-1]  # hazard: unconverted-code
        return best * 2


class LayerChosenInBranch(TwoLinears):
    def forward(self, x):
        head = self.a
        if x.mean() > 0:  # hazard: branch-mismatch
            head = self.b
        return head(x)


OTHER = InputSpec([None, 4], "float32", "other")
CASES = {
    "masked_mean": Case(MaskedMean, [IDS], TOKENS),
    "patch_embedding": Case(PatchEmbedding, [IMAGE], IMAGES),
    "far_threshold": Case(FarThreshold, [X], FAR),
    "large_batch_path": Case(LargeBatchPath, [X], [*BATCHES, (rows(50, 1.0),)]),
    "newton_root": Case(NewtonRoot, [X], LEVELS, "aliased-write"),
    "two_inputs_and_dict": Case(TwoInputsAndDict, [X, OTHER], [(rows(2, 1.0), rows(3, -1.0))]),
    "cached_constant": Case(CachedConstant, [X], SIGNS),
    "layer_drop_in_eval": Case(LayerDropInEval, [X], SIGNS),
    "sampled_latent": Case(SampledLatent, [X], []),
    "direct_write": Case(DirectWrite, [X], SIGNS),
    "helper_with_branch": Case(HelperWithBranch, [X], LEVELS),
    "early_exit_stack": Case(EarlyExitStack, [X], [*LEVELS, (rows(2, 30.0),)]),
    "global_counter": Case(GlobalCounter, [X], SIGNS, "state-mutation"),
    "running_mean": Case(RunningMean, [X], SIGNS, "state-mutation"),
    "warm_up": Case(WarmUp, [X], SIGNS, "state-mutation"),
    "own_generator": Case(OwnGenerator, [X], SIGNS, "python-random"),
    "clock": Case(Clock, [X], SIGNS, "python-random"),
    "size_table": Case(SizeTable, [X], [*BATCHES, (rows(24, 1.0),)], "dynamic-dim-as-int"),
    "shape_in_lambda": Case(ShapeInLambda, [X], BATCHES, "dynamic-dim-as-int"),
    "shape_behind_partial": Case(ShapeBehindPartial, [X], BATCHES, "dynamic-dim-as-int"),
    "shape_is_int": Case(ShapeIsInt, [X], BATCHES, "mode-dependent"),
    "dynamic_mode_path": Case(DynamicModePath, [X], SIGNS, "mode-dependent"),
    "or_default": Case(OrDefault, [X, N], [*COUNTS, (rows(2, 1.0), scalar(0))], "python-number-semantics"),
    "rare_assert": Case(RareAssert, [X], FAR, "raise-or-assert"),
    "while_else": Case(WhileElse, [X], LEVELS, "loop-semantics"),
    "set_in_branch": Case(SetInBranch, [X], SIGNS, "container-mutation"),
    "object_field_in_helper": Case(ObjectFieldInHelper, [X], SIGNS, "container-mutation"),
    "write_through_reshape": Case(WriteThroughReshape, [X], SIGNS, "aliased-write"),
    "sorted_by_score": Case(SortedByScore, [X], LEVELS, "unconverted-code"),
    "layer_chosen_in_branch": Case(LayerChosenInBranch, [X], SIGNS, "branch-mismatch"),
}
