"""Draws the charts of docs/performance.md from the benchmark's JSON. Needs matplotlib.

python3 benchmarks/draw_charts.py docs/performance.json docs
"""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot

# Each allocator's label and colour. The colours stay apart for colour-blind readers.
SHOWN = {
    "blockyard-torch": ("blockyard", "#0072b2"),
    "cudaMallocAsync": ("cudaMallocAsync", "#009e73"),
    "pytorch-expandable": ("PyTorch, expandable segments", "#e69f00"),
    "pytorch-default": ("PyTorch, default", "#999999"),
}
MEAN = "geometric mean"

Results = dict[tuple[str, str], dict[str, Any]]


def draw_means(results: Results, device: str, path: Path) -> None:
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 2.3), sharey=True, layout="constrained")
    labels, colours = zip(*SHOWN.values())
    measures = [
        ("reserved_ratio", "Peak reserved / peak requested", "{:.2f}x"),
        ("warm_ns", "Time per call, warm", "{:.0f} ns"),
    ]
    for panel, (key, title, form) in zip(panels, measures):
        values = [results[MEAN, allocator][key] for allocator in SHOWN]
        panel.bar_label(panel.barh(labels, values, color=colours), fmt=form, padding=3)
        panel.set(title=title, xticks=[], xlim=(0, 1.2 * max(values)))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel(f"Geometric mean of the traces, on an {device}. Less is better.", size=9)
    figure.savefig(path, dpi=130)


def draw_traces(results: Results, path: Path) -> None:
    traces = list(dict.fromkeys(name for name, _ in results if name != MEAN))
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 6), sharey=True, layout="constrained")
    measures = [
        ("reserved_ratio", "Peak reserved / peak requested", "{:.2f}"),
        ("warm_ns", "Nanoseconds per call, warm", "{:.0f}"),
    ]
    thickness = 0.85 / len(SHOWN)
    for panel, (key, title, form) in zip(panels, measures):
        for index, (allocator, (label, colour)) in enumerate(SHOWN.items()):
            rows = [row + (index + 0.5) * thickness - 0.425 for row in range(len(traces))]
            values = [results[trace, allocator][key] for trace in traces]
            bars = panel.barh(rows, values, thickness, color=colour, label=label)
            panel.bar_label(bars, fmt=form, padding=2, size=7)
        panel.set_title(title)
        panel.margins(x=0.1, y=0.01)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(traces)), traces)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws the benchmark's charts.")
    parser.add_argument("json", type=Path, help="what the benchmark's --json wrote on a GPU")
    parser.add_argument("folder", type=Path, help="for headline.png and traces.png")
    options = parser.parse_args()
    run = json.loads(options.json.read_text())
    results = {
        (row["name"], row["allocator"]): row for row in run["results"] if row["section"] == "replay"
    }
    missing = [allocator for allocator in SHOWN if (MEAN, allocator) not in results]
    if missing:
        parser.error(f"{options.json} has no replay results for {', '.join(missing)}")
    draw_means(results, run["device"], options.folder / "headline.png")
    draw_traces(results, options.folder / "traces.png")


if __name__ == "__main__":
    main()
