"""The model that a predictor runs, fixed as it was when the predictor was made."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from pathlib import Path

from modelio.formats import as_program, open_model
from modelio.formats.held import MAX_DIGEST_BYTES, HeldFile
from modelio.formats.reading import Model, Unparsed, parsed
from modelio.model.program import Program

_FEW_FILES = 8
_SECONDS_BETWEEN_CHECKS = 5e-5  # per weights file, so that watching hundreds costs a run about a twentieth at most


class ModelSource:
    """Parses its program only when that is asked for, and watches its weights files."""

    def __init__(self, model: Model | Unparsed) -> None:
        if isinstance(model, str | os.PathLike):
            model = open_model(model)
        elif not isinstance(model, Unparsed):
            # A copy, so that later edits to the caller's Program cannot reach only some of the graphs.
            model = as_program(model).copy()
        self.loaded: Program | Unparsed = model
        self.files: list[HeldFile]
        if isinstance(model, Program):
            self.files = model.params.files()
        else:
            self.files = [model.weights_file] if model.weights_file else []
        self._program: Program | None = None
        self._mapped = [file for file in self.files if file.is_mapped]
        self._next_check = 0.0
        if sum(file.size for file in self._mapped) <= MAX_DIGEST_BYTES:
            for file in self._mapped:
                file.digest()

    @property
    def program(self) -> Program:
        if self._program is None:
            self._program = parsed(self.loaded)
        return self._program

    @property
    def path(self) -> Path | None:
        return self.loaded.path

    @property
    def side_files(self) -> Mapping[str, bytes]:
        return self.loaded.side_files

    def require_unchanged(self) -> None:
        """ONNX Runtime maps some weights and has copied others, so a rewritten file would mix two models."""
        for file in self._mapped:
            file.require_unchanged()

    def look_for_changes(self) -> None:
        """`require_unchanged`, but not each time if there are many files."""
        if len(self._mapped) <= _FEW_FILES:
            self.require_unchanged()
        elif (now := time.monotonic()) >= self._next_check:
            self.require_unchanged()
            self._next_check = now + _SECONDS_BETWEEN_CHECKS * len(self._mapped)
