"""Constraints that come from files."""

import os
from pathlib import Path

from ..constraints import Constraint
from . import circuits

__all__ = ["read"]

_READERS = circuits.READERS


def read(path: str | os.PathLike[str]) -> Constraint:
    """The constraint in a file, over one vector of bits, with variable i at index i - 1.

    Args:
        path: An `.sdd` file. A `.vtree` of the same name beside it gives the number of variables.
            Without one, that is the highest that the diagram mentions.
    """
    path = Path(path)
    if path.suffix.lower() not in _READERS:
        raise ValueError(f"Cannot read {path}: the known kinds of file are {', '.join(_READERS)}.")
    return _READERS[path.suffix.lower()](path)
