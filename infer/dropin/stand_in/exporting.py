"""The Python side of paddle2onnx, over modelio's export."""

from __future__ import annotations

import os
import tempfile
import warnings
from importlib.metadata import Distribution
from pathlib import Path

from modelio.errors import ModelioWarning, UnsupportedError

VERSION = "2.1.0"  # the release whose interface this has


class Paddle2Onnx(Distribution):
    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        return f"Metadata-Version: 2.1\nName: paddle2onnx\nVersion: {VERSION}\nSummary: modelio's stand-in\n"

    def locate_file(self, path: str | os.PathLike[str]) -> Path:  # type: ignore[override]
        return Path(__file__).parent / path


def export(
    model_filename: str,
    params_filename: str | None = None,
    save_file: str | None = None,
    opset_version: int = 7,
    auto_upgrade_opset: bool = True,
    dist_prim_all: bool = False,  # noqa: ARG001
    verbose: bool = False,  # noqa: ARG001
    enable_onnx_checker: bool = True,  # noqa: ARG001
    enable_experimental_op: bool = True,  # noqa: ARG001
    enable_optimize: bool = True,  # noqa: ARG001
    custom_op_info: object = None,
    deploy_backend: str = "onnxruntime",
    calibration_file: str = "",
    external_file: str = "",
    export_fp16_model: bool = False,
    optimize_tool: str | None = None,  # noqa: ARG001
) -> bytes | None:
    """Without `save_file`, the model's bytes are returned. As in paddle2onnx, an existing file is replaced."""
    from modelio.converters.exporting import export_onnx
    from modelio.converters.onnx.opsets import OLDEST_OPSET, OpsetError
    from modelio.formats import load

    if custom_op_info or calibration_file or external_file or deploy_backend not in ("onnxruntime", "others"):
        raise UnsupportedError(
            "modelio's paddle2onnx takes no custom_op_info, calibration_file, external_file or other deploy_backend."
        )
    program = load(model_filename, params_filename or None)
    opset = max(opset_version, OLDEST_OPSET) if auto_upgrade_opset else opset_version
    with tempfile.TemporaryDirectory() as folder:
        path = Path(save_file or Path(folder, "model.onnx"))
        while True:
            try:
                export_onnx(program, path, opset, overwrite=True, fp16=export_fp16_model)
                break
            except OpsetError as error:
                if not auto_upgrade_opset:
                    raise
                opset = error.needed
        if opset != opset_version:
            warnings.warn(f"Wrote opset {opset}, the oldest that modelio can.", ModelioWarning, stacklevel=2)
        if save_file:
            return None
        if len(os.listdir(folder)) > 1:
            raise UnsupportedError("A model over 2 GB does not fit in one file's bytes. Give a save_file.")
        return path.read_bytes()
