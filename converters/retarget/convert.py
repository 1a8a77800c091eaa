"""Converting a model between the three generations of Paddle's files."""

from __future__ import annotations

from modelio.converters.canonical.ir import Canonical
from modelio.converters.flow.for_inference import for_inference, is_training_program
from modelio.converters.normalize import normalize
from modelio.converters.onnx.pipeline import naming_the_file
from modelio.converters.retarget.legalize import retarget
from modelio.converters.retarget.to_pir import PirTarget, write_pir
from modelio.errors import ModelioError
from modelio.formats import Model, as_program
from modelio.model.program import FORMATS, FileLayout, Program

_GENERATIONS = dict(zip(FORMATS, (1, 2, 3)))


def convert(model: Model, format: str) -> Program:
    """Return the model as a program of Paddle 3.x ("json"), 2.x ("pdmodel") or 1.x ("fluid").

    It computes what the source computes. An op that the target lacks is built from others, or refused by name.
    """
    if not isinstance(format, str) or format not in _GENERATIONS:
        raise ModelioError(f"Cannot convert to {format!r}: the formats are 'json', 'pdmodel' and 'fluid'.")
    program = as_program(model)
    if program.generation == _GENERATIONS[format]:
        layout = program.layout if program.format == format else FileLayout(side_files=program.side_files)
        return Program(program.ir.copy(), program.params.copy(), format, layout=layout)
    if not program.outputs:
        where = f"{program.path}: " if program.path else ""
        raise ModelioError(
            f"{where}Only inference models can be converted, and this program has no outputs. "
            "Name them with `modelio save --for-inference`."
        )
    with naming_the_file(program):
        canonical = normalize(for_inference(program) if is_training_program(program) else program)
        converted = from_canonical(canonical, format)
    converted.layout = FileLayout(info=program.layout.info, side_files=program.side_files)
    return converted


def from_canonical(canonical: Canonical, format: str = "json") -> Program:
    """A program in the given format. Of the canonical program's values, only the inputs need recorded types."""
    if format == "json":
        return Program(*write_pir(retarget(canonical, PirTarget())), format)
    from modelio.converters.retarget.to_desc import write_desc
    from modelio.converters.retarget.to_desc.downgrade import DescTarget

    return Program(*write_desc(retarget(canonical, DescTarget(_GENERATIONS[format]))), format)
