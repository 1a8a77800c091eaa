"""The outputs of a converted layer: the names that keys give them, and the results that a graph cannot hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Number
from pathlib import Path

import numpy as np

from modelio.converters.describe.summary import variables
from modelio.converters.dygraph import nesting
from modelio.converters.dygraph.eager import Run
from modelio.converters.dygraph.nesting import Route
from modelio.converters.dygraph.spec import Signature
from modelio.converters.edit.verbs import rename
from modelio.formats import load
from modelio.model.program import Program


def program_at(path: Path, routes: Sequence[Route | None], signature: Signature) -> Program:
    """The saved model, no longer tied to its files. Paddle's names for the outputs stay as aliases."""
    saved = load(path)
    params = {name: np.array(array) for name, array in saved.params.items()}
    program = Program(saved.ir, params, saved.format, layout=saved.layout)
    aliases = dict(signature.aliases)
    held = [route for route in routes if route is not None]
    if any(map(nesting.key_name, held)):
        taken = {*aliases, *(spec.name for spec in program.outputs), *(item.name for item in variables(program))}
        for spec, name in zip(program.outputs, nesting.output_names(held, taken)):
            if name:
                rename(program, spec.name, name)
                aliases[spec.name] = name
    program.aliases = aliases
    return program


def drop_python_values(runs: Sequence[Run], routes: Sequence[Route | None]) -> Iterator[tuple[str, bool]]:
    """Take out of the runs each output that the model lacks. Yields what it is, and whether the input changes it."""
    if any(len(run.outputs) != len(routes) for run in runs):
        return
    for index, route in enumerate(routes):
        values = [run.outputs[index] for run in runs]
        if route is None and values[0] is not None:
            what = "a Python number" if isinstance(values[0], Number) else "an array, and no tensor of the graph"
            yield f"output {index} is {what}", not all(np.array_equal(value, values[0]) for value in values)
            for run in runs:
                run.outputs[index] = None
