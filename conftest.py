"""Names that the examples in docstrings take for granted."""

import os

import pytest

import fastlinreg

os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace["flr"] = fastlinreg
