import random

import numpy as np
import pytest

import modelio
from modelio import ModelioError, ModelioWarning
from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Lowered, Port, Tensor
from modelio.converters.onnx.targets.passes import legalize
from modelio.infer.batch.independence import why_rows_may_mix
from modelio.infer.ort.providers import Settings
from modelio.infer.plan.planning import make_plan
from modelio.infer.runtime.runner import Runner
from modelio.model.params import Params
from tests.helpers.batches import run, values


def graph_of(build, shape=(None, 4, None)):
    with Builder() as builder:
        builder.keeps_corner_cases = True
        builder.graph.inputs = [Tensor("float32", shape, name="x")]
        builder.graph.outputs = [build(builder.graph.inputs[0])]
    builder.graph.prune()
    return builder.graph


def weights(*shape):
    return g.const(np.arange(np.prod(shape)).reshape(shape) % 5, "float32")


def attention(x):
    heads = g.transpose(g.reshape(x, [g.dim(x, 0), 2, 2, g.dim(x, 2)]), [0, 1, 3, 2])
    mixed = g.op("Softmax", heads @ g.transpose(heads, [0, 1, 3, 2]), axis=-1) @ heads
    return g.reshape(mixed, [g.dim(x, 0), -1])


def windows(x):
    return g.reshape(g.op("Softmax", g.reshape(x, [-1, 2]), axis=1), [g.dim(x, 0), -1])


def lookup(x):
    ids = g.cast(x, "int64")
    return g.gather(weights(9, 2), g.guard(ids, ids >= 0, "an id is negative"))


@pytest.mark.parametrize(
    "build",
    [
        attention,
        windows,
        lookup,
        lambda x: x / g.reduce("Max", x, [1, 2], keepdim=True),
        lambda x: g.concat([g.expand(weights(1, 1, 1), [g.dim(x, 0), 1, g.dim(x, 2)]), x], 1),
        lambda x: g.transpose(g.cumsum(g.transpose(x, [2, 0, 1]), 0), [1, 0, 2]),
        lambda x: x * g.cast(g.dim(x, 2), "float32"),
    ],
)
def test_what_is_proved(build):
    assert why_rows_may_mix(graph_of(build)) == ""


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x / g.reduce("Max", x),
        lambda x: x - g.reduce("Mean", x, [0], keepdim=True),
        lambda x: x / g.cast(g.dim(x, 0), "float32"),
        lambda x: x + g.unsqueeze(g.arange(g.dim(x, 0), dtype="float32"), 1, 2),
        lambda x: x + g.unsqueeze(g.arange(g.dim(x, 2), dtype="float32"), 1, 2),
        lambda x: x + g.transpose(x, [2, 1, 0]),
        lambda x: x + g.op("RandomUniformLike", weights(1, 4, 1)),
        lambda x: g.flip(x, 0),
        lambda x: g.reshape(g.transpose(x, [1, 0, 2]), g.shape(x)),
        lambda x: g.reshape(g.op("Softmax", g.reshape(x, [-1, 3]), axis=1), g.shape(x)),
        lambda x: g.op("Hardmax", x),  # has no rule
        lambda x: g.transpose(x, [1, 0, 2]),
        lambda x: g.full([g.dim(x, 2)], 1, "float32"),
    ],
)
def test_what_is_not(build):
    assert why_rows_may_mix(graph_of(build))


def test_a_fixed_batch():
    assert not why_rows_may_mix(graph_of(lambda x: attention(x + g.full([3, 4, 1], 2, "float32")), (3, 4, 5)), 3)
    assert why_rows_may_mix(graph_of(lambda x: x + weights(3, 4, 1), (3, 4, 5)), 3)
    assert why_rows_may_mix(graph_of(lambda x: g.reshape(g.cumsum(g.reshape(x, [2, -1]), 1), [3, -1]), (3, 4, 5)), 3)


def random_step(dice, x, earlier):
    """One op on any axis, the batch's included."""
    axis, other = dice.randrange(x.rank), dice.choice(earlier)

    def size():
        source = dice.choice([x, x, other])
        return dice.choice([1, 2, g.dim(source, 0), g.dim(source, dice.randrange(source.rank))])

    def some_sizes():
        sizes = [size() for _ in range(dice.randint(0, 2))]
        sizes.insert(dice.randint(0, len(sizes)), -1)
        return sizes

    steps = [
        lambda: x + other,
        lambda: x @ other,
        lambda: x @ weights(*dice.choice([(2,), (2, 2), (4, 2), (2, 2, 2)])),
        lambda: weights(2, 2) @ x,
        lambda: x * weights(*[dice.choice([1, 1, 2]) for _ in range(x.rank)]),
        lambda: x + g.cast(size(), "float32"),
        lambda: g.cumsum(x, axis),
        lambda: g.reduce("Sum", x, axis, keepdim=x.rank == 1 or dice.random() < 0.5),
        lambda: g.transpose(x, dice.sample(range(x.rank), x.rank)),
        lambda: g.reshape(x, some_sizes()),
        lambda: g.reshape(x, g.shape(other)),
        lambda: g.reshape(x, [g.dim(earlier[0], 0), -1]),
        lambda: g.op("Reshape", x, dice.sample([0, -1, 2], 3)[: dice.randint(2, 3)]),
        lambda: g.unsqueeze(x, axis),
        lambda: g.flip(x, axis),
        lambda: g.concat([x, other], axis),
        lambda: g.gather(x, dice.choice([0, [0, 0], [-1]]), axis) if x.rank > 1 else x,
        lambda: g.pad(x, {axis: (1, -1)}),
        lambda: g.expand(x, [size() for _ in range(x.rank)]),
        lambda: x + g.expand(weights(2), [size() for _ in range(x.rank)]),
        lambda: g.op("Tile", x, g.ints([size() if n == axis else 1 for n in range(x.rank)])),
        lambda: g.op("GatherElements", x, g.cast(other * 0, "int64"), axis=axis),
    ]
    return dice.choice(steps)()


def random_graph(seed):
    dice = random.Random(seed)

    def build(x):
        made = [x]
        for _ in range(dice.randint(1, 5)):
            made.append(random_step(dice, made[-1], made))
        return made[-1]

    shape = [dice.choice([None, None, 2]), *(dice.choice([None, size]) for size in (2, 4))]
    return graph_of(build, tuple(shape)), shape[0]


def is_proved_and_true(seed):
    """Rows and axes have equal sizes, so that a rule which confuses them still runs."""
    try:
        graph, fixed = random_graph(seed)
        if not graph.nodes or why_rows_may_mix(graph, fixed):
            return False
        lowered = Lowered(graph, ["y"], [Port("x", "float32", None, "x")], [Port("y", "float32", None, "y")])
        legalize(lowered)
        runner = Runner(make_plan(lowered, Params()), Settings(threads=1))

        def outputs(rows):
            return runner.run({"x": rows})[runner.plan.outputs[0].tensor]

        rows = np.random.default_rng(seed).integers(0, 5, (2, 2, 4)).astype("float32")
        together = outputs(rows)
    except (ModelioError, ValueError):  # most random shapes do not fit
        return False
    if fixed:
        alone = [np.split(outputs(rows[[n, n]]), 2)[0] for n in range(2)]
    else:
        alone = [outputs(rows[[n]]) for n in range(2)]
    np.testing.assert_allclose(together, np.concatenate(alone), rtol=1e-5, err_msg=f"seed {seed}")
    return True


def test_what_is_proved_of_random_graphs_is_true():
    assert sum(map(is_proved_and_true, range(1500))) > 150


def by_largest(x):
    return x / x.max()


@pytest.mark.parametrize("batch", [None, 4])
def test_rows_that_agree_in_the_trial_by_chance(tmp_path, batch):
    rows = np.array([[8, n % 8, 1] for n in range(40)] + [[2, 1, 1]], "float32")
    np.save(tmp_path / "a.npy", rows)
    model = modelio.trace(by_largest, [modelio.InputSpec([batch, 3], "float32", "x")])
    with pytest.warns(ModelioWarning, match="runs alone: op '.*max.* rest of its batch"):
        result = run(model, tmp_path / "a.npy", tmp_path / "out")
    assert list(values(result, "out").values()) == (rows / rows.max(1, keepdims=True)).tolist()


def test_a_scalar_input():
    assert "no axis for the rows" in why_rows_may_mix(graph_of(lambda x: g.reshape(x, [1, 1]), ()))
