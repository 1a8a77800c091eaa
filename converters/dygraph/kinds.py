"""The kinds of finding, each with its consequence and its fix, and the suspects that become findings."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modelio.converters.dygraph.source import Place
from modelio.findings import Finding


class Kind(NamedTuple):
    """A kind with many causes has no fix of its own."""

    consequence: str
    fix: str
    numpy_fix: str = ""  # where it differs


KINDS = {
    "tensor-escape": Kind(
        "a value that leaves the tensor world is missing from the graph, or frozen in it",
        "stay with tensors: `if x.mean() > 0:`, `paddle.median(x)`, `table[index]` on a tensor of values",
        "stay with arrays: `np.sqrt(x)` for `math.sqrt(x)`, `np.array(table)[index]` for a dict or list",
    ),
    "unconverted-code": Kind(
        "the converter does not see this decision, so it fails or keeps one outcome for every input",
        "write a plain `if` statement in a method; use `paddle.maximum(a, b)` for `max`, `a < x and x < b` for a chain",
        "write a plain `if` statement; use `np.maximum(a, b)` for `max`, and `np.where` for a filter",
    ),
    "dynamic-dim-as-int": Kind(
        "a dynamic dimension is -1 or a tensor during conversion, not the number that eager mode sees",
        "read it as `paddle.shape(x)[0]` and use tensor operations on it, or give the dimension a fixed size",
        "use NumPy operations on it (`np.full(len(x), 0.5)`, `np.sqrt(len(x))`), or give the dimension a fixed size",
    ),
    "state-mutation": Kind(
        "a saved model has no memory: every call behaves like the first",
        "pass the state in as an input and return the new state: `def forward(self, x, state): return y, state`",
    ),
    "python-random": Kind(
        "one draw is made during conversion, and frozen in the graph",
        "draw with `paddle.rand` or `paddle.randn`, or pass the random numbers in as an input",
        "pass the random numbers in as an input",
    ),
    "random-op": Kind(
        "values that are random cannot be compared with eager mode, so only their types were",
        "for a full proof, pass the random numbers in as an input",
    ),
    "aliased-write": Kind(
        "a graph has no shared memory, so other names for the tensor may keep the old values",
        "write to the tensor itself (`y[0, 1:3] = 0`), assign the result (`y = y.clip(min=0)`), or `.clone()` it",
    ),
    "train-mode": Kind(
        "the model is saved in eval mode: dropout is off, and batch norm uses its running statistics",
        "call `layer.eval()` first, and pass `training=self.training` to functional dropout",
    ),
    "container-mutation": Kind(
        "the change happens once, during conversion, whatever the condition or the number of trips",
        "assign a variable in each arm (`gain = 5.0`); in a loop, call `parts.append(item)` once for each item",
    ),
    "loop-semantics": Kind(
        "the converted loop does not keep the meaning of `else`",
        "set a flag before `break`, and test it after the loop: `if not found:`",
    ),
    "one-branch-variable": Kind(
        "where eager mode raises, the graph returns a made-up value or cannot be built",
        "assign the variable before the `if`, or in an `else` arm too",
    ),
    "branch-mismatch": Kind(
        "a variable of a graph has one type, dtype and rank, whichever way the condition goes",
        "give it a tensor of the same dtype and rank on every path, such as `total = paddle.zeros([])`",
        "give it an array of the same dtype and rank on every path",
    ),
    "raise-or-assert": Kind(
        "a saved model cannot raise: it returns numbers for the inputs that this line rejects",
        "validate inputs before calling the model, or return the test as an output: `return y, x.min() >= 0`",
    ),
    "try-except": Kind(
        "the handler is chosen once, during conversion, and not for each input",
        "test the condition instead: `gain = paddle.where(mean > 0, mean.log(), paddle.ones_like(mean))`",
        "test the condition instead: `gain = np.log(mean) if mean > 0 else 1.0`",
    ),
    "eager-short-circuit": Kind(
        "the graph computes both sides, also for the inputs that the left side guards against",
        "nest the conditions: `if n < len(x):`, and inside it `if x[n].sum() < 0:`",
    ),
    "python-number-semantics": Kind(
        "in the graph this is a tensor of fixed width, which overflows and rounds as a Python number does not",
        "keep a tensor of the width that you need, `n.astype('int64')`; write `a if a != 0 else b` for `a or b`",
    ),
    "mode-dependent": Kind(
        "the test has one answer in eager mode and another during conversion",
        "compute the same in both modes",
        "run the same code for every array: drop the test",
    ),
    "unreached-branch": Kind(
        "the code on that path is unproven",
        "add an example that takes it: `examples=[...]`, or `--example FILE.npz`",
    ),
    "dropped-output": Kind("a saved model returns only tensors", "return `paddle.to_tensor(value)`"),
    "unvaried-dim": Kind(
        "the model is proven at one size of that dimension only",
        "add an example of another size, or give the dimension its fixed size in the input spec",
    ),
    "unsupported-call": Kind(
        "the function cannot be traced",
        "write it with the supported NumPy functions, or compute it outside and pass it in as an input",
    ),
    "unsupported-op": Kind(
        "the saved model runs in Paddle, but not in modelio or as ONNX",
        "write that step with other operations; `modelio ops` lists the supported ones",
    ),
    "capture-failed": Kind(
        "there is no model to save",
        "",
    ),
    "invalid-export": Kind("the converter wrote a model that fails in Paddle itself", ""),
    "time-limit": Kind(
        "what was not run is not proven",
        "allow more time (`time_limit=`, `--time-limit`), or give a small example, from which the probes start",
    ),
    "input-binding": Kind(
        "the model would compute with that input in another role than its name says",
        "name the spec after its parameter, or give a dict of specs by keyword",
    ),
    "loop-exit": Kind(
        "a loop that starts on Python values is unrolled, and a tensor cannot stop it",
        "give the loop a tensor as its bound: `for _ in range(paddle.full([], n, 'int64')):`",
    ),
    "identity-test": Kind(
        "in the graph the value is a tensor, which `is` neither `True` nor `False` on any input",
        "test its truth: `if flag:` for `if flag is True:`, and `if not flag:` for `if flag is False:`",
    ),
    "crash": Kind(
        "the same conversion without modelio would have killed your program",
        "",
    ),
    "eager-failed": Kind(
        "with no working input, nothing can be proven",
        "check the input spec, or give an input that works: `examples=[...]`, or `--example FILE.npz`",
    ),
    "runtime-mismatch": Kind(
        "the conversion is right, but modelio and its ONNX export would compute something else",
        "if the input shown is a valid one, report this as a fault in modelio",
    ),
    "mismatch": Kind(
        "the saved model would return wrong results",
        "",
    ),
}


class Weight(enum.IntEnum):
    """How readily a suspect is blamed for a failure."""

    HINT = 0  # usually harmless; blamed when nothing else explains the failure
    LIKELY = 1
    NOTE = 2  # a warning that explains no failure


@dataclass(frozen=True)
class Suspect:
    """A line that may make a conversion wrong. The verdict decides if it is an error, a warning or nothing."""

    kind: str
    place: Place | None
    message: str
    weight: Weight = Weight.LIKELY
    quiet: bool = False  # not worth a warning when the conversion is proven
    provable: bool = False  # harmless if the probes match, provided that they took every path around it
    fix: str = ""  # where it knows better than its kind

    def finding(
        self,
        severity: str,
        *,
        evidence: str = "",
        example: Mapping[str, np.ndarray] | None = None,
        numpy: bool = False,
    ) -> Finding:
        kind = KINDS[self.kind]
        fix = self.fix or kind.fix
        if numpy:
            fix = kind.numpy_fix or fix
        return Finding(
            self.kind,
            severity,
            "; ".join(part for part in (self.message, evidence) if part),
            self.place.file if self.place else None,
            self.place.line if self.place else None,
            self.place.text() if self.place else "",
            kind.consequence,
            fix,
            example,
        )


def one_per_line(suspects: list[Suspect]) -> list[Suspect]:
    """Keep each line's weightiest suspect, the earliest of equals; notes are all kept."""
    best: dict[object, Suspect] = {}
    for suspect in suspects:
        key = suspect if suspect.weight is Weight.NOTE else suspect.place
        rival = best.setdefault(key, suspect)
        if (suspect.weight, not suspect.quiet) > (rival.weight, not rival.quiet):
            best[key] = suspect
    return list(best.values())
