"""The formula: what tracing and the readers make, and what every engine and solver reads."""

from .graph import (
    COMPARISONS,
    Formula,
    Node,
    Op,
    Value,
    conjuncts,
    descendants,
    flatten,
    gcd,
    is_random,
)

__all__ = [
    "COMPARISONS",
    "Formula",
    "Node",
    "Op",
    "Value",
    "conjuncts",
    "descendants",
    "flatten",
    "gcd",
    "is_random",
]
