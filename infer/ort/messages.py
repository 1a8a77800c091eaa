"""ONNX Runtime's errors, and the verdicts of deferred checks, in plain words."""

from __future__ import annotations

import re
from collections.abc import Sequence

from modelio.converters.onnx.targets.deferred import CARRIES_VERDICT, FIRST_FAILURE, INDEX
from modelio.errors import ModelioError
from modelio.infer.kernels.library import fused_failure
from modelio.infer.plan.plan import Segment

_WORDINGS = {
    r"broadcast an axis by a dimension other than 1\. (\d+) by (\d+)": r"sizes \1 and \2 do not broadcast",
    r"cannot be reshaped.*Input shape:(\[.*?\]), requested shape:(\[.*?\])": r"\1 cannot be reshaped to \2",
    r"out of data bounds, idx=(-?\d+) must be within": r"index \1 is out of range",
    r"invalid ind(?:ex|ice) found, ind(?:ex|ice) = (-?\d+)": r"index \1 is out of range",
    r"Failed to allocate memory for requested buffer of size (\d+)": r"out of memory for a tensor of \1 bytes",
    r"Out of range value in index tensor": "an index is out of range",
    r"Invalid value/s in sequence_lens": "a length is negative or exceeds the number of steps",
    r"shape.Size\(\) must be >= 0": "a size is negative",
    r"^\s*Integer overflow": "a size is too large",
    r"TArray size must be within range \[0, 8\]": "CUDA's kernel takes at most 8 axes. Run it on the CPU",
    r"terminate flag": "it was stopped",
}


def explained(action: str, error: Exception, segment: Segment, failures: Sequence[str]) -> ModelioError:
    if failure := fused_failure(str(error)):
        return ModelioError(f"{action} {failure}.")
    source = segment.source_of(str(error))
    verdict = re.search(r"requested shape:\{0,(\d+),([01]),(\d+)\}", str(error))
    if source.failure == CARRIES_VERDICT and verdict:
        code, is_negative, magnitude = map(int, verdict.groups())
        if failed := failed_check(failures, code, -1 - magnitude if is_negative else magnitude):
            return failed
    cause = source.failure or plain_cause(str(error))
    return ModelioError(f"{action} {source.origin or 'the model'}: {cause.rstrip('.')}.")


def failed_check(failures: Sequence[str], code: int, value: int) -> ModelioError | None:
    """The error that a verdict stands for, if any."""
    number = FIRST_FAILURE - code
    if number not in range(len(failures)):
        return None
    return ModelioError(f"Cannot run {failures[number].replace(INDEX, str(value)).rstrip('.')}.")


def plain_cause(message: str) -> str:
    """ONNX Runtime's message without its C++ locations and node names."""
    message = " ".join(message.rpartition("Status Message:")[2].split())
    message = re.sub(r"^.*\[ONNXRuntimeError\] : \d+ : \w+ :", "", message)
    if " was false." in message:  # a location, a signature and a C++ condition come first
        message = message.rpartition(" was false.")[2]
    message = re.sub(r"^.*\.(?:cc|h|cu|cpp):\d+ [^(]*::[^(]*\(.*\) (?:const )?(?:\[with .*?\] )?(?=\S)", "", message)
    message = re.sub(r"\S+\.(?:cc|h|cu|cpp):\d+ \S+ |[Nn]ode[: ]*\(?\S*_n\d+_\S*", "", message)
    message = re.sub(r"\{([-\d,]*)\}", lambda shape: f"[{shape[1].replace(',', ', ')}]", message)
    for pattern, wording in _WORDINGS.items():
        if match := re.search(pattern, message):
            return match.expand(wording)
    return message.strip()[:400] or "its operands' shapes or values are not valid"
