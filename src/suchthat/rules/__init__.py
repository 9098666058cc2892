"""Helpers to call inside a predicate, on plain or traced values."""

from .automata import Automaton, matches
from .distinct import all_different
from .hierarchies import hierarchy
from .logic import implies
from .paths import simple_path

__all__ = ["Automaton", "all_different", "hierarchy", "implies", "matches", "simple_path"]
