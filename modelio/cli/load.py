"""modelio load: describe a model or checkpoint, or read one variable."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np

from modelio.cli.shared.options import PATH, force_option, json_option, params_option
from modelio.cli.shared.output import echo_json, echo_table, format_shape, format_size, safe, spec_row
from modelio.errors import ModelioError
from modelio.formats import atomic, load
from modelio.formats.checkpoints.files import is_checkpoint, read_state
from modelio.formats.weights import MissingWeightsError
from modelio.model.program import Program
from modelio.state.tree import leaves, tensor_leaves

_SHOWN_VALUES = 1000


@click.command("load")
@click.argument("model", type=PATH)
@params_option
@json_option
@click.option("--vars", "list_variables", is_flag=True, help="List every variable: shape, dtype, op and layer.")
@click.option("--var", "name", metavar="NAME", help="Show one stored variable.")
@click.option("--output", "-o", type=PATH, metavar="FILE.npy", help="Save the variable of --var.")
@click.option("--outputs", "--fetch", multiple=True, metavar="VAR...", help="Describe what inference needs for these.")
@force_option
def command(
    model: Path,
    params: Path | None,
    as_json: bool,
    list_variables: bool,
    name: str | None,
    output: Path | None,
    outputs: tuple[str, ...],
    force: bool,
) -> None:
    """Describe MODEL: a program file, its prefix, a model's folder or a checkpoint."""
    if output and name is None:
        raise click.UsageError("-o saves one variable: name it with --var.")
    if list_variables and name is not None:
        raise click.UsageError("Give either --vars or --var.")
    checkpoint = params is None and not outputs and is_checkpoint(model)
    if name is not None:
        value = _checkpoint_value(model, name) if checkpoint else _parameter(load(model, params), name)
        _show_value(name, value, as_json, output, force)
    elif checkpoint:
        _describe_checkpoint(model, as_json, everything=list_variables)
    else:
        describe = _list_variables if list_variables else _describe_model
        try:
            program = load(model, params)
        except MissingWeightsError as error:
            describe(error.program, as_json)
            raise
        describe(_inference_part(program, outputs) if outputs else program, as_json)


def _inference_part(program: Program, outputs: tuple[str, ...] | None = None) -> Program:
    from modelio.converters.flow.for_inference import for_inference

    part = for_inference(program, outputs)
    part.path = program.path
    return part


def _as_it_runs(program: Program) -> Program:
    """What `run` and `export` make of a training program; any other program as it is."""
    from modelio.converters.flow.for_inference import is_training_program

    try:
        return _inference_part(program) if is_training_program(program) else program
    except ModelioError:
        return program


def _unsupported(program: Program) -> tuple[dict[str, str], str | None]:
    """The ops that cannot run, and why that could not be found out, if it could not."""
    from modelio.converters.onnx.lowering.support import unsupported_ops

    if not program.outputs:
        return {}, "the program has no outputs; choose some with --outputs"
    if len(program.params) < len(program.persistables()):
        return {}, "the weights are missing"
    try:
        return unsupported_ops(program), None
    except ModelioError as error:
        return {}, str(error)


def _describe_model(program: Program, as_json: bool) -> None:
    from modelio.converters.describe import summary as describe

    totals, ops = describe.parameter_totals(program), describe.op_counts(program)
    runnable = _as_it_runs(program)
    unsupported, unchecked = _unsupported(runnable)
    ports = {"inputs": program.inputs, "outputs": program.outputs}
    if runnable is not program:
        ports |= {"inference_inputs": runnable.inputs, "inference_outputs": runnable.outputs}
    if as_json:
        echo_json(
            {
                "path": program.path,
                "format": program.format,
                "generation": program.generation,
                "version": program.ir.version,
                **{key: [asdict(spec) for spec in specs] for key, specs in ports.items()},
                "parameters": totals,
                "ops": ops,
                "unsupported": None if unchecked else unsupported,
            }
        )
        return
    click.echo(f"{safe(program.path)}: {describe.written_by(program)}")
    for key, specs in ports.items():
        title = key.replace("_", " ").capitalize()
        click.echo(f"{title}:" if specs else f"{title}: none")
        echo_table(map(spec_row, specs), indent=2)
    click.echo(f"Parameters: {_totals(**totals)}")
    click.echo(f"Ops: {sum(ops.values()):,} of {len(ops)} types")
    counts = ", ".join(f"{safe(op)}\0{count}" for op, count in ops.items())  # \0 keeps a pair on one line
    click.echo(click.wrap_text(counts, 100, "  ", "  ").replace("\0", " "))
    if unchecked:
        click.echo(f"Unsupported ops: not checked, since {safe(unchecked)}")
    else:
        click.echo(f"Unsupported ops: {len(unsupported) or 'none'}")
        echo_table(unsupported.items(), indent=2)


def _totals(tensors: int, values: int, bytes: int) -> str:
    return f"{values:,} values in {tensors:,} tensors, {format_size(bytes)}"


def _list_variables(program: Program, as_json: bool) -> None:
    from modelio.converters.describe.summary import variables

    found = variables(program)
    if as_json:
        echo_json([asdict(variable) for variable in found])
    else:
        rows = [(each.name, format_shape(each.shape), each.dtype or "", each.op, each.layer) for each in found]
        echo_table([("name", "shape", "dtype", "op", "layer"), *rows])


def _describe_checkpoint(path: Path, as_json: bool, *, everything: bool) -> None:
    state = read_state(path)
    tensors = tensor_leaves(state)
    plain = {leaf.key: leaf.value for leaf in leaves(state) if not isinstance(leaf.value, np.ndarray)}
    arrays = [leaf.value for leaf in tensors.values()]
    totals = {"tensors": len(arrays), "values": sum(a.size for a in arrays), "bytes": sum(a.nbytes for a in arrays)}
    if as_json:
        listed = [
            {"name": key, "shape": leaf.value.shape, "dtype": leaf.value.dtype.name, "variable": leaf.name}
            for key, leaf in tensors.items()
        ]
        summary = {"path": path, "format": "checkpoint", "parameters": totals, "tensors": listed, "values": plain}
        echo_json(listed if everything else summary)
        return
    rows = [
        (key, format_shape(leaf.value.shape), leaf.value.dtype.name, leaf.name or "") for key, leaf in tensors.items()
    ]
    rows += [(key, f"{value!s:.60}", type(value).__name__, "") for key, value in plain.items()]
    shown = rows if everything else rows[:20]
    click.echo(f"{safe(path)}: a checkpoint (weights with no program)\nParameters: {_totals(**totals)}")
    echo_table(shown, indent=2)
    if len(shown) < len(rows):
        click.echo(f"  ... and {len(rows) - len(shown):,} more; --vars lists all")


def _checkpoint_value(path: Path, name: str) -> Any:
    from modelio.state.edit import find

    return find(read_state(path), name).value


def _parameter(program: Program, name: str) -> np.ndarray:
    from modelio.converters.edit.verbs import parameter_name

    return program.params[parameter_name(program, name)]


def _show_value(name: str, value: Any, as_json: bool, output: Path | None, force: bool) -> None:
    array = np.asarray(value)
    dtype = array.dtype.name
    if dtype.startswith(("bfloat", "float8")):  # .npy has no such types, and float32 holds them exactly
        array = array.astype(np.float32)
    if output:
        if array.dtype.hasobject:
            raise ModelioError(f"{name!r} is a {type(value).__name__}, which a .npy file cannot hold.")
        with atomic.atomic_file(output, overwrite=force) as file:
            np.save(file, array, allow_pickle=False)
        click.echo(f"Wrote {safe(output)}: {array.dtype.name} {format_shape(array.shape)}", err=True)
    elif not isinstance(value, np.ndarray):
        plain = value.item() if isinstance(value, np.generic) else value
        echo_json({"name": name, "values": plain}) if as_json else click.echo(f"{safe(name)}: {safe(plain)}")
    elif as_json:
        values = array.tolist() if array.size <= _SHOWN_VALUES else None
        echo_json({"name": name, "shape": array.shape, "dtype": dtype, **_statistics(array), "values": values})
    else:
        statistics = "".join(f", {key} {number:.6g}" for key, number in _statistics(array).items())
        click.echo(f"{safe(name)}: {dtype} {format_shape(array.shape)}{statistics}")
        click.echo(np.array2string(array, threshold=_SHOWN_VALUES, max_line_width=120))


def _statistics(array: np.ndarray) -> dict[str, float]:
    if array.size < 2 or array.dtype.kind not in "fiub":
        return {}
    with np.errstate(all="ignore"):
        return {"min": array.min().item(), "max": array.max().item(), "mean": array.mean(dtype=np.float64).item()}
