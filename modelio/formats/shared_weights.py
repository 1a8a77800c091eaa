"""Weights of `jit.save(combine_params=True)`: one file for all of a layer's methods, with a `.meta` file beside it.

Its tensors are in the order of their names, as always, but no file lists those names. The programs of the other
methods give most of them. Paddle 3 adds the parameters that no method uses, which must be told apart by shape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from modelio.errors import FormatError, ModelioError
from modelio.formats import locate, weights
from modelio.formats.held import HeldFile
from modelio.formats.tensors import Record, read_records
from modelio.model.params import Params, ParamSpec
from modelio.model.program import Program, TensorSpec

_COMPARED_BYTES = 4096


def read_shared(program: Program, file: HeldFile, read_structure: Callable[[Path], Program]) -> Params:
    """The program's own tensors. Where they could be mistaken for others, it is refused."""
    own, records = program.persistables(), read_records(file)
    declared, known = dict(own), Params()
    for method in _other_methods(program, read_structure):
        declared = method.persistables() | declared
        known = Params({name: params.entry(name) for params in (known, method.params) for name in params})
    specs = [declared[name] for name in sorted(declared)]
    first, last = _earliest_fit(specs, records, known), _earliest_fit(specs[::-1], records[::-1], known)
    if first is None or last is None:
        raise FormatError(
            f"{file.path} does not match {program.path}, nor its methods together. It may be another model's."
        )
    for name in own:
        if first[name] is not last[name] and name not in known:
            raise FormatError(
                f"Cannot tell which tensor of {file.path} is {name!r}: combine_params=True also saved others of its "
                "shape, without their names. Keep the files of all methods together, or save without that option."
            )
    return Params({name: first[name] if first[name] is last[name] else known.entry(name) for name in own})


def _other_methods(program: Program, read_structure: Callable[[Path], Program]) -> list[Program]:
    """The programs that were saved with this one, each with its weights if it has a plain file of them."""
    assert program.path is not None
    methods, stem = [], program.path.name.partition(".")[0]
    for file in locate.named_programs_in(program.path.parent):
        if file == program.path or file.suffix != program.path.suffix or file.name.partition(".")[0] != stem:
            continue
        with suppress(ModelioError):
            method = read_structure(file)
            methods.append(method)
            own = weights.hold_tensors(locate.with_ending(locate.prefix_of(file), ".pdiparams"))
            method.params = weights.read_combined(method, own)
    return methods


def _earliest_fit(specs: Sequence[TensorSpec], records: Sequence[Record], known: Params) -> dict[str, Record] | None:
    """Give each variable in turn the next record that could be it."""
    rest, found = iter(records), {}
    for spec in specs:
        record = next((record for record in rest if _could_be(record, spec, known)), None)
        if record is None:
            return None
        found[spec.name] = record
    return found


def _could_be(record: Record, spec: TensorSpec, known: Params) -> bool:
    if weights.mismatch(spec, ParamSpec(record.shape, record.dtype)):
        return False
    span = known.span(spec.name) if spec.name in known else None
    if span is None:
        return True
    size = min(span.size, _COMPARED_BYTES)
    return record.file.read(record.data_start, size) == span.file.read(span.offset, size)
