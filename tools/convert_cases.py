"""Convert recorded cases for one Paddle release: python -m tools.convert_cases RELEASE OUT [FOLDER...] [-k REGEX]

By default it takes the op cases of the other generations. Then run OUT there with tools/run_in_paddle.py. With
--check, modelio runs each result too.
"""

import argparse
import collections
import json
import re
import shutil
import warnings
from pathlib import Path

import modelio
from modelio.converters.retarget.convert import convert_for
from modelio.converters.retarget.releases import release_named
from tests.helpers.cases import cases_in, op_cases


def convert_case(case, release, folder, check):
    name = "model" if release.format == "fluid" else f"model.{release.format}"
    converted = convert_for(case.model, release)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    modelio.save(converted, folder / name)
    shutil.copy(case.folder / "io.npz", folder)
    (folder / "case.json").write_text(json.dumps(case.meta | {"model": name}))
    if check:
        case.verify(modelio.Predictor(folder / name, device="cpu", threads=1, cache=False).run)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=release_named)
    parser.add_argument("out", type=Path)
    parser.add_argument("sources", nargs="*", type=Path)
    parser.add_argument("-k", default="", help="only cases whose name matches")
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [case for source in args.sources for case in cases_in(source)] if args.sources else op_cases()
    counts = collections.Counter()
    for case in cases:
        if not re.search(args.k, case.name) or case.meta["paddle"].startswith(args.release.version):
            continue
        try:
            convert_case(case, args.release, args.out / case.name, args.check)
            counts["converted"] += 1
        except Exception as error:
            outcome = "refused" if isinstance(error, modelio.UnsupportedError) else "failed"
            counts[outcome] += 1
            print(outcome, case.name, " ".join(str(error).split(": ", 1)[-1].split())[:220], flush=True)
    print(dict(counts))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
