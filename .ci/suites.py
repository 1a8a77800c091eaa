"""../shared/conformance.py with modelio's modules loaded once, not in each case's process."""

import importlib
import pkgutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "shared"))
conformance = importlib.import_module("conformance")

if sys.argv[1] != "paddle":
    import modelio

    for name in ("Predictor", "export_onnx", "convert", "save"):
        getattr(modelio, name)
    for name in ("converters.normalize", "converters.onnx", "infer.plan"):
        package = importlib.import_module(f"modelio.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
sys.exit(conformance.main())
