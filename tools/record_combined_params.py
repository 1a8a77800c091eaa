"""Saves layers with `combine_params=True`, and what their methods give: record_combined_params.py FOLDER

Run it under Paddle 2.6 and 3.x, and pack FOLDER's content as tests/data/combined_params.tar.xz.
"""

import sys
import zlib  # noqa: F401 - Paddle 2.6 can crash unless these two load first
from pathlib import Path

import numpy as np
import setuptools  # noqa: F401

# isort: split
import paddle

from modelio.converters.edit import verbs
from modelio.formats.reading import read_structure
from modelio.formats.writing import program_bytes

SPECS = [paddle.static.InputSpec([None, 3], name="x")]


class Methods(paddle.nn.Layer):
    """Layers of the same shapes: one for each method, one that they share, and one that none uses."""

    def __init__(self):
        super().__init__()
        self.first, self.second = paddle.nn.Linear(3, 3), paddle.nn.Linear(3, 3)
        self.shared, self.unused = paddle.nn.Linear(3, 2), paddle.nn.Linear(3, 2)

    @paddle.jit.to_static(input_spec=SPECS, full_graph=True)
    def forward(self, x):
        return self.shared(self.first(x))

    @paddle.jit.to_static(input_spec=SPECS, full_graph=True)
    def infer(self, x):
        return self.shared(self.second(x))


class Unused(paddle.nn.Layer):
    def __init__(self, size):
        super().__init__()
        self.unused, self.used = paddle.nn.Linear(3, size), paddle.nn.Linear(3, 2)

    @paddle.jit.to_static(input_spec=SPECS, full_graph=True)
    def forward(self, x):
        return self.used(x)


def record(layer, folder):
    """Each method's result goes beside its program, as PREFIX.npy."""
    for parameter in layer.parameters():
        parameter.set_value(paddle.randn(parameter.shape))
    paddle.jit.save(layer, str(folder / "m"), combine_params=True)
    x = paddle.to_tensor([[1.0, 2.0, 3.0]])
    np.save(folder / "m.npy", layer(x).numpy())
    if hasattr(layer, "infer"):
        np.save(folder / "m.infer.npy", layer.infer(x).numpy())
    for file in folder.glob("*.pdmodel"):
        program = read_structure(file)
        verbs.strip(program)
        file.write_bytes(program_bytes(program))


if __name__ == "__main__":
    paddle.seed(0)
    root = Path(sys.argv[1]).absolute() / f"v{paddle.__version__[0]}"
    for name, layer in {"methods": Methods(), "unused": Unused(5), "unused_alike": Unused(2)}.items():
        record(layer, root / name)
