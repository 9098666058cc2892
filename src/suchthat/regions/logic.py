"""A region as a Boolean combination of simple conditions. Equal structures compare equal.

Variables from zero up are coordinates. Negative ones are parameters, which each row brings.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from flint import fmpq

from ..formula import Node, Value
from .polynomials import Monomial, Polynomial, compose

if TYPE_CHECKING:
    from .outlines import Outline

Terms = tuple[tuple[Monomial, int], ...]


@dataclass(frozen=True)
class Below:
    """Where a polynomial is at most zero."""

    terms: Terms

    @property
    def variables(self) -> set[int]:
        return {variable for monomial, _ in self.terms for variable in monomial}

    @property
    def degree(self) -> int:
        """In the coordinates."""
        return max(sum(variable >= 0 for variable in monomial) for monomial, _ in self.terms)


@dataclass(frozen=True)
class Inside:
    """Where the point (x, y) / scale is within an outline."""

    outline: "Outline"
    x: Terms
    y: Terms
    scale: int

    @property
    def variables(self) -> set[int]:
        return {variable for monomial, _ in self.x + self.y for variable in monomial}

    @property
    def point(self) -> list[Polynomial]:
        return [{m: fmpq(c, self.scale) for m, c in terms} for terms in (self.x, self.y)]


@dataclass(frozen=True)
class Switch:
    """Where an expression in discrete variables has a value."""

    node: Node
    value: Value


@dataclass(frozen=True)
class Not:
    part: "Atom | All"


@dataclass(frozen=True)
class All:
    parts: tuple["Atom | Not", ...]

    @cached_property
    def _hash(self) -> int:  # shared parts would otherwise be hashed once for each use
        return hash(self.parts)

    def __hash__(self) -> int:
        return self._hash


Atom = Below | Inside | Switch
Logic = bool | Atom | Not | All


def _whole(polynomial: Polynomial, scale: int, divisor: int = 1) -> Terms:
    return tuple(sorted((m, int((c * scale).p) // divisor) for m, c in polynomial.items()))


def below(polynomial: Polynomial) -> Below | bool:
    if not polynomial.keys() - {()}:
        return bool(polynomial.get((), 0) <= 0)
    scale = math.lcm(*(int(c.q) for c in polynomial.values()))
    return Below(_whole(polynomial, scale, math.gcd(*(int(c.p) for c in polynomial.values()))))


def inside(outline: "Outline", x: Polynomial, y: Polynomial) -> Inside:
    scale = math.lcm(*(int(c.q) for c in (*x.values(), *y.values())))
    return Inside(outline, _whole(x, scale), _whole(y, scale), scale)


def negate(logic: Logic) -> Logic:
    if isinstance(logic, bool):
        return not logic
    return logic.part if isinstance(logic, Not) else Not(logic)


def parts_of(logic: Logic) -> Sequence[Logic]:
    """The conjuncts."""
    return logic.parts if isinstance(logic, All) else () if logic is True else (logic,)


def all_of(parts: Iterable[Logic]) -> Logic:
    kept: dict[Atom | Not, None] = {}
    for part in parts:
        if part is False:
            return False
        kept.update(dict.fromkeys(parts_of(part)))  # type: ignore[arg-type]
    return All(tuple(kept)) if len(kept) > 1 else next(iter(kept), True)


def any_of(parts: Iterable[Logic]) -> Logic:
    return negate(all_of(map(negate, parts)))


def literal(logic: Logic) -> tuple[Logic, bool]:
    """The logic without its negation, and whether it had none."""
    return (logic.part, False) if isinstance(logic, Not) else (logic, True)


def substitute(logic: Logic, replace: Callable[[Atom], Logic]) -> Logic:
    done: dict[int, Logic] = {}

    def visit(node: Logic) -> Logic:
        if isinstance(node, Not):
            return negate(visit(node.part))
        if isinstance(node, bool):
            return node
        if id(node) not in done:
            done[id(node)] = all_of(map(visit, node.parts)) if type(node) is All else replace(node)  # type: ignore[arg-type]
        return done[id(node)]

    return visit(logic)


def atoms(logic: Logic) -> Iterator[Atom]:
    """Each atom once, from left to right."""
    seen, pending = set(), [logic]
    while pending:
        node = literal(pending.pop())[0]
        if node not in seen:
            seen.add(node)
            if isinstance(node, All):
                pending += reversed(node.parts)
            elif isinstance(node, Atom):
                yield node


def variables(logic: Logic) -> set[int]:
    return {v for atom in atoms(logic) if not isinstance(atom, Switch) for v in atom.variables}


def is_curved(logic: Logic) -> bool:
    return any(
        atom.degree > 1 if isinstance(atom, Below) else atom.outline.curved
        for atom in atoms(logic)
        if not isinstance(atom, Switch)
    )


def transform(logic: Logic, images: Mapping[int, Polynomial]) -> Logic:
    """The logic with each variable replaced by its image."""

    def replace(atom: Atom) -> Logic:
        if isinstance(atom, Inside):
            return inside(atom.outline, *(compose(p, images) for p in atom.point))
        return below(compose(dict(atom.terms), images)) if isinstance(atom, Below) else atom

    return substitute(logic, replace)


def assign(logic: Logic, node: Node, value: Value) -> Logic:
    """The logic, given a discrete expression's value."""
    return substitute(
        logic, lambda a: a.value == value if isinstance(a, Switch) and a.node is node else a
    )
