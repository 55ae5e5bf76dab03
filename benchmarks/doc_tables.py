"""Tables for the manual."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--write", action="store_true", help="update docs/ as well as printing")
    return parser


def format_number(value: float) -> str:
    return f"{value:.0f}" if value >= 99.5 else f"{value:.1f}" if value >= 0.995 else f"{value:.2f}"


def format_duration(seconds: float) -> str:
    unit, size = next(
        u for u in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= u[1]
    )
    return f"{format_number(seconds / (size or 1e-9))} {unit}"


def format_markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def publish_table(page: str, name: str, table: str, write: bool) -> None:
    """Print the table, and if asked put it between the page's markers for `name`."""
    print(table, end="\n\n")
    if write:
        between = re.compile(rf"<!-- {name} -->\n.*?<!-- end -->", re.DOTALL)
        filled = f"<!-- {name} -->\n\n{table}\n\n<!-- end -->"
        text, count = between.subn(lambda _: filled, (DOCS / page).read_text("utf-8"))
        assert count == 1, f"{page} has no marker for {name}"
        (DOCS / page).write_text(text, "utf-8")
