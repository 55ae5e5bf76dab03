"""Least squares in exact rational arithmetic, sharing nothing with the package."""

import math
from fractions import Fraction
from operator import mul
from types import SimpleNamespace

import numpy as np


def _to_integers(values):
    """Integers and their common denominator."""
    values = values.tolist() if isinstance(values, np.ndarray) else list(values)
    ratios = [value.as_integer_ratio() for value in values]
    common = math.lcm(*{denominator for _, denominator in ratios})
    return [top * (common // bottom) for top, bottom in ratios], common


def _sum_products(*columns):
    terms = columns[0][0]
    for numbers, _ in columns[1:]:
        terms = map(mul, terms, numbers)
    return Fraction(sum(terms), math.prod(common for _, common in columns))


def compute_root(value):
    shift = 200 - (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return Fraction(math.isqrt(int(value * Fraction(4) ** shift))) / Fraction(2) ** shift


def _invert_matrix(matrix):
    size = len(matrix)
    rows = [[*row, *(Fraction(i == j) for j in range(size))] for i, row in enumerate(matrix)]
    for k in range(size):
        if not rows[k][k]:
            return None
        rows[k] = [value / rows[k][k] for value in rows[k]]
        for i in set(range(size)) - {k}:
            rows[i] = [a - rows[i][k] * b for a, b in zip(rows[i], rows[k])]
    return [row[size:] for row in rows]


def fit_exact_terms(predictors, y, weights=None, sigma=None, intercept=True):
    """None if the terms are dependent. Errors are None without degrees of freedom."""
    if sigma is not None:  # Rounded to 200 bits, which keeps the denominators small.
        weights = [compute_root(Fraction(s) ** -4) for s in np.asarray(sigma).tolist()]
    ones = [1] * len(y), 1
    w, response = ones if weights is None else _to_integers(weights), _to_integers(y)
    terms = [ones] * intercept + [_to_integers(column) for column in predictors]
    inverse = _invert_matrix([[_sum_products(w, a, b) for b in terms] for a in terms])
    if inverse is None:
        return None
    right = [_sum_products(w, term, response) for term in terms]
    coefficients = [sum(map(mul, row, right)) for row in inverse]
    squares, n = _sum_products(w, response, response), sum(map(bool, w[0]))
    rss = squares - sum(map(mul, coefficients, right))
    total = squares - intercept * _sum_products(w, response) ** 2 / _sum_products(w)
    noise = 1 if sigma is not None else rss / (n - len(terms)) if n > len(terms) else None
    stderr = [
        None if noise is None else compute_root(noise * inverse[k][k]) for k in range(len(terms))
    ]
    r_squared = 1 - rss / total if total else None
    return SimpleNamespace(
        coefficients=coefficients, stderr=stderr, rss=rss, r_squared=r_squared, n=n
    )


def fit_exact_line(x, y, weights=None, sigma=None, intercept=True):
    fit = fit_exact_terms([x], y, weights, sigma, intercept)
    if fit is not None:
        fit.slope, fit.slope_stderr = fit.coefficients[-1], fit.stderr[-1]
        fit.intercept = fit.coefficients[0] if intercept else Fraction(0)
        fit.intercept_stderr = fit.stderr[0] if intercept else fit.stderr[0] and Fraction(0)
    return fit


def fit_exact_polynomial(x, y, degree, **options):
    values = [Fraction(value) for value in np.asarray(x).tolist()]
    return fit_exact_terms([[v**k for v in values] for k in range(1, degree + 1)], y, **options)


def count_correct_digits(value, exact):
    """Correct significant digits: 17 if `value` is exact or rightly rounded, 0 if it is NaN."""
    if exact is None:
        return 17 if math.isnan(value) else 0
    if not math.isfinite(value):
        return 0
    if value == float(exact):
        return 17
    error = abs(Fraction(float(value)) - exact) / abs(exact) if exact else Fraction(1)
    return max(0, math.log10(error.denominator) - math.log10(error.numerator))


def assert_line(result, exact, coefficients=15, errors=12, index=()):
    """`index` selects one fit of a batch."""
    if exact is None:
        assert np.isnan(np.asarray(result.slope)[index])
        return
    assert np.asarray(result.n)[index] == exact.n
    for name in ("slope", "intercept", "slope_stderr", "intercept_stderr"):
        value, exact_value = np.asarray(getattr(result, name))[index], getattr(exact, name)
        min_digits = errors if name.endswith("stderr") else coefficients
        assert count_correct_digits(value, exact_value) >= min_digits, (
            name,
            index,
            value,
            exact_value and float(exact_value),
        )


def assert_terms(result, exact, coefficients=13, errors=12):
    assert result.n == exact.n
    assert len(result.coefficients) == len(exact.coefficients)
    assert min(map(count_correct_digits, result.coefficients, exact.coefficients)) >= coefficients
    assert min(map(count_correct_digits, result.stderr, exact.stderr)) >= errors
