"""Nested arguments: lists, tuples, dictionaries and slices around other values."""

from collections.abc import Callable
from typing import Any


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([map_leaves(function, item) for item in tree])
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if kind is slice:
        return slice(*map_leaves(function, [tree.start, tree.stop, tree.step]))
    return function(tree)


def rebuild(original: tuple[Any, ...], items: list[Any]) -> Any:
    """A tuple of the same type, named or not, with other items."""
    return getattr(original, "_make", type(original))(items)
