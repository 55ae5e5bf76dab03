"""Optional packages, imported on use."""

from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this feature needs {module.partition('.')[0]}: install the extra "
            f'fastlinreg[{extra}], from the clone with pip install ".[{extra}]"'
        ) from error
