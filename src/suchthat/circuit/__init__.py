"""Flat, smooth circuits over multi-valued variables, and the kernels that query them."""

from .builder import CircuitBuilder
from .form import Circuit

__all__ = ["Circuit", "CircuitBuilder"]
