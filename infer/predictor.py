"""Runs a model on ONNX Runtime."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from modelio import forking
from modelio.errors import ModelioWarning
from modelio.formats.held import HeldFile
from modelio.formats.reading import Unparsed
from modelio.infer.ort import cuda
from modelio.infer.ort.providers import Settings, choose_gpu
from modelio.infer.runtime import feeds as feeding
from modelio.infer.runtime import starting
from modelio.infer.runtime.compile import MAX_RUNNERS, Request, compile_program, is_cached
from modelio.infer.runtime.placement import Placement, placement_of
from modelio.infer.runtime.runner import Runner
from modelio.infer.runtime.source import ModelSource
from modelio.model.program import Program, TensorSpec, fetch_names, loss_name

if TYPE_CHECKING:
    from modelio.infer.images.decode import ImageSource


class _Compiled(NamedTuple):
    runner: Runner
    mapped_files: list[HeldFile]


class Predictor:
    """Runs a model of any generation. `run` may be called from several threads at once, and after a fork.

    device: "auto" (CUDA if it really loads, else the CPU), "cpu", "cuda" or "cuda:N".
    threads: CPU threads for one run; by default one per core.
    fetch, loss: what `run` computes by default, in place of the model's outputs.
    precision: "fp16" computes in half precision on CUDA, except in ops that are sensitive to it.
    cache: whether to keep the lowered graph on disk for a quicker next start.

    On CUDA only: `memory_limit` in bytes; `tf32` allows TensorFloat-32; `conv_search` is "auto", "exhaustive",
    "heuristic" or "default"; `cuda_graph` replays fixed shapes as a CUDA graph; `tensorrt` puts TensorRT first,
    and may map each input to its least, usual and greatest shape.
    """

    def __init__(
        self,
        model: Program | Unparsed | str | Path,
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
        tensorrt: bool | Mapping[str, Sequence[Sequence[int]]] = False,
    ) -> None:
        self._model = ModelSource(model)
        with forking.postponed:
            cuda.onnxruntime()
            gpu = choose_gpu(device)
        self._settings = Settings(gpu, threads, precision, memory_limit, tf32, conv_search, cuda_graph, tensorrt)
        if gpu is None and precision == "fp16":
            warnings.warn("precision='fp16' needs CUDA; the CPU computes in float32.", ModelioWarning, stacklevel=2)
        self._use_cache = cache
        self._default = Request(fetch_names(fetch), loss_name(loss))
        self._start_afresh()
        if fetch is not None or self._is_cached() or self._program.outputs:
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
        request = Request(default.fetch if fetch is None else fetch_names(fetch), loss_name(loss) or default.loss)
        if isinstance(self._model.loaded, Program):
            feeds = self._model.loaded.without_aliases(feeds)
        with forking.postponed:
            self._model.look_for_changes()
            runner, mapped_files = self._compiled_for(request)
            plan = runner.plan
            try:
                values = runner.run(feeding.prepare(feeds, plan, self._settings.gpu, plan.declared), on_device)
            finally:
                for file in mapped_files:
                    file.require_unchanged()
            return feeding.results(values, plan, on_device)

    def predict(self, image: ImageSource, **options: Any) -> dict[str, Any]:
        """The results that the yml file beside the model describes, for a path, a Pillow image or an RGB array.

        `options` are `page`, and the image options `resize`, `mean`, `std` and `channel_order`.
        """
        from modelio.infer.images.results import predict

        return predict(self._model, self.inputs, self.run, image, **options)

    def placement(self) -> list[Placement]:
        """Where each node runs: a list with `.device`, `.op`, `.variable` and `.node`."""
        return placement_of(self._runner(self._default))

    def __repr__(self) -> str:
        return f"<Predictor on {self.device}: {self._program!r}>"

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy, or another process, builds its own graphs when it first runs."""
        return self._program, self._settings, self._use_cache, self._default

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        program, self._settings, self._use_cache, self._default = state
        self._model = ModelSource(program)
        self._start_afresh()

    @property
    def _program(self) -> Program:
        return self._model.program

    def _start_afresh(self) -> None:
        self._compiled: dict[Request, _Compiled] = {}
        self._building = forking.Lock()

    def _is_cached(self) -> bool:
        return self._use_cache and is_cached(self._model, self._default, self._settings)

    def _runner(self, request: Request) -> Runner:
        return self._compiled_for(request).runner

    def _compiled_for(self, request: Request) -> _Compiled:
        if (compiled := self._compiled.get(request)) and starting.is_usable(compiled.runner):
            return compiled
        with forking.postponed, self._building():
            compiled = self._compiled.get(request)
            if compiled is None:
                extra = [other for other in self._compiled if other != self._default]
                if len(extra) >= MAX_RUNNERS:
                    del self._compiled[extra[0]]
                runner = self._new_runner(request)
            else:
                runner = starting.in_this_process(compiled.runner)
            compiled = self._compiled[request] = _Compiled(runner, starting.mapped_files(runner.plan))
            return compiled

    def _new_runner(self, request: Request, profile_prefix: str | None = None) -> Runner:
        return compile_program(self._model, request, self._settings, self._use_cache, profile_prefix)
