"""Helpers to call inside a predicate, on plain or traced values."""

from .automata import Automaton, matches
from .distinct import all_different
from .geometry import bezier, inside, nurbs
from .hierarchies import hierarchy
from .logic import implies
from .paths import simple_path

__all__ = [
    "Automaton",
    "all_different",
    "bezier",
    "hierarchy",
    "implies",
    "inside",
    "matches",
    "nurbs",
    "simple_path",
]
