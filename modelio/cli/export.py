"""`modelio export`"""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modelio import __version__
from modelio.cli.shared.options import PATH, force_option, params_option, shape_option
from modelio.cli.shared.output import format_size, safe, safe_lines
from modelio.cli.shared.running import fetch_options, image_options, input_option, read_inputs, stoppable, together
from modelio.errors import ModelioError, ModelioWarning

if TYPE_CHECKING:
    from modelio.converters.exporting import Options
    from modelio.converters.exporting.files import Exported
    from modelio.model.program import Program

_DEFAULT_OPSET = 21
_OLDEST_OF_PADDLE2ONNX = 7
_FIRST_BINDING_VERSION = 13  # paddle2onnx's scripts ask for older ones, and count on it to take what the model needs
_WITHOUT_EFFECT = "enable_dist_prim_all enable_verbose enable_dev_version optimize_tool".split()

_paddle2onnx_options = together(
    click.option("--model_dir", "-m", type=PATH, metavar="DIR", help="paddle2onnx's way to give MODEL."),
    click.option("--model_filename", "-mf", metavar="NAME", help="The program file in --model_dir."),
    click.option("--params_filename", "-pf", metavar="NAME", help="The weights file in --model_dir."),
    click.option("--opset_version", "-ov", type=int, help="As --opset, but 7 to 12 rise to one that fits."),
    click.option("--enable_auto_update_opset", type=bool, help="Take a later opset if the model needs one."),
    click.option("--enable_onnx_checker", type=bool, help="Run ONNX's checker.  [default: with --model_dir]"),
    click.option("--export_fp16_model", type=bool, hidden=True),
    click.option(
        "--deploy_backend", "-d", type=click.Choice(["onnxruntime", "others"]), hidden=True, expose_value=False
    ),
    *(click.option(f"--{name}", hidden=True, expose_value=False) for name in _WITHOUT_EFFECT),
    click.version_option(__version__, "--version", "-v", prog_name="modelio", hidden=True),
)


@click.command("export")
@click.argument("model", type=PATH, required=False)
@params_option
@click.option("--output", "-o", "--save_file", "-s", type=PATH, required=True, metavar="FILE.onnx", help="To write.")
@click.option("--opset", type=int, help=f"The ONNX opset, 11 to 21.  [default: {_DEFAULT_OPSET}]")
@click.option("--plain", is_flag=True, help="Leave out the nodes that only keep Paddle's corner cases.")
@shape_option("Fix or change the shape of an input, such as x=1,3,224,224.")
@click.option("--without-nms", is_flag=True, help="End a detector at its boxes and scores.")
@click.option("--fp16", is_flag=True, help="Compute in half precision, except in sensitive ops.")
@fetch_options
@input_option
@image_options
@force_option
@_paddle2onnx_options
@stoppable
def command(
    model: Path | None,
    params: Path | None,
    output: Path,
    opset: int | None,
    plain: bool,
    shapes: dict[str, tuple[int, ...]],
    without_nms: bool,
    fp16: bool,
    fetch: tuple[str, ...],
    loss: str | None,
    inputs: tuple[str, ...],
    force: bool,
    model_dir: Path | None,
    model_filename: str | None,
    params_filename: str | None,
    opset_version: int | None,
    enable_auto_update_opset: bool | None,
    enable_onnx_checker: bool | None,
    export_fp16_model: bool | None,
    **image: Any,
) -> None:
    """Export MODEL as standard ONNX, and run the file once: on made-up inputs, or on those given with -i."""
    from modelio.converters.exporting import Options, what_is_given_up
    from modelio.converters.exporting.files import check_files, write_onnx
    from modelio.converters.onnx.ir.type_inference import show_shape
    from modelio.formats import load
    from modelio.formats.locate import as_path
    from modelio.infer.runtime.feeds import specs_of
    from modelio.infer.trial_run import readable_name, try_file

    base = model or model_dir
    if base is None or (model and model_dir):
        raise click.UsageError("Name the model once: as MODEL, or with --model_dir.")
    if (params and params_filename) or (opset is not None and opset_version is not None):
        raise click.UsageError("--params_filename is --params, and --opset_version is --opset: give only one of each.")
    program = load(base / (model_filename or ""), base / params_filename if params_filename else params)
    check_files(program, output := as_path(output), force)
    asked = next(value for value in (opset, opset_version, _DEFAULT_OPSET) if value is not None)
    may_rise = enable_auto_update_opset
    if may_rise is None:
        may_rise = opset_version is not None and opset_version < _FIRST_BINDING_VERSION
    is_half = fp16 or bool(export_fp16_model)
    exported = _export(program, Options(asked, plain, shapes, not without_nms, is_half, fetch or None, loss), may_rise)
    lowered = exported.lowered
    specs = specs_of(lowered.inputs)
    given = read_inputs(inputs, specs, program, **image) if inputs else None
    outcome = "It ran in ONNX Runtime."

    def check(path: Path) -> None:
        nonlocal outcome
        with readable_name(path) as name:
            if enable_onnx_checker or (enable_onnx_checker is None and model_dir):
                _run_checker(name)
            cause = try_file(name, lowered, given)
        if cause and inputs:
            raise ModelioError(f"The exported model fails on the given inputs, so nothing was written: {cause}")
        if cause:
            outcome = "It loads in ONNX Runtime, but has not run."
            message = f"No made-up input suits the model ({cause}). Give real ones with -i to try the file."
            warnings.warn(message, ModelioWarning, stacklevel=1)

    files = write_onnx(exported, output, force, check)
    written = " and ".join(f"{safe(file)} ({format_size(file.stat().st_size)})" for file in files)
    click.echo(f"Wrote {written}, opset {exported.opset}. {outcome}")
    if without_nms:
        outputs = [f"{safe(port.name)} {show_shape(port.shape or ())}" for port in lowered.outputs]
        click.echo(f"Its outputs are {', '.join(outputs)}.")
    if plain:
        click.echo(safe_lines(what_is_given_up(lowered)) or "The model has no corner case to give up.")


def _export(program: Program, options: Options, may_rise: bool) -> Exported:
    from modelio.converters.exporting import export_graph
    from modelio.converters.onnx.opsets import OLDEST_OPSET, OpsetError

    if may_rise and _OLDEST_OF_PADDLE2ONNX <= options.opset < OLDEST_OPSET:
        message = f"Opset {options.opset} is older than modelio writes; trying {OLDEST_OPSET}."
        warnings.warn(message, ModelioWarning, stacklevel=1)
        options = replace(options, opset=OLDEST_OPSET)
    while True:
        try:
            return export_graph(program, options)
        except OpsetError as error:
            if not may_rise:
                raise
            warnings.warn(f"{error} Doing so.", ModelioWarning, stacklevel=1)
            options = replace(options, opset=error.needed)


def _run_checker(path: str) -> None:
    import onnx

    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError as error:
        raise ModelioError(f"ONNX's checker rejects the exported model, so nothing was written: {error}") from None
