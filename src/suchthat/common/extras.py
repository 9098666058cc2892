"""Importing the packages that only some features need."""

import importlib
from typing import Any

__all__ = ["require"]


def require(module: str, extra: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0].replace("sklearn", "scikit-learn")
        raise ModuleNotFoundError(
            f"This needs {package}, which the '{extra}' extra installs. In a clone of suchthat, "
            f'run: pip install ".[{extra}]"\nWithout one: pip install {package}'
        ) from error
