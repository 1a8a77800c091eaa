"""Record three training steps of small programs with real Paddle: record_training.py OUT_DIR [SCENARIO...]

Run it with 1.8.5, 2.6.2 and 3.3.1, and pack OUT_DIR as tests/data/training_runs.tar.xz. The layout is that of
tests/data/training.tar.xz. Each scenario also records where nine steps end, as `ninth`.

`record_training.py --resume PREFIX SCENARIO` takes steps seven to nine from saved files, and saves over them.
"""

import json
import sys
import zlib  # noqa: F401  (Paddle 2.6 crashes unless these two come first)
from pathlib import Path

import numpy as np
import setuptools  # noqa: F401

import paddle  # isort: skip

GENERATION = int(paddle.__version__[0])
if GENERATION == 1:
    from paddle import fluid as static

    layers, optimizers, regularizer = static.layers, static.optimizer, static.regularizer
else:
    paddle.enable_static()
    from paddle import nn, regularizer, static
    from paddle import optimizer as optimizers
    from paddle.nn import functional as F

INPUTS = {}
LOD = [[0, 1, 4]]


def data(name, *shape, dtype="float32", **options):
    INPUTS[name] = shape, dtype
    x = static.data(name, [-1, *shape], dtype, **options)
    x.stop_gradient = dtype != "float32"
    return x


def feeds(step):
    rng = np.random.RandomState(step)
    return {
        name: (rng.randn(4, *shape) if dtype == "float32" else rng.randint(0, 5, (4, *shape))).astype(dtype)
        for name, (shape, dtype) in INPUTS.items()
    }


def fc(x, size, **options):
    return layers.fc(x, size, **options) if GENERATION == 1 else nn.Linear(x.shape[-1], size, **options)(x)


def energy(x):
    return layers.reduce_mean(layers.square(x - 0.5)) if GENERATION == 1 else paddle.mean(paddle.square(x - 0.5))


def dense():
    hidden = fc(data("x", 3), 4)
    return energy(fc(hidden * hidden, 2))


def by_generation(old, new):
    return old if GENERATION == 1 else new


def decay(kind, amount):
    return {by_generation("regularization", "weight_decay"): getattr(regularizer, kind)(amount)}


def clip(kind, amount):
    if GENERATION == 1:
        return {"grad_clip": getattr(static.clip, f"GradientClipBy{kind}")(amount)}
    return {"grad_clip": getattr(nn, f"ClipGradBy{kind}")(amount)}


def own_decay():
    own = static.ParamAttr if GENERATION == 1 else paddle.ParamAttr
    attribute = own(regularizer=regularizer.L1Decay(0.1), learning_rate=0.5)
    return energy(fc(fc(data("x", 3), 4, **{by_generation("param_attr", "weight_attr"): attribute}), 2))


def convnet():
    x, label = data("x", 2, 7, 6), data("label", 1, dtype="int64")
    if GENERATION == 1:
        x = layers.batch_norm(layers.conv2d(x, 4, 3, padding=1, bias_attr=False), act="relu")
        x = layers.conv2d(layers.pool2d(x, 2, "max", 2), 4, 3, 2, 1, groups=2)
        x = layers.conv2d_transpose(layers.resize_bilinear(x, [3, 5]), 2, filter_size=2, stride=2)
        x = layers.pool2d(x, 3, "avg", 2, 1)
        return layers.mean(layers.softmax_with_cross_entropy(layers.fc(x, 5), label))
    x = F.relu(nn.BatchNorm2D(4)(nn.Conv2D(2, 4, 3, padding=1, bias_attr=False)(x)))
    x = nn.GroupNorm(2, 4)(nn.Conv2D(4, 4, 3, 2, 1, groups=2)(F.max_pool2d(x, 2)))
    x = nn.Conv2DTranspose(4, 2, 2, 2)(F.interpolate(F.hardswish(x), [3, 5], mode="bilinear"))
    return F.cross_entropy(fc(F.avg_pool2d(x, 3, 2, 1).flatten(1), 5), label)


def attention():
    x = nn.Embedding(5, 4, padding_idx=0)(data("ids", 3, dtype="int64")) + data("x", 3, 4)
    return energy(nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu")(x)[:, 0])


def sparse_embedding():
    ids = data("ids", 1, dtype="int64")
    rows = layers.embedding(ids, [9, 3], is_sparse=True) if GENERATION == 1 else nn.Embedding(9, 3, sparse=True)(ids)
    return energy(fc(rows, 2))


def recurrent():
    if GENERATION == 1:
        hidden, _ = layers.dynamic_lstm(fc(data("x", 3, lod_level=1), 8), 8)
        return energy(layers.sequence_pool(layers.dynamic_gru(fc(hidden, 6), 2), "sum"))
    x, _ = nn.LSTM(3, 2, 2, "bidirect")(data("x", 5, 3))
    return energy(nn.GRU(4, 2)(x)[1])


def static_rnn():
    x, cell = layers.transpose(data("x", 3, 2), [1, 0, 2]), layers.StaticRNN()
    first = data("h", 2)
    with cell.step():
        before = cell.memory(init=first)
        after = layers.fc([cell.step_input(x), before], 2, act="tanh")
        cell.update_memory(before, after)
        cell.step_output(after)
    return energy(cell())


def branches():
    x = data("x", 3)
    hidden = fc(x, 3)
    cond, total = (layers.cond, layers.reduce_sum) if GENERATION == 1 else (static.nn.cond, paddle.sum)
    tanh = layers.tanh if GENERATION == 1 else paddle.tanh
    return energy(cond(total(x) > 2.0, lambda: tanh(hidden * x), lambda: hidden * hidden))


def stopped():
    hidden = fc(data("x", 3), 3)
    target = hidden * hidden
    target.stop_gradient = True
    return energy(hidden * target)


def schedule():
    return optimizers.SGD(layers.piecewise_decay([1, 2], [0.01, 0.005, 0.001]))


ALL, LATER = (1, 2, 3), (2, 3)
SCENARIOS = {
    "sgd": (own_decay, lambda: optimizers.SGD(0.1, **decay("L2Decay", 0.05)), ALL),
    "nesterov": (dense, lambda: optimizers.Momentum(0.05, 0.9, use_nesterov=True, **decay("L2Decay", 0.05)), ALL),
    "adagrad": (dense, lambda: optimizers.Adagrad(0.1), ALL),
    "clip_value": (dense, lambda: optimizers.SGD(0.1, **clip("Value", 0.2)), (1, 2)),
    "adamax": (dense, lambda: optimizers.Adamax(0.05, **clip("Norm", 0.2)), ALL),
    "adadelta": (dense, lambda: optimizers.Adadelta(0.5), ALL),
    "rmsprop": (dense, lambda: optimizers.RMSProp(0.01, momentum=0.5), ALL),
    "rmsprop_centered": (dense, lambda: optimizers.RMSProp(0.01, centered=True), ALL),
    "lamb": (dense, lambda: getattr(optimizers, by_generation("LambOptimizer", "Lamb"))(0.05), ALL),
    "lamb_no_decay": (dense, lambda: getattr(optimizers, by_generation("LambOptimizer", "Lamb"))(0.05, 0.0), ALL),
    "adam": (dense, lambda: optimizers.Adam(0.05, **clip("GlobalNorm", 0.5)), ALL),
    "adamw": (dense, lambda: optimizers.AdamW(0.05, weight_decay=0.1), LATER),
    "amsgrad": (dense, lambda: optimizers.Adam(0.05, beta2=0.5, amsgrad=True), (3,)),
    "decayed_adagrad": (dense, lambda: optimizers.DecayedAdagrad(0.01), (1,)),
    "piecewise": (dense, schedule, (1,)),
    "convnet": (convnet, lambda: optimizers.Momentum(0.05, 0.9), ALL),
    "attention": (attention, lambda: optimizers.SGD(0.1), LATER),
    "sparse_clip": (sparse_embedding, lambda: optimizers.SGD(0.1, **clip("GlobalNorm", 0.5)), (1, 2)),
    "sparse_sgd": (sparse_embedding, lambda: optimizers.SGD(0.1), ALL),
    "recurrent": (recurrent, lambda: optimizers.SGD(0.5), ALL),
    "static_rnn": (static_rnn, lambda: optimizers.SGD(0.5), (1,)),
    "branches": (branches, lambda: optimizers.SGD(0.1), (1, 2)),  # 3.3.1 aborts on saving it
    "stopped": (stopped, lambda: optimizers.SGD(0.01), ALL),
}


class Run:
    def __init__(self, name):
        build, optimizer, _ = SCENARIOS[name]
        INPUTS.clear()
        self.program, startup = static.Program(), static.Program()
        startup.random_seed = 1
        if GENERATION > 1:
            paddle.seed(1)
        names = static.unique_name if GENERATION == 1 else paddle.utils.unique_name
        with static.program_guard(self.program, startup), names.guard():
            loss = build()
            _, pairs = optimizer().minimize(loss)
        self.watch = {"loss": loss}
        if GENERATION < 3 and "x@GRAD" in self.program.global_block().vars:
            self.watch["x@GRAD"] = self.program.global_block().var("x@GRAD")
        if GENERATION == 3 and not name.startswith("sparse"):
            self.watch.update({weight.name + "@GRAD": gradient for weight, gradient in pairs})
        self.lod = {"x": LOD} if name == "recurrent" and GENERATION == 1 else {}
        self.executor = static.Executor(static.CPUPlace() if GENERATION == 1 else paddle.CPUPlace())
        self.executor.run(startup)

    def step(self, number):
        fed = feeds(number)
        for name in self.lod:
            fed[name] = static.create_lod_tensor(fed[name], np.diff(LOD).tolist(), static.CPUPlace())
        values = self.executor.run(self.program, fed, list(self.watch.values()), return_numpy=False)
        return dict(zip(self.watch, map(np.array, values)))

    def locate(self, variable):
        if GENERATION < 3:
            return variable.name
        ids = [op.id() for op in self.program.global_block().ops]
        return [ids.index(variable.get_defining_op().id()), variable.index()]

    def save(self, prefix, keep_program=False):
        static.save(self.program, str(prefix))
        model = Path(f"{prefix}.json" if GENERATION == 3 else f"{prefix}.pdmodel")
        if not keep_program:
            model.unlink()
        return model.name


def clear_call_stacks(program):
    for op in (op for block in program.blocks for op in block.ops):
        if GENERATION == 3:
            op.callstack = []
        elif op.has_attr("op_callstack"):
            op._set_attr("op_callstack", [""])


def record(name, folder):
    run, arrays = Run(name), {}
    folder.mkdir(parents=True, exist_ok=True)
    clear_call_stacks(run.program)
    case = {"paddle": paddle.__version__, "model": run.save(folder / "before", keep_program=True), "lod": run.lod}
    case.update(feeds=list(INPUTS), watch={k: run.locate(v) for k, v in run.watch.items()}, rtol=1e-4, atol=1e-6)
    for step in range(9):
        arrays.update({f"s{step}.in.{key}": value for key, value in feeds(step).items()})
        arrays.update({f"s{step}.{key}": value for key, value in run.step(step).items()})
        if step in (2, 8):
            run.save(folder / ("after" if step == 2 else "ninth"))
    np.savez(str(folder / "run.npz"), **arrays)
    (folder / "case.json").write_text(json.dumps(case))


def resume(prefix, name):
    run = Run(name)
    static.load(run.program, prefix, run.executor)
    for step in range(6, 9):
        run.step(step)
    run.save(prefix)


def main(first, *rest):
    if first == "--resume":
        for prefix, name in zip(rest[::2], rest[1::2]):
            with static.scope_guard(static.Scope()):
                resume(prefix, name)
        return
    for name in rest or [name for name, (*_, generations) in SCENARIOS.items() if GENERATION in generations]:
        with static.scope_guard(static.Scope()):
            record(name, Path(first, name, paddle.__version__))


if __name__ == "__main__":
    main(*sys.argv[1:])
