"""Small models that differ in program, weights and side file, so that any mixture of two can be told from both."""

from dataclasses import replace

import numpy as np

import modelio
from modelio.infer.plan import planning
from tests.helpers.build import legacy_program

CHANNELS, ROWS, WIDTH = 32, 400, 64
FEEDS = {
    "x": np.linspace(-1, 1, CHANNELS * 16, dtype="float32").reshape(1, CHANNELS, 4, 4),
    "ids": np.array([ROWS - 1]),
}
ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0), "tanh": np.tanh}
COUNT = 4


def activation(number):
    """Variants 0 and 1 share a program, and so do 2 and 3."""
    return list(ACTIVATIONS)[number // 2]


def weights(number):
    rng = np.random.default_rng(number)
    shapes = {"filter": (CHANNELS, CHANNELS, 3, 3), "matrix": (CHANNELS * 16, WIDTH), "table": (ROWS, WIDTH)}
    return {name: (rng.normal(size=shape) / 16).astype("float32") for name, shape in shapes.items()}


def variant(number, generation=2):
    """A convolution and a matrix product, whose weights are derived or packed, and a table, which stays mapped."""
    ops = [
        ("conv2d", {"Input": "x", "Filter": "filter"}, {"Output": "c"}, {"paddings": [1, 1]}),
        ("scale", {"X": "c"}, {"Out": "s"}, {"scale": 2.0}),
        (activation(number), {"X": "s"}, {"Out": "a"}, {}),
        ("reshape2", {"X": "a"}, {"Out": "r"}, {"shape": [1, CHANNELS * 16]}),
        ("matmul", {"X": "r", "Y": "matrix"}, {"Out": "m"}, {}),
        ("lookup_table_v2", {"Ids": "ids", "W": "table"}, {"Out": "e"}, {}),
        ("elementwise_add", {"X": "m", "Y": "e"}, {"Out": "y"}, {"axis": -1}),
    ]
    inputs = {name: (value.shape, value.dtype.name) for name, value in FEEDS.items()}
    program = legacy_program(ops, inputs, ["y"], weights(number), generation)
    settings = {"inference.yml": f"activation: {activation(number)}\n".encode()}
    program.layout = replace(program.layout, weights_file=None, side_files=settings)
    return program


def _expected(number):
    w = weights(number)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(FEEDS["x"][0], [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    features = ACTIVATIONS[activation(number)](2 * np.einsum("chwij,ocij->ohw", windows, w["filter"]))
    return features.reshape(1, -1) @ w["matrix"] + w["table"][FEEDS["ids"]]


EXPECTED = [_expected(number) for number in range(COUNT)]


def which(result):
    """The variant that gives this result; None for a mixture."""
    return next((number for number, y in enumerate(EXPECTED) if np.allclose(result, y, atol=1e-3)), None)


def computed_by(model, **options):
    predictor = model if isinstance(model, modelio.Predictor) else modelio.Predictor(model, "cpu", 1, **options)
    return which(predictor.run(FEEDS)[0])


def treat_as_large(setattr=setattr):
    """Have these weights mapped and kept beside the cached plan, as those of a real model are."""
    setattr(planning, "_INLINE_BYTES", 0)
    setattr(planning, "_COPIED_BYTES", 0)
