"""The picture of a fit, of the fits of groups, or of rolling fits."""

from collections.abc import Callable, Iterator

import numpy as np

from ..backends.cpu.threads import split_range
from ..extras import import_extra
from ..inputs.adapters import get_adapter
from ..inputs.alignment import require_1d
from ..inputs.column import Column, Container
from ..inputs.group_index import GroupKeys
from ..inputs.time_zones import create_zone
from ..model import DATE, DURATION, ModelSpec
from .distributions import Numbers
from .index import Alignment

_MAX_MARKERS, _MAX_CURVE_POINTS, _MAX_GROUPS, _MAX_LEGEND_GROUPS = 20_000, 4000, 100, 12
_BATCH_ROWS = 2**18
_BIN_COUNTS = np.array([320, 240])
Curve = Callable[[Column, np.ndarray | None], tuple[Numbers, Numbers, Numbers]]


def _iterate_points(
    columns: list[Column], is_used: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    for rows in split_range(columns[0].shape[0], _BATCH_ROWS):
        points = np.stack([column.read_rows(rows).to_floats()[0] for column in columns])
        is_drawn = np.isfinite(points).all(axis=0) & (True if is_used is None else is_used[rows])
        yield points if is_drawn.all() else points[:, is_drawn]


def _find_range(
    columns: list[Column], is_used: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray] | None:
    ends = [
        end(points, axis=1)
        for points in _iterate_points(columns, is_used)
        if points.size
        for end in (np.min, np.max)
    ]
    return (np.min(ends, axis=0), np.max(ends, axis=0)) if ends else None


def _convert_for_axis(values: np.ndarray, model: ModelSpec) -> np.ndarray:
    predictor = model.predictors[0]
    if predictor.calendar != "standard":
        return 1970 + values / model._replace(time_unit="year").get_unit()
    return (
        (values / 1000).astype("datetime64[us]")
        if predictor.kind == DATE
        else values / model.get_unit()
    )


def _draw_density(
    ax: Container, model: ModelSpec, columns: list[Column], low: np.ndarray, high: np.ndarray
) -> None:
    margin = np.where(low == high, np.maximum(np.abs(low) * 1e-3, 0.5), 0)
    low, high, counts = low - margin, high + margin, np.zeros(_BIN_COUNTS.prod())
    for points in _iterate_points(columns):
        across, up = (
            (points - low[:, None]) * ((_BIN_COUNTS - 1e-6) / (high - low))[:, None]
        ).astype(np.intp)
        counts += np.bincount(up * _BIN_COUNTS[0] + across, minlength=counts.size)
    left, right = ax.convert_xunits(_convert_for_axis(np.array([low[0], high[0]]), model))
    norm = import_extra("matplotlib.colors", "plot").LogNorm(0.2, counts.max())
    ax.imshow(
        counts.reshape(_BIN_COUNTS[::-1]),
        "Blues",
        norm,
        extent=(left, right, low[1], high[1]),
        origin="lower",
        aspect="auto",
    )


def _label_axes(ax: Container, model: ModelSpec, arguments: tuple[Container, Container]) -> None:
    predictor = model.predictors[0]
    x_name, y_name = (
        value if isinstance(value, str) else get_adapter(value).get_name(value)
        for value in arguments
    )
    x_units = (
        f"{model.time_unit}s"
        if predictor.kind == DURATION
        else "year"
        if predictor.calendar != "standard"
        else predictor.units
    )
    for axis, name, units in (
        (ax.xaxis, x_name, x_units),
        (ax.yaxis, y_name, model.response_units),
    ):
        if text := (units if name is None else f"{name} ({units})" if units else str(name)):
            axis.set_label_text(text, parse_math=False)
    if predictor.kind == DATE and predictor.calendar == "standard":
        dates = import_extra("matplotlib.dates", "plot")
        zone = create_zone(
            "UTC" if predictor.time_zone in (None, "unknown") else str(predictor.time_zone)
        )
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(zone))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))


def draw_result(
    ax: Container,
    model: ModelSpec,
    keys: GroupKeys,
    alignment: Alignment,
    arguments: tuple[Container, Container],
    compute_curve: Curve,
    level: float,
    style: dict[str, object],
) -> Container:
    """`compute_curve` gives the fitted values and the edges of the band."""
    import_extra("matplotlib", "plot")
    columns, fits = [require_1d(column) for column in alignment.columns], alignment.fits
    if (extent := _find_range(columns)) is None:
        raise ValueError("x and y have no finite points to draw")
    groups: list[int | None] = [None]
    if keys and fits is not None:
        fits = np.broadcast_to(fits, alignment.shape)
        if len(groups := np.unique(fits[fits >= 0]).tolist()) > _MAX_GROUPS:
            raise ValueError(
                f"plot draws at most {_MAX_GROUPS} groups, but by has {len(groups)}: pass "
                "the rows of fewer"
            )
    ax, row_count = (
        ax or import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1],
        alignment.shape[0],
    )
    style = import_extra("matplotlib.cbook", "plot").normalize_kwargs(
        style, import_extra("matplotlib.lines", "plot").Line2D
    )
    for position, group in enumerate(groups):
        curve_fits = None if group is None else np.array(group)
        is_used = None if curve_fits is None else curve_fits == fits
        if (group_extent := extent if group is None else _find_range(columns, is_used)) is None:
            continue
        grid = np.linspace(group_extent[0][0], group_extent[1][0], 200)
        if fits is not None and not keys:  # Each window's fit at its own row.
            curve_fits = fits[:: -(-row_count // _MAX_CURVE_POINTS)]
            grid = columns[0].rearrange(lambda values: values[curve_fits]).to_floats()[0]  # noqa: B023
        fitted, low, high = compute_curve(Column("x", grid, grid.shape), curve_fits)
        label = "fit" if group is None else ", ".join(str(key.values[group]) for key in keys)
        defaults = {"color": "C3" if group is None else f"C{position}", "label": label, "zorder": 3}
        (line,) = ax.plot(across := _convert_for_axis(grid, model), fitted, **defaults | style)
        band_label, data_label = (
            (f"{level * 100:g}% band", "data") if group is None else (None, None)
        )
        ax.fill_between(
            across,
            low,
            high,
            label=band_label,
            color=line.get_color(),
            alpha=0.25,
            linewidth=0,
            zorder=2,
        )
        if row_count <= _MAX_MARKERS:
            x, y = np.concatenate(list(_iterate_points(columns, is_used)), axis=1)
            size, alpha = (14, 0.8) if row_count <= 500 else (4, 0.35)
            color = "C0" if group is None else line.get_color()
            ax.scatter(
                _convert_for_axis(x, model),
                y,
                size,
                color=color,
                alpha=alpha,
                linewidths=0,
                label=data_label,
                zorder=1,
            )
    if row_count > _MAX_MARKERS:
        _draw_density(ax, model, columns, *extent)
    _label_axes(ax, model, arguments)
    if keys and len(groups) <= _MAX_LEGEND_GROUPS:
        legend = ax.legend(title=", ".join(str(key.name) for key in keys))
        for text in (legend.get_title(), *legend.get_texts()):
            text.set_parse_math(False)
    return ax
