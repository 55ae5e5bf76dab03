import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--largest", action="store_true", help="also fit 1e8 points (needs 12 GB)")
