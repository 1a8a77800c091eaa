"""`modelio.batch` against a bare loop over `Predictor.run`, and its memory at ten times the rows.

python benchmarks/batch_throughput.py [MODEL] [--shape 3,224,224] [--seconds 10]

The bare loop has its batches in memory and drops the results. The job's time is that of the whole call: it also
loads the model, reads the rows from a .npy file and writes the results.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from child_cost import cost_of

import modelio

DIGITS = Path(__file__).resolve().parent.parent / "examples" / "digits"


def write_rows(path: Path, batch: np.ndarray, batches: int) -> None:
    """A piece at a time, since a child's peak memory starts from that of this process."""
    header = np.lib.format.header_data_from_array_1_0(batch) | {"shape": (len(batch) * batches, *batch.shape[1:])}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(batches):
            file.write(batch.tobytes())


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock and on the CPU."""
    start, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - start, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=DIGITS, help="a model with one float input")
    parser.add_argument("--shape", help="of one row, if the model's is dynamic")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10, help="of CPU time in one bare run")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    predictor = modelio.Predictor(args.model, "cpu", args.threads)
    (spec,) = predictor.inputs
    shape = tuple(map(int, args.shape.split(","))) if args.shape else spec.shape[1:]
    feeds = {spec.name: np.random.default_rng(0).random((args.batch_size, *shape), "float32")}
    each = min(timed(lambda: predictor.run(feeds))[1] for _ in range(5))
    batches = max(round(args.seconds / each / 10), 1) * 10
    rows = batches * args.batch_size

    def bare() -> None:
        for _ in range(batches):
            predictor.run(feeds)

    with tempfile.TemporaryDirectory() as scratch:
        many, few, out = (Path(scratch, name) for name in ("many.npy", "few.npy", "out"))
        write_rows(many, feeds[spec.name], batches)
        write_rows(few, feeds[spec.name], batches // 10)
        flags = ["-o", out, "--force", "--device", "cpu", "--threads", args.threads, "--batch-size", args.batch_size]
        small, large = (cost_of("batch", args.model, path, *flags).peak_megabytes for path in (few, many))
        print(f"peak memory: {small:.0f} MB for {rows // 10} rows, {large:.0f} MB for {rows} ({large / small:.2f}x)")

        def job() -> None:
            options = {"device": "cpu", "threads": args.threads, "batch_size": args.batch_size}
            result = modelio.batch(args.model, many, out, progress=False, overwrite=True, **options)
            assert (result.rows, result.failed) == (rows, 0)

        pairs = [(timed(bare), timed(job)) for _ in range(args.repeats)]
    for column, name in enumerate(("on the clock", "of CPU time")):
        rates = [statistics.median(rows / pair[side][column] for pair in pairs) for side in (0, 1)]
        ratios = sorted(alone[column] / whole[column] for alone, whole in pairs)
        print(
            f"rows a second {name}: bare {rates[0]:.0f}, batch {rates[1]:.0f}; "
            f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        )


if __name__ == "__main__":
    main()
