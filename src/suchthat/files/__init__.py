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
        path: DIMACS clauses (`.cnf`), a d-DNNF circuit from c2d or d4 (`.nnf`), or an `.sdd` with
            its `.vtree` beside it. Where nothing states the number of variables, it is the highest
            that the file mentions.
    """
    path = Path(path)
    if path.suffix.lower() not in _READERS:
        raise ValueError(f"Cannot read {path}: the known kinds of file are {', '.join(_READERS)}.")
    return _READERS[path.suffix.lower()](path)
