"""The library's circuit with a weight on each edge, and the kernels that query and train it."""

from .builder import Builder
from .form import Weighted

__all__ = ["Builder", "Weighted"]
