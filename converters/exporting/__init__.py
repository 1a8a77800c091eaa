"""Writes a model as standard ONNX."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from modelio import collector
from modelio.converters.exporting.files import Exported, check_files, write_onnx
from modelio.converters.onnx.ir.dimensions import named_shapes
from modelio.converters.onnx.ir.graph import HOST_DOMAIN, OPSET, Lowered, Tensor
from modelio.converters.onnx.opsets import assume_no_empty_input, check_opset, fit_opset, respell
from modelio.converters.onnx.pipeline import lower_program
from modelio.converters.onnx.targets import Target
from modelio.converters.onnx.targets.ort import kernels
from modelio.converters.onnx.targets.passes import rewrite
from modelio.errors import ModelioError, ModelioWarning, UnsupportedError
from modelio.formats import as_program
from modelio.formats.labels import metadata
from modelio.formats.locate import as_path
from modelio.model import dtypes
from modelio.model.program import Program

_COMPLEX_ADVICE = "ONNX Runtime has no complex tensors: cross the boundary with real and imaginary parts (as_real)."


@dataclass(frozen=True)
class Options:
    """As the arguments of `export_onnx`."""

    opset: int = OPSET
    plain: bool = False
    shapes: Mapping[str, Sequence[int | None]] | None = None
    nms: bool = True
    fp16: bool = False
    fetch: Sequence[str] | None = None
    loss: str | None = None


def export_onnx(
    model: Program | str | Path,
    path: str | Path,
    opset: int = OPSET,
    *,
    overwrite: bool = False,
    fp16: bool = False,
    fetch: Sequence[str] | None = None,
    loss: str | None = None,
    plain: bool = False,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    nms: bool = True,
    precision: str = "fp32",
) -> None:
    """Write a model as standard ONNX. Weights past 2 GB go to a second file, `<path>.data`.

    opset: from 11 to 21. If the model does not fit it, the error names the op and the opset that it needs.
    fetch: the variables to output in place of the model's own outputs; "x@GRAD" needs `loss`.
    plain: leave out the nodes that only keep Paddle's corner cases. A warning says which those were.
    shapes: new shapes for inputs, by name; -1 is a free size.
    nms: False ends a detector at the boxes and scores that its non-maximum suppression takes.
    precision: "fp16", or `fp16=True`, computes in half precision except in sensitive ops. Inputs and outputs keep
        their dtypes.
    """
    if precision not in ("fp32", "fp16"):
        raise ModelioError(f"precision must be 'fp32' or 'fp16', not {precision!r}.")
    program, path = as_program(model), as_path(path)
    check_files(program, path, overwrite)
    exported = export_graph(program, Options(opset, plain, shapes, nms, fp16 or precision == "fp16", fetch, loss))
    write_onnx(exported, path, overwrite)
    if given_up := what_is_given_up(exported.lowered):
        warnings.warn(given_up, ModelioWarning, stacklevel=2)


@collector.paused()
def export_graph(program: Program, options: Options) -> Exported:
    check_opset(options.opset)
    lowered = lower_program(_reshaped(program, options), options.fetch, options.loss, nms=options.nms)
    rewrite(lowered, Target("standard", options.fp16, plain=options.plain))
    _require_exportable(lowered)
    if options.plain:
        assume_no_empty_input(lowered, options.opset)
    fit_opset(lowered.graph, options.opset)
    kernels.widen(lowered)
    shapes = named_shapes(lowered.graph, lowered.output_names)
    respell(lowered.graph, options.opset)
    for message in lowered.warnings:
        warnings.warn(message, ModelioWarning, stacklevel=4)
    return Exported(lowered, options.opset, shapes, metadata(program))


def what_is_given_up(lowered: Lowered) -> str:
    """A few lines on the corner cases that a plain export has left out, or "" if the model had none."""
    lines = [f"\n  {', '.join(ops) or 'an output'}: {corner_case}" for corner_case, ops in lowered.given_up.items()]
    return f"The plain export gives up these corner cases:{''.join(lines)}" if lines else ""


def _reshaped(program: Program, options: Options) -> Program:
    if not options.shapes:
        return program
    from modelio.converters.edit.reshape import with_input_shapes

    return with_input_shapes(program, options.shapes)


def _require_exportable(lowered: Lowered) -> None:
    on_host = {
        node.origin.op: node.origin for node in lowered.graph.walk() if node.domain == HOST_DOMAIN and node.origin
    }
    if on_host:
        raise UnsupportedError(
            f"ONNX cannot express {', '.join(map(str, on_host.values()))}. The model runs with modelio.Predictor; "
            "to export the rest, cut it there with `modelio split`."
        )
    for port in lowered.inputs:
        if dtypes.is_complex(port.dtype):
            raise UnsupportedError(f"Input {port.name!r} (op 'feed') is complex. {_COMPLEX_ADVICE}")
    for port, tensor in zip(lowered.outputs, lowered.graph.outputs):
        if dtypes.is_complex(port.dtype):
            raise UnsupportedError(f"Output {port.name!r} of {_complex_source(tensor)} is complex. {_COMPLEX_ADVICE}")
        if tensor.shape is None:
            raise UnsupportedError(f"The rank of output {port.name!r} changes from run to run, which ONNX forbids.")


def _complex_source(tensor: Tensor) -> str:
    """The last Paddle op before the nodes that pack a complex output."""
    while tensor.node and tensor.node.origin is None and tensor.node.inputs[0]:
        tensor = tensor.node.inputs[0]
    return str(tensor.node.origin) if tensor.node else "op 'fetch'"
