"""A batch's outputs as the results that the model's yml file describes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from modelio.errors import ModelioError
from modelio.formats.yml import find_yml
from modelio.infer.batch.batching import RowRunner
from modelio.infer.batch.faults import stopped
from modelio.infer.batch.rows import Decoded, Failure, Rows
from modelio.infer.images.results import to_json
from modelio.infer.images.results.decoder import Decoder, MisfitError
from modelio.model.program import Program


def yml_digest(program: Program) -> str | None:
    yml = find_yml(program)
    return hashlib.sha256(yml.data).hexdigest() if yml else None


def decoded(decoder: Decoder, runner: RowRunner, rows: Rows) -> Iterator[Decoded | Failure]:
    """Runs the rows, and decodes each at once, so that the outputs need not wait in memory for their part."""
    for item in runner.run(rows):
        if isinstance(item, Failure):
            yield item
            continue
        for number, position in enumerate(item.positions.tolist()):
            which = slice(number, number + 1) if runner.by_row else number
            outputs = [item.values[name][which] for name in runner.names]
            try:
                yield Decoded(position, to_json(decoder(outputs, rows.geometries.get(position))))
            except MisfitError as error:
                raise stopped(error) from None
            except ModelioError as error:
                yield Failure(position, str(error))
