"""Any dtype, stride, weights, chunks and magnitude: the exact answer or its error."""

from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import fastlinreg as flr
from tests.oracle import (
    assert_line,
    assert_terms,
    count_correct_digits,
    fit_exact_line,
    fit_exact_polynomial,
    fit_exact_terms,
)


def generate_column(draw, rng, n, scales):
    dtype = np.dtype(draw(st.sampled_from(["f8", "f8", "f8", ">f8", "f4", "i8", "i2"])))
    values = rng.integers(0, draw(st.sampled_from([1, 3, 9999, 9999, 9999])), n)
    if dtype == "i8":
        values += draw(st.sampled_from([0, 2**60]))
    elif dtype.itemsize == 8:
        values = (values / 7 + draw(st.sampled_from([0, 1.7e9, -1e12]))) * draw(
            st.sampled_from(scales)
        )
    step = draw(st.sampled_from([1, 1, 2, -1]))
    container = np.repeat(values.astype(dtype), abs(step))[::step]
    if dtype.kind == "f" and draw(st.booleans()):
        container[rng.random(n) < 0.1] = np.nan
    return container


@st.composite
def generate_cases(draw, longest=1100, scales=(1, 1, 1e-98, 1e87)):
    n = draw(st.integers(0, min(40, longest)) | st.integers(0, longest))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    x, y = generate_column(draw, rng, n, scales), generate_column(draw, rng, n, scales)
    weighting = draw(
        st.sampled_from(
            [{}, {"weights": rng.integers(0, 5, n) / 3}, {"sigma": rng.lognormal(size=n)}]
        )
    )
    options = {"intercept": draw(st.booleans()), "nan_policy": "omit"}
    is_valid = ~(np.isnan(x) | np.isnan(y))

    def exact(oracle, rows=True, *arguments, of=x):
        rows = is_valid & rows
        selected = {name: values[rows] for name, values in weighting.items()}
        return oracle(
            of[..., rows], y[rows], *arguments, intercept=options["intercept"], **selected
        )

    chunks = np.split(np.arange(n), np.sort(rng.integers(0, n + 1, 3)))
    return SimpleNamespace(
        x=x, y=y, weighting=weighting, options=options, exact=exact, chunks=chunks, rng=rng, n=n
    )


def assert_matches_oracle(result, exact, index=()):
    assert_line(result, exact, 13, 10, index)


def assert_fit_or_error(call, exact, compare=assert_matches_oracle):
    if exact is not None:
        return compare(call(), exact)
    with pytest.raises(ValueError, match=r"too few|constant|zero|collinear|cannot support"):
        call()


def fit_stream(case, x, **settings):
    parts = [flr.Accumulator(**settings, **case.options) for _ in case.chunks]
    for part, rows in zip(parts, case.chunks):
        part.update(x[rows], case.y[rows], **{k: v[rows] for k, v in case.weighting.items()})
    return sum(parts[::-1]).result()


@given(generate_cases())
def test_one_line(case):
    exact, columns = case.exact(fit_exact_line), {"x": case.x, "y": case.y} | case.weighting
    tables = [{name: values[rows] for name, values in columns.items()} for rows in case.chunks]
    assert_fit_or_error(lambda: flr.fit(case.x, case.y, **case.weighting, **case.options), exact)
    assert_fit_or_error(
        lambda: flr.fit_chunks(tables, **{name: name for name in columns}, **case.options), exact
    )
    assert_fit_or_error(lambda: fit_stream(case, case.x), exact)


@given(generate_cases())
def test_linregress(case):
    case.weighting.clear()
    case.options["intercept"] = True
    if exact := case.exact(fit_exact_line):
        assert (
            count_correct_digits(
                flr.linregress(case.x, case.y, nan_policy="omit").slope, exact.slope
            )
            >= 13
        )


@given(generate_cases())
def test_along_an_axis_and_xarray(case):
    y, options = np.stack([case.y[::-1]] * 5 + [case.y]), case.weighting | case.options
    assert_matches_oracle(flr.fit(case.x, y, axis=1, **options), case.exact(fit_exact_line), 5)
    assert_matches_oracle(
        flr.fit_xarray(xr.DataArray(y.T), "dim_0", x=case.x, **options),
        case.exact(fit_exact_line),
        5,
    )


@given(generate_cases(), st.sampled_from([1, -(10**15)]))
def test_groups(case, spacing):
    by = case.rng.integers(0, 5, case.n) * spacing
    result = flr.fit_groups(case.x, case.y, by, **case.weighting, **case.options)
    assert result.groups.tolist() == sorted(set(by))
    for i, key in enumerate(result.groups):
        assert_matches_oracle(result, case.exact(fit_exact_line, by == key), i)


@given(generate_cases(longest=1300), st.none() | st.integers(2, 40))
def test_rolling(case, window):
    result = flr.fit_rolling(
        case.x, case.y, window, min_periods=0, **case.weighting, **case.options
    )
    rows = np.arange(case.n)
    for i in case.rng.permutation(case.n)[:8]:
        assert_matches_oracle(
            result, case.exact(fit_exact_line, (rows <= i) & (rows > i - (window or 2000))), i
        )


def assert_terms_match_oracle(result, exact):
    assert_terms(result, exact, 11, 9)


@given(generate_cases(300), st.integers(1, 3))
def test_several_predictors(case, others):
    case.options["intercept"] = True
    X = np.array([case.x.astype(object), *case.rng.normal(size=(others, case.n))])
    exact = case.exact(fit_exact_terms, of=X)
    assert_fit_or_error(
        lambda: flr.fit_multiple(X.T, case.y, **case.weighting, **case.options),
        exact,
        assert_terms_match_oracle,
    )
    assert_fit_or_error(
        lambda: fit_stream(case, X.T, predictors=len(X)), exact, assert_terms_match_oracle
    )


@given(generate_cases(300, (1, 1e-20, 1e20)), st.integers(1, 3))
def test_polynomials(case, degree):
    case.options["intercept"] = True
    exact, options = case.exact(fit_exact_polynomial, True, degree), case.weighting | case.options
    assert_fit_or_error(
        lambda: flr.fit_polynomial(case.x, case.y, degree, **options),
        exact,
        assert_terms_match_oracle,
    )
    assert_fit_or_error(
        lambda: fit_stream(case, case.x, degree=degree), exact, assert_terms_match_oracle
    )
