"""Record what plain `paddle.jit.save` does with each layer of tests/infer/tracing/layer_cases.

Run it from the repository root, once with each Paddle: it rewrites that version's column of outcomes.json.
An outcome is "correct", "wrong" (it saves, then differs from eager mode on a case's probes) or "error".
"""

import functools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import setuptools  # noqa: F401 (Paddle 2.6 can crash unless this comes first)

sys.path.insert(0, ".")
import paddle

from modelio.converters.dygraph.isolate import Child, Crash
from tests.infer.tracing.layer_cases import common, fresh, further

TABLE = Path("tests/infer/tracing/layer_cases/outcomes.json")


def outputs(model, probe):
    try:
        return [tensor.numpy() for tensor in paddle.utils.flatten(model(*map(paddle.to_tensor, probe)))]
    except Exception:
        return None


def same(one, other):
    if one is None or other is None:
        return one is other
    return all(a.shape == b.shape and np.allclose(a, b, 1e-4, 1e-5) for a, b in zip(one, other, strict=True))


def outcome(case):
    with tempfile.TemporaryDirectory() as folder:
        try:
            paddle.jit.save(common.build(case), f"{folder}/model", input_spec=case.specs)
        except Exception:
            return "error"
        layer = common.build(case)
        pairs = [(outputs(layer, probe), outputs(paddle.jit.load(f"{folder}/model"), probe)) for probe in case.probes]
    return "correct" if all(same(*pair) for pair in pairs) else "wrong"


def main():
    table = json.loads(TABLE.read_text()) if TABLE.exists() else {}
    column = table.setdefault(".".join(paddle.__version__.split(".")[:2]), {})
    for name, case in (common.CASES | further.CASES | fresh.CASES).items():
        if not sys.argv[1:] or name in sys.argv[1:]:
            try:
                column[name] = Child(functools.partial(outcome, case)).result()
            except Crash:
                column[name] = "error"
    TABLE.write_text(json.dumps(table, indent=1) + "\n")


if __name__ == "__main__":
    main()
