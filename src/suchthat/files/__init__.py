"""Constraints that come from files."""

import os
from pathlib import Path

from ..constraints import Constraint
from . import circuits, regions
from .saved import load

__all__ = ["load", "read"]

_READERS = circuits.READERS | regions.READERS


def read(path: str | os.PathLike[str]) -> Constraint:
    """The constraint in a file, which its suffix gives the kind of.

    - DIMACS clauses (`.cnf`), a d-DNNF circuit from c2d or d4 (`.nnf`), or an `.sdd` with its
      `.vtree` beside it: over one vector of bits, with variable i at index i - 1. Where nothing
      states the number of variables, it is the highest that the file mentions.
    - `.geojson`: over a point of two coordinates, which must lie in one of the file's polygons.
    - `.smt2`: over a vector of the declared reals, and then one of the declared Booleans if there
      are any, in the order of their declarations.

    Example:
        >>> import tempfile, torch
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = Path(folder, "either.cnf").write_text("p cnf 2 1\\n1 2 0\\n")
        ...     either = read(Path(folder, "either.cnf"))
        >>> either.log_prob(torch.distributions.Bernoulli(logits=torch.zeros(1, 2))).exp()
        tensor([0.7500])
    """
    path = Path(path)
    if path.suffix.lower() not in _READERS:
        raise ValueError(f"Cannot read {path}: the known kinds of file are {', '.join(_READERS)}.")
    return _READERS[path.suffix.lower()](path)
