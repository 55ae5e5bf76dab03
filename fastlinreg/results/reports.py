"""`FitResult`: what the results of every model can do, down to their plots and tables."""

import math
from typing import ClassVar

import numpy as np

from ..inputs.column import Column, Container
from ..inputs.placement import reject_device
from ..model import NUMBER
from .base import Real, Whole
from .distributions import Numbers
from .index import Alignment
from .plots import draw_result
from .predictions import FitPredictions
from .tables import SHOWN_ROWS, Table, Text, format_value


class FitResult(FitPredictions[Real, Whole]):
    __slots__ = ()
    _OVERALL_FIELDS: ClassVar[tuple[str, ...]] = ("n", "dof", "r_squared", "residual_std")

    def plot(
        self,
        x: Container,
        y: Container,
        ax: Container = None,
        *,
        level: float = 0.95,
        by: Container = None,
        data: Container = None,
        **style: object,
    ) -> Container:
        """Draw the points, the curve and its confidence band, and return the matplotlib Axes.

        A grouped result needs `by`, and draws each group in its own colour. A rolling result draws
        each window's fitted value at its own row.

        Parameters
        ----------
        **style
            Keywords of matplotlib's `plot`, for the curve.

        Examples
        --------
        >>> ax = flr.fit([0, 1, 2, 3], [1, 3, 4, 8]).plot([0, 1, 2, 3], [1, 3, 4, 8])
        >>> len(ax.lines)
        1
        """
        if len(self._model.predictors) > 1 or self._index.axis is not None or self._batch_shape[1:]:
            raise ValueError(
                "plot draws fits of one predictor and one series: select one with get_fit"
            )
        if self._index.keys and by is None:
            raise ValueError(
                "plot needs by= after a grouped fit, or select one group with get_group"
            )
        alignment = self._align_observations(x, y, by, data)
        reject_device("plot", *alignment.columns)

        def compute_curve(
            column: Column, fits: np.ndarray | None
        ) -> tuple[Numbers, Numbers, Numbers]:
            points: Alignment = Alignment([column], fits, column.shape)
            return self._evaluate(points, "value")[0], *self._compute_band(points, level)

        return draw_result(
            ax, self._model, self._index.keys, alignment, (x, y), compute_curve, level, style
        )

    def _build_term_table(self, level: float = 0.95) -> Table:
        available, fields = self._layout.offsets, {}
        for name, suffix in (("coefficient", ""), ("stderr", "_stderr")):
            if "slopes" + suffix in available and "intercept" + suffix in available:
                fields[name] = self._get_terms(suffix)
        if len(fields) == 2 and "n" in available:
            estimates, errors = fields.values()
            fields["p_value"] = np.asarray(self._compute_p_values(estimates, errors, True))
            fields["low"], fields["high"] = self._compute_intervals(estimates, errors, level)
        return Table(self._index, self._batch_shape, self._term_names, fields)

    def _build_table(self, level: float = 0.95) -> Table:
        raise NotImplementedError

    def _describe(self, level: float) -> tuple[Table, list[str], int]:
        """The table to show, its notes, and the most rows to show."""
        if self._batch_shape:
            table, notes = self._build_table(level), [f"{math.prod(self._batch_shape)} fits"]
        else:
            names = [name for name in self._OVERALL_FIELDS if name in self._list_available_fields()]
            table = self._build_term_table(level)
            table = table if table.fields else self._build_table(level)
            notes = [", ".join(f"{name} = {format_value(getattr(self, name))}" for name in names)]
        if "low" in table.fields:
            notes.append(f"low and high bound the {level * 100:g}% confidence interval.")
        if self.cov_type != "nonrobust":
            notes.append(f"The errors are robust: cov_type = {self.cov_type}.")
        if any(predictor.kind != NUMBER for predictor in self._model.predictors):
            notes.append(
                f"Time is counted in {self._model.time_unit.replace('century', 'centurie')}s."
            )
        return table, notes, SHOWN_ROWS if self._batch_shape else len(self._term_names)

    def summary(self, level: float = 0.95) -> str:
        """A text table of the parameters with their errors and intervals, or of many fits.

        Examples
        --------
        >>> print(flr.fit([0, 1, 2, 3], [1, 3, 4, 8]).summary())
             term  coefficient    stderr    p_value       low     high
        intercept          0.7  0.793725    0.47085  -2.71512  4.11512
            slope          2.2  0.424264  0.0352362  0.374539  4.02546
        n = 4, dof = 2, r_squared = 0.930769, residual_std = 0.948683
        low and high bound the 95% confidence interval.
        """
        table, notes, limit = self._describe(level)
        return Text("\n".join((table.to_text(limit), "\n".join(notes))))

    def _repr_html_(self) -> str:
        table, notes, limit = self._describe(0.95)
        return table.to_html(notes, limit)

    def to_dict(self) -> dict[str, Container]:
        """The table as a dict: of numbers for one line, and otherwise of columns.

        Examples
        --------
        >>> flr.fit([0, 1, 2], [1, 3, 5]).to_dict()["slope"]
        2.0
        """
        table = self._build_table()
        return (
            table.to_dict()
            if table.shape
            else {name: value.item() for name, value in table.fields.items()}
        )

    def to_pandas(self) -> Container:
        """A DataFrame with a row for each fit, or each fit and term, indexed as the input was.

        Examples
        --------
        >>> flr.fit([0, 1, 2], [1, 3, 5]).to_pandas()[["slope", "intercept", "n"]]
           slope  intercept  n
        0    2.0        1.0  3
        """
        return self._build_table().to_pandas()

    def to_polars(self) -> Container:
        """As `to_pandas`, with the labels as the first columns and null in place of NaN.

        Examples
        --------
        >>> flr.fit([0, 1, 2], [1, 3, 5]).to_polars()["slope"].to_list()
        [2.0]
        """
        return self._build_table().to_polars()
