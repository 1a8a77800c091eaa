"""For cli/shared/running.py, until it imports this from its home."""

from modelio.formats.yml import find_yml

__all__ = ["find_yml"]
