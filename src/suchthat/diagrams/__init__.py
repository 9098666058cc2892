"""From a formula to a circuit, through binary decision diagrams."""

from .evidence import Evidence
from .parts import compile_formula

__all__ = ["Evidence", "compile_formula"]
