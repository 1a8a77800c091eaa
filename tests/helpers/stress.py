"""Savers, loaders, starting predictors, damage to the cache and forks, all at once on the same files.

    python -m tests.helpers.stress --seconds 600

Every result must be that of one saved model. Prints the counts, and exits with 1 if any is of a fault.
"""

import argparse
import collections
import contextlib
import gc
import json
import os
import random
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import modelio
from tests.helpers import variants
from tests.helpers.processes import forked, status_of
from tests.helpers.variants import COUNT, FEEDS, computed_by, variant

# A program with one weights file, a 1.x folder with a file per variable, and a link to one of several still folders.
SAVED = {"pair/model.pdmodel": 2, "folder": 1}
READ = ["pair", "folder", "current"]


def save(rng, counts):
    path, generation = rng.choice(list(SAVED.items()))
    modelio.save(variant(rng.randrange(COUNT), generation), path, overwrite=True)
    counts["saves"] += 1
    time.sleep(rng.uniform(0, 0.04))


def move_link(rng, counts):
    os.symlink(f"still{rng.randrange(COUNT)}", "next")
    os.replace("next", "current")
    counts["links moved"] += 1
    time.sleep(rng.uniform(0, 0.01))


def load(rng, counts):
    program = modelio.load(rng.choice(READ))
    (number,) = [n for n in range(COUNT) if np.array_equal(program.params["table"], variants.weights(n)["table"])]
    saved = variant(number)
    ops = [[op.type for op in model.ir.walk()] for model in (program, saved)]
    is_whole = program.params == saved.params and program.side_files == saved.side_files and ops[0] == ops[1]
    counts["loads" if is_whole else "FAULT: mixed loads"] += 1
    time.sleep(rng.uniform(0, 0.01))


def start(rng, counts):
    """A predictor must also stay the model that it was, in a graph that it builds later too."""
    predictor = modelio.Predictor(rng.choice(READ), "cpu", rng.choice([1, 2]), cache=rng.random() < 0.9)
    first = computed_by(predictor)
    counts["starts" if first is not None else "FAULT: mixed starts"] += 1
    for fetch in rng.choices([None, ["y", "m"]], [9, 1], k=5):
        time.sleep(rng.uniform(0, 0.01))
        counts["runs" if variants.which(predictor.run(FEEDS, fetch)[0]) == first else "FAULT: changed runs"] += 1


def damage_cache(rng, counts):
    time.sleep(rng.uniform(0, 0.2))
    action = rng.choice(["cache deletions", "cache files cut", "cache bytes flipped"])
    with contextlib.suppress(OSError, IndexError):
        if action == "cache deletions":
            shutil.rmtree("cache")
        else:
            with open(rng.choice(sorted(Path("cache").iterdir())), "r+b") as file:
                at = rng.randint(0, os.fstat(file.fileno()).st_size)
                if action == "cache files cut":
                    file.truncate(at)
                else:
                    os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 0x40]), at)
        counts[action] += 1


def fork(rng, counts):
    """Fork while one thread runs a predictor, one starts another and one saves."""
    predictors = [modelio.Predictor(rng.choice(READ), "cpu", threads) for threads in (1, 2)]
    numbers, path = list(map(computed_by, predictors)), rng.choice(READ)
    seeds, tallies = [random.Random(rng.random()) for _ in range(2)], [collections.Counter() for _ in range(3)]

    def run(tally):
        for predictor, number in 20 * list(zip(predictors, numbers)):
            tally["runs" if computed_by(predictor) == number else "FAULT: changed runs"] += 1

    def child():
        is_right = list(map(computed_by, predictors)) == numbers and computed_by(path) is not None
        predictors.clear()
        gc.collect(1)
        return not (is_right and gc.isenabled())

    jobs = [lambda: start(seeds[0], tallies[0]), lambda: save(seeds[1], tallies[1]), lambda: run(tallies[2])]
    threads = [threading.Thread(target=counted, args=pair) for pair in zip(jobs, tallies)]
    for thread in threads:
        thread.start()
    time.sleep(rng.uniform(0, 0.02))
    status = status_of(forked(child))
    counts[f"FAULT: forked children with status {status}" if status else "forks"] += 1
    for thread, tally in zip(threads, tallies):
        thread.join()
        counts.update(tally)


def counted(job, counts):
    try:
        job()
    except Exception as error:
        is_starved = "kept changing" in str(error)
        counts["refused, as the files kept changing" if is_starved else f"FAULT: {error!r:.200}"] += 1


def repeat(actor, number, seed, seconds):
    rng, counts, end = random.Random(f"{seed} {number}"), collections.Counter(), time.monotonic() + seconds
    while time.monotonic() < end or not counts:
        counted(lambda: actor(rng, counts), counts)
    Path(f"counts{number}.json").write_text(json.dumps(counts))


def stress(seconds, seed):
    """Works in the current folder."""
    os.environ["MODELIO_CACHE"] = str(Path("cache").absolute())
    variants.treat_as_large()
    for path, generation in SAVED.items():
        modelio.save(variant(0, generation), path)
    for number in range(COUNT):
        modelio.save(variant(number), f"still{number}/model.pdmodel")
    os.symlink("still0", "current")
    assert computed_by("current") == 0
    actors = [save, save, move_link, load, start, start, damage_cache, fork]
    pids = [forked(lambda n=n: repeat(actors[n], n, seed, seconds), int(seconds) + 120) for n in range(len(actors))]
    counts = collections.Counter()
    for number, pid in enumerate(pids):
        if status := status_of(pid):
            counts[f"FAULT: {actors[number].__name__} ended with status {status}"] += 1
        else:
            counts.update(json.loads(Path(f"counts{number}.json").read_text()))
    counts.update(f"FAULT: {path.name} was left" for path in Path().rglob(".modelio-*"))
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        totals = stress(arguments.seconds, arguments.seed)
    print(json.dumps(totals, indent=1, sort_keys=True))
    sys.exit(any(name.startswith("FAULT") for name in totals))
