"""The design of a fit with several predictors: named columns, matrices and indicator columns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ..model import MAX_PREDICTORS, ModelSpec
from .adapters import convert_column, get_adapter, get_column_names
from .alignment import look_up, look_up_numbers, require_1d
from .column import EXACT_NUMBER, MASKED_NAN, Column, Container, create_deferred_column

NamedPredictors = Mapping[str, Container] | list[str]
NamedValues = list[tuple[Hashable, Container]]
Levels = tuple[tuple[str, tuple[object, ...]], ...]


class Design(NamedTuple):
    """`names` is empty for an array. `levels` has those of each categorical column, with the
    reference level first if it has no indicator."""

    columns: list[Column]
    names: tuple[str, ...] = ()
    levels: Levels = ()


def check_predictor_count(count: int) -> None:
    if not 1 <= count <= MAX_PREDICTORS:
        raise ValueError(f"X must have from 1 to {MAX_PREDICTORS} columns, not {count}")


def list_named_values(
    X: Container, data: Container, find: Callable[[str, Container, Container], Container] = look_up
) -> NamedValues | None:
    """The name and the values of each predictor, if X names them."""
    if data is not None and isinstance(X, str | int):
        X = [X]
    if (
        data is not None
        and isinstance(X, list | tuple)
        and all(isinstance(name, str | int) for name in X)
    ):
        return [(name, find("X", name, data)) for name in X]
    if (names := get_column_names(X)) is not None:
        check_predictor_count(len(names))
        return get_adapter(X).list_table_columns(X)
    if isinstance(X, list | tuple) and X and isinstance(X[0], str):
        raise TypeError("X is a list of text: to name columns, pass data= as well")
    name = get_adapter(X).get_name(X)
    return None if name is None or np.ndim(X) > 1 else [(name, X)]


def has_several_columns(x: Container, data: Container) -> bool:
    """Whether x asks for several predictors, in a function that also fits lines."""
    if type(x) is np.ndarray and x.dtype.names is None:
        return x.ndim == 2 and x.shape[1] > 1
    if isinstance(x, dict):
        return True
    if data is not None and isinstance(x, list | tuple) and x and isinstance(x[0], str):
        return True
    if (names := get_column_names(x)) is not None:
        return len(names) > 1
    shape = getattr(x, "shape", None) or (
        (len(x), *np.shape(x[0])) if isinstance(x, list | tuple) and x else ()
    )
    return len(shape) == 2 and shape[1] > 1


def split_matrix(matrix: Column) -> list[Column]:
    if len(matrix.shape) not in (1, 2):
        raise ValueError(f"X must have shape (rows, predictors), not {matrix.shape}")
    if len(matrix.shape) == 1:
        return [matrix]
    check_predictor_count(matrix.shape[1])
    columns = list(matrix.table_columns) or [
        matrix.rearrange(itemgetter((slice(None), index))) for index in range(matrix.shape[1])
    ]
    for index, column in enumerate(columns):
        column.matrix_index = index
    columns[0].labels = matrix.labels[:1]
    return columns


def _encode_levels(
    name: str, value: Container, levels: Sequence[object] | None, is_stream: bool
) -> tuple[np.ndarray, np.ndarray, tuple[object, ...]]:
    """The code of each row, the level of each code, and the levels."""
    adapter, is_scalar = get_adapter(value), not hasattr(value, "__len__") or isinstance(value, str)
    factor = (
        get_adapter([]).factorize(name, [value], 1)
        if is_scalar
        else adapter.factorize(name, value, 1)
    )
    if not is_scalar and getattr(value, "ndim", 1) != 1:
        raise ValueError(f"{name} is categorical, so it must be one-dimensional")
    is_used = np.zeros(len(factor.keys) + 2, bool)
    is_used[factor.get_row_ranks()] = True
    keys = factor.keys.tolist()
    used = [key for key, flag in zip(keys, is_used) if flag]
    if levels is None:
        declared = adapter.get_declared_levels(value)
        if declared is None and is_stream:
            raise TypeError(
                f"{name} holds text, whose levels may differ between chunks: for a category, "
                "declare them with a pandas Categorical or a polars Enum; parse dates with "
                "pandas.to_datetime"
            )
        present = set(used)
        levels = (
            used
            if declared is None
            else [key for key in declared.tolist() if is_stream or key in present]
        )
        if len(levels) > MAX_PREDICTORS:
            raise ValueError(
                f"{name} has {len(levels)} levels, but X can have at most "
                f"{MAX_PREDICTORS} columns: "
                "parse dates with pandas.to_datetime, and numbers with astype(float)"
            )
    positions = {level: index for index, level in enumerate(levels)}
    if unknown := [key for key in used if key not in positions]:
        raise ValueError(
            f"{name} has the level {unknown[0]!r}, which the fit lacks: its levels are "
            f"{list(levels)[:20]}"
        )
    code_levels = np.array([*(positions.get(key, -1) for key in keys), -1])[factor.ranks]
    return (
        factor.codes[0, ...] if is_scalar else factor.codes,
        np.where(factor.ranks < 0, -1, code_levels),
        tuple(levels),
    )


def _create_indicator(name: str, codes: np.ndarray, code_levels: np.ndarray, level: int) -> Column:
    table = np.concatenate(
        [np.where(code_levels < 0, np.nan, code_levels == level), [MASKED_NAN, np.nan]]
    )
    column = create_deferred_column(name, codes, lambda rows: (table[rows], None), EXACT_NUMBER)
    return column.replace(has_masked_nan=True)


def build_named_design(
    named: NamedValues, has_intercept: bool, fitted: ModelSpec | None, is_stream: bool
) -> Design:
    """Without an intercept, the first categorical column has an indicator for every level."""
    columns: list[Column] = []
    names: list[str] = []
    levels: list[tuple[str, tuple[object, ...]]] = []
    fitted_levels = dict(fitted.levels) if fitted else {}
    for key, value in named:
        name, adapter = f"X (column {key!r})", get_adapter(value)
        if not (str(key) in fitted_levels if fitted else adapter.is_categorical(value)):
            column = convert_column(name, value)
            columns.append(require_1d(column) if column.shape[1:] == (1,) else column)
            names.append(str(key))
            continue
        codes, code_levels, column_levels = _encode_levels(
            name, value, fitted_levels.get(str(key)), is_stream
        )
        first = int(has_intercept or bool(levels))
        if len(column_levels) <= first:
            raise ValueError(
                f"{name} is categorical with {len(column_levels)} level, so it is constant: drop it"
            )
        for index in range(first, len(column_levels)):
            columns.append(
                _create_indicator(name, codes, code_levels, index).replace(
                    labels=adapter.get_labels(value)
                )
            )
            names.append(f"{key}[{column_levels[index]}]")
        levels.append((str(key), column_levels))
    check_predictor_count(len(columns))
    if len(set(names)) < len(names):
        raise ValueError(
            f"X has the column {next(name for name in names if names.count(name) > 1)!r} twice"
        )
    return Design(columns, tuple(names), tuple(levels))


def build_design(
    X: Container,
    data: Container,
    has_intercept: bool,
    is_stream: bool = False,
    fitted: ModelSpec | None = None,
) -> Design:
    """The named columns and the levels of a stream's later chunks are matched to `fitted`."""
    if type(X) is Design:
        return X
    if X is None:
        raise TypeError("X must hold the predictors, not None")
    if fitted and fitted.names and (data is not None or get_column_names(X) is not None):
        return build_fitted_design(X, data, fitted)
    if get_adapter(X).get_matrix(X) is not None and X.columns.is_unique:
        return Design(split_matrix(convert_column("X", X)), tuple(map(str, X.columns.tolist())))
    if (named := list_named_values(X, data, look_up_numbers)) is not None:
        return build_named_design(named, has_intercept, None, is_stream)
    return Design(split_matrix(convert_column("X", X)))


def list_source_names(model: ModelSpec) -> list[str]:
    """The columns of X, before categorical ones became indicators."""
    sources = {f"{name}[{level}]": name for name, levels in model.levels for level in levels}
    return list(dict.fromkeys(sources.get(name, name) for name in model.names))


def build_fitted_design(X: Container, data: Container, model: ModelSpec) -> Design:
    """Columns match the model's by name if both have names, and otherwise by position."""
    count, sources = len(model.predictors), list_source_names(model)
    labels = get_adapter(X).get_labels(X)
    index = labels[0].index if len(labels) == 1 else None
    if (
        sources
        and index is not None
        and index.dtype.kind == "O"
        and set(sources) <= set(map(str, index))
    ):
        X = dict(zip(index, X.to_numpy()))  # A row of a DataFrame.
    find = look_up if model.levels or not sources else look_up_numbers
    if data is not None and (named := list_named_values(X, data, find)) is not None:
        X = dict(named)
    if sources and (available := get_column_names(X)) is not None:
        keys = {str(key): key for key in available}
        if absent := [name for name in sources if name not in keys]:
            raise ValueError(f"X lacks the fitted column {absent[0]!r}")
        named = [(keys[name], get_adapter(X).get_table_column(X, keys[name])) for name in sources]
        return build_named_design(named, model.has_intercept, model, False)
    if get_column_names(X) is not None:
        design = build_design(X, None, model.has_intercept)
    elif not (matrix := convert_column("X", X)).shape or (count > 1 and matrix.shape == (count,)):
        row = matrix.rearrange(np.atleast_1d)
        design = Design([row.rearrange(lambda values: values[i, ...]) for i in range(row.shape[0])])  # noqa: B023
    else:
        design = Design(split_matrix(matrix))
    if len(design.columns) != count:
        raise ValueError(f"X must have {count} columns, not {len(design.columns)}")
    return design
