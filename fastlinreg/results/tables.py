"""Results as tables: text, HTML, dicts and DataFrames."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..extras import import_extra
from ..inputs.adapters import get_adapter
from ..inputs.column import Container
from ..inputs.group_index import KeyLevel
from ..inputs.time_zones import convert_from_utc
from .index import ResultIndex

SHOWN_ROWS = 10


def format_value(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


class Text(str):
    """A string that shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


class Table(NamedTuple):
    """`fields` have the shape of the batch, and then an axis for any `terms`."""

    index: ResultIndex  # type: ignore[assignment]
    batch_shape: tuple[int, ...]
    terms: tuple[str, ...]
    fields: dict[str, np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.batch_shape, len(self.terms)) if self.terms else self.batch_shape

    def list_pandas_levels(self, positions: tuple[np.ndarray | slice, ...]) -> list[Container]:
        """Each level of the input's own indexes, if it had any."""
        if all(label.index is None for label in self.index.labels):
            return []
        pd, levels = import_extra("pandas", "pandas"), []
        for label, size, rows in zip(self.index.labels, self.batch_shape, positions):
            index = pd.RangeIndex(size, name=label.dim) if label.index is None else label.index
            levels += [index.get_level_values(level)[rows] for level in range(index.nlevels)]
        return levels

    def locate_rows(self, rows: np.ndarray | None) -> tuple[np.ndarray | slice, ...]:
        if len(self.shape) < 2:
            return (slice(None) if rows is None else rows,)
        return np.unravel_index(
            np.arange(math.prod(self.shape)) if rows is None else rows, self.shape
        )

    def iterate_labels(
        self, rows: np.ndarray | None = None, uses_indexes: bool = True
    ) -> Iterator[KeyLevel]:
        positions = self.locate_rows(rows)
        levels = self.list_pandas_levels(positions) if uses_indexes else []
        for number, level in enumerate(levels):
            from ..inputs.adapters.pandas import get_index_values

            name = (
                level.name
                if level.name is not None
                else f"level_{number}"
                if levels[1:]
                else "index"
            )
            yield KeyLevel(name, get_index_values(level), get_adapter(level).get_time_zone(level))
        yield from (level._replace(values=level.values[positions[0]]) for level in self.index.keys)
        if uses_indexes and not (levels or self.index.keys) and len(self.shape) > 1:
            yield from (
                KeyLevel(f"axis_{i}", np.asarray(positions[i]))
                for i in range(len(self.batch_shape))
            )
        if self.terms:
            yield KeyLevel("term", np.array(self.terms)[positions[-1]])

    def name_labels(self, rows: np.ndarray | None = None) -> dict[str, KeyLevel]:
        """A label that is named like a field or a later label gets the suffix "_key"."""
        named: dict[str, KeyLevel] = {}
        for level in reversed(list(self.iterate_labels(rows))):
            name = str(level.name)
            while name in self.fields or name in named:
                name += "_key"
            named[name] = level
        return dict(reversed(named.items()))

    def to_dict(self, rows: np.ndarray | None = None) -> dict[str, np.ndarray]:
        labels = {name: level.values for name, level in self.name_labels(rows).items()}
        return labels | {
            name: values.ravel() if rows is None else values.flat[rows]
            for name, values in self.fields.items()
        }

    def to_pandas(self) -> Container:
        pd = import_extra("pandas", "pandas")
        levels = self.list_pandas_levels(self.locate_rows(None))
        if levels and len(self.shape) == 1:
            index = self.index.labels[0].index
        else:
            for level in self.iterate_labels(None, not levels):
                values = pd.Index(level.values, name=level.name, copy=True, tupleize_cols=False)
                levels.append(
                    convert_from_utc(values, level.time_zone) if level.time_zone else values
                )
            index = (
                pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0] if levels else None
            )
        return pd.DataFrame(
            {name: values.ravel() for name, values in self.fields.items()}, index=index
        )

    def to_polars(self) -> Container:
        pl, columns = import_extra("polars", "polars"), []
        for name, level in self.name_labels().items():
            column = pl.Series(
                name, _prepare_for_polars(level.values), strict=False, nan_to_null=True
            )
            if level.time_zone and level.values.dtype.kind == "M":  # polars lacks fixed offsets.
                column = column.dt.convert_time_zone(
                    "UTC" if level.time_zone[0] in "+-" else level.time_zone
                )
            columns.append(column)
        return pl.DataFrame(
            [
                *columns,
                *(
                    pl.Series(name, values.ravel(), nan_to_null=True)
                    for name, values in self.fields.items()
                ),
            ]
        )

    def format_cells(self, limit: int = SHOWN_ROWS) -> list[list[str]]:
        """Each column, with its name first and its middle left out if it is long."""
        row_count, half = math.prod(self.shape), limit // 2
        rows = np.r_[:half, row_count - half : row_count] if row_count > limit else None
        columns = [
            [name, *map(format_value, values)] for name, values in self.to_dict(rows).items()
        ]
        return (
            columns
            if rows is None
            else [[*cells[: half + 1], "...", *cells[half + 1 :]] for cells in columns]
        )

    def to_text(self, limit: int = SHOWN_ROWS) -> str:
        columns = [
            [cell.rjust(max(map(len, cells))) for cell in cells]
            for cells in self.format_cells(limit)
        ]
        return "\n".join("  ".join(row) for row in zip(*columns))

    def to_html(self, notes: list[str], limit: int = SHOWN_ROWS) -> str:
        header, *rows = (
            [html.escape(cell) for cell in row] for row in zip(*self.format_cells(limit))
        )
        body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
        head = "".join(f"<th>{cell}</th>" for cell in header)
        table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        return f"<div>{table}<p>{'<br>'.join(map(html.escape, notes))}</p></div>"


def _prepare_for_polars(values: np.ndarray) -> Container:
    if values.dtype.kind in "Mm" and np.datetime_data(values.dtype)[0] not in ("ms", "us", "ns"):
        return (
            values
            if values.dtype == "datetime64[D]"
            else values.astype(f"{values.dtype.kind}8[ms]")
        )
    return values.tolist() if values.dtype.kind == "O" else values
