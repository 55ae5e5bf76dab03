"""`Accumulator`: a fit that grows."""

from __future__ import annotations

import json
import math
import os
import threading
from typing import NamedTuple, Self
from weakref import WeakSet

import numpy as np

from ..execution.partial_fit import Decay, PartialFit
from ..execution.streams import Stream
from ..inputs.adapters import convert_column, get_adapter
from ..inputs.column import Container
from ..inputs.objects import get_date_signature
from ..inputs.options import (
    Collinear,
    CovType,
    NanPolicy,
    Options,
    reject_inference,
    validate_integer,
    validate_options,
)
from ..inputs.predictors import list_source_names
from ..inputs.regression import LINE, MULTIPLE, choose_model, request_polynomial
from ..inputs.sources import Chunk
from ..inputs.windows import parse_duration, validate_positive
from ..model import MAX_PREDICTORS, NUMBER
from ..results import version1
from ..results.build import AnyFit
from ..results.storage import (
    VERSION,
    check_version,
    decode_partial_fit,
    encode_partial_fit,
    report_damage,
    require,
)
from .dispatch import build_stream_result, collect_table

_MAX_BUFFERED_VALUES = 2**13
_PLAIN_NUMBERS = frozenset((float, int, np.float64))
_instances: WeakSet[Accumulator] = WeakSet()


def _replace_locks() -> None:
    for accumulator in _instances:
        accumulator._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_locks)  # Their holders do not exist in a child.


class _Settings(NamedTuple):
    """What two accumulators must share to merge. A timed half-life is text, such as "500ns"."""

    intercept: bool
    nan_policy: str
    time_unit: str | None
    predictors: int | None
    degree: int | None
    halflife: float | str | None
    collinear: str


class Accumulator:
    """Gathers rows, in any number of calls, threads or processes, into one fit or one per group.

    It keeps sums, not rows, and is saved as plain versioned data. A call that raises leaves it as
    it was.

    Parameters
    ----------
    predictors : int, optional
        Fit this many predictors, as `fit_multiple` does. By default the first x decides.
    degree : int, optional
        Fit a polynomial, as `fit_polynomial` does.
    halflife : number, timedelta or str, optional
        Weight each row by `0.5 ** (age / halflife)`. Its age is the number of later rows or, for a
        duration, the time from its x to the latest x.
    intercept, nan_policy, time_unit, threads, collinear
        As for `fit_multiple`.

    Examples
    --------
    >>> first = flr.Accumulator().update([0, 1], [1, 3])
    >>> second = flr.Accumulator().update(2, 4).update(3, 8)
    >>> (first + second).result().slope
    2.2
    """

    def __init__(
        self,
        predictors: int | None = None,
        degree: int | None = None,
        intercept: bool = True,
        nan_policy: NanPolicy = "raise",
        *,
        time_unit: str | None = None,
        threads: int | None = None,
        halflife: Container = None,
        collinear: Collinear = "raise",
        cov_type: CovType = "nonrobust",
    ) -> None:
        if predictors is not None and degree is not None:
            raise ValueError("pass predictors or degree, not both")
        if predictors is not None:
            predictors = validate_integer("predictors", predictors, 1, MAX_PREDICTORS)
        degree = None if degree is None else request_polynomial(degree).degree
        options = Options(
            intercept=intercept,
            nan_policy=nan_policy,
            time_unit=time_unit,
            threads=threads,
            collinear=collinear,
        )
        reject_inference(
            options._replace(cov_type=cov_type),
            "but an Accumulator keeps no rows: use fit_chunks with a list",
        )
        self._options, decay = validate_options(options), None
        if halflife is not None:
            duration = parse_duration("halflife", halflife)
            decay = Decay(
                float(duration or validate_positive("halflife", halflife)), duration is not None
            )
            halflife = (
                f"{np.format_float_positional(decay.halflife, trim='-')}ns"
                if duration
                else decay.halflife
            )
        self._settings = _Settings(
            self._options.intercept, nan_policy, time_unit, predictors, degree, halflife, collinear
        )
        self._stream = Stream((), decay)
        self._point_buffer: list[float] = []  # x and y by turns. Extending a list needs no lock.
        self._can_buffer_points = (
            predictors is degree is time_unit is None
            and collinear == "raise"
            and not (decay and decay.is_timed)
        )
        # That of the first single date, whose like are buffered. The date keeps its zone alive.
        self._date_signature: tuple[object, ...] = ()
        self._first_date: object = None
        self._lock = threading.Lock()
        _instances.add(self)

    def update(
        self,
        x: Container,
        y: Container,
        weights: Container = None,
        *,
        by: Container = None,
        sigma: Container = None,
        freq_weights: Container = None,
        data: Container = None,
    ) -> Self:
        """Add arrays of rows, or one point, and return the accumulator.

        Parameters
        ----------
        x, y, weights, by, sigma, freq_weights, data
            As for `fit_groups`. `x=None` counts on from the rows given so far.

        Examples
        --------
        >>> flr.Accumulator().update(None, [1, 3]).update(None, [4, 8]).result().slope
        2.2
        """
        if (  # Such a point can cause no error later.
            type(y) in _PLAIN_NUMBERS
            and weights is sigma is data is by is freq_weights is None
            and (1e-30 < y < 1e30 or -1e30 < y < -1e-30 or not y)
            and (
                self._can_buffer_points and (1e-30 < x < 1e30 or -1e30 < x < -1e-30 or not x)
                if type(x) in _PLAIN_NUMBERS
                else get_date_signature(x) == self._date_signature
            )
        ):
            buffer = self._point_buffer
            buffer += x, y
            if len(buffer) >= _MAX_BUFFERED_VALUES:
                with self._lock:
                    self._flush_points()
            return self
        options = self._options
        if not (weights is sigma is data is freq_weights is None):
            options = validate_options(
                options._replace(weights=weights, sigma=sigma, freq_weights=freq_weights, data=data)
            )
        if freq_weights is not None and self._stream.decay:
            raise ValueError(
                "halflife and freq_weights cannot be combined: repeat the rows, or pass weights"
            )
        chunk = Chunk(x, y, by, options)
        part = self._accumulate(
            self._expand_point(chunk)
            if data is None
            else chunk._replace(options=collect_table(chunk))
        )
        with self._lock:
            self._append(part, x is None)
            is_line = part and not part.keys and part.model.family == "line" and sigma is None
            if is_line and not self._date_signature and (signature := get_date_signature(x)):
                self._first_date, self._date_signature = x, signature
        return self

    def _expand_point(self, chunk: Chunk) -> Chunk:
        """A single point as columns of one row."""
        x, y, by, options = chunk
        if type(y) is np.ndarray and y.ndim:
            return chunk
        if (y := convert_column("y", y)).shape:
            return chunk._replace(y=y)
        labels, model = get_adapter(x).get_labels(x), self._stream.model
        if labels and labels[0].index is not None:  # A row of a DataFrame.
            x = dict(zip(labels[0].index, x.to_numpy()))
        if isinstance(x, dict):
            x = {name: [value] if np.ndim(value) == 0 else value for name, value in x.items()}
        elif x is not None:
            is_row = self._settings.predictors or (
                model.family == "multiple" if model else math.prod(np.shape(x)) > 1
            )
            x = convert_column("x", x).rearrange(np.atleast_2d if is_row else np.atleast_1d)
        if by is not None and (isinstance(by, str | tuple) or not hasattr(by, "__len__")):
            by = [[key] for key in by] if isinstance(by, tuple) else [by]
        return Chunk(x, y.rearrange(np.atleast_1d), by, options)

    def _accumulate(self, chunk: Chunk) -> PartialFit | None:
        count, degree = self._settings.predictors, self._settings.degree
        request = MULTIPLE if count else choose_model(chunk.x, degree, chunk.options.data)
        part = self._stream.accumulate(request, chunk)
        if (
            part is not None
            and count
            and count not in (len(part.model.predictors), len(list_source_names(part.model)))
        ):
            raise ValueError(f"X must have {count} columns, not {len(part.model.predictors)}")
        return part

    def _flush_points(self) -> None:
        """Hold the lock."""
        if points := self._point_buffer[:]:
            part = self._stream.accumulate(
                LINE, Chunk(points[::2], points[1::2], None, self._options)
            )
            stream = self._stream.append(part, 1)
            # One statement, so that no interrupt leaves the points both summed and buffered.
            self._point_buffer[: len(points)], self._stream = (), stream

    def _append(self, part: PartialFit | None, continues_x: bool = False) -> None:
        """Hold the lock."""
        self._flush_points()
        stream = self._stream.append(part, self._options.threads, continues_x)
        if part is not None:
            model = part.model
            self._can_buffer_points &= (
                model.family == "line"
                and model.predictors[0].kind == NUMBER
                and model.variance != "sigma"
                and not part.keys
            )
        self._stream = stream

    def _merge_parts(self) -> PartialFit | None:
        with self._lock:
            self._flush_points()
            total = self._stream.merge_parts(self._options.threads)
            self._stream = self._stream._replace(parts=() if total is None else (total,))
            return total

    def merge(self, other: Accumulator) -> Self:
        """Add the rows of another accumulator with the same settings, and return this one.

        With a half-life in rows, the other's rows come after these.

        Examples
        --------
        >>> total = flr.Accumulator().update([0, 1], [1, 3])
        >>> total.merge(flr.Accumulator().update([2, 3], [4, 8])).result().n
        4
        """
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, not {type(other).__name__}")
        left, right = (
            operand._settings._replace(time_unit=operand._settings.time_unit or "second")
            for operand in (self, other)
        )
        for name, first, second in zip(_Settings._fields, left, right):
            if first != second:
                raise ValueError(f"cannot merge accumulators with {name}={first!r} and {second!r}")
        part = other._merge_parts()
        with self._lock:
            self._append(part)
        return self

    def _create_empty(self) -> Accumulator:
        return Accumulator(**self._settings._asdict(), threads=self._options.threads)

    def __add__(self, other: Accumulator) -> Accumulator:
        return (
            self._create_empty().merge(self).merge(other)
            if isinstance(other, Accumulator)
            else NotImplemented
        )

    def __radd__(self, other: int) -> Accumulator:
        """Lets `sum` start from 0."""
        return self._create_empty().merge(self) if other == 0 else NotImplemented

    def result(self) -> AnyFit:
        """The fit so far: a `LineFit` or a `LinearFit`, which is a batch if there are groups.

        Examples
        --------
        >>> flr.Accumulator(degree=2).update([0, 1, 2], [1, 2, 5]).result().coefficients
        array([1., 0., 1.])
        """
        return build_stream_result(self._merge_parts(), self._options)

    def __repr__(self) -> str:
        settings = ", ".join(
            f"{name}={value!r}"
            for name, value in self._settings._asdict().items()
            if value is not None
        )
        row_count = self._stream.row_count + len(self._point_buffer) // 2
        return f"<Accumulator of {row_count} rows: {settings}>"

    def __getstate__(self) -> dict[str, Container]:
        settings = self._settings._asdict() | {"threads": self._options.threads}
        return {"version": VERSION, "settings": settings} | encode_partial_fit(self._merge_parts())

    def __setstate__(self, saved: dict[str, Container]) -> None:
        version = check_version(saved)
        with report_damage():
            settings = saved["settings"]
            if version == 1:
                settings, part = version1.migrate_accumulator(saved)
            else:
                part = decode_partial_fit(saved, settings["nan_policy"] == "propagate")
            Accumulator.__init__(self, **settings)
            if part is not None:
                model, loaded = part.model, self._settings
                expected = (
                    loaded.intercept,
                    loaded.time_unit or "second",
                    loaded.degree,
                    loaded.halflife is not None,
                    loaded.collinear == "drop",
                    "nonrobust",
                )
                degree = model.degree if model.family == "polynomial" else None
                found = (
                    model.has_intercept,
                    model.time_unit,
                    degree,
                    model.has_decay,
                    model.drops_collinear,
                    model.cov_type,
                )
                counts = None, len(model.predictors), len(list_source_names(model))
                require(
                    found == expected
                    and loaded.predictors in counts[: 3 if model.family == "multiple" else 1],
                    "its model does not match its settings",
                )
                self._append(part)

    def to_json(self) -> str:
        """Strict JSON with a format version, from which `from_json` restores every bit.

        Examples
        --------
        >>> text = flr.Accumulator().update([0, 1, 2, 3], [1, 3, 4, 8]).to_json()
        >>> flr.Accumulator.from_json(text).result().slope
        2.2
        """
        return json.dumps(self.__getstate__(), allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The accumulator that `to_json` saved. Damaged or inconsistent text is a `ValueError`."""
        if not isinstance(text, str | bytes | bytearray):
            raise TypeError(f"text must be a str or bytes, not {type(text).__name__}")
        with report_damage():
            saved = json.loads(text)
        accumulator = cls.__new__(cls)
        accumulator.__setstate__(saved)
        return accumulator
