"""Legacy ops that draw random numbers."""

from __future__ import annotations

from modelio.converters.normalize.upgrade import row, upgrade
from modelio.converters.normalize.upgrade.legacy_op import LegacyOp

row("uniform_random_p", to="uniform")
row("exponential", names={"lam": "lambda"})
row("tdm_sampler", names={"layer_offset": "layer_offset_lod"})


@upgrade("uniform_random")
def uniform_random(op: LegacyOp) -> None:
    if op.attr("diag_num") <= 0:
        op.ignore("diag_step", "diag_val")
        op.become()
        return
    shape = op.setting("shape", "ShapeTensor", "ShapeTensorList")
    op.become("uniform_inplace", x=op.emit("empty", shape=shape, dtype=op.dtype("dtype")))


@upgrade("randint", "randperm")
def seedable(op: LegacyOp) -> None:
    """PIR's ops have no seed."""
    op.become(f"legacy.{op.type}" if op.attr("seed", 0) else None)


@upgrade("truncated_gaussian_random")
def truncated_gaussian_random(op: LegacyOp) -> None:
    if "a" in op.desc.attrs:
        op.become()
        return
    mean, std = op.attr("mean"), op.attr("std")
    op.become(a=mean - 2 * std, b=mean + 2 * std)
