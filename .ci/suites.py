"""../shared/conformance.py with modelio's modules loaded once, not in each case's process. It takes the same arguments.

Four cases cannot be judged by that script, whatever modelio does; the tests named below check them instead.
"""

import importlib
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent.parent / "shared"))
conformance = importlib.import_module("conformance")

# Their weights lie in subfolders, which the script opens as files: tests/corpus/test_resave.py.
IN_SUBFOLDERS = {"v1/basic_lstm_bidirectional", "v1/rnn_cell_GRUCell", "v1/rnn_cell_LSTMCell"}
# An empty float32 [0, 4] output was recorded as float64 [0], as Paddle 1.8.5 hands it to NumPy: tests/helpers/cases.py.
MISRECORDED = {"v1/distribute_fpn_proposals_basic"}


def judge_all(cases, args, judge=conformance.judge_all):
    elsewhere = IN_SUBFOLDERS if args.check == "resave" else MISRECORDED
    cases[:] = [case for case in cases if case.name not in elsewhere]
    return judge(cases, args)


if sys.argv[1] != "paddle":
    import modelio
    from modelio.converters.normalize.upgrade import entries
    from modelio.converters.onnx.lowering.rules import all_rules

    for name in ("Predictor", "export_onnx", "convert", "save"):
        getattr(modelio, name, None)
    for module in ("infer.planning", "converters.onnx.pipeline"):
        importlib.import_module(f"modelio.{module}")
    all_rules()
    entries()
conformance.judge_all = judge_all
sys.exit(conformance.main())
