"""Telling a user's code from a library's, and naming its lines."""

import linecache
import sys
from collections.abc import Mapping
from types import CodeType
from typing import Any

_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "scipy", "pandas", "networkx", "_pytest"}


def is_library(module: str | None) -> bool:
    """Whether a module's code can be trusted to depend on its arguments alone."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether a function with these globals is one whose lines belong in an error message."""
    module = str(namespace.get("__name__"))
    return not is_library(module) and module.partition(".")[0] != __package__


def describe_line(code: CodeType, line: int) -> str:
    source = linecache.getline(code.co_filename, line).strip()
    return f"{code.co_filename}, line {line}, in {code.co_name}" + (f": {source}" if source else "")
