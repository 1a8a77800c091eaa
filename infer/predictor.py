"""Runs a model on ONNX Runtime."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from modelio.errors import ModelioWarning
from modelio.formats import as_program
from modelio.infer.ort import cuda
from modelio.infer.ort.providers import Settings, choose_gpu
from modelio.infer.runtime import feeds as feeding
from modelio.infer.runtime.compile import MAX_RUNNERS, Request, compile_program
from modelio.infer.runtime.placement import Placement, placement_of
from modelio.infer.runtime.runner import Runner
from modelio.model.program import Program, TensorSpec, fetch_names, loss_name

_SECONDS_BETWEEN_CHECKS = 5e-5  # per weights file, so that watching hundreds costs a run about a twentieth at most


class Predictor:
    """Runs a model of any generation. `run` may be called from several threads at once.

    device: "auto" (CUDA if it really loads, else the CPU), "cpu", "cuda" or "cuda:N".
    threads: CPU threads for one run; by default one per core.
    fetch, loss: what `run` computes by default, in place of the model's outputs.
    precision: "fp16" computes in half precision on CUDA, except in ops that are sensitive to it.
    cache: whether to keep the lowered graph on disk for a quicker next start.

    On CUDA only: `memory_limit` in bytes; `tf32` allows TensorFloat-32; `conv_search` is "auto", "exhaustive",
    "heuristic" or "default"; `cuda_graph` replays fixed shapes as a CUDA graph; `tensorrt` puts TensorRT first.
    """

    def __init__(
        self,
        model: Program | str | Path,
        device: str = "auto",
        threads: int | None = None,
        *,
        fetch: Sequence[str] | None = None,
        loss: str | None = None,
        precision: str = "fp32",
        cache: bool = True,
        memory_limit: int | None = None,
        tf32: bool = False,
        conv_search: str = "auto",
        cuda_graph: bool = False,
        tensorrt: bool = False,
    ) -> None:
        # A copy, so that later edits to the caller's Program cannot reach only some of the graphs.
        self._program = model.copy() if isinstance(model, Program) else as_program(model)
        cuda.onnxruntime()
        gpu = choose_gpu(device)
        self._settings = Settings(gpu, threads, precision, memory_limit, tf32, conv_search, cuda_graph, tensorrt)
        if gpu is None and precision == "fp16":
            warnings.warn("precision='fp16' needs CUDA; the CPU computes in float32.", ModelioWarning, stacklevel=2)
        self._use_cache = cache
        self._default = Request(fetch_names(fetch), loss_name(loss))
        self._start_afresh()
        if fetch is not None or self._program.outputs:
            self._runner(self._default)

    @property
    def program(self) -> Program:
        """A copy of the model that this runs."""
        return self._program.copy()

    @property
    def device(self) -> str:
        """The device in use: "cpu" or "cuda:N"."""
        return self._settings.device

    @property
    def inputs(self) -> list[TensorSpec]:
        return feeding.specs_of(self._runner(self._default).plan.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        """What `run` returns by default."""
        return feeding.specs_of(self._runner(self._default).plan.outputs)

    def run(
        self,
        feeds: Mapping[str, Any],
        fetch: Sequence[str] | None = None,
        *,
        loss: str | None = None,
        on_device: bool = False,
    ) -> list[Any]:
        """Return the outputs, or the variables named in `fetch`, as a list of arrays (LoDTensor for sequences).

        "x@GRAD" in `fetch` is the gradient of the sum of variable `loss` with respect to x. A feed may be a GPU
        tensor that speaks DLPack; with `on_device`, results stay on the device and speak DLPack too.
        """
        default = self._default
        self._check_files()
        request = Request(default.fetch if fetch is None else fetch_names(fetch), loss_name(loss) or default.loss)
        runner = self._runner(request)
        values = runner.run(feeding.prepare(feeds, runner.plan, self._settings.gpu, self._declared), on_device)
        self._check_files()
        return feeding.results(values, runner.plan, on_device)

    def placement(self) -> list[Placement]:
        """Where each node runs: a list with `.device`, `.op`, `.variable` and `.node`."""
        return placement_of(self._runner(self._default))

    def __repr__(self) -> str:
        return f"<Predictor on {self.device}: {self._program!r}>"

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy, or another process, builds its own graphs when it first runs."""
        return self._program, self._settings, self._use_cache, self._default

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._program, self._settings, self._use_cache, self._default = state
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._declared = {spec.name for spec in self._program.inputs}
        self._guards, self._next_check = self._program.params.guards(), 0.0
        self._runners: dict[Request, Runner] = {}
        self._building = threading.Lock()

    def _check_files(self) -> None:
        """ONNX Runtime maps some weights and has copied others, so a rewritten file would mix two models."""
        if self._guards and (now := time.monotonic()) >= self._next_check:
            for guard in self._guards:
                guard()
            self._next_check = now + _SECONDS_BETWEEN_CHECKS * len(self._guards)

    def _runner(self, request: Request) -> Runner:
        if runner := self._runners.get(request):
            return runner
        with self._building:
            if request not in self._runners:
                extra = [other for other in self._runners if other != self._default]
                if len(extra) >= MAX_RUNNERS:
                    del self._runners[extra[0]]
                self._runners[request] = self._new_runner(request)
            return self._runners[request]

    def _new_runner(self, request: Request, profile_prefix: str | None = None) -> Runner:
        return compile_program(self._program, request, self._settings, self._use_cache, profile_prefix)
