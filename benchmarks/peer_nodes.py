"""Counts the nodes, Constants aside, of paddle2onnx's exports: peer_nodes.py OUT.json OPSET MODEL_FILE...

Run it in an environment that has paddle2onnx: 1.3.1 for files of 1.x and 2.x, 2.1.0 for 3.x. It adds to OUT.json.
"""

import json
import multiprocessing
import sys
import tempfile
import zlib  # noqa: F401  (Paddle 2.6 can crash unless this loads first)
from pathlib import Path

import onnx
import paddle2onnx


def main(output, opset, *models):
    counts = json.loads(Path(output).read_text()) if Path(output).exists() else {}
    for model in map(Path, models):
        weights = next((file for file in model.parent.iterdir() if "params" in file.name[-9:]), "")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "m.onnx")
            options = {"opset_version": int(opset), "auto_upgrade_opset": False, "verbose": False}
            arguments = str(model), str(weights), str(path)
            child = multiprocessing.get_context("fork").Process(
                target=paddle2onnx.export, args=arguments, kwargs=options
            )
            child.start()  # it aborts on a model that it cannot take
            child.join()
            if path.exists() and path.stat().st_size:
                count = sum(node.op_type != "Constant" for node in onnx.load(path).graph.node)
                counts.setdefault("/".join(model.parent.parts[-2:]), {})[opset] = count
                Path(output).write_text(json.dumps(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
