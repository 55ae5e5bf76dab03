"""Every function, container, dtype, layout and option beside its fastest peer, worst cell first.

`python -m benchmarks.sweep`. Each cell checks that the two sides agree.
"""

import math
import re
import timeit
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import numpy as np

from .cases import Call, format_power, generate_points
from .doc_tables import (
    create_parser,
    format_duration,
    format_markdown,
    format_number,
    publish_table,
)
from .sweep_cells import CELL_FAMILIES
from .sweep_models import PREDICTORS, iterate_model_cells

SIZES = (37, 3_001, 300_007, 3_000_017)
_MAX_REPEATED_SECONDS = 0.1  # A slower peer is timed once.


class Measurement(NamedTuple):
    speedup: float
    name: str
    row_count: int
    seconds: float
    peer: str

    @property
    def kind(self) -> str:
        """The mode, for the cells that differ only in the model, the container and the options."""
        model, *others = self.name.split(", ")
        return others[0] if model in PREDICTORS else self.name

    def format_row(self) -> list[str]:
        size, duration = format_power(self.row_count), format_duration(self.seconds)
        return [self.name, size, duration, self.peer, format_number(self.speedup)]


def measure_cell(
    candidate: Call, peers: dict[str, Call], slow: dict[Call, float]
) -> tuple[float, str, float]:
    """Our best time, the fastest peer, and its best time. `slow` keeps the times of slow peers."""
    calls, best = peers | {"": candidate}, {}
    expected = candidate()
    for name, call in calls.items():
        if call not in slow:
            np.testing.assert_allclose(
                np.asarray(call(), float), expected, 1e-3, 1e-6, err_msg=name
            )
        best[name] = slow.get(call) or timeit.timeit(call, number=1)
        if name and best[name] > _MAX_REPEATED_SECONDS:
            slow[call] = best[name]
    for _ in range(3):  # Interleaved, so that a noisy moment hits both sides.
        for name, call in calls.items():
            if call not in slow:
                loops = math.ceil(0.002 / best[name])
                times = timeit.repeat(call, number=loops, repeat=1 + 2 * (best[name] < 0.01))
                best[name] = min(best[name], min(times) / loops)
    peer = min(peers, key=best.__getitem__)
    return best[""], peer, best[peer]


def iterate_measurements(row_count: int, pattern: str) -> Iterator[Measurement]:
    for family in (*CELL_FAMILIES, iterate_model_cells):
        slow = {}
        for name, candidate, peers in family(generate_points(row_count)):
            slow = {call: slow[call] for call in peers.values() if call in slow}
            if re.search(pattern, name):
                seconds, peer, peer_seconds = measure_cell(candidate, peers, slow)
                yield Measurement(peer_seconds / seconds, name, row_count, seconds, peer)


def summarize_size(cells: list[Measurement]) -> list[str]:
    speedups = [cell.speedup for cell in cells]
    counts = (
        sum(low <= s < high for s in speedups) for low, high in ((0, 1), (1, 2), (2, math.inf))
    )
    return [f"{cells[0].row_count:,}", format_number(median(speedups)), *map(str, counts)]


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--only", default="", help="just the cells whose names match this pattern")
    arguments = parser.parse_args()
    by_size = [list(iterate_measurements(n, arguments.only)) for n in arguments.sizes]
    ranking = sorted(cell for cells in by_size for cell in cells)
    worst = sorted({cell.kind: cell for cell in reversed(ranking)}.values())[:10]
    header = ["Cell", "Rows", "Our time", "Fastest peer", "Times as fast"]
    print(format_markdown(header, map(Measurement.format_row, ranking)), end="\n\n")
    summary = ["Rows", "Median times as fast", "Cells slower", "1 to 2× as fast", "2× or more"]
    publish_table(
        "speed.md", "sweep", format_markdown(summary, map(summarize_size, by_size)), arguments.write
    )
    publish_table(
        "speed.md",
        "worst",
        format_markdown(header, map(Measurement.format_row, worst)),
        arguments.write,
    )
