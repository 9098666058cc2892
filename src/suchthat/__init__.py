"""Learning and inference under constraints, in PyTorch."""

from .budget import Budget
from .conditioned import Conditioned
from .constraints import Constraint, constraint
from .errors import TooComplexError, UnsatisfiableError, UnsupportedError
from .files import read
from .loss import constraint_loss

__all__ = [
    "Budget",
    "Conditioned",
    "Constraint",
    "TooComplexError",
    "UnsatisfiableError",
    "UnsupportedError",
    "constraint",
    "constraint_loss",
    "read",
]
