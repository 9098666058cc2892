"""From clauses to a circuit, by a search from the top down that splits into independent parts."""

from .clauses import search

__all__ = ["search"]
