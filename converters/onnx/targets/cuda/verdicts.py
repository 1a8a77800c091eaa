"""Run-time checks that do not make the host wait for the GPU.

A check of sizes is decided on the host, and fails the run at once. A check of data leaves a report on the GPU, and the
run goes on. The first failure among the reports is the verdict, which the runner reads with the results.

Only where the host has to wait anyway, to read a size or a condition that was computed from checked data, is the
verdict read sooner. A Reshape then fails, and its message carries the verdict to `infer/ort/messages.py`.
"""

from __future__ import annotations

from typing import NamedTuple

from modelio.converters.onnx.ir import emit as g
from modelio.converters.onnx.ir.builder import active
from modelio.converters.onnx.ir.folding import static_size
from modelio.converters.onnx.ir.graph import Node, Tensor
from modelio.converters.onnx.targets.cuda.residence import Residence
from modelio.converters.onnx.targets.deferred import CARRIES_VERDICT, FIRST_FAILURE
from modelio.model import dtypes


class Report(NamedTuple):
    """Two vectors of one length. A code is 0 where all is well, and else FIRST_FAILURE less the number of the check."""

    codes: Tensor  # float32, which ArgMax takes
    values: Tensor  # int64, for the message


def all_well() -> Report:
    return Report(g.const([0.0]), g.const([0]))


def report(ok: Tensor, number: int, values: Tensor | None, *, dtype: str = "float32") -> Report:
    codes = g.where(g.reshape(ok, [-1]), g.const(0, dtype), g.const(FIRST_FAILURE - number, dtype))
    return Report(codes, g.cast(codes if values is None else g.reshape(values, [-1]), "int64"))


def first_failure(reports: list[Report]) -> Report:
    """Of the earliest check that failed, its first element that did."""
    if len(reports) == 1 and reports[0].codes.shape == (1,):
        return reports[0]
    if not any(static_size(each.codes.shape) for each in reports):
        reports = [*reports, all_well()]
    codes, values = (g.concat(parts, 0) for parts in zip(*reports))
    first = g.op("ArgMax", codes, axis=0, keepdims=1)
    return Report(g.gather(codes, first), g.gather(values, first))


def as_output(verdict: Report) -> Tensor:
    return g.concat([g.cast(verdict.codes, "int64"), verdict.values], 0)


def fail_on(verdict: Report) -> Tensor:
    """A probe that fails unless all is well, by asking for the shape [0, code, sign, magnitude]."""
    code, is_negative = g.cast(verdict.codes, "int64"), verdict.values < 0
    magnitude = g.where(is_negative, -1 - verdict.values, verdict.values)
    message = g.concat([g.const([0]), code, g.cast(is_negative, "int64"), magnitude], 0)
    return _probe(g.where(code > 0, message, 1), 4, CARRIES_VERDICT)


def fail_unless(ok: Tensor, failure: str) -> Tensor:
    """A probe for a condition that is on the host."""
    holds = g.reshape(ok, [1]) if static_size(ok.shape) == 1 else g.unsqueeze(g.all_(ok), 0)
    return _probe(g.where(holds, g.const(1), 2), 1, failure)


def _probe(shape: Tensor, rank: int, failure: str) -> Tensor:
    """A single 1, or the end of the run. Reshape is checked by the host, whichever device it is placed on."""
    result = Tensor("int64", (None,) * rank)
    return active().append(Node("Reshape", [g.const([1]), shape], [result], {"allowzero": 1}, failure=failure))[0]


def after(x: Tensor, probe: Tensor, residence: Residence) -> Tensor:
    """The same values on the same device, as a tensor that no node can have before the probe has passed."""
    size = g.gather(g.shape(probe), 0)
    one_on_host = size / size  # 1 also if ONNX Runtime works out the size that a sure failure asks for
    if residence.on_host(x):
        one = one_on_host
    elif x.shape and not dtypes.is_integer(x.dtype):
        # This costs no kernel. But ONNX Runtime may merge it into a later Reshape, so sizes and indices do without.
        return g.assume(g.reshape(x, g.shape(x) * one_on_host), x.shape)
    else:
        one = g.scalar(g.assume(g.reduce("Sum", probe, keepdim=True), [1] * probe.rank))
    return x & g.cast(one, "bool") if x.dtype == "bool" else x * g.cast(one, x.dtype)
