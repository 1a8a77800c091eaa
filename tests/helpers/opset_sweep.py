"""Exports recorded cases at an older opset and holds stock ONNX Runtime's results against Paddle's.

python -m tests.helpers.opset_sweep OPSET [FOLDER_OR_ARCHIVE...] [-k REGEX]; by default on the committed op cases.
"""

import argparse
import collections
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx

import modelio
from modelio.converters.onnx.opsets import OpsetError
from modelio.errors import UnsupportedError
from modelio.infer.ort import cuda
from tests.helpers.cases import cases_in, op_cases


def stock_runner(path, opset):
    """A function from feeds to outputs, for a file that passes the full check."""
    model = onnx.load(path)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]
    onnx.checker.check_model(model, full_check=True)
    runtime = cuda.onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    outputs = [value.name for value in session.get_outputs() if not value.name.endswith(".lod")]

    def run(feeds):
        arrays = {name: np.asarray(value) for name, value in feeds.items()}
        arrays |= {f"{name}.lod": np.int64(value.lod[0]) for name, value in feeds.items() if hasattr(value, "lod")}
        return session.run(outputs, {value.name: arrays[value.name] for value in session.get_inputs()})

    return run


def verify(case, opset, path, plain=False):
    modelio.export_onnx(case.model, path, opset, overwrite=True, plain=plain)
    case.verify(stock_runner(path, opset))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opset", type=int)
    parser.add_argument("sources", nargs="*", type=Path)
    parser.add_argument("-k", default="", help="only cases whose name matches")
    parser.add_argument("-v", action="store_true", help="print each refusal")
    parser.add_argument("--plain", action="store_true", help="cases of the corners that it gives up then fail")
    parser.add_argument("--step", type=int, default=1, help="only every so many cases")
    args = parser.parse_args()
    warnings.simplefilter("ignore", modelio.ModelioWarning)
    cases = [case for source in args.sources for case in cases_in(source)] or op_cases()
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in (case for case in cases[:: args.step] if re.search(args.k, case.name)):
            opset, outcome = args.opset, "passes"
            try:
                try:
                    verify(case, opset, Path(folder, "m.onnx"), args.plain)
                except OpsetError as error:
                    opset, outcome = error.needed, f"is refused, and passes at opset {error.needed}"
                    if args.v:
                        print(case.name, error)
                    verify(case, opset, Path(folder, "m.onnx"), args.plain)
            except UnsupportedError:
                outcome = "exports at no opset"
            except Exception as error:
                outcome = "FAILS"
                print(case.name, opset, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
            counts[outcome] += 1
    for outcome, count in sorted(counts.items()):
        print(count, outcome)
    return int("FAILS" in counts)


if __name__ == "__main__":
    raise SystemExit(main())
