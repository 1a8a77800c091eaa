"""Calls a kernel that the user registered."""

from __future__ import annotations

from typing import Any

import numpy as np

from modelio.infer.runtime.host_kernels import kernel
from modelio.user_ops import USER_OPS


@kernel("user_op")
def user_op(*arrays: np.ndarray, name: str, layout: list[int | None], attrs: dict[str, Any]) -> list[np.ndarray]:
    """`layout` has, per operand, None if it is absent, -1 for one tensor, or the length of its list."""
    rest = (array.copy() for array in arrays)  # the kernel may write into them
    operands = [None if n is None else next(rest) if n < 0 else [next(rest) for _ in range(n)] for n in layout]
    made = USER_OPS[name](*operands, **attrs)
    slots = made if isinstance(made, tuple) else (made,)
    return [array for slot in slots for array in (slot if isinstance(slot, list) else [slot])]
