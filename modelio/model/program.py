"""A model as it was saved: one generation's own ops, and their weights."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modelio.errors import ModelioError
from modelio.model.params import Params

if TYPE_CHECKING:  # a start from the cache parses no program
    from modelio.model.desc import ProgramDesc, VarDesc
    from modelio.model.pir import PirProgram, PirType

FORMATS = ("fluid", "pdmodel", "json")


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """`shape` has -1 for a dynamic dimension. Shape or dtype is None only where the file records none."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    lod_level: int = 0


@dataclass(frozen=True, slots=True)
class FileLayout:
    """How a model's files were arranged, so that saving it arranges them alike."""

    program_file: str = "__model__"  # in a 1.x folder
    weights_file: str | None = "__params__"  # in a 1.x folder; None is a file per variable
    info: bytes | None = None  # the content of .pdiparams.info
    optimizer_state: frozenset[str] | None = None  # of a training program: what its .pdopt held
    side_files: Mapping[str, bytes] = field(default_factory=dict, hash=False, repr=False)  # such as inference.yml


class Program:
    """A loaded model: `inputs`, `outputs`, and `params`, a mapping whose arrays can be replaced."""

    def __init__(
        self,
        ir: ProgramDesc | PirProgram,
        params: Mapping[str, Any],
        format: str,
        *,
        path: Path | None = None,
        layout: FileLayout | None = None,
    ) -> None:
        self.ir = ir
        self.params = params if isinstance(params, Params) else Params(params)
        self.format = format
        self.path = path
        self.layout = layout or FileLayout()
        # Second names of inputs and outputs, such as "fetch_name_0" for one that a dict's key names. No file has them.
        self.aliases: dict[str, str] = {}

    @property
    def generation(self) -> int:
        """The generation of the ops: 3 for PIR, 2 for any ProgramDesc written since 2.0, and else 1."""
        from modelio import signatures
        from modelio.model.pir import PirProgram

        ir = self.ir
        if isinstance(ir, PirProgram):
            return 3
        if ir.version:
            return 2 if ir.version >= 2_000_000 else 1
        # Development builds write version 0.
        if ir.op_versions is not None or any(signatures.is_since_2(op.type, op.attrs) for op in ir.walk()):
            return 2
        return 2 if ir.version is None and self.format == "pdmodel" else 1

    @property
    def inputs(self) -> list[TensorSpec]:
        return _specs(self.ir.inputs())

    @property
    def outputs(self) -> list[TensorSpec]:
        return _specs(self.ir.outputs())

    @property
    def side_files(self) -> Mapping[str, bytes]:
        """The settings and label files that lay beside the model, by name. `save` writes them beside the copy."""
        return self.layout.side_files

    def persistables(self) -> dict[str, TensorSpec]:
        """The variables that the weights must hold, as the program declares them, in the weights file's order."""
        specs = _specs(self.ir.stored())
        return {spec.name: spec for spec in sorted(reversed(specs), key=lambda spec: spec.name)}

    def copy(self) -> Program:
        """Return a Program that can be edited on its own. The weights' data is shared."""
        twin = Program(self.ir.copy(), Params(self.params), self.format, path=self.path, layout=self.layout)
        twin.aliases = dict(self.aliases)
        return twin

    def without_aliases(self, named: Any) -> Any:
        """A mapping by input name, such as feeds, with each alias replaced by the input's own name."""
        if not self.aliases or not isinstance(named, Mapping):
            return named
        renamed = {self.aliases.get(name, name): value for name, value in named.items()}
        if len(renamed) < len(named):
            alias = next(name for name in named if self.aliases.get(name) in named)
            raise ModelioError(f"{alias!r} and {self.aliases[alias]!r} are the same input: give only one of them.")
        return renamed

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Run on the CPU and return the output, or a tuple of several. In `modelio.trace`, join the traced model."""
        # The one call upward: running lies in a higher layer, and is loaded only when it is asked for.
        return importlib.import_module("modelio.infer.calling").call(self, inputs, named)

    def __repr__(self) -> str:
        inputs, outputs = ([spec.name for spec in specs] for specs in (self.inputs, self.outputs))
        return f"<Program {self.format}: inputs {inputs}, outputs {outputs}, {len(self.params)} parameters>"


def fetch_names(fetch: Any) -> tuple[str, ...] | None:
    """What a caller gave as `fetch`: None, a name, or several names or specs."""
    if fetch is None:
        return None
    items = fetch if isinstance(fetch, Iterable) and not isinstance(fetch, str) else [fetch]
    names: tuple[Any, ...] = tuple(getattr(item, "name", item) for item in items)
    if not all(isinstance(name, str) for name in names):
        raise ModelioError(f"fetch must be a list of variable names, but is {fetch!r:.80}.")
    return names


def loss_name(loss: Any) -> str | None:
    name = getattr(loss, "name", loss)
    if name is not None and not isinstance(name, str):
        raise ModelioError(f"loss must be the name of a variable, but is {loss!r:.80}.")
    return name


def _specs(declared: Iterable[tuple[str, VarDesc | PirType]]) -> list[TensorSpec]:
    return [TensorSpec(name, each.shape, each.dtype, each.lod_level) for name, each in declared]  # type: ignore[arg-type]
