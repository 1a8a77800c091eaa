"""The results of compare.py as Markdown tables and a chart."""

import statistics


def latency(result, threads, device):
    """The best run. One CPU thread is timed in CPU time, which other processes disturb less."""
    return min(result["cpu_ms" if int(threads) == 1 and device == "cpu" else "wall_ms"])


def latencies(row, threads, device):
    return {label: latency(result, threads, device) for label, result in row.items() if result["agrees"]}


def labels_of(table):
    return list(dict.fromkeys(label for row in sorted(table.values(), key=len, reverse=True) for label in row))


def best_paddle(row, figure):
    return min(figure(result) for label, result in row.items() if label.startswith("Paddle"))


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cells) + " |")


def print_latency(table, threads, device):
    labels = labels_of(table)
    rows, ratios = [], []
    for model, row in table.items():
        times = latencies(row, threads, device)
        ours = times.get("modelio", float("nan"))
        ratios.append(ours / min(time for label, time in times.items() if label != "modelio"))
        paddle = min(time for label, time in times.items() if label.startswith("Paddle"))
        cells = [f"{times[label]:.1f}" if label in times else "wrong" if label in row else "fails" for label in labels]
        rows.append([model, *cells, f"{ratios[-1]:.2f}", f"{ours / paddle:.2f}"])
    rows.append(["Geometric mean", *[""] * len(labels), f"{statistics.geometric_mean(ratios):.2f}", ""])
    print_table(f"Latency in ms, {threads} thread(s)", ["Model", *labels, "÷ fastest peer", "÷ Paddle"], rows)


def print_start(table):
    rows = []
    for model, row in table.items():
        if "modelio" not in row:
            continue
        ours, start, peak = row["modelio"], "cold_start_cpu_s", "cold_peak_mb"
        paddle_start, paddle_peak = (best_paddle(row, lambda result, key=key: result[key]) for key in (start, peak))
        cells = [f"{ours[key]:.2f} ({ours[key] / paddle_start:.2f})" for key in (start, "warm_start_cpu_s")]
        memory = max(ours[peak], ours["peak_mb"])
        rows.append(
            [model, f"{paddle_start:.2f}", *cells, f"{paddle_peak:.0f}", f"{memory:.0f} ({memory / paddle_peak:.2f})"]
        )
    header = ["Model", "Paddle s", "modelio s, empty cache", "modelio s, warm cache", "Paddle MB", "modelio MB"]
    print_table("CPU seconds from process start to first result, and peak memory (÷ Paddle)", header, rows)


def print_tables(results, device):
    for threads, table in results.items():
        print_latency(table, threads, device)
    first = next(iter(results.values()))
    print_start(first)
    versions = {label: result["version"] for row in first.values() for label, result in row.items()}
    print("\nVersions: " + ", ".join(f"{label}: {version}" for label, version in versions.items()))


def draw_chart(results, device, path):
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "modelio"}
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(len(results), figsize=(9, 3 * len(results)), squeeze=False, layout="constrained")
    for panel, (threads, table) in zip(axes[:, 0], results.items()):
        times = [latencies(row, threads, device) for row in table.values()]
        labels = labels_of(table)
        for n, label in enumerate(labels):
            heights = [row.get(label, 0) / row["modelio"] for row in times]
            panel.bar([k + n * 0.8 / len(labels) for k in range(len(times))], heights, 0.8 / len(labels), label=label)
        panel.axhline(1, color="black", linewidth=0.6)
        panel.set_xticks([k + 0.33 for k in range(len(times))], list(table))
        panel.set(ylabel="latency ÷ modelio's", title=f"{threads} thread(s), lower is better")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, metadata={"Date": None})
