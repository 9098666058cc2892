"""Telling a user's code from a library's, and naming its lines."""

import linecache
import os
import sys
from collections.abc import Mapping
from functools import cache
from types import CodeType
from typing import Any

_LIBRARIES = frozenset({"torch", "numpy", "scipy", "pandas", "networkx", "shapely", "_pytest"})


@cache
def is_library(module: str | None) -> bool:
    """Whether a module's code can be trusted to depend on its arguments alone."""
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:  # a user's own module may have taken the name
        file = getattr(sys.modules.get(str(module), sys.modules.get(package)), "__file__", None)
        return file is None or file.startswith((sys.base_prefix, os.path.dirname(os.__file__)))
    return package in _LIBRARIES


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether a function with these globals is one whose lines belong in an error message."""
    module = str(namespace.get("__name__"))
    return not is_library(module) and module.partition(".")[0] != "suchthat"


def describe_line(code: CodeType, line: int) -> str:
    source = linecache.getline(code.co_filename, line).strip()
    return f"{code.co_filename}, line {line}, in {code.co_name}" + (f": {source}" if source else "")
