"""Draws time against the number of hosts."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

from cases import Figure
from matplotlib import pyplot
from rival_cases import HOSTS, MBIT, SIZE


def draw(rows: Sequence[Sequence[Figure]], path: Path) -> None:
    """Each row has the runs of one figure."""
    lines: dict[str, list[tuple[int, float]]] = {}
    for runs in rows:
        if runs[0].point:
            name, hosts = runs[0].point
            lines.setdefault(name, []).append((hosts, statistics.median(run.value for run in runs)))

    # Text stays text, and the same figures give the same file.
    pyplot.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    )
    figure, axes = pyplot.subplots(figsize=(7.5, 3.8), layout="constrained")
    for name, points in sorted(lines.items(), key=lambda line: -line[1][-1][1]):
        ours = name == "weightcast"
        style = {"color": "black", "linewidth": 2.5} if ours else {"linestyle": "--"}
        axes.plot(
            *zip(*points, strict=True), marker="o", label=f"{name}: {points[-1][1]:.2f}", **style
        )
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    axes.set_ylim(bottom=0.5)
    axes.set_xticks(HOSTS, map(str, HOSTS))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("hosts")
    axes.set_ylabel("time, in plain copies")
    axes.set_title(f"{SIZE >> 20} MiB of BF16 weights to every host at {MBIT} Mbit/s, in a lab")
    axes.legend(title=f"at {HOSTS[-1]} hosts", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
