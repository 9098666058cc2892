"""Importing the packages that only some features need."""

import importlib
from typing import Any

__all__ = ["require"]


def require(module: str, extra: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module.partition('.')[0]}, which the '{extra}' extra installs. In a "
            f'clone of suchthat, run: pip install ".[{extra}]"'
        ) from error
