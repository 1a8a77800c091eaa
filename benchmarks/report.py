"""The results of compare.py as Markdown tables and a chart. A ratio is the median of those within a round."""

import statistics
from pathlib import Path

from contenders import KERNELS_OFF, OLDER, OURS, PADDLE, PEERS


def timed(race):
    return {label: result["rounds"] for label, result in race.items() if result["rounds"]}


def milliseconds(race, label):
    if label not in race:
        return "fails"
    rounds = race[label]["rounds"]
    return f"{statistics.median(rounds):.1f}" if rounds else "wrong"


def ratio(race, label, others):
    """To the one of `others` against which it does worst. None if either side has no right result."""
    times = timed(race)
    if label not in times:
        return None
    against = [
        statistics.median(a / b for a, b in zip(times[label], times[other])) for other in others if other in times
    ]
    return max(against, default=None)


def shown(value):
    return "" if value is None else f"{value:.2f}"


def mean_of(ratios):
    known = [value for value in ratios if value is not None]
    return statistics.geometric_mean(known) if known else None


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cells) + " |")


def print_races(title, races, labels, comparisons):
    """`comparisons` maps a column's heading to a contender and those that it is divided by."""
    ratios = [[ratio(race, *pair) for pair in comparisons.values()] for race in races.values()]
    rows = [
        [model, *(milliseconds(race, label) for label in labels), *map(shown, row)]
        for (model, race), row in zip(races.items(), ratios)
    ]
    rows.append(["Geometric mean", *[""] * len(labels), *(shown(mean_of(column)) for column in zip(*ratios))])
    print_table(title, ["Model", *labels, *comparisons], rows)


def by_threads(latency):
    counts = next(iter(latency.values()), {})
    return {threads: {model: races[threads] for model, races in latency.items()} for threads in counts}


def labels_in(races, wanted):
    return [label for label in wanted if any(label in race for race in races.values())]


def print_own_versions(title, races):
    comparisons = {"÷ kernels off": (OURS, [KERNELS_OFF])}
    if labels_in(races, [OLDER]):
        comparisons |= {"÷ older": (OURS, [OLDER]), "kernels off ÷ older": (KERNELS_OFF, [OLDER])}
    print_races(title, races, labels_in(races, [OLDER, KERNELS_OFF, OURS]), comparisons)


def print_latency(latency):
    for threads, races in by_threads(latency).items():
        comparisons = {"÷ fastest peer": (OURS, PEERS), "÷ Paddle": (OURS, PADDLE)}
        if labels_in(races, [KERNELS_OFF]):
            comparisons["Kernels off ÷ fastest peer"] = KERNELS_OFF, PEERS
        print_races(f"Milliseconds on {threads} thread(s)", races, labels_in(races, [*PEERS, OURS]), comparisons)
        if labels_in(races, [OLDER]):
            print_own_versions(f"modelio's own versions on {threads} thread(s)", races)
    races = next(iter(by_threads(latency).values()), {})
    versions = {label: result["version"] for race in races.values() for label, result in race.items()}
    print("\nVersions: " + ", ".join(f"{label}: {version}" for label, version in versions.items()))


def print_arithmetic(arithmetic, races):
    peak = max((figures["peak"] or 0 for figures in arithmetic.values()), default=0)
    rows = []
    for model, figures in arithmetic.items():
        if peak and (rounds := timed(races.get(model, {})).get(OURS)):
            speed = figures["gflop"] / statistics.median(rounds) * 1e3
            rows.append([model, f"{figures['gflop']:.2f}", f"{speed:.0f}", f"{speed / peak:.0%}"])
    print_table(f"One core, whose peak is {peak:.0f} GFLOP/s", ["Model", "GFLOP", "GFLOP/s", "Share of the peak"], rows)


def print_starts(starts):
    for label in labels_in(starts, [OURS, KERNELS_OFF, OLDER]):
        rows = []
        for model, row in starts.items():
            if label in row:
                seconds, peak = (min(row[name][key] for name in PADDLE if name in row) for key in ("cold_s", "cold_mb"))
                times = [f"{row[label][key]:.2f} ({row[label][key] / seconds:.2f})" for key in ("cold_s", "warm_s")]
                peaks = [f"{row[label][key]:.0f} ({row[label][key] / peak:.2f})" for key in ("cold_mb", "warm_mb")]
                rows.append([model, f"{seconds:.2f}", *times, f"{peak:.0f}", *peaks])
        header = ["Model", "Paddle s", "Empty cache s", "Warm cache s", "Paddle MB", "Empty cache MB", "Warm cache MB"]
        print_table(f"{label}: CPU seconds to the first result, and peak memory (÷ the better Paddle)", header, rows)


def print_zoo(zoo):
    races = {model: race for model, race in zoo.items() if ratio(race, OURS, PEERS)}
    ranked = dict(sorted(races.items(), key=lambda item: ratio(item[1], OURS, PEERS)))
    title = f"The {len(races)} of {len(zoo)} zoo models that OpenVINO runs rightly, on one thread"
    print_races(title, ranked, labels_in(races, [*PEERS, OURS]), {"÷ the faster": (OURS, PEERS)})


def print_tables(results):
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    print("Processor:" + next((line.partition(":")[2] for line in lines if line.startswith("model name")), ""))
    if "latency" in results:
        print_latency(results["latency"])
        print_arithmetic(results.get("arithmetic", {}), by_threads(results["latency"]).get("1", {}))
    print_starts(results.get("starts", {}))
    if "zoo" in results:
        print_zoo(results["zoo"])
    if "decoders" in results:
        print_own_versions("Decoding loops, in milliseconds on one thread", results["decoders"])


def ours_always_agreed(results):
    races = [race for races in results.get("latency", {}).values() for race in races.values()]
    races += [*results.get("zoo", {}).values(), *results.get("decoders", {}).values()]
    return all(race.get(OURS, {}).get("agrees") for race in races)


def draw_chart(latency, path):
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "modelio"}
    from matplotlib import pyplot

    panels = by_threads(latency)
    figure, axes = pyplot.subplots(len(panels), figsize=(9, 3 * len(panels)), squeeze=False, layout="constrained")
    for panel, (threads, races) in zip(axes[:, 0], panels.items()):
        labels = labels_in(races, [*PEERS, OURS])
        for n, label in enumerate(labels):
            heights = [ratio(race, label, [OURS]) or 0 for race in races.values()]
            panel.bar([k + n * 0.8 / len(labels) for k in range(len(races))], heights, 0.8 / len(labels), label=label)
        panel.axhline(1, color="black", linewidth=0.6)
        panel.set_xticks([k + 0.33 for k in range(len(races))], list(races))
        panel.set(ylabel="latency ÷ modelio's", title=f"{threads} thread(s), lower is better")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, metadata={"Date": None})
