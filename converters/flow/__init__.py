"""The data flow of a program's top block, in one form for all generations, and programs rebuilt from its pieces."""

from __future__ import annotations

from collections.abc import Callable

from modelio.converters.flow.desc_flow import DescFlow
from modelio.converters.flow.graph import Flow
from modelio.converters.flow.pir_flow import PirFlow
from modelio.model.desc import ProgramDesc
from modelio.model.ops import NativeOp
from modelio.model.program import Program


def flow_of(program: Program, skip: Callable[[NativeOp], bool] = lambda _: False) -> Flow:
    """The flow of a program, as if it lacked the top-level ops that `skip` picks."""
    if isinstance(program.ir, ProgramDesc):
        return DescFlow(program, program.ir, skip)
    return PirFlow(program, program.ir, skip)
