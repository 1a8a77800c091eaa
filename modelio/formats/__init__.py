"""The file layer: the only code that sees bytes."""

from modelio.formats.reading import Model, as_program, load, open_model
from modelio.formats.writing import write_program

__all__ = ["Model", "as_program", "load", "open_model", "write_program"]
