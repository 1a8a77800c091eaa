"""Small graphs, built with `emit` and run through the passes of a device."""

import numpy as np

from modelio.converters.canonical.ir import Origin
from modelio.converters.onnx.ir.builder import Builder
from modelio.converters.onnx.ir.graph import Lowered, Port, Tensor
from modelio.converters.onnx.targets import Target
from modelio.converters.onnx.targets.passes import rewrite
from modelio.infer.ort.providers import Settings
from modelio.infer.plan.planning import make_plan
from modelio.infer.runtime import feeds as feeding
from modelio.infer.runtime.runner import Runner
from modelio.model.params import Params


def compiled(make, *examples, device="cuda", free=None, **options):
    """A function of arrays like `examples`, whose first `free` sizes may vary; by default all may."""
    inputs = []
    for n, example in enumerate(examples):
        count = example.ndim if free is None else min(free, example.ndim)
        inputs.append(Tensor(example.dtype.name, (None,) * count + example.shape[count:], name=f"x{n}"))
    with Builder() as builder:
        builder.origin, builder.keeps_corner_cases, builder.graph.inputs = Origin("matmul", "y"), True, inputs
        made = make(*inputs)
        builder.graph.outputs = list(made) if isinstance(made, list | tuple) else [made]
    builder.graph.prune()
    outputs = [Port(f"y{n}", y.dtype, None, f"y{n}") for n, y in enumerate(builder.graph.outputs)]
    ports = [Port(x.name, x.dtype, x.shape, x.name) for x in inputs]
    lowered = Lowered(builder.graph, [port.name for port in outputs], ports, outputs)
    rewrite(lowered, Target(device, cuda_graph=options.get("cuda_graph", False)))
    runner = Runner(make_plan(lowered, Params()), Settings(0 if device == "cuda" else None, 1, **options))

    def run(*arrays):
        values = runner.run({x.name: np.asarray(array) for x, array in zip(inputs, arrays, strict=True)})
        results = feeding.results(values, runner.plan, False)
        return results if len(results) > 1 else results[0]

    return run


def on_cuda(make, *arrays, **options):
    return compiled(make, *arrays, **options)(*arrays)
