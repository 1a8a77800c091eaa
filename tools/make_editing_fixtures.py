"""Write the models that test for_inference, with_input_shapes and split, with outputs from real Paddle.

Run it under Paddle 1.8.5, 2.6.2 and 3.3.1 with the same FOLDER, then pack that as tests/data/editing.tar.xz:

    python tools/make_editing_fixtures.py FOLDER
"""

import json
import sys
import zlib  # noqa: F401 - Paddle 2.6 can crash unless these two come first
from pathlib import Path

import numpy as np
import setuptools  # noqa: F401

import paddle  # isort: skip

GENERATION = int(paddle.__version__[0])
SUFFIX = ".json" if GENERATION == 3 else ".pdmodel"
RANDOM = np.random.RandomState(0)


def folder_for(name):
    folder = Path(sys.argv[1]) / f"v{GENERATION}" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def record(folder, model, samples):
    """`samples` are pairs of an input and its outputs."""
    arrays = {f"s{k}.in.x": x for k, (x, _) in enumerate(samples)}
    arrays.update({f"s{k}.out.{n}": out for k, (_, outs) in enumerate(samples) for n, out in enumerate(outs)})
    np.savez(str(folder / "io.npz"), **arrays)
    meta = {"paddle": paddle.__version__, "model": model.name, "feeds": ["x"], "rtol": 1e-4, "atol": 1e-5}
    (folder / "case.json").write_text(json.dumps(meta))
    if GENERATION < 3:
        proto = (paddle.fluid if GENERATION == 1 else paddle.base).proto.framework_pb2
        desc = proto.ProgramDesc.FromString(model.read_bytes())
        for attr in (attr for block in desc.blocks for op in block.ops for attr in op.attrs):
            if attr.name == "op_callstack":
                del attr.strings[:]
        model.write_bytes(desc.SerializeToString())


def normal(*shape):
    return RANDOM.standard_normal(shape).astype("float32")


def training():
    """Dropout and batch norm, saved after two steps. The recorded outputs are the logits in test mode."""
    static = paddle.fluid if GENERATION == 1 else paddle.static
    main, startup, test = static.Program(), static.Program(), static.Program()
    with static.program_guard(main, startup):
        x, label = static.data("x", [-1, 4], "float32"), static.data("label", [-1, 1], "int64")
        if GENERATION == 1:
            layers = static.layers
            logits = layers.fc(layers.dropout(layers.batch_norm(layers.fc(x, 6), momentum=0.5), 0.5), 3)
            test = main.clone(for_test=True)._prune([logits])
            static.optimizer.Adam(0.1).minimize(layers.mean(layers.softmax_with_cross_entropy(logits, label)))
        else:
            nn = paddle.nn
            net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1D(6, momentum=0.5), nn.Dropout(0.5), nn.Linear(6, 3))
            paddle.optimizer.Adam(0.1).minimize(nn.functional.cross_entropy(net(x), label))
    executor = static.Executor(paddle.fluid.CPUPlace() if GENERATION == 1 else paddle.CPUPlace())
    executor.run(startup)
    for _ in range(2):
        executor.run(main, {"x": normal(8, 4), "label": RANDOM.randint(0, 3, (8, 1))})
    folder, sample = folder_for("training"), normal(5, 4)
    static.save(main, str(folder / "model"))
    if GENERATION == 1:
        outputs = executor.run(test, {"x": sample}, [logits.name])
    else:
        names = {key: value.name for key, value in net.state_dict().items()}
        weights = {key: np.array(static.global_scope().find_var(name).get_tensor()) for key, name in names.items()}
        paddle.disable_static()
        net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1D(6), nn.Dropout(0.5), nn.Linear(6, 3))
        net.set_state_dict(weights)
        net.eval()
        outputs = [net(paddle.to_tensor(sample)).numpy()]
    record(folder, folder / f"model{SUFFIX}", [(sample, outputs)])


def export(name, layer, shape, sample_shapes):
    layer.eval()
    folder, inputs = folder_for(name), [normal(*each) for each in sample_shapes]
    samples = [(x, [layer(paddle.to_tensor(x)).numpy()]) for x in inputs]
    traced = paddle.jit.to_static(layer, [paddle.static.InputSpec(shape, "float32", "x")], full_graph=True)
    paddle.jit.save(traced, str(folder / "model"))
    record(folder, folder / f"model{SUFFIX}", samples)


def exported_layers():
    class Attention(paddle.nn.Layer):
        """Sizes read from `x.shape` become constants when the input's are fixed."""

        def __init__(self):
            super().__init__()
            self.qkv, self.out = paddle.nn.Linear(8, 24), paddle.nn.Linear(8, 2)

        def forward(self, x):
            batch, length, width = x.shape
            q, k, v = self.qkv(x).reshape([batch, length, 3, 2, 4]).transpose([2, 0, 3, 1, 4]).unbind(0)
            scores = paddle.nn.functional.softmax(paddle.matmul(q, k, transpose_y=True))
            mixed = paddle.matmul(scores, v).transpose([2, 0, 1, 3]).reshape([length, batch, width])
            return self.out(mixed.transpose([1, 0, 2]).reshape([batch, -1, width]))

    class Token(paddle.nn.Layer):
        def forward(self, x):
            return paddle.concat([paddle.ones([x.shape[0], 1, 8]), x], 1)

    class Mutating(paddle.nn.Layer):
        """In-place writes, a list of tensors, a branch and a loop with an array, between ordinary layers."""

        def __init__(self):
            super().__init__()
            self.first, self.second, self.last = (paddle.nn.Linear(4, 4) for _ in range(3))

        def forward(self, x):
            h = self.first(x)
            before = h * 2
            h[:, 0] = 1.0
            left, right = paddle.split(self.second(h), 2, 1)
            h[:, 1] = left[:, 0]
            y = paddle.concat([right, left], 1) + h
            if paddle.shape(x)[0] > 2:  # noqa: SIM108 - the statement is what is traced
                y = y + before
            else:
                y = y - before
            rows = []
            for i in range(paddle.shape(x)[0]):
                rows.append(paddle.tanh(y[i]))
            return self.first(self.last(paddle.stack(rows))) + before

    export("baked_attention", Attention(), [1, 5, 8], [(1, 5, 8), (3, 5, 8), (2, 9, 8)])
    export("baked_constant", Token(), [1, 5, 8], [(1, 5, 8)])
    export("mutating", Mutating(), [None, 4], [(2, 4), (3, 4)])


if __name__ == "__main__":
    if GENERATION > 1:
        paddle.seed(0)
        paddle.enable_static()
    training()
    if GENERATION > 1:
        exported_layers()
