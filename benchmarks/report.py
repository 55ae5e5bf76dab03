"""Compare runs with the targets, and write the manual's table: `python -m benchmarks.report`."""

import json
import math
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

from .bench_cases import BENCHMARK_CASES
from .cases import BenchmarkCase, Target, format_power
from .doc_tables import (
    DOCS,
    create_parser,
    format_duration,
    format_markdown,
    format_number,
    publish_table,
)
from .lines import IMPLEMENTATIONS, SIZES

# By case and implementation, the best time in each run.
Times = dict[str, dict[str, list[float]]]


def read_best_times(runs: list[Path]) -> Times:
    times: Times = defaultdict(lambda: defaultdict(list))
    for entry in (entry for run in runs for entry in json.loads(run.read_text())["benchmarks"]):
        times[entry["group"]][entry["extra_info"]["implementation"]].append(entry["stats"]["min"])
    return times


class Comparison(NamedTuple):
    """`speedups` has one ratio for each run, since the machine's speed drifts between runs."""

    target: Target
    seconds: float
    peer: str
    speedups: list[float]

    @property
    def is_baseline(self) -> bool:
        """Whether the peer does less work, such as only reading the data."""
        return self.target.speedup is not None and self.target.speedup < 1

    @property
    def is_missed(self) -> bool:
        target = self.target
        if not self.speedups or target.speedup is None:
            return self.seconds > (target.max_seconds or math.inf)
        return median(self.speedups) < target.speedup * (1 - target.allowance / self.seconds)

    def format_ratio(self, speedup: float) -> str:
        return f"{1 / speedup:.2f}×" if self.is_baseline else f"{format_number(speedup)}×"

    def format_result(self) -> str:
        ratio = self.format_ratio(speedup := median(self.speedups))
        if self.is_baseline:
            return f"{ratio} the time of {self.peer}"
        return f"{ratio} {self.peer}" if speedup >= 0.995 else f"**{ratio} {self.peer}**"


def list_comparisons(case: BenchmarkCase, times: dict[str, list[float]]) -> list[Comparison]:
    comparisons = []
    for target in case.targets:
        peers = [peer for peer in target.peers if peer in times]
        if target.candidate in times and (peers or not target.peers):
            runs = zip(times[target.candidate], *(times[peer] for peer in peers), strict=True)
            speedups = [min(others) / seconds for seconds, *others in runs if others]
            peer = min(peers, key=lambda name: median(times[name]), default="")
            comparisons.append(Comparison(target, median(times[target.candidate]), peer, speedups))
    return comparisons


def format_targets(times: Times) -> str:
    rows = [
        [
            case.name
            if c.target.candidate == "fastlinreg"
            else f"{case.name}: {c.target.candidate}",
            format_duration(c.seconds),
            c.format_result() if c.speedups else "",
            " to ".join(
                map(c.format_ratio, (min(c.speedups), max(c.speedups)) if c.speedups else ())
            ),
            (c.format_ratio(c.target.speedup) if c.target.speedup else "")
            + ", MISSED" * c.is_missed,
        ]
        for case in BENCHMARK_CASES
        for c in list_comparisons(case, times[case.name])
    ]
    return format_markdown(["Work", "Our time", "Measured", "Range", "Target"], rows)


def format_results(times: Times) -> str:
    """One row for each case, without the targets."""
    rows = []
    for case in BENCHMARK_CASES:
        if comparisons := list_comparisons(case, times[case.name]):
            results = (
                f"{c.target.candidate}: " * (c.target.candidate != "fastlinreg") + c.format_result()
                for c in comparisons
                if c.speedups
            )
            seconds = [c.seconds for c in comparisons]
            durations = dict.fromkeys(map(format_duration, (min(seconds), max(seconds))))
            rows.append([case.name, " to ".join(durations), "; ".join(results)])
    return format_markdown(["Work", "Our time", "Times as fast as"], rows)


def collect_times_by_size(times: Times) -> dict[str, dict[int, float]]:
    runs = {n: times[f"{format_power(n)} points"] for n in SIZES}
    return {
        name: {n: median(run[name]) for n, run in runs.items() if name in run}
        for name in IMPLEMENTATIONS
    }


def draw_speed_plot(times: Times) -> None:
    from matplotlib.figure import Figure

    ax = Figure((8, 4.2), layout="constrained").subplots()
    styles = {"fastlinreg": {"color": "black", "lw": 3}, "x @ y": {"color": "gray", "ls": ":"}}
    for name, seconds in collect_times_by_size(times).items():
        if name not in ("fit_chunks",):
            label = "reading the data (x @ y)" if name == "x @ y" else name
            ax.loglog(
                list(seconds),
                [n / t for n, t in seconds.items()],
                label=label,
                **styles.get(name, {}),
            )
    ax.set(xlabel="points", ylabel="points per second", title="Fitting one line (higher is faster)")
    ax.grid(alpha=0.3)
    ax.figure.legend(loc="outside right center", frameon=False)
    ax.figure.savefig(DOCS / "images" / "speed.png", dpi=110)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="written by pytest's --benchmark-json")
    arguments = parser.parse_args()
    best = read_best_times(arguments.runs)
    print(format_targets(best), end="\n\n")
    publish_table("speed.md", "results", format_results(best), arguments.write)
    if arguments.write:
        draw_speed_plot(best)
