"""Run at the start of every Python under `modelio exec`, which puts this folder on PYTHONPATH.

That may be another Python than modelio's, and an older one.
"""

import importlib.machinery
import importlib.util
import os
import sys


class _WithoutModelio:
    """Keeps a Python that lacks modelio from quietly using real Paddle."""

    @staticmethod
    def find_spec(name: str, _path: object = None, _target: object = None) -> None:
        if name in ("paddle", "paddle2onnx"):
            raise ImportError(f"Under `modelio exec`, {name} needs modelio. Install it for {sys.executable}.")


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.realpath(os.path.dirname(__file__))
    others = [entry for entry in sys.path if os.path.realpath(entry) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    from modelio import stand_in
except (ImportError, SyntaxError):
    sys.meta_path.insert(0, _WithoutModelio)
else:
    stand_in()
_run_the_hidden_sitecustomize()
