"""Training runs recorded from real Paddle, and their replay."""

import json

import numpy as np

import modelio
from modelio.model.pir import value_names
from tests.helpers.cases import DATA, unpacked


def runs(archive):
    return sorted(path.parent for path in unpacked(DATA / archive).rglob("run.npz"))


def label_of(folder):
    return f"{folder.parent.name}-{folder.name}"


def saved_state(prefix):
    found = {}
    for ending in (".pdparams", ".pdopt"):
        found |= modelio.load_state(f"{prefix}{ending}")
    return {name: value for name, value in found.items() if isinstance(value, np.ndarray)}


def replay(folder):
    """Take the recorded steps, and compare every watched value and then the whole state."""
    case, recorded = json.loads((folder / "case.json").read_text()), np.load(folder / "run.npz")
    program = modelio.load(folder / case["model"])
    executor = modelio.Executor(program, device="cpu", threads=1)
    watch = dict(case["watch"])
    if program.generation == 3:
        names = value_names(program.ir)
        watch = {label: names[program.ir.block.ops[op].results[n]] for label, (op, n) in watch.items()}
    fetch = list(watch.items())
    if program.generation == 3:  # both the saved gradient and the one that is asked for by name
        fetch += [(label, label) for label in watch if label.endswith("@GRAD")]
    inputs = [spec.name for spec in executor.inputs]
    fed = dict(zip(case["feeds"], case["feeds"] if set(case["feeds"]) <= set(inputs) else inputs))

    def compare(got, expected, what):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), what
        np.testing.assert_allclose(got, expected, case["rtol"], case["atol"], err_msg=what)

    for step in range(3):
        if "lr" in watch and "counter" not in watch:
            executor.state[watch["lr"]] = recorded[f"s{step}.lr"]
        feeds = {name: recorded[f"s{step}.in.{label}"] for label, name in fed.items()}
        for label, lod in case.get("lod", {}).items():
            feeds[label] = modelio.LoDTensor(feeds[label], lod)
        for (label, name), got in zip(fetch, executor.run(feeds, [name for _, name in fetch])):
            compare(np.asarray(got), recorded[f"s{step}.{label}"], f"{name} at step {step}")
    for name, expected in saved_state(folder / "after").items():
        compare(executor.state[name], expected, name)
    return executor


def take_middle_steps(folder, prefix):
    """Go on from Paddle's third step to the sixth, and save."""
    case, recorded = json.loads((folder / "case.json").read_text()), np.load(folder / "run.npz")
    executor = modelio.Executor(folder / case["model"], device="cpu", threads=1)
    executor.state.update(saved_state(folder / "after"))
    for step in range(3, 6):
        executor.run({name: recorded[f"s{step}.in.{name}"] for name in case["feeds"]})
    executor.save(prefix)
