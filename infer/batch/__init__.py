"""Runs a model over a whole data set, in this process or on a Ray cluster."""

from __future__ import annotations

import dataclasses
import itertools
import os
import signal
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any

from modelio.errors import ModelioError, ModelioWarning, suggest
from modelio.extras import needed
from modelio.formats import Model, as_program
from modelio.infer.batch.batching import RowRunner, fixed_batch
from modelio.infer.batch.decoding import decoded, yml_digest
from modelio.infer.batch.folder import LAYOUT_VERSION, BatchResult, OutputFolder, model_digest
from modelio.infer.batch.listing import is_tiff, kind_of, list_files
from modelio.infer.batch.reader import Reader, Source, image_reader, parts_of, sample_of
from modelio.infer.batch.results import DECODED_FORMAT, FORMATS, PartFile
from modelio.infer.batch.rows import Decoded
from modelio.infer.batch.trial import Trial, try_rows
from modelio.infer.batch.worker import Job, Worker
from modelio.infer.images.preprocess import ImageOptions
from modelio.infer.images.results import decoder_of
from modelio.infer.images.results.decoder import Decoder
from modelio.infer.ort.interrupts import interruptible
from modelio.infer.predictor import Predictor
from modelio.model.program import Program, fetch_names
from modelio.progress import progress_bar

PathLike = str | os.PathLike[str]
_OLD_TIFFS = (
    "modelio 0.1.0 began this job. It misread TIFF files with floats, signed or 32-bit integers, or 16 bits with white "
    "at zero. If the inputs have those, start again with --force (overwrite=True)."
)


def batch(
    model: Model,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    fetch: Sequence[str] | None = None,
    decode: bool = False,
    format: str | None = None,
    batch_size: int | None = None,
    part_rows: int | None = None,
    per_file: bool = False,
    columns: Mapping[str, str] | None = None,
    id_column: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    precision: str = "fp32",
    ray: str | None = None,
    progress: bool = True,
    overwrite: bool = False,
    **image_options: Any,
) -> BatchResult:
    """Run a model on every row of `inputs`, and write the results to the folder `output`.

    `inputs` are files, folders or globs of images, .npy, .npz or Parquet. A row that fails is recorded, and the rest
    go on. The same call resumes a job that was stopped. The options are those of `modelio batch`.
    """
    entries = _checked(inputs, output, format, batch_size=batch_size, part_rows=part_rows)
    program = as_program(model)
    _check_model(program, columns or {})
    listing = list_files(entries, Path(output))
    if decode and (fetch is not None or format or per_file):
        raise ModelioError("--decode writes each row's result as JSON: leave out --fetch, --format and --per-file.")
    decoder = decoder_of(program, program.inputs) if decode else None
    if decoder:
        format = DECODED_FORMAT
    format = format or ("parquet" if all(kind_of(name) == "parquet" for name in listing.names) else "npz")
    if format == "parquet":
        needed("pyarrow.parquet", "parquet", "Writing Parquet")
    if unknown := sorted(image_options.keys() - {field.name for field in dataclasses.fields(ImageOptions)}):
        raise TypeError(f"batch() got an unexpected keyword argument {unknown[0]!r}")
    image_options = {name: value for name, value in vars(ImageOptions(**image_options)).items() if value}
    source = Source(listing.root, dict(columns or {}), id_column, per_file, image_reader(program, image_options))
    fetched = fetch_names(fetch)
    options = {"fetch": fetched, "device": device, "threads": threads, "precision": precision}
    identity: dict[str, Any] = {
        "layout": LAYOUT_VERSION,
        "model": model_digest(program),
        "inputs": listing.fingerprint(),
        "format": format,
        "fetch": fetched,
        "precision": precision,
        "columns": [source.columns, id_column],
        "per_file": per_file,
        "preprocessing": [image_options, source.recipe_digest()],
    }
    if part_rows:
        identity["part_rows"] = int(part_rows)
    if decoder:
        identity["decoding"] = yml_digest(program)
    if all(kind_of(name) == "array" for name in listing.names):
        del identity["preprocessing"]
    folder = OutputFolder(Path(output), format)
    earlier = folder.earlier_job(identity, overwrite)  # before any slow work
    with ExitStack() as stack:
        if ray is not None:
            from modelio.infer.batch import cluster

            stack.enter_context(cluster.connected(ray))
        stack.enter_context(_stoppable())
        reader = stack.enter_context(closing(Reader(source, program)))
        pieces = reader.pieces(listing, by_page=earlier is None or "revision" in earlier)
        total = sum(piece.size for piece in pieces)
        # With Ray, this one only makes the trial, on a machine that may have no GPU.
        predictor = Predictor(program, **(options if ray is None else {"fetch": fetched, "device": "cpu"}))  # type: ignore[arg-type]
        is_new = earlier is None
        if is_new:
            reader.verify(pieces)
        sample = itertools.chain.from_iterable(reader.rows(part, []) for part in sample_of(pieces))
        trial = try_rows(predictor, sample, per_file=per_file)
        new_record = _new_record(trial, predictor, decoder, total) | identity
        stack.enter_context(folder.claimed())
        earlier = folder.earlier_job(identity | {"rows": total}, overwrite)
        record = earlier or new_record
        folder.begin(record, is_new=earlier is None)
        parts = list(parts_of(pieces, record["part_rows"]))
        left = [part for part in parts if not folder.has(part)]
        resumed = total - sum(part.size for part in left)
        if not is_new:
            unread = {piece.name for part in left for piece in part.pieces}
            reader.verify(piece for piece in pieces if piece.name in unread)
        if resumed and "revision" not in record and any(map(is_tiff, listing.names)):
            warnings.warn(_OLD_TIFFS, ModelioWarning, stacklevel=2)
        size = _rows_per_run(predictor, record, int(batch_size or record["batch_size"]), resumed)
        job = Job(source, not record["alone_because"], size, format, trial.good_row, decoder)
        advance = stack.enter_context(progress_bar("", total, "rows", done=resumed, wanted=progress))

        def deliver(part: PartFile) -> None:
            folder.write(part)
            advance(part.size)

        if ray is None:
            stack.enter_context(closing(Worker(job, predictor))).run(left, folder.write, advance)
        elif left:
            del predictor
            cluster.run_on_ray(job, program, options, left, deliver)
        return folder.finish(parts, resumed)


def _checked(inputs: Any, output: Any, form: str | None, **counts: Any) -> list[str]:
    entries = list(inputs) if isinstance(inputs, list | tuple | Iterator) else [inputs]
    if not entries or not all(isinstance(path, str | os.PathLike) for path in [*entries, output]):
        raise ModelioError("The inputs are files, folders or globs, and the output is a folder. Give their paths.")
    if form is not None and form not in FORMATS:
        raise ModelioError(f"format must be one of {list(FORMATS)}, but is {form!r}.")
    for name, value in counts.items():
        if value is not None and (not hasattr(value, "__index__") or value < 1):
            raise ModelioError(f"{name} must be a whole number of at least 1, but is {value!r}.")
    return [os.fspath(entry) for entry in entries]


def _check_model(program: Program, columns: Mapping[str, str]) -> None:
    names = [spec.name for spec in program.inputs]
    if not names:
        raise ModelioError("The model has no inputs to feed rows to.")
    for name in columns:
        if name not in names:
            raise ModelioError(f"The model has no input {name!r}; its inputs are {names}.{suggest(name, names)}")


def _new_record(trial: Trial, predictor: Predictor, decoder: Decoder | None, total: int) -> dict[str, Any]:
    """What the first run settles, and every later one keeps to."""
    stored_bytes = trial.output_bytes
    if decoder:
        (first,) = decoded(decoder, RowRunner.of(predictor, not trial.alone_because), trial.good_row)
        stored_bytes = len(first.result) if isinstance(first, Decoded) else stored_bytes
    return {
        "rows": total,
        "outputs": [spec.name for spec in predictor.outputs],
        "alone_because": trial.alone_because,
        "part_rows": trial.part_rows(total, stored_bytes),
        "batch_size": trial.batch_size(),
        "revision": 2,  # 0.1.0 wrote none: it batched rows without the proof, and took only a TIFF's first page
    }


def _rows_per_run(predictor: Predictor, record: Mapping[str, Any], wanted: int, resumed: int) -> int:
    """Rows share a batch only if the trial agreed, and the graph proves that they cannot affect one another."""
    if record["alone_because"]:
        if not record["per_file"]:
            message = f"Each row runs alone and keeps its whole outputs: {record['alone_because']}."
            warnings.warn(message, ModelioWarning, stacklevel=3)
        return 1
    fixed = fixed_batch(predictor.inputs)
    if (fixed or wanted) == 1:
        return 1
    from modelio.converters.onnx.pipeline import lower_program
    from modelio.infer.batch.independence import why_rows_may_mix

    cause = why_rows_may_mix(lower_program(predictor.program, record["fetch"]).graph, fixed)
    if not cause:
        return fixed or wanted
    message = f"Each row runs alone: {cause}."
    if resumed and "revision" not in record:
        message += f" The {resumed:,} rows of the earlier run shared batches; --force (overwrite=True) runs them again."
    warnings.warn(message, ModelioWarning, stacklevel=3)
    return 1


def _stoppable() -> AbstractContextManager[None]:
    """Lets Ctrl-C end a run of the model, unless an event loop is using the process's one wake-up socket."""
    if threading.current_thread() is not threading.main_thread():
        return nullcontext()
    in_use = signal.set_wakeup_fd(-1)
    signal.set_wakeup_fd(in_use)
    return interruptible() if in_use == -1 else nullcontext()
