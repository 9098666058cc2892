"""Learning and inference under constraints, in PyTorch."""

from . import distributions, losses, monotone, nn, plot, rules, teach
from .budget import Budget
from .constraints import Constraint, constraint
from .discrete.conditioned import Conditioned
from .errors import TooComplexError, UnsatisfiableError, UnsupportedError
from .files import read
from .integration import integrate
from .semantic_loss import constraint_loss

__all__ = [
    "Budget",
    "Conditioned",
    "Constraint",
    "TooComplexError",
    "UnsatisfiableError",
    "UnsupportedError",
    "constraint",
    "constraint_loss",
    "distributions",
    "integrate",
    "losses",
    "monotone",
    "nn",
    "plot",
    "read",
    "rules",
    "teach",
]
