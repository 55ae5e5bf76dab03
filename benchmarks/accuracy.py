"""Each implementation's correct digits: `python -m benchmarks.accuracy`.

Lines are judged by exact arithmetic. The NIST sets, found through FASTLINREG_REFERENCE_DATA, are
judged by their certified values.
"""

import json
import os
import warnings
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastlinreg as flr
from tests.datasets import ILL_CONDITIONED_CASES, generate_ill_conditioned_data
from tests.oracle import count_correct_digits, fit_exact_line

from .cases import Data
from .doc_tables import create_parser, format_markdown, publish_table
from .lines import LINE_FITTERS

POINTS = 100_000


def format_digits(call: Callable[[], Any], exact_values: list[Fraction], limit: int) -> str:
    """The digits of the worst value."""
    try:
        values = list(map(float, call()))
    except ImportError:
        return ""
    except (ArithmeticError, ValueError):
        return "error"
    return (
        f"{min(limit, *map(count_correct_digits, values, exact_values)):.1f}"
        if len(values) == len(exact_values)
        else "0.0"
    )


def iterate_line_rows() -> Iterator[list[str]]:
    for name in ILL_CONDITIONED_CASES:
        x, y = generate_ill_conditioned_data(name, POINTS)
        exact, data = fit_exact_line(x, y), Data(x=x, y=y)
        calls = (lambda f=fitter, d=data: f(d)() for fitter in LINE_FITTERS.values())
        yield [name, *(format_digits(call, [exact.slope, exact.intercept], 16) for call in calls)]


def fit_with_sklearn(design: np.ndarray, y: np.ndarray, intercept: bool) -> Any:
    from sklearn.linear_model import LinearRegression

    model = LinearRegression(fit_intercept=intercept).fit(design[:, int(intercept) :], y)
    return [model.intercept_] * intercept + list(model.coef_)


def fit_with_statsmodels(design: np.ndarray, y: np.ndarray) -> Any:
    from statsmodels.api import OLS

    return OLS(y, design).fit().params


def format_nist_row(name: str, case: dict[str, Any]) -> list[str]:
    x, y = np.array(case["x"], float), np.array(case["y"], float)
    intercept, is_polynomial = case["model"] != "origin", case["model"] == "poly"
    if is_polynomial:
        candidate = flr.fit_polynomial(x, y, case["degree"])
        design = np.vander(x, case["degree"] + 1, increasing=True)
    else:
        candidate = flr.fit_multiple(x, y, intercept=intercept)
        design = np.c_[np.ones((len(y), int(intercept))), x]
    certified = partial(format_digits, exact_values=list(map(Fraction, case["coef"])), limit=15)
    errors = list(map(Fraction, case["stderr"]))
    return [
        name,
        certified(lambda: candidate.coefficients),
        format_digits(lambda: candidate.stderr, errors, 15) if all(errors) else "",
        certified(lambda: np.polyfit(x, y, case["degree"])[::-1]) if is_polynomial else "",
        certified(lambda: np.linalg.lstsq(design, y, None)[0]),
        certified(lambda: fit_with_statsmodels(design, y)),
        certified(lambda: fit_with_sklearn(design, y, intercept)),
    ]


if __name__ == "__main__":
    write = create_parser(__doc__).parse_args().write
    warnings.simplefilter("ignore")  # The peers warn of what the tables show.
    publish_table(
        "accuracy.md", "lines", format_markdown(["Data", *LINE_FITTERS], iterate_line_rows()), write
    )
    if directory := os.environ.get("FASTLINREG_REFERENCE_DATA"):
        cases = json.loads(Path(directory, "nist", "certified.json").read_text())
        header = ["Set", "fastlinreg", "its errors", "np.polyfit", "lstsq", "statsmodels"]
        rows = (format_nist_row(*item) for item in cases.items())
        publish_table(
            "accuracy.md", "nist", format_markdown([*header, "scikit-learn"], rows), write
        )
