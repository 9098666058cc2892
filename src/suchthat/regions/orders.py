"""Comparisons between coordinates that others imply. Without them, a total order is a chain."""

from collections import defaultdict

from .logic import Below, Logic, all_of, literal, parts_of


def without_implied(logic: Logic) -> Logic:
    """The same region but for its edges, less each a ≤ c that an a ≤ b and a b ≤ c imply."""
    pairs = {part: pair for part in parts_of(logic) if (pair := _comparison(part))}
    above, under = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)
    for a, c in pairs.values():
        above[a].add(c)
        under[c].add(a)
    implied = set()
    for a, c in sorted(pairs.values(), key=lambda x: -len(above[x[0]] & under[x[1]])):
        if above[a] & under[c]:  # one at a time, since in a cycle they imply each other
            above[a].discard(c)
            under[c].discard(a)
            implied.add((a, c))
    return all_of(part for part in parts_of(logic) if pairs.get(part) not in implied)


def _comparison(part: Logic) -> tuple[int, int] | None:
    """The smaller and the larger variable, if it only compares two."""
    atom, holds = literal(part)
    if not isinstance(atom, Below) or sorted((len(m), c) for m, c in atom.terms) != [
        (1, -1),
        (1, 1),
    ]:
        return None
    (a,), (b,) = (m for m, _ in sorted(atom.terms, key=lambda term: term[1], reverse=holds))
    return a, b
