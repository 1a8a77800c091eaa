"""A `paddle` and a `paddle2onnx` that infer and export through modelio. No file of either name is installed.

Every Python that `modelio exec` starts imports this file, so it imports little.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

from modelio.errors import ModelioError

if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder

_PACKAGES = ("paddle", "paddle2onnx")


def stand_in() -> None:
    """From here on, `import paddle` and `import paddle2onnx` give stand-ins that work through modelio.

    They serve inference and export. Anything else can be imported, but raises UnsupportedError when it is used.
    """
    if _Importer in sys.meta_path:  # type: ignore[comparison-overlap]
        return
    for name in _PACKAGES:
        if sys.modules.get(name) is not None:
            raise ModelioError(f"{name} is already imported. Call modelio.stand_in() before whatever imports it.")
    sys.meta_path.insert(0, _Importer)


class _Importer:
    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:  # noqa: ARG003
        if name.partition(".")[0] not in _PACKAGES:
            return None
        return ModuleSpec(name, cls, origin="modelio", is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def create_module(_spec: ModuleSpec) -> None:
        """An ordinary module will do."""

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        importlib.import_module(f"{__name__}.modules").fill(module)

    @staticmethod
    def find_distributions(context: DistributionFinder.Context | None = None) -> Iterator[Distribution]:
        """PaddleX asks for paddle2onnx's version before it runs it. Lists of what is installed leave it out."""
        if context and context.name == "paddle2onnx":
            yield importlib.import_module(f"{__name__}.exporting").Paddle2Onnx()
