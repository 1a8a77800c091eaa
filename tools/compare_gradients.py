"""Compare the gradients of inputs and weights of saved models with real Paddle's, in two steps.

compare_gradients.py record SCRATCH CASE...   with Paddle 1.8.5 or 2.6.2; a case is a folder with an io.npz
compare_gradients.py compare SCRATCH          with modelio

The loss is sin(3 y + 1) of the first output y, so that every element counts differently. A whole model's last
softmax is left out, as it flattens the gradients. In a deep network with random weights, rounding can flip a ReLU,
which moves the gradients by some percent; Paddle differs from itself as much on an input one bit away.
"""

import json
import sys
import zlib  # noqa: F401  (Paddle 2.6 crashes unless it comes first)
from pathlib import Path

import numpy as np

TOLERANCE = 1e-3  # of the largest element of a gradient
SAVED_FOR_BACKWARD = {"dropout": ["Mask"]}  # outputs that inference models leave out
SAVED_FOR_BACKWARD.update(
    dict.fromkeys(["flatten_contiguous_range", "reshape2", "squeeze2", "transpose2", "unsqueeze2"], ["XShape"])
)


def record(case, folder):
    import setuptools  # noqa: F401

    import paddle  # isort: skip

    is_old = paddle.__version__[0] == "1"
    if not is_old:
        paddle.enable_static()
    fluid = paddle.fluid if is_old else paddle.base
    executor, arrays = fluid.Executor(fluid.CPUPlace()), np.load(str(case / "io.npz"))
    model = case / json.loads((case / "case.json").read_text()).get("model", "")
    if is_old:
        weights = "__params__" if (model / "__params__").exists() else None
        program, names, outputs = fluid.io.load_inference_model(str(model), executor, None, weights)
    else:
        program, names, outputs = paddle.static.load_inference_model(str(model.with_suffix("")), executor)
    block = program.global_block()
    for index in reversed([n for n, op in enumerate(block.ops) if op.type in ("feed", "fetch")]):
        block._remove_op(index)
    statistics = {n for op in block.ops if op.type == "batch_norm" for n in op.input("Mean") + op.input("Variance")}
    tensors = [var for var in block.vars.values() if "LOD_TENSOR" in str(var.type)]
    floats = [var for var in tensors if str(var.dtype).endswith(("FP32", "FP64", "float32", "float64"))]
    for var in tensors:
        var.stop_gradient = True
    for var in floats:
        var.stop_gradient = var.name in statistics
    for op in block.ops:  # Paddle refuses the gradient of an op in test mode
        if op.type == "batch_norm":
            op._set_attr("use_global_stats", True)
        for slot in SAVED_FOR_BACKWARD.get(op.type, ()):
            if slot not in op.output_names:
                op.desc.set_output(slot, [block.create_var(dtype="uint8" if slot == "Mask" else "float32").name])
                op.desc.infer_shape(block.desc)
        if op.type == "dropout":
            op._set_attr("dropout_prob", 0.0)
        if op.has_attr("is_sparse"):
            op._set_attr("is_sparse", False)
        if op.has_attr("is_test"):
            op._set_attr("is_test", False)
    with fluid.program_guard(program), fluid.unique_name.guard("probe_"):
        last = [op for op in block.ops if op.type != "scale"][-1]
        y = block.var(last.input("X")[0]) if last.type == "softmax" and len(block.ops) > 9 else outputs[0]
        loss = (fluid.layers if is_old else paddle).sin(y * 3 + 1)
        if is_old:
            fluid.io.save_inference_model(str(folder), names, [loss], executor, program.clone())
        else:
            paddle.static.save_inference_model(str(folder / "model"), [*map(block.var, names)], [loss], executor)
        sources = [var for var in floats if (var.persistable or var.name in names) and not var.stop_gradient]
        pairs = [(x, dx) for x, dx in zip(sources, fluid.gradients([loss], sources)) if dx is not None]
    feeds = {name: arrays["s0.in." + name] for name in names}
    for name in (name for name in names if "s0.lod." + name in arrays):
        feeds[name] = fluid.create_lod_tensor(feeds[name], [np.diff(arrays["s0.lod." + name]).tolist()], executor.place)
    values = executor.run(program, feeds, [dx for _, dx in pairs], return_numpy=False)
    gradients = {x.name + "@GRAD": np.array(value) for (x, _), value in zip(pairs, values)}
    np.savez(str(folder / "feeds.npz"), **{key: arrays[key] for key in arrays.files if key.startswith("s0.")})
    np.savez(str(folder / "gradients.npz"), **gradients)


def worst_error(folder):
    import modelio

    arrays, expected = np.load(folder / "feeds.npz"), dict(np.load(folder / "gradients.npz"))
    program = modelio.load(folder)
    feeds = {spec.name: arrays[f"s0.in.{spec.name}"] for spec in program.inputs}
    feeds |= {n: modelio.LoDTensor(v, [arrays[f"s0.lod.{n}"]]) for n, v in feeds.items() if f"s0.lod.{n}" in arrays}
    predictor = modelio.Predictor(program, "cpu", 1, fetch=list(expected), loss=program.outputs[0].name, cache=False)
    # A gradient that is zero in theory holds only rounding errors, which are measured against the others.
    floor = 1e-4 * max(np.abs(value).max(initial=1e-3) for value in expected.values())
    errors = {
        name: np.abs(np.asarray(got).reshape(want.shape) - want).max(initial=0) / np.abs(want).max(initial=floor)
        for (name, want), got in zip(expected.items(), predictor.run(feeds))
    }
    name = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    return errors[name], f"{len(errors)} gradients, worst {errors[name]:.1e} in {name}"


def main(action, scratch, *cases):
    if action == "record":
        for case in map(Path, cases):
            record(case, Path(scratch, f"{case.parent.name}_{case.name}"))
        return 0
    failed = False
    for found in sorted(Path(scratch).glob("*/gradients.npz")):
        error, summary = worst_error(found.parent)
        failed |= not error <= TOLERANCE
        print(found.parent.name, summary, flush=True)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
