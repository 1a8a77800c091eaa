"""The file layer: the only code that sees bytes."""

from typing import TYPE_CHECKING, Any

from modelio.formats.reading import Model, as_program, load, open_model

if TYPE_CHECKING:
    from modelio.formats.writing import write_program

__all__ = ["Model", "as_program", "load", "open_model", "write_program"]


def __getattr__(name: str) -> Any:
    """The writers are imported on use, since a start from the cache needs none."""
    if name != "write_program":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from modelio.formats.writing import write_program

    return write_program
