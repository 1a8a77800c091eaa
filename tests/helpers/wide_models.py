"""Small seeded models whose layers are wide enough to quantise, with their results in NumPy."""

import numpy as np

from tests.helpers.build import legacy_program


def weights(seed, *shape, fan_in):
    return (np.random.default_rng(seed).normal(size=shape) / np.sqrt(fan_in)).astype("float32")


def sequences(count, seed=0):
    """Channels of very different ranges and centres, as real activations have."""
    random = np.random.default_rng(seed)
    return (random.normal(size=(count, 6, 96)) * np.geomspace(0.05, 2, 96) + np.linspace(-1, 1, 96)).astype("float32")


PERCEPTRON = {
    "w0": weights(0, 96, 128, fan_in=96),
    "w1": weights(1, 128, 64, fan_in=128),
    "w2": weights(2, 64, 72, fan_in=64),
}


def perceptron(params=PERCEPTRON, softmax=False):
    ops = [
        ("matmul_v2", {"X": "x", "Y": "w0"}, {"Out": "a"}, {}),
        ("relu", {"X": "a"}, {"Out": "b"}, {}),
        ("matmul_v2", {"X": "b", "Y": "w1"}, {"Out": "c"}, {}),
        ("tanh", {"X": "c"}, {"Out": "d"}, {}),
        ("matmul_v2", {"X": "d", "Y": "w2"}, {"Out": "y"}, {}),
    ]
    ops += [("softmax", {"X": "y"}, {"Out": "p"}, {"axis": -1})] * softmax
    return legacy_program(ops, {"x": ((-1, -1, 96), "float32", 0)}, ["p" if softmax else "y"], params)


def perceptron_in_numpy(x, params=PERCEPTRON):
    return np.tanh(np.maximum(x @ params["w0"], 0) @ params["w1"]) @ params["w2"]


CONVOLUTIONS = {  # name: filters' shape, stride, padding
    "stem": ((64, 3, 3, 3), 1, 1),
    "pointwise": ((65, 64, 1, 1), 1, 0),
    "winograd": ((48, 65, 3, 3), 1, 1),
    "strided": ((64, 48, 3, 3), 2, 1),
    "unpadded": ((48, 64, 1, 3), 1, 0),
}


def convnet():
    ops, params, x = [], {}, "x"
    for seed, (name, (shape, stride, pad)) in enumerate(CONVOLUTIONS.items()):
        params[name] = weights(seed, *shape, fan_in=np.prod(shape[1:]) / 2)
        attrs = {"strides": [stride] * 2, "paddings": [pad] * 2}
        ops.append(("conv2d", {"Input": x, "Filter": name}, {"Output": f"{name}.sum"}, attrs))
        ops.append(("relu", {"X": f"{name}.sum"}, {"Out": (x := f"{name}.out")}, {}))
    return legacy_program(ops, {"x": ((-1, 3, -1, -1), "float32", 0)}, [x], params)


def images(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 3, 10, 12)).astype("float32")
