"""`.pdiparams.info`: the key that each variable had in its layer's state dict, such as "head.weight"."""

from __future__ import annotations

import io
import warnings
from typing import Any

from modelio.errors import FormatError, ModelioWarning
from modelio.model.program import Program


def _entries(program: Program) -> dict[str, Any]:
    if program.layout.info is None:
        return {}
    from modelio.formats.checkpoints.unpickle import unpickle

    try:
        entries = unpickle(program.layout.info, f"The .pdiparams.info of {program.path or 'the model'}")
    except FormatError as error:
        warnings.warn(f"{error} Layer names are not available.", ModelioWarning, stacklevel=2)
        return {}
    return entries if isinstance(entries, dict) else {}


def layer_names(program: Program) -> dict[str, str]:
    """Variable name -> state-dict key, for the variables that have one."""
    keys = {name: entry.get("structured_name") for name, entry in _entries(program).items() if isinstance(entry, dict)}
    return {name: key for name, key in keys.items() if isinstance(key, str)}


def info_after_rename(program: Program, old: str, new: str) -> bytes | None:
    entries = _entries(program)
    if old not in entries:
        return program.layout.info
    from modelio.formats.checkpoints.pickle import write_pickle

    file = io.BytesIO()
    write_pickle({new if name == old else name: entry for name, entry in entries.items() if name != new}, file)
    return file.getvalue()
