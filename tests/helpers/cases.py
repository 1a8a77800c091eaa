"""Models with outputs recorded from real Paddle.

As a command, it runs cases in one process:
  python -m tests.helpers.cases FOLDER_OR_ARCHIVE... [-k REGEX] [--ops A,B] [-v]
"""

import argparse
import collections
import functools
import hashlib
import json
import re
import shutil
import tarfile
import tempfile
import traceback
from pathlib import Path

import numpy as np

import modelio

DATA = Path(__file__).parents[1] / "data"


class Case:
    def __init__(self, folder, root):
        self.folder, self.name = folder, folder.relative_to(root).as_posix()
        self.meta = json.loads((folder / "case.json").read_text(encoding="utf-8"))
        self.model = folder / self.meta.get("model", "")
        self.ops = {op.split(".")[-1].rstrip("_") for op in self.meta.get("ops", ())}

    def __repr__(self):
        return self.name

    def samples(self):
        """Pairs of feeds and expected outputs."""
        found = collections.defaultdict(lambda: collections.defaultdict(dict))
        with np.load(self.folder / "io.npz") as arrays:
            for key in arrays.files:
                sample, kind, name = key.split(".", 2)
                found[sample][kind][name] = arrays[key]
        for _, parts in sorted(found.items()):
            ragged = {name: modelio.LoDTensor(parts["in"][name], [lod]) for name, lod in parts["lod"].items()}
            yield parts["in"] | ragged, [parts["out"][index] for index in sorted(parts["out"], key=int)]

    def verify(self, run):
        for k, (feeds, expected) in enumerate(self.samples()):
            outputs = [np.asarray(value) for value in run(feeds)]
            assert len(outputs) == len(expected), f"{len(outputs)} outputs, expected {len(expected)}"
            for n, (got, want) in enumerate(zip(outputs, expected)):
                where = f"sample {k} output {n}"
                if self.meta["paddle"].startswith("1.") and (want.dtype, want.shape) == ("float64", (0,)):
                    # Paddle 1.8.5 hands any empty tensor to NumPy as this, so only its emptiness was recorded.
                    assert got.size == 0, f"{where}: {got.shape}, expected an empty tensor"
                    continue
                assert (got.dtype, got.shape) == (want.dtype, want.shape), (
                    f"{where}: {got.dtype}{got.shape}, expected {want.dtype}{want.shape}"
                )
                if want.dtype.kind in "fc":
                    np.testing.assert_allclose(got, want, self.meta["rtol"], self.meta["atol"], err_msg=where)
                else:
                    np.testing.assert_array_equal(got, want, err_msg=where)


@functools.cache
def unpacked(archive):
    root = Path(__file__).parents[2] / "build" / "cases"
    folder = root / f"{archive.name.split('.')[0]}-{hashlib.sha256(archive.read_bytes()).hexdigest()[:12]}"
    if not folder.exists():
        root.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=root))
        with tarfile.open(archive) as files:
            files.extractall(partial, filter="data")
        try:
            partial.rename(folder)
        except OSError:  # another test process was first
            shutil.rmtree(partial)
    return folder


def cases_in(source):
    root = source if source.is_dir() else unpacked(source)
    return [Case(io.parent, root) for io in sorted(root.rglob("io.npz"))]


def case(name, archive=None):
    """One committed case, such as "v2/add_n_three": an op case, or one of the given archive."""
    for source in [DATA / archive] if archive else op_archives():
        root = unpacked(source)
        if (root / name).is_dir():
            return Case(root / name, root)
    raise LookupError(f"no case {name}")


def op_archives():
    """See tools/opgen/store.py."""
    return sorted(DATA.glob("ops/*.tar.xz"))


def op_cases():
    return [case for archive in op_archives() for case in cases_in(archive)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("-k", default="", help="only cases whose name matches")
    parser.add_argument("--ops", help="only cases that use one of these op types")
    parser.add_argument("-v", action="store_true", help="print tracebacks")
    args = parser.parse_args()
    chosen = [case for source in args.sources for case in cases_in(source) if re.search(args.k, case.name)]
    chosen = [case for case in chosen if not args.ops or case.ops & set(args.ops.split(","))]
    failed = 0
    for each in chosen:
        try:
            each.verify(modelio.Predictor(each.model, device="cpu", threads=1, cache=False).run)
        except Exception as error:
            failed += 1
            print(each.name, type(error).__name__, " ".join(str(error).split())[:330], flush=True)
            if args.v:
                traceback.print_exc()
    print(f"{len(chosen) - failed} of {len(chosen)} pass")
    return int(failed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
