"""Takes steps of a saved training program."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelio import forking
from modelio.converters.normalize import find_variable
from modelio.converters.normalize.training import joined_weights, packed_weights, translate_training
from modelio.converters.normalize.training.backward import GRAD, Training
from modelio.converters.onnx.gradients.lowering import Wanted, given_values, lower_with_gradients
from modelio.converters.onnx.pipeline import naming_the_file
from modelio.converters.retarget.saving import save
from modelio.errors import ModelioError, ModelioWarning, suggest
from modelio.formats import as_program
from modelio.formats.locate import as_path
from modelio.infer.ort import cuda
from modelio.infer.ort.providers import Settings, choose_gpu
from modelio.infer.runtime import feeds as feeding
from modelio.infer.runtime.compile import MAX_RUNNERS, Request, compile_graph
from modelio.infer.runtime.runner import Runner
from modelio.infer.runtime.starting import in_this_process
from modelio.model.casting import cast_exactly
from modelio.model.params import UnknownVariableError
from modelio.model.program import Program, TensorSpec, fetch_names, loss_name


class State(MutableMapping[str, np.ndarray]):
    """Parameters and optimizer state by name. The arrays are read-only: assign a new one to make a change."""

    def __init__(self, program: Program, scheduled: set[str]) -> None:
        self._params, self._declared, self._scheduled = program.params, program.persistables(), scheduled

    def checked(self, name: str, value: Any) -> np.ndarray:
        """A value in the variable's dtype and shape. A single number fills the whole variable."""
        if name not in self._params and name not in self._declared:
            raise self._unknown(name)
        spec = self._params.spec(name) if name in self._params else self._declared[name]
        array, shape = cast_exactly(value, spec.dtype, name), tuple(spec.shape or ())
        if array.shape in ((), (1,)) and (array.shape == () or shape == ()):
            return np.full([max(size, 1) for size in shape], array.reshape(()))
        if len(shape) != array.ndim or any(size not in (-1, given) for size, given in zip(shape, array.shape)):
            raise ModelioError(f"{name!r} has shape {list(shape)}, but the new value has {list(array.shape)}.")
        return array

    def _unknown(self, name: str) -> UnknownVariableError:
        hint = suggest(str(name), self._declared) or " What a step computes can be fetched instead."
        return UnknownVariableError(f"The training state has no variable {name!r}.{hint}")

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._params:
            raise self._unknown(name)
        return self._params[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._params.put(name, self.checked(name, value))
        if name in self._scheduled:
            message = f"The program computes {name!r} at every step, so this value has no effect. Set its counter."
            warnings.warn(message, ModelioWarning, stacklevel=2)

    def __delitem__(self, name: str) -> None:
        raise ModelioError(f"Cannot remove {name!r}: the program needs its state. Assign another value instead.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)

    def __repr__(self) -> str:
        return f"<State: {', '.join(map(repr, self))}>"


class Executor:
    """Runs a saved training program step by step, starting from its `.pdparams` and `.pdopt`.

    device: "auto", "cpu", "cuda" or "cuda:N". threads: CPU threads for one step; by default one per core.
    """

    @forking.postponed
    def __init__(self, model: Program | str | Path, device: str = "auto", threads: int | None = None) -> None:
        self._program = as_program(model).copy()
        cuda.onnxruntime()
        self._settings = Settings(choose_gpu(device), threads)
        training = translate_training(self._program)
        self._inputs = [
            TensorSpec(value.name, value.shape or (), value.dtype or "", value.lod_level)
            for value in training.canonical.block.args
        ]
        self._state = State(self._program, _scheduled_rates(training))
        params = self._program.params
        copies = packed_weights(training, params).items()
        self._packed = {
            name: parts for name, parts in copies if np.array_equal(params[name], joined_weights(parts, params))
        }
        self._steps: dict[Request, tuple[Runner, list[str]]] = {}
        self._stepping = forking.Lock()

    @property
    def state(self) -> State:
        """Parameters, optimizer state, learning rates and counters. A change counts from the next step."""
        return self._state

    @property
    def inputs(self) -> list[TensorSpec]:
        """What a step is fed, the outputs of readers included."""
        return list(self._inputs)

    @property
    def device(self) -> str:
        return self._settings.device

    def run(
        self, feeds: Mapping[str, Any], fetch: Sequence[str] | None = None, *, loss: str | None = None
    ) -> list[Any]:
        """Take one step, and return the variables named in `fetch`: by default the outputs, or else the loss.

        "loss" stands for the program's loss and "x@GRAD" for its gradient; name another with `loss`. A parameter
        is fetched after its update. A step that fails changes nothing.
        """
        with forking.postponed, self._stepping():
            runner, updated = self._step(Request(fetch_names(fetch), loss_name(loss)))
            given = self._with_state(feeds, runner)
            values = runner.run(feeding.prepare(given, runner.plan, self._settings.gpu))
            results = feeding.results(values, runner.plan, False)
            for file in self._program.params.files():
                file.require_unchanged()
            fetched = len(results) - len(updated)
            changes = {name: given[name] for name in feeds if name in self._program.params}
            for name, value in zip(updated, results[fetched:]):
                array = np.asarray(value)
                before = self._program.params.get(name, array)
                changes[name] = array.reshape(before.shape) if before.size == array.size == 1 else array
            for name, value in changes.items():
                self._program.params.put(name, value)
            self._repack()
            return results[:fetched]

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the program and its present state, as `paddle.static.save` does. `path` is a prefix or a file."""
        path, program = as_path(path), self._program
        if program.format != "fluid" and path.suffix.lower() not in (".json", ".pdmodel"):
            path = path.with_name(f"{path.name}.{program.format}")
        with forking.postponed, self._stepping():
            self._repack()
            program = program.copy()
        save(program, path, overwrite=overwrite)

    def _repack(self) -> None:
        for name, members in self._packed.items():
            self._program.params.put(name, joined_weights(members, self._program.params))

    def _with_state(self, feeds: Mapping[str, Any], runner: Runner) -> dict[str, Any]:
        names, params = [spec.name for spec in self._inputs], self._program.params
        if not isinstance(feeds, Mapping):
            raise ModelioError(f"Feeds must be a dict from input name to array; the inputs are {names}.")
        for name in feeds:
            if name not in names and name not in params:
                raise ModelioError(
                    f"The program has no input {name!r}; its inputs are {names}.{suggest(str(name), names)}"
                )
        state = {port.name: params[port.name] for port in runner.plan.inputs if port.name in params}
        return state | {name: self._state.checked(name, v) if name in params else v for name, v in feeds.items()}

    def _step(self, request: Request) -> tuple[Runner, list[str]]:
        if request not in self._steps:
            with naming_the_file(self._program):
                built = self._build(request)
            if len(self._steps) >= MAX_RUNNERS:
                del self._steps[next(iter(self._steps))]
            self._steps[request] = built
        runner, updated = self._steps[request]
        self._steps[request] = in_this_process(runner), updated
        return self._steps[request]

    def _build(self, request: Request) -> tuple[Runner, list[str]]:
        training = translate_training(self._program)
        canonical = training.canonical
        self._require_state(training)
        before = canonical.variables | dict(zip(canonical.output_names, canonical.block.results))
        before = ({"loss": training.loss} if training.loss else {}) | before
        loss = training.loss if request.loss is None else find_variable(request.loss, before)
        default = canonical.output_names or ["loss"] * (training.loss is not None)
        after, sources, wanted = before | training.updates, before | given_values(canonical), []
        for name in default if request.fetch is None else request.fetch:
            if not name.endswith(GRAD) or (name in after and request.loss is None):
                wanted.append(Wanted(name, find_variable(name, after)))
            elif loss is None:
                raise ModelioError(f"{name!r} is the gradient of a loss, but the program has none. Pass loss=NAME.")
            else:
                wanted.append(Wanted(name, find_variable(name.removesuffix(GRAD), sources), is_gradient=True))
        wanted += [Wanted(name, value) for name, value in training.updates.items()]
        lowered = lower_with_gradients(
            canonical, wanted, loss, variable_params=list(self._program.params), stopped=training.stopped
        )
        return compile_graph(lowered, self._program, self._settings), list(training.updates)

    def _require_state(self, training: Training) -> None:
        read = (value.param for value in training.canonical.block.captures())
        if missing := [name for name in read if name is not None and name not in self._program.params]:
            listed = ", ".join(map(repr, missing[:5])) + (f" and {len(missing) - 5} more" if missing[5:] else "")
            raise ModelioError(
                f"{self._program.path or 'The program'} needs values for {listed}. Put its .pdopt file beside it, "
                "or set them in `executor.state`."
            )


def _scheduled_rates(training: Training) -> set[str]:
    """The learning rates that the program itself works out."""
    rates = [op.inputs["learning_rate"] for op in training.canonical.block.walk() if "learning_rate" in op.inputs]
    return {name for name, value in training.updates.items() if value in rates}
