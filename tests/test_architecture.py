"""The order of the layers, and the types that a user's checker sees."""

import ast
import inspect
from importlib.util import resolve_name
from pathlib import Path

import pytest
from mypy import api

import fastlinreg as flr
from fastlinreg.backends.cache import HASHED_SOURCES

PACKAGE = Path(flr.__file__).parent
LAYERS = [
    "errors",
    "model",
    "extras",
    "codegen",
    "formulas",
    "backends",
    "inputs",
    "execution",
    "results",
    "api",
    "integrations",
    "sklearn",
    "__init__",
]
MODULES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}


def list_imports(parts):
    for node in ast.walk(ast.parse(MODULES[parts].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield resolve_name(
                "." * node.level + (node.module or ""), ".".join(["fastlinreg", *parts[:-1]])
            ).split(".")
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_layers_import_only_lower_layers():
    hashed = {name.removesuffix(".py") for name in HASHED_SOURCES}
    for parts in MODULES:
        for library, *path in list_imports(parts):
            if library == "fastlinreg":
                assert LAYERS.index(path[0]) <= LAYERS.index(parts[0]), (parts, path)
                assert parts[0] not in hashed or path[0] in hashed, (parts, path)
                assert path[0] != "codegen" or parts[0] in hashed, (parts, path)
            if library == "numba":
                assert parts[0] == "backends" or parts == ("integrations", "compiled"), parts


@pytest.mark.parametrize("name", [name for name in flr.__all__ if name.islower()])
def test_options_are_explicit_keywords(name):
    parameters = inspect.signature(getattr(flr, name)).parameters
    assert parameters["nan_policy"].kind is inspect.Parameter.KEYWORD_ONLY
    assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values())


def test_result_types(tmp_path, monkeypatch):
    code = """
from typing import assert_type
import numpy as np
from numpy.typing import NDArray
import fastlinreg as flr

x, Floats = [1.0, 2.0], NDArray[np.float64]
assert_type(flr.fit(x, x).slope, float)
assert_type(flr.fit(x, x, weights=x).n, int)
assert_type(flr.fit(x, x, axis=0).slope, NDArray[np.float64])
assert_type(flr.fit(x, x, axis=0).n, NDArray[np.int64])
assert_type(flr.fit_groups(x, x, x).get_group(1).slope, float)
assert_type(flr.fit_groups({"a": x}, x, x).coefficients, NDArray[np.float64])
assert_type(flr.fit_rolling(x, x, 2).p_value, NDArray[np.float64])
assert_type(flr.fit_rolling(x, x, 5, degree=2).r_squared, NDArray[np.float64])
assert_type(flr.fit_polynomial(x, x, 2).r_squared, float)
assert_type(flr.fit_chunks([(x, x)]).slope, float)
flr.fit(x, x, nan_policy="drop")  # type: ignore[call-overload]
"""
    monkeypatch.chdir(PACKAGE.parent)
    options = [
        "--warn-unused-ignores",
        "--follow-imports=silent",
        "--cache-dir",
        str(tmp_path),
        "--config-file",
        str(Path(__file__).parents[1] / "pyproject.toml"),
    ]
    (script := tmp_path / "user.py").write_text(code)
    report, _, status = api.run([*options, str(script)])
    assert status == 0, report
