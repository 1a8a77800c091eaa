"""Rehearse the CUDA path on recorded cases, with no GPU. docs/cuda.md says what that proves.

    python -m tools.cuda.rehearse CHECK SOURCE... [-k REGEX] [--cover] [-v]

CHECK
    outputs      Predictor(device="cuda") gives the recorded outputs
    half         with precision="fp16" it loads, and no more float nodes are on the CPU than in fp32
    bad-index    a far, a negative and a just too large index in each integer feed give the CPU's error
    nothing      a detector whose thresholds no score passes gives the CPU's empty results
    cuda-graph   the model is refused by name, or is captured without a call that a capture forbids
    placement    only shape arithmetic, conditions and the post-processing of detectors are on the CPU

SOURCE is a folder or an archive of cases, a suite of the corpus in ../shared, or `committed` for the op cases here.
The exit status is 0 when no case is wrong or fails.
"""

import argparse
import collections
import multiprocessing
import re
import resource
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np

import modelio
from modelio.converters.onnx.pipeline import build_graph
from modelio.converters.onnx.targets import Target
from modelio.infer.ort import cuda
from tests.helpers.cases import cases_in, op_cases
from tests.helpers.support import suite
from tools.cuda import placement, stand_ins, walk
from tools.cuda.nodes import FATAL_ONLY, NotWalked, Unchecked

FORK = multiprocessing.get_context("fork")  # unlike CUDA, the stand-ins survive one
CASE_SECONDS = 600
FAR_INDEX = 100_003  # past a usual vocabulary
# A spoiled feed may turn out to be a size or a loop's count, and not an index.
SPOILED_SECONDS, SPOILED_BYTES = 3, 4 << 30
POST_PROCESSING = ("nms", "generate_proposals", "distribute_fpn_proposals", "collect_fpn_proposals")


class NothingToCheck(Exception):
    """The check does not apply to the case."""


def predictor_of(model, device="cuda", **options):
    return modelio.Predictor(model, device, threads=1, cache=False, **options)


def first_feeds(case):
    return next(case.samples())[0]


def check_outputs(case):
    with walk.intercepted():
        case.verify(predictor_of(case.model).run)


def check_half(case):
    """The two graphs need not name their nodes alike, so ops are counted."""

    def float_ops_on_cpu(precision):
        with walk.intercepted() as sessions:
            predictor_of(case.model, precision=precision)
        return collections.Counter(op for session in sessions for op in session.graph.float_ops_on_cpu())

    fallen = float_ops_on_cpu("fp16") - float_ops_on_cpu("fp32")
    assert not fallen, f"on the CPU in fp16 only: {dict(fallen)}"


def check_bad_index(case):
    resource.setrlimit(resource.RLIMIT_DATA, (SPOILED_BYTES, SPOILED_BYTES))
    spoiled = list(with_bad_index(first_feeds(case)))
    on_cpu = spoiled and predictor_of(case.model, "cpu")
    refused = [(feeds, error) for feeds in spoiled if (error := error_soon(on_cpu, feeds))]
    if not refused:
        raise NothingToCheck
    with walk.intercepted():
        on_cuda = predictor_of(case.model)
        errors_on_cuda = [error_of(on_cuda, feeds) for feeds, _ in refused]
    for (feeds, error), found in zip(refused, errors_on_cuda):
        if found != error and (named := re.search(r"\(variable '(.+?)'\)", found or "")):
            error = error_of(on_cpu, feeds, [named[1]])  # of several ops that fail, either may be the first
        assert found == error, f"the CPU says {error!r}, and CUDA {found!r}"


def with_bad_index(feeds):
    for name, feed in feeds.items():
        values = np.asarray(feed)
        if values.dtype.name in ("int32", "int64") and values.size:
            for index in (FAR_INDEX, -FAR_INDEX, -1, values.max() + 1):
                spoiled = values.copy()
                spoiled.flat[-1] = index
                yield feeds | {name: modelio.LoDTensor(spoiled, feed.lod) if hasattr(feed, "lod") else spoiled}


def error_of(predictor, feeds, fetch=None):
    try:
        predictor.run(feeds, fetch)
    except modelio.ModelioError as error:
        return str(error).splitlines()[0]
    return None


def error_soon(predictor, feeds):
    return in_child(lambda: error_of(predictor, feeds), SPOILED_SECONDS)


def check_nothing_found(case):
    program = modelio.load(case.model)
    if not raise_thresholds(program):
        raise NothingToCheck
    feeds = first_feeds(case)
    expected = predictor_of(program, "cpu").run(feeds)
    with walk.intercepted():
        found = predictor_of(program).run(feeds)
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, case.meta["rtol"], case.meta["atol"], strict=True)


def raise_thresholds(program):
    """Put every score threshold of the program out of reach, and say whether it has any."""
    thresholds = [op.attrs["score_threshold"] for op in program.ir.walk() if "score_threshold" in op.attrs]
    for threshold in thresholds:
        threshold.value = 1e9
    return bool(thresholds)


def check_cuda_graph(case):
    """The real session runs, on stand-ins that compute nothing, so its results are not looked at."""
    try:
        predictor = predictor_of(case.model, cuda_graph=True)
    except modelio.ModelioError as error:
        assert re.search(r"cuda_graph cannot be used: (op|the host reads input) '", str(error)), error
        raise NothingToCheck(str(error).partition("cannot be used: ")[2]) from None
    stand_ins.take_log()
    for _ in range(2):
        predictor.run(first_feeds(case))
    log = stand_ins.take_log()
    assert not [line for line in log if line.startswith("invalid")], {line for line in log if "invalid" in line}
    assert log.count("capture") == any(node.device == "cuda" for node in predictor.placement()), (
        f"{log.count('capture')} captures"
    )


def check_placement(case):
    left = placement.left_on_cpu(case.model)
    if left is None:
        raise NothingToCheck("some of it runs in NumPy")
    stray = [node for node in left if not any(op in node[0] for op in POST_PROCESSING)]
    assert not stray, f"on the CPU: {stray}"


CHECKS = {
    "outputs": check_outputs,
    "half": check_half,
    "bad-index": check_bad_index,
    "nothing": check_nothing_found,
    "cuda-graph": check_cuda_graph,
    "placement": check_placement,
}


def in_child(function, seconds):
    """The function's result, or None if it ends the process or takes more processor time than that."""
    reader, writer = FORK.Pipe(duplex=False)

    def answer():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        writer.send(function())

    process = FORK.Process(target=answer)
    process.start()
    writer.close()
    try:
        return reader.recv()
    except EOFError:
        return None
    finally:
        reader.close()
        process.join()


def judge(case, check, verbose):
    try:
        check(case)
    except NothingToCheck as reason:
        return "skipped", str(reason)
    except (Exception, NotWalked, Unchecked) as error:
        if verbose:
            traceback.print_exc()
        kinds = {AssertionError: "wrong", Unchecked: "wrong", NotWalked: "not walked"}
        return kinds.get(type(error), "fails"), " ".join(str(error).split())[:400] or type(error).__name__
    return "pass", ""


def cases_of(source):
    if source == "committed":
        return op_cases()
    return cases_in(Path(source) if "/" in source or source.endswith(".tar.xz") else suite(source))


def covering(cases):
    """The cases with the most ops come first, so that few are needed."""
    covered = set()
    for case in sorted(cases, key=lambda case: -len(case.ops)):
        if not case.ops <= covered:
            covered |= case.ops
            yield case


def warm_up():
    """Load the CUDA provider and the lazy modules once, and not in each case's process."""
    cuda.onnxruntime().set_default_logger_severity(FATAL_ONLY)
    if problem := cuda.problem():
        raise SystemExit(f"The stand-ins do not work: {problem}")
    build_graph(modelio.load(Path(__file__).parents[2] / "examples/digits"), Target("cuda"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("sources", nargs="+", metavar="SOURCE")
    parser.add_argument("-k", default="", metavar="REGEX", help="only cases whose name matches")
    parser.add_argument("--cover", action="store_true", help="only enough of those to use each op once")
    parser.add_argument("-v", dest="verbose", action="count", default=0, help="print every case; -vv, tracebacks")
    args = parser.parse_args()
    stand_ins.restart_on_them()

    cases = [case for source in args.sources for case in cases_of(source) if re.search(args.k, case.name)]
    if not cases:
        parser.error("no case matches")
    warnings.simplefilter("ignore", modelio.ModelioWarning)
    warm_up()
    totals = collections.Counter()
    for case in covering(cases) if args.cover else cases:
        verdict = in_child(lambda case=case: judge(case, CHECKS[args.check], args.verbose > 1), CASE_SECONDS)
        outcome, detail = verdict or ("fails", "its process died")
        totals[outcome] += 1
        if args.verbose or outcome not in ("pass", "skipped"):
            print(f"{outcome:11}{case.name}  {detail}".rstrip(), flush=True)
    counts = ", ".join(
        f"{totals[outcome]} {outcome}" for outcome in ("pass", "wrong", "fails", "not walked", "skipped")
    )
    print(f"rehearsal, {args.check}: {counts}")
    return int(bool(totals["wrong"] or totals["fails"]) or not totals["pass"])


if __name__ == "__main__":
    sys.exit(main())
