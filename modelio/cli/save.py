"""modelio save: write a model or checkpoint again, converted or edited."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from modelio.cli.shared.errors import termination_as_interrupt
from modelio.cli.shared.options import PATH, force_option, params_option, shape_option
from modelio.cli.shared.output import safe
from modelio.converters.edit import edit_variables, restructure, verbs
from modelio.converters.retarget.releases import release_for
from modelio.converters.retarget.saving import destination_format, own_file_or, save
from modelio.errors import FormatError, ModelioError
from modelio.formats.checkpoints.files import is_checkpoint, read_state, save_state
from modelio.formats.locate import as_path
from modelio.formats.numpy_files import DAMAGE
from modelio.formats.reading import file_errors, load
from modelio.formats.weights import MissingWeightsError
from modelio.model.program import Program
from modelio.state import edit as state_edit


def _pairs(_context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value:
            raise click.BadParameter(f"{text!r} is not of the form {option.metavar}.")
        if name in pairs:
            raise click.BadParameter(f"{name!r} is given twice.")
        pairs[name] = value
    return pairs


def _value(text: str) -> Any:
    """A number, a nested list of numbers, the content of a .npy file, or else the text itself."""
    if text.lower().endswith(".npy"):
        with file_errors(path := as_path(text)):
            try:
                return np.lib.format.open_memmap(path, mode="r")
            except DAMAGE as error:
                raise FormatError(f"{path} is not a whole .npy file of numbers: {error}") from None
    for parse in (int, float, lambda text: ast.literal_eval(text.replace("true", "True").replace("false", "False"))):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text


@dataclass(frozen=True)
class _Edits:
    values: dict[str, str]
    renames: dict[str, str]
    drops: tuple[str, ...]
    dtypes: tuple[str, ...]
    rate: float | None
    weights: Path | None
    shapes: dict[str, tuple[int, ...]]
    for_inference: bool
    outputs: tuple[str, ...]
    strip: bool
    for_paddle: str | None

    def dtype_targets(self) -> list[tuple[str, str | None]]:
        return [(dtype, name or None) for name, _, dtype in (text.rpartition("=") for text in self.dtypes)]


@click.command("save")
@click.argument("source", metavar="SRC", type=PATH)
@click.argument("destination", metavar="DEST", type=PATH)
@params_option
@click.option(
    "--set",
    "values",
    multiple=True,
    callback=_pairs,
    metavar="NAME=VALUE|FILE.npy",
    help="Replace a variable's value. One number fills it.",
)
@click.option("--rename", "renames", multiple=True, callback=_pairs, metavar="OLD=NEW", help="Rename a variable.")
@click.option(
    "--drop",
    "drops",
    multiple=True,
    metavar="NAME",
    help="Remove an entry of a checkpoint, or an output or unused variable of a model.",
)
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    metavar="[NAME=]DTYPE",
    help="Store one tensor, or all float tensors, in another dtype.",
)
@click.option("--lr", "rate", type=float, metavar="RATE", help="Set the learning rate of a training program or .pdopt.")
@click.option("--weights", type=PATH, metavar="CHECKPOINT", help="Put a checkpoint's weights into the model.")
@shape_option("Fix or free (-1) an input's dimensions.")
@click.option("--for-inference", is_flag=True, help="Turn a training program into an inference model.")
@click.option("--outputs", "--fetch", multiple=True, metavar="VAR...", help="The outputs for --for-inference.")
@click.option("--strip", is_flag=True, help="Remove call stacks, which hold source paths.")
@click.option(
    "--for-paddle",
    metavar="VERSION",
    help="Write what this release loads and computes alike: 1.8, 2.6, or 3.0 and later.",
)
@force_option
@termination_as_interrupt()
def command(source: Path, destination: Path, params: Path | None, force: bool, **options: Any) -> None:
    """Save SRC, a model or checkpoint, as DEST, whose name chooses the format.

    \b
      NAME.json       a Paddle 3.x model
      NAME.pdmodel    a Paddle 2.x model
      FOLDER          a Paddle 1.x model
      NAME.pdparams   a checkpoint; also .pdopt, .safetensors and .npz

    Options that take a name can be repeated. Every name is one of SRC, since renaming comes last.
    """
    edits, destination = _Edits(**options), as_path(destination)
    to_checkpoint = destination_format(destination) == "checkpoint"
    if edits.for_paddle:
        release_for(edits.for_paddle, destination)  # before any work is done
    changes: list[str] = []
    if params is None and is_checkpoint(source):
        _require_checkpoint_edits(source, destination, edits, to_checkpoint)
        state = _set_in_state(read_state(source), source, edits, changes)
        _save_checkpoint(state, destination, edits, force, changes)
    else:
        program = _load(source, params, edits)
        destination = own_file_or(destination, program)
        program = _set_in_model(program, edits, changes)
        if to_checkpoint:
            from modelio.converters.edit.weights import as_state

            _save_checkpoint(as_state(program, destination), destination, edits, force, changes)
            if program.outputs and program.layout.info is None:
                changes.append("the keys are variable names, since the model has no .pdiparams.info with layer names")
        else:
            _save_model(program, destination, edits, force, changes)
    for line in changes:
        click.echo(safe(line))
    note = " (a Paddle 1.x folder)" if destination_format(destination) == "fluid" else ""
    click.echo(f"Wrote {safe(destination)}{note}")


def _load(source: Path, params: Path | None, edits: _Edits) -> Program:
    try:
        return load(source, params)
    except MissingWeightsError as error:
        if edits.weights is None:
            raise
        return error.program


def _set_in_model(program: Program, edits: _Edits, changes: list[str]) -> Program:
    if edits.weights:
        from modelio.converters.edit.weights import put_weights

        changes += put_weights(program, read_state(edits.weights), str(edits.weights))
    for name, text in edits.values.items():
        changes += verbs.set_value(program, name, _value(text))
    if edits.rate is not None:
        changes += verbs.set_learning_rate(program, edits.rate)
    return restructure(program, changes, edits.for_inference, edits.outputs, edits.shapes)


def _save_model(program: Program, destination: Path, edits: _Edits, force: bool, changes: list[str]) -> None:
    edit_variables(program, changes, edits.drops, edits.dtype_targets(), edits.renames)
    if edits.strip:
        changes += verbs.strip(program)
    if edits.for_paddle:
        from modelio.converters.retarget.convert import convert_for

        program = convert_for(program, release_for(edits.for_paddle, destination))
    save(program, destination, overwrite=force)


def _require_checkpoint_edits(source: Path, destination: Path, edits: _Edits, to_checkpoint: bool) -> None:
    if not to_checkpoint:
        raise ModelioError(
            f"{source} is a checkpoint: it has weights but no program, so it cannot become the model {destination}. "
            "Put it into one with: modelio save MODEL DEST --weights CHECKPOINT"
        )
    if edits.weights or edits.shapes or edits.for_inference or edits.outputs or edits.strip:
        raise ModelioError(
            f"{source} is a checkpoint. --weights, --shape, --for-inference, --outputs and --strip need a model."
        )


def _set_in_state(state: Any, source: Path, edits: _Edits, changes: list[str]) -> Any:
    for name, text in edits.values.items():
        state, lines = state_edit.set_value(state, name, _value(text))
        changes += lines
    if edits.rate is not None:
        state, lines = state_edit.set_learning_rate(state, edits.rate)
        if not lines:
            raise ModelioError(
                f"{source} holds no learning rate. It is in the .pdopt file if training used a static graph or a "
                "scheduler, and otherwise only in the training script."
            )
        changes += lines
    return state


def _save_checkpoint(state: Any, destination: Path, edits: _Edits, force: bool, changes: list[str]) -> None:
    steps: list[tuple[Any, ...]] = [(state_edit.drop, name) for name in edits.drops]
    steps += [(state_edit.set_dtype, *target) for target in edits.dtype_targets()]
    steps += [(state_edit.rename, *pair) for pair in edits.renames.items()]
    for step, *arguments in steps:
        state, lines = step(state, *arguments)
        changes += lines
    save_state(state, destination, overwrite=force)
