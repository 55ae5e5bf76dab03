"""`fit_chunks`: one fit, or one for each group, from data that arrives in chunks."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Unpack, overload

from ..execution.streams import ChunkSource
from ..extras import import_extra
from ..inputs.adapters import get_column_names
from ..inputs.column import Container
from ..inputs.options import (
    Collinear,
    CovType,
    FitOptions,
    NanPolicy,
    Options,
    reject_inference,
    validate_options,
)
from ..inputs.sources import Chunk
from ..results.build import AnyFit
from ..results.line import LineFit
from .dispatch import build_stream_result


@overload
def fit_chunks(
    chunks: Iterable[Container],
    *,
    x: str | None = None,
    y: Container = None,
    by: None = None,
    degree: None = None,
    progress: bool = ...,
    **options: Unpack[FitOptions],
) -> LineFit[float, int]: ...
@overload
def fit_chunks(
    chunks: Iterable[Container],
    *,
    x: Container = None,
    y: Container = None,
    by: Container = None,
    degree: int | None = None,
    progress: bool = ...,
    collinear: Collinear = ...,
    **options: Unpack[FitOptions],
) -> AnyFit: ...
def fit_chunks(
    chunks: Iterable[Container],
    *,
    x: Container = None,
    y: Container = None,
    by: Container = None,
    degree: int | None = None,
    progress: bool = False,
    collinear: Collinear = "raise",
    weights: Container = None,
    sigma: Container = None,
    freq_weights: Container = None,
    intercept: bool = True,
    nan_policy: NanPolicy = "raise",
    data: Container = None,
    time_unit: str | None = None,
    threads: int | None = None,
    cov_type: CovType = "nonrobust",
    max_lags: int | None = None,
    clusters: Container = None,
) -> AnyFit:
    """Fit all the chunks, holding one at a time.

    Parameters
    ----------
    chunks : iterable
        Each is `(x, y)`, `(x, y, weights)`, a list of such rows as tuples, or a table. It is read
        once, or twice for a robust `cov_type`.
    x, y, by : str, optional
        The columns of each table. `x` and `by` may be lists. Without `x`, the rows count 0, 1,
        2, ... across the chunks.
    degree : int, optional
        Fit a polynomial.
    progress : bool, default False
        Show a tqdm bar of the rows read.

    The other options are those of `fit_multiple`. Weights are a column's name, or one number.

    Returns
    -------
    LineFit or LinearFit

    Examples
    --------
    >>> flr.fit_chunks([([0, 1], [1, 3]), ([2, 3], [4, 8])]).slope
    2.2
    """
    options = validate_options(
        Options(
            weights,
            sigma,
            freq_weights,
            data,
            clusters,
            intercept,
            nan_policy,
            time_unit,
            threads,
            cov_type,
            max_lags,
            collinear,
        )
    )
    if data is not None:
        raise TypeError("fit_chunks takes no data=: each chunk is its own table")
    for name, value in (options.weightings | {"y": y, "by": by, "clusters": clusters}).items():
        is_list = (
            name in ("by", "clusters")
            and isinstance(value, list)
            and all(isinstance(item, str) for item in value)
        )
        if hasattr(value, "__len__") and not isinstance(value, str) and not is_list:
            alternative = " or one number" * (name in options.weightings)
            raise TypeError(
                f"{name} must be a column's name{alternative}: each chunk has its own rows"
            )
    if not isinstance(chunks, Iterable) or (
        get_column_names(chunks) is not None and not isinstance(chunks, Iterator)
    ):
        raise TypeError(f"chunks must be an iterable of chunks, not {type(chunks).__name__}")
    if isinstance(chunks, Iterator):
        reject_inference(
            options, "but chunks is an iterator, which can be read only once: pass a list"
        )
    source = ChunkSource(chunks, Chunk(x, y, by, options), None, degree)
    bar = (
        import_extra("tqdm.auto", "progress").tqdm(unit=" rows", unit_scale=True)
        if progress
        else None
    )
    with nullcontext() if bar is None else bar:
        total = source.accumulate(None if bar is None else bar.update)
    return build_stream_result(total, options, source.add_robust_errors)
