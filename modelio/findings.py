"""What a check reports: findings, printed as a compiler prints them, and branch coverage."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modelio.errors import ModelioError

_MOST_VALUES_SHOWN = 16
_MOST_VALUES_IN_JSON = 4096


@dataclass(frozen=True)
class Finding:
    """One fault or risk. `severity` is "error" or "warning"; `example` holds inputs that show it, by name."""

    kind: str
    severity: str
    message: str
    file: str | None = None
    line: int | None = None
    source: str = ""
    consequence: str = ""
    fix: str = ""
    example: Mapping[str, np.ndarray] | None = field(default=None, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data. An example's values are left out beyond 4,096 elements."""
        data = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        if self.example is not None:
            data["example"] = {name: _array_as_json(array) for name, array in self.example.items()}
        return data

    def __str__(self) -> str:
        where = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        lines = [f"{where}{': ' if where else ''}{self.severity}: {self.message} [{self.kind}]"]
        if self.source:
            lines.append(f"{self.line or '':>5} | {self.source}")
        notes = [("consequence", self.consequence)]
        notes += [("input", f"{name} = {_array_as_text(array)}") for name, array in (self.example or {}).items()]
        notes.append(("fix", self.fix))
        lines += [f"      = {label}: {text}" for label, text in notes if text]
        return "\n".join(_printable(line) for line in lines)


@dataclass(frozen=True)
class Branch:
    """A condition or loop that the inputs steer.

    The outcomes of an "if" are "true" and "false"; those of a "loop" are "zero", "one" and "many" trips.
    """

    file: str
    line: int
    kind: str
    reached: tuple[str, ...]
    missed: tuple[str, ...]


@dataclass
class Report:
    """The result of a check. `probes` counts the inputs on which the model was compared with eager mode."""

    findings: list[Finding] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    probes: int = 0

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "warning"]

    @property
    def ok(self) -> bool:
        """True when no finding is an error."""
        return not self.errors

    @property
    def coverage(self) -> float:
        """The share of the arms of input-steered conditions that a probe took; 1.0 when there are none."""
        taken, total = self._arms()
        return taken / total if total else 1.0

    def _arms(self) -> tuple[int, int]:
        conditions = [branch for branch in self.branches if branch.kind == "if"]
        return sum(len(branch.reached) for branch in conditions), 2 * len(conditions)

    def summary(self) -> str:
        parts = [f"{_count(len(self.errors), 'error')}, {_count(len(self.warnings), 'warning')}"]
        if self.probes:
            parts.append(f"compared with eager mode on {_count(self.probes, 'input')}")
        taken, total = self._arms()
        if total:
            parts.append(f"branch coverage {taken}/{total}")
        loops = [branch for branch in self.branches if branch.kind == "loop"]
        parts += [f"loop at line {loop.line}: {'/'.join(loop.reached) or 'no'} trips" for loop in loops]
        return "; ".join(parts)

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "findings": [finding.to_dict() for finding in self.findings],
            "probes": self.probes,
            "coverage": self.coverage,
            "branches": [dataclasses.asdict(branch) for branch in self.branches],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.findings), self.summary()])


class ConversionError(ModelioError):
    """A layer or function was refused. `report` holds the findings."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"the conversion was refused\n{self.report}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _printable(text: str) -> str:
    """Source lines and names come from the user's files, so their control characters stay text."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _array_as_text(array: np.ndarray) -> str:
    kind = f"{array.dtype}{list(array.shape)}"
    if array.size <= _MOST_VALUES_SHOWN:
        return f"{kind} {' '.join(np.array2string(array, precision=4, separator=', ').split())}"
    return f"{kind} with values from {array.min():.4g} to {array.max():.4g}"


def _array_as_json(array: np.ndarray) -> dict[str, Any]:
    data: dict[str, Any] = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.size <= _MOST_VALUES_IN_JSON:
        # JSON has no NaN, infinity or complex numbers.
        plain = array.dtype.kind in "biu" or (array.dtype.kind == "f" and np.isfinite(array).all())
        data["values"] = (array if plain else array.astype(str)).tolist()
    return data
