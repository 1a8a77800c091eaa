"""Show that `modelio load` reads no weights: a large model must cost at most 1.5 times a small one.

python benchmarks/load_cost.py SMALL_MODEL LARGE_MODEL
"""

from __future__ import annotations

import argparse

from child_cost import Cost, cost_of

LIMIT = 1.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("small")
    parser.add_argument("large")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    rounds = [(cost_of("load", args.small), cost_of("load", args.large)) for _ in range(args.repeats)]
    small, large = (Cost(*map(min, zip(*costs))) for costs in zip(*rounds))
    for field, low, high in zip(Cost._fields, small, large):
        print(f"{field:15} small {low:7.2f}  large {high:7.2f}  ratio {high / low:.2f}")
    return int(large.cpu_seconds > LIMIT * small.cpu_seconds or large.peak_megabytes > LIMIT * small.peak_megabytes)


if __name__ == "__main__":
    raise SystemExit(main())
