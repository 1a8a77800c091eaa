"""Finding a parsed program's weights, in whichever way Paddle saved them."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from modelio.errors import FormatError
from modelio.formats import locate, shared_weights, weights
from modelio.formats.detect import Kind, sniff
from modelio.formats.held import HeldFile
from modelio.model.program import Program


def attach_weights(program: Program, params: Path | None, read_structure: Callable[[Path], Program]) -> Path | None:
    """Give a program its weights: those at `params`, or those beside it. Return their file or folder."""
    assert program.path is not None
    source = params or _weights_beside(program, program.path)
    if source is None:
        return None
    if not source.exists() and not source.is_absolute() and (program.path.parent / source).exists():
        source = program.path.parent / source  # as 1.x's params_filename
    if not source.exists():
        locate.require_no_loop(source)
        raise weights.MissingWeightsError(f"The weights of {program.path} are missing: {source} does not exist.")
    if source.is_dir():
        program.params = weights.read_per_variable(program, source)
    elif not program.outputs and sniff(source) is Kind.PICKLE:
        from modelio.formats.checkpoints.training_state import attach_training_state

        attach_training_state(program, source)
    elif program.persistables() or sniff(source) is not Kind.EMPTY:
        _read_one_file(program, weights.hold_tensors(source), read_structure)
    return source


def _read_one_file(program: Program, file: HeldFile, read_structure: Callable[[Path], Program]) -> None:
    if not locate.is_shared_by_methods(file.path):
        program.params = weights.read_combined(program, file)
        return
    with suppress(FormatError):  # it may have no tensors but this method's
        program.params = weights.read_combined(program, file)
        return
    program.params = shared_weights.read_shared(program, file, read_structure)


def _weights_beside(program: Program, file: Path) -> Path | None:
    """Return the weights file or folder; None if there is nothing more to read."""
    names = list(program.persistables())
    prefix = locate.prefix_of(file)
    own = locate.with_ending(prefix, ".pdiparams")
    if not names:
        return own if own.exists() else None
    if not program.outputs and not own.exists() and locate.with_ending(prefix, ".pdparams").exists():
        return locate.with_ending(prefix, ".pdparams")
    if combined := locate.find_combined_weights(file, names) or locate.shared_weights_of(file):
        return combined
    has_variable_files = any(locate.is_safe_name(name) and os.path.lexists(file.parent / name) for name in names)
    if has_variable_files or (program.format == "fluid" and not all(map(locate.is_safe_name, names))):
        return file.parent
    locate.require_no_loop(own)
    expected = (
        f"{file.parent} has neither __params__ nor a file per variable"
        if program.format == "fluid"
        else f"{own} does not exist"
    )
    checkpoint = locate.with_ending(prefix, ".pdparams")
    advice = f" {checkpoint.name} is a checkpoint.{weights.CHECKPOINT_ADVICE}" if checkpoint.exists() else ""
    raise weights.MissingWeightsError(f"The weights of {file} are missing: {expected}.{advice}")
