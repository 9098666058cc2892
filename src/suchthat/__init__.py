"""Learning and inference under constraints, in PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from . import distributions, losses, monotone, nn, plot, rules, teach
from .budget import Budget
from .constraints import Constraint, constraint
from .discrete.conditioned import Conditioned
from .errors import TooComplexError, UnsatisfiableError, UnsupportedError
from .files import load, read
from .integration import integrate
from .semantic_loss import constraint_loss

if TYPE_CHECKING:
    from . import bayes, world

__all__ = [
    "Budget",
    "Conditioned",
    "Constraint",
    "TooComplexError",
    "UnsatisfiableError",
    "UnsupportedError",
    "bayes",
    "constraint",
    "constraint_loss",
    "distributions",
    "integrate",
    "load",
    "losses",
    "monotone",
    "nn",
    "plot",
    "read",
    "rules",
    "teach",
    "world",
]


def __getattr__(name: str) -> Any:
    if name in ("bayes", "world"):  # on first use, so that importing the package stays light
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
