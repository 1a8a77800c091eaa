"""CPU time to lower a chain of N ops and make its plan: python -m benchmarks.lowering_scale"""

import time

import numpy as np

from modelio.converters.onnx.pipeline import build_graph
from modelio.converters.onnx.targets import Target
from modelio.infer.plan.planning import make_plan
from tests.helpers.build import legacy_program


def chain(count):
    ops, params = [], {}
    for n in range(0, count, 5):
        params |= {f"w{n}": np.full((4, 4, 1, 1), n, "float32"), f"b{n}": np.full(4, n, "float32")}
        ops += [
            ("conv2d", {"Input": f"v{n}", "Filter": f"w{n}"}, {"Output": f"v{n + 1}"}, {}),
            ("elementwise_add", {"X": f"v{n + 1}", "Y": f"b{n}"}, {"Out": f"v{n + 2}"}, {"axis": 1}),
            ("relu", {"X": f"v{n + 2}"}, {"Out": f"v{n + 3}"}, {}),
            ("transpose2", {"X": f"v{n + 3}"}, {"Out": f"v{n + 4}"}, {"axis": [0, 1, 3, 2]}),
            ("elementwise_add", {"X": f"v{n + 4}", "Y": f"v{n}"}, {"Out": f"v{n + 5}"}, {}),
        ]
    return legacy_program(ops, {"v0": ((-1, 4, 8, 8), "float32")}, [f"v{count}"], params)


def microseconds_per_op(count):
    program = chain(count)
    start = time.process_time()
    make_plan(build_graph(program, Target("cpu")), program.params)
    return (time.process_time() - start) / count * 1e6


if __name__ == "__main__":
    microseconds_per_op(100)  # imports
    costs = {count: microseconds_per_op(count) for count in (2000, 10_000, 50_000)}
    for count, cost in costs.items():
        print(f"{count:6} ops: {cost:4.0f} us per op, {cost / costs[2000]:.2f} of the cost at 2,000")
