"""Converting a model between the three generations of Paddle's files."""

from __future__ import annotations

from modelio.converters.canonical.ir import Canonical
from modelio.converters.canonical.pruning import prune
from modelio.converters.flow.for_inference import for_inference, is_training_program
from modelio.converters.normalize import normalize
from modelio.converters.normalize.training import has_gradient_ops, translate_training
from modelio.converters.onnx.pipeline import naming_the_file
from modelio.converters.retarget.legalize import retarget
from modelio.converters.retarget.releases import RELEASES, TargetRelease
from modelio.converters.retarget.to_pir import PirTarget, write_pir
from modelio.errors import ModelioError
from modelio.formats import Model, as_program
from modelio.model import releases
from modelio.model.pir import PirProgram
from modelio.model.program import FileLayout, Program

_LATEST_OF = {release.format: release for release in RELEASES}


def convert(model: Model, format: str) -> Program:
    """Return the model as a program of Paddle 3.x ("json"), 2.x ("pdmodel") or 1.x ("fluid").

    It computes what the source computes. An op that the target lacks is built from others, or refused by name.
    """
    if not isinstance(format, str) or format not in _LATEST_OF:
        raise ModelioError(f"Cannot convert to {format!r}: the formats are 'json', 'pdmodel' and 'fluid'.")
    program = as_program(model)
    if program.generation == _LATEST_OF[format].number[0]:
        return _copied(program, format)
    return _rewritten(program, _LATEST_OF[format])


def convert_for(model: Model, release: TargetRelease) -> Program:
    """Return the model as a program that this release of Paddle loads, and computes the same with."""
    program = as_program(model)
    if _is_written_for(program, release):
        return _copied(program, release.format)
    return _rewritten(program, release)


def _is_written_for(program: Program, release: TargetRelease) -> bool:
    if isinstance(program.ir, PirProgram):  # an earlier version may have other ops than 3.0's, or mean something else
        return release.number == releases.LATEST and program.ir.version > max(releases.BY_PIR_VERSION)
    return program.generation == release.number[0] and releases.of_desc_version(program.ir.version) <= release.number


def _copied(program: Program, format: str) -> Program:
    layout = program.layout if program.format == format else FileLayout(side_files=program.side_files)
    return Program(program.ir.copy(), program.params.copy(), format, layout=layout)


def _rewritten(program: Program, release: TargetRelease) -> Program:
    if not program.outputs:
        where = f"{program.path}: " if program.path else ""
        raise ModelioError(
            f"{where}Only inference models can be converted, and this program has no outputs. "
            "Name them with `modelio save --for-inference`."
        )
    with naming_the_file(program):
        converted = _written(_canonical(for_inference(program) if is_training_program(program) else program), release)
    converted.layout = FileLayout(info=program.layout.info, side_files=program.side_files)
    return converted


def from_canonical(canonical: Canonical, format: str = "json") -> Program:
    """A program in the given format. Of the canonical program's values, only the inputs need recorded types."""
    return _written(canonical, _LATEST_OF[format])


def _canonical(program: Program) -> Canonical:
    if not has_gradient_ops(program):
        return normalize(program)
    canonical = translate_training(program).canonical
    prune(canonical.block)
    return canonical


def _written(canonical: Canonical, release: TargetRelease) -> Program:
    if release.format == "json":
        target = PirTarget(release.number)
        return Program(*write_pir(retarget(canonical, target), target), release.format)
    from modelio.converters.retarget.to_desc import write_desc
    from modelio.converters.retarget.to_desc.downgrade import DescTarget

    return Program(*write_desc(retarget(canonical, DescTarget(release.number))), release.format)
