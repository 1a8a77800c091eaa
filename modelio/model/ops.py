"""One view of the ops of both forms, for code that only reads them.

`OpDesc` and `PirOp` share `type`, `attrs`, `attr` and `settings`, and their programs share `walk`, `top_ops`, `inputs`,
`outputs`, `stored` and `trainable_names`. `views` adds what an op reads and writes, by variable name.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from modelio.model import pir
from modelio.model.desc import OpDesc, ProgramDesc, VarDesc, VarKind
from modelio.model.pir import PirOp, PirProgram, PirType

NativeOp: TypeAlias = OpDesc | PirOp

_TENSOR_KINDS = (VarKind.DENSE, VarKind.SELECTED_ROWS, VarKind.TENSOR_ARRAY)


class OpView(NamedTuple):
    """The keys of `reads` and `writes` are a legacy op's slots, or the positions of a PIR op's values as text."""

    op: NativeOp
    reads: dict[str, list[str]]
    writes: dict[str, list[str]]
    types: dict[str, VarDesc | PirType]  # of the tensors and tensor arrays that it writes


def views(ir: ProgramDesc | PirProgram) -> Iterator[OpView]:
    """Every op, those of nested blocks included, in file order."""
    return _desc_views(ir) if isinstance(ir, ProgramDesc) else _pir_views(ir)


def layer_of(op: NativeOp) -> str:
    """The path of the layer that made the op, where the file records it."""
    scopes = (op.attr("struct_name"), op.attr("op_namescope"))
    return next((scope for scope in scopes if isinstance(scope, str) and scope != "/"), "")


def _desc_views(ir: ProgramDesc) -> Iterator[OpView]:
    for block in ir.blocks:
        for op in block.ops:
            declared = (ir.find_var(name, block) for name in op.written_names())
            types: dict[str, VarDesc | PirType] = {
                var.name: var for var in declared if var and var.kind in _TENSOR_KINDS
            }
            yield OpView(op, op.inputs | op.variable_attrs(), op.outputs, types)


def _pir_views(ir: PirProgram) -> Iterator[OpView]:
    names = pir.value_names(ir)
    for op in ir.walk():
        reads = {str(n): [names[value]] for n, value in enumerate(op.operands) if value in names}
        writes = {str(n): [names[value]] for n, value in enumerate(op.results)}
        tensors = (value for value in op.results if value.type.kind not in ("null", "vector"))
        yield OpView(op, reads, writes, {names[value]: value.type for value in tensors})
