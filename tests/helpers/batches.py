"""Small models whose results are plain arithmetic, and ways to look at a batch job's folder."""

import numpy as np

import modelio
from tests.helpers.build import legacy_program


def doubling(shape=(-1, 3), dtype="float32"):
    """y = 2x + 1"""
    ops = [("scale", {"X": "x"}, {"Out": "y"}, {"scale": 2.0, "bias": 1.0})]
    program = legacy_program(ops, {"x": (shape, dtype)}, ["y"])
    program.ir.blocks[0].vars["y"].shape = shape
    return program


def numbered(count, *shape):
    """Rows that all differ."""
    shape = shape or (3,)
    return np.arange(count * np.prod(shape), dtype="float32").reshape(count, *shape)


def run(model, inputs, output, **options):
    return modelio.batch(model, inputs, output, **{"device": "cpu", "threads": 1} | options)


def values(result, name="y"):
    """By id. No id may come twice."""
    rows = [(row, outputs[name].tolist()) for row, outputs in result]
    assert len(dict(rows)) == len(rows) == result.rows - result.failed
    return dict(rows)


def doubled(file, rows):
    return {f"{file}#{number}": row for number, row in enumerate((2 * rows + 1).tolist())}
