"""Runs a real client under `modelio exec` and on Paddle, in turns, and compares their texts and their times.

python -m benchmarks.clients paddleocr3 CORE PYTHON_WITH_MODELIO PYTHON_WITH_PADDLE [--paddle-options JSON]

CORE is the corpus's `core` folder. Each Python has the client installed.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from tests.helpers.clients import PROGRAMS, lay_out, offline_environment

MEASURE = """
texts = read(sources[0])
first = time.time()
texts += read(sources[1])
print(json.dumps({"texts": texts, "first": first, "further": time.time() - first}))
"""
SENTENCES = ["百度是一家高科技公司", "飞桨是一个开源的深度学习平台"]
WORDS = "invoice total amount due payment received order number shipping address quantity price account".split()


def draw_page(path: Path, shift: int) -> str:
    """Twenty lines of unequal length. A second page has other lengths, as real ones do."""
    image, font = Image.new("RGB", (720, 960), "white"), ImageFont.load_default(26)
    for row in range(20):
        words = [WORDS[(row * 3 + n * 5 + shift) % len(WORDS)] for n in range(2 + (row + shift) % 4)]
        ImageDraw.Draw(image).text((40, 30 + 45 * row), f"{' '.join(words).capitalize()} {row * 137}", "black", font)
    image.save(path)
    return str(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("client", choices=PROGRAMS)
    parser.add_argument("core", type=Path)
    parser.add_argument("ours")
    parser.add_argument("theirs")
    parser.add_argument("--paddle-options", type=json.loads, default={}, help="Keywords for the client on Paddle.")
    parser.add_argument("--rounds", type=int, default=3, help="After one that fills the caches.")
    args = parser.parse_args()
    contenders = {
        "modelio": ([args.ours, "-m", "modelio", "exec", args.ours], {}),
        "Paddle": ([args.theirs], args.paddle_options),
    }
    runs: dict[str, list[dict]] = {name: [] for name in contenders}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lay_out(args.core, folder)
        environment = offline_environment(folder) | {"MODELIO_CACHE": str(folder / "cache")}
        environment.pop("OMP_NUM_THREADS", None)
        sources = SENTENCES if args.client == "lac" else [draw_page(folder / f"{n}.png", n) for n in range(2)]
        for _ in range(args.rounds + 1):
            for contender, (python, options) in contenders.items():
                script = f"import json, time, zlib\noptions, sources = {(options, sources)!a}\n"
                script += PROGRAMS[args.client] + MEASURE
                start = time.time()
                output = subprocess.check_output([*python, "-c", script], cwd=folder, env=environment)
                run = json.loads(output.splitlines()[-1])
                runs[contender].append(run | {"first": run["first"] - start})
    ours, theirs = (runs[contender][-1]["texts"] for contender in contenders)
    print(
        f"{len(ours)} texts, and {len(theirs)} on Paddle. Different: {[p for p in zip(ours, theirs) if p[0] != p[1]]}"
    )
    for key, label in (("first", "From start to result"), ("further", "A further input")):
        a, b = (statistics.median(run[key] for run in runs[contender][1:] or runs[contender]) for contender in runs)
        print(f"{label}: {a:.3f} s, and {b:.3f} s on Paddle: {a / b:.2f}")


if __name__ == "__main__":
    main()
