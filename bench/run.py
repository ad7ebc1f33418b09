"""Prints the benchmark's table. Exits with 1 if a target is missed, or a case fails."""

from __future__ import annotations

import argparse
import os
import signal
import statistics
import sys
import time
import traceback
from pathlib import Path

from cache_cases import CACHE_CASES
from cases import CASES, Figure
from chart import draw
from codec_cases import CODEC_CASES
from delta_cases import DELTA_CASES
from fabric_cases import FABRIC_CASES
from fault_cases import FAULT_CASES
from live_cases import LIVE_CASES
from membership_cases import MEMBERSHIP_CASES
from pull_cases import PULL_CASES
from ray_cases import RAY_CASES
from rival_cases import RIVAL_CASES
from speed_cases import SPEED_CASES

ALL_CASES = (
    CASES
    | CODEC_CASES
    | DELTA_CASES
    | LIVE_CASES
    | SPEED_CASES
    | FAULT_CASES
    | MEMBERSHIP_CASES
    | PULL_CASES
    | CACHE_CASES
    | RAY_CASES
    | FABRIC_CASES
    | RIVAL_CASES
)


def _row(figures: list[Figure]) -> tuple[str, bool]:
    values = [figure.value for figure in figures]
    first, median = figures[0], statistics.median(values)
    sign = -1 if first.at_least else 1
    judged = max(sign * value for value in values) if first.judge_worst else sign * median
    met = first.target is None or judged <= sign * first.target
    target = "" if first.target is None else f"{first.target:g}{'' if met else ', MISSED'}"
    spread = f"{min(values):.4g} to {max(values):.4g}"
    return f"| {first.what} | {median:.4g} {first.unit} | {spread} | {target} |", met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(ALL_CASES)}")
    parser.add_argument("--runs", type=int, default=3, help="how often to run each case (3)")
    parser.add_argument(
        "--chart", type=Path, metavar="SVG", help="where to draw the rivals' figures"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(ALL_CASES):
        parser.error(f"there is no case called {', '.join(sorted(unknown))}")
    if arguments.runs < 1:
        parser.error("--runs must be 1 or more")
    if os.geteuid() != 0:
        parser.error("the lab's network namespaces need root")

    # So that the labs are taken down.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("| Case | Median | Range | Target |\n|---|---|---|---|", flush=True)
    all_met = True
    for name in arguments.cases or ALL_CASES:
        began = time.monotonic()
        try:
            runs = [list(ALL_CASES[name]()) for _ in range(arguments.runs)]
        except Exception:  # the hours of cases after it are still wanted
            traceback.print_exc()
            print(f"| {name} | FAILED | | |", flush=True)
            all_met = False
            continue
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
        rows = list(zip(*runs, strict=True))
        if arguments.chart and name in RIVAL_CASES:
            draw(rows, arguments.chart)
        for figures in rows:
            row, met = _row(list(figures))
            all_met &= met
            print(row, flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
