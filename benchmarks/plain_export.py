"""Plain exports of the corpus in OpenCV's dnn and in OpenVINO, and their size beside paddle2onnx's.

python -m benchmarks.plain_export [-k REGEX] [--peer-nodes FILE.json]; it needs ../shared, opencv and openvino.
Each model is exported with `plain`, the shapes of its first sample and no NMS, at the oldest opset that it fits.
"""

import argparse
import json
import multiprocessing
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx

import modelio
from modelio.converters.normalize import normalize
from modelio.converters.onnx.lowering.lod_flow import input_levels
from modelio.converters.onnx.opsets import OLDEST_OPSET, OpsetError
from tests.helpers.cases import cases_in
from tests.helpers.support import suite

SHAPE_OPS = {"Shape", "Size", "Range", "ConstantOfShape"}
SECONDS = 120


def in_opencv(path, feeds, names):
    import cv2

    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(str(path))
    for name, value in feeds.items():
        net.setInput(value, name)
    return net.forward(names)


def in_openvino(path, feeds, names):
    sys.modules["openvino.tools.ovc"] = None  # it reports usage when imported, and the runtime does not need it
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    results = openvino.Core().compile_model(str(path), "CPU", settings)(feeds)
    return [results[name] for name in names]


RUNTIMES = {"OpenCV": in_opencv, "OpenVINO": in_openvino}


def verdict(runtime, path, feeds, expected, meta):
    try:
        results = RUNTIMES[runtime](path, feeds, list(expected))
    except Exception as error:
        return "fails: " + " ".join(str(error).split())[-260:]
    for got, want in zip(results, expected.values()):
        if got.size != want.size or not np.allclose(got.reshape(want.shape), want, meta["rtol"], meta["atol"]):
            return "differs"
    return "ok"


def isolated(*arguments):
    """A runtime may end its process on a file that it cannot take."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(verdict(*arguments)))
    child.start()
    child.join(SECONDS)
    child.kill()
    return receiver.recv() if receiver.poll() else "crashes"


def export(case, feeds, path, opset=OLDEST_OPSET):
    shapes = {name: value.shape for name, value in feeds.items()}
    try:
        modelio.export_onnx(case.model, path, opset, overwrite=True, plain=True, shapes=shapes, nms=False)
    except OpsetError as error:
        return export(case, feeds, path, error.needed)
    return opset


def measure(case, path, runtimes):
    feeds, recorded = next(case.samples())
    opset = export(case, feeds, path)
    graph = onnx.load(path).graph
    names = [value.name for value in graph.output]
    expected = dict(zip([spec.name for spec in modelio.load(case.model).outputs], recorded))
    if not expected.keys() >= set(names):  # Paddle's record ends after the NMS, and modelio is held to that elsewhere
        expected = dict(zip(names, modelio.Predictor(case.model, "cpu", 1, cache=False).run(feeds, fetch=names)))
    row = {"opset": opset, "nodes": len(graph.node), "shape nodes": sum(n.op_type in SHAPE_OPS for n in graph.node)}
    expected = {name: expected[name] for name in names}
    return row | {runtime: isolated(runtime, path, feeds, expected, case.meta) for runtime in runtimes}


def is_straight(case):
    canonical = normalize(modelio.load(case.model))
    return not any(op.blocks for op in canonical.block.ops) and not any(input_levels(canonical).values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only models whose name matches")
    parser.add_argument("--runtimes", nargs="*", default=list(RUNTIMES), choices=list(RUNTIMES))
    parser.add_argument("--peer-nodes", type=Path, help="what benchmarks/peer_nodes.py wrote")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the files")
    args = parser.parse_args()
    warnings.simplefilter("ignore", modelio.ModelioWarning)
    peer = json.loads(args.peer_nodes.read_text()) if args.peer_nodes else {}
    cases = [case for name in ("core", "zoo") for case in cases_in(suite(name)) if re.search(args.k, case.name)]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for case in filter(is_straight, cases):
            path = args.keep / f"{case.name.replace('/', '_')}.onnx" if args.keep else Path(folder, "m.onnx")
            rows.append(row := measure(case, path, args.runtimes))
            if counts := peer.get(case.name):  # it may need a later opset than we do
                opset = export(case, next(case.samples())[0], path, min(map(int, counts)))
                row["beside"] = {"opset": opset, "modelio": len(onnx.load(path).graph.node)}
                row["beside"]["paddle2onnx"] = counts.get(str(opset))
            print(case.name, json.dumps(row), flush=True)
    right = [row for row in rows if all(row[runtime] == "ok" for runtime in args.runtimes)]
    print(f"{len(right)} of {len(rows)} give the recorded results in {' and '.join(args.runtimes)}")
    compared = [row["beside"] for row in rows if row.get("beside", {}).get("paddle2onnx")]
    larger = [pair for pair in compared if pair["modelio"] > pair["paddle2onnx"]]
    print(f"{len(larger)} of {len(compared)} have more nodes than paddle2onnx's export at the same opset")


if __name__ == "__main__":
    main()
