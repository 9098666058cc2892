"""Cutting a region of the unit square into trapezoids with upright walls, straight or curved."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import lru_cache
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from flint import fmpq

from ..budget import Budget, Meter
from ..errors import UnsupportedError
from .curves import Arc, Curve, Line, X, Y, branches, crossings, turning_points
from .logic import All, Atom, Below, Inside, Logic, Not, all_of, any_of, below, substitute
from .polynomials import ONE, ZERO, Rational, combine, constant, distinct

_FLOOR, _CEILING = Line(ZERO, ZERO), Line(ZERO, ONE)
_PROBE = fmpq(408, 985)  # where curves are compared. At a slab's middle, they often just touch
_SLACK = 1e-9  # in the floats that rule crossings out


class Trapezoid(NamedTuple):
    start: Rational
    stop: Rational
    lower: Curve
    upper: Curve

    @property
    def straight(self) -> bool:
        return isinstance(self.lower, Line) and isinstance(self.upper, Line)


_SQUARE = [Trapezoid(ZERO, ONE, _FLOOR, _CEILING)]


def trapezoids(logic: Logic, meter: Meter) -> list[Trapezoid]:
    """The part of the unit square where logic in the variables 0 and 1 holds."""
    done: dict[Logic, list[Trapezoid]] = {True: _SQUARE, False: []}

    def region(node: Logic) -> list[Trapezoid]:
        if node not in done:
            if isinstance(node, Not):
                done[node] = _overlay(region(node.part), _SQUARE, 0b10, meter)
            elif isinstance(node, All):
                done[node] = common(node.parts)
            elif isinstance(node, Below):
                done[node] = _where_below(node)
            elif isinstance(node, Inside):
                done[node] = _where_inside(node, meter.budget)
        return done[node]

    def common(parts: Sequence[Logic]) -> list[Trapezoid]:
        """By halves, so that curves which bound nothing are dropped before they meet others."""
        if len(parts) == 1:
            return region(parts[0])
        first = common(parts[: len(parts) // 2])
        second = first and common(parts[len(parts) // 2 :])
        return second and _overlay(first, second, 0b11, meter)

    return region(logic)


def without_outlines(logic: Logic, meter: Meter) -> Logic:
    """The same region, with each polygon as a union of intersections of half-spaces."""

    def replace(atom: Atom) -> Logic:
        if not isinstance(atom, Inside):
            return atom
        if atom.outline.curved:
            raise UnsupportedError("A curved outline must be about two independent coordinates")
        (x, y), one = atom.point, constant(ONE)

        def sides(piece: Trapezoid) -> Iterator[Logic]:
            for wall, line, sign in ((piece.start, piece.lower, -1), (piece.stop, piece.upper, 1)):
                assert isinstance(line, Line)
                yield below(combine((x, sign), (one, -sign * wall)))
                yield below(combine((y, sign), (x, -sign * line.slope), (one, -sign * line.offset)))

        return any_of(all_of(sides(p)) for p in _sweep([atom.outline.arcs()], [], 0b1, meter))

    return substitute(logic, replace)


def _where_below(atom: Below) -> list[Trapezoid]:
    polynomial = sum((c * X ** m.count(0) * Y ** m.count(1) for m, c in atom.terms), 0 * X)
    factors = [polynomial] if atom.degree == 1 else [f for f, _ in polynomial.factor()[1]]
    curves = [curve for factor in factors for curve in branches(factor)]
    cuts = [x for factor in factors for x in turning_points(factor)]
    cuts += [x for a in curves for b in (_FLOOR, _CEILING, curves[0]) for x in crossings(a, b)]
    pieces = []
    for start, stop in pairwise(distinct([ZERO, ONE, *(x for x in cuts if 0 < x < 1)])):
        x = start + _PROBE * (stop - start)
        real = (c for c in curves if isinstance(c, Line) or c.reaches(x))
        own = ((c.at(x), c if isinstance(c, Line) else copy(c)) for c in real)  # never joined
        levels = sorted((level for level in own if 0 < level[0] < 1), key=itemgetter(0))
        for (low, lower), (high, upper) in pairwise([(ZERO, _FLOOR), *levels, (ONE, _CEILING)]):
            if low < high and polynomial(x, low + _PROBE * (high - low), ZERO) <= 0:
                pieces.append(Trapezoid(start, stop, lower, upper))
    return pieces


@lru_cache(maxsize=16)  # a map stays the same while each row's other constraints change
def _where_inside(atom: Inside, budget: Budget) -> list[Trapezoid]:
    meter = Meter(budget)
    (a, b, c), (d, e, f) = ([p.get(m, ZERO) for m in ((0,), (1,), ())] for p in atom.point)
    if not (det := a * e - b * d):
        return trapezoids(without_outlines(atom, meter), meter)
    inverse = [[v / det for v in row] for row in ((e, -b, b * f - c * e), (-d, a, c * d - a * f))]
    arcs = atom.outline.arcs(inverse)
    own = list(_meetings(arcs, arcs, meter)) if atom.outline.curved else []
    square = _edge(_SQUARE)
    return _sweep([arcs, square], [*own, *_meetings(arcs, square, meter)], 0b11, meter)


def _edge(pieces: list[Trapezoid]) -> list[Arc]:
    """The lower and upper sides, with those joined that continue each other."""
    arcs: list[Arc] = []
    latest: dict[Curve, int] = {}
    for start, stop, *sides in pieces:
        for curve in sides:
            if curve in latest and arcs[latest[curve]].stop == start:
                arcs[latest[curve]] = Arc(curve, arcs[latest[curve]].start, stop)
            else:
                latest[curve] = len(arcs)
                arcs.append(Arc(curve, start, stop))
    return arcs


def _overlay(
    first: list[Trapezoid], second: list[Trapezoid], wanted: int, meter: Meter
) -> list[Trapezoid]:
    edges = [_edge(first), _edge(second)]
    walls = (piece.start for piece in first + second)  # where one region's own arcs may cross
    return _sweep(edges, [*walls, *_meetings(edges[0], edges[1], meter)], wanted, meter)


def _meetings(first: list[Arc], second: list[Arc], meter: Meter) -> Iterator[Rational]:
    """Each x where arcs of two lists cross."""
    first, second = sorted((first, second), key=len)
    left, right, low, high = np.array([*map(_box, second)]).reshape(-1, 4).T
    for a in first:
        meter.check()
        x0, x1, y0, y1 = _box(a)
        for i in np.flatnonzero((left <= x1) & (x0 <= right) & (low <= y1) & (y0 <= high)).tolist():
            b = second[i]
            start, stop = max(a.start, b.start), min(a.stop, b.stop)
            if a is not b and start < stop:
                yield from (x for x in crossings(a.curve, b.curve) if start < x < stop)


def _box(arc: Arc) -> tuple[float, float, float, float]:
    curve, start, stop = arc
    low, high = sorted((float(curve.at(start)), float(curve.at(stop))))
    slack = _SLACK if isinstance(curve, Line) else 1e-6  # an upright tangent halves the digits
    return float(start), float(stop), low - slack, high + slack


def _sweep(
    edges: list[list[Arc]], cuts: list[Rational], wanted: int, meter: Meter
) -> list[Trapezoid]:
    """The points inside just those edges whose bits are set in `wanted`, from left to right."""
    needed = [edge for i, edge in enumerate(edges) if wanted >> i & 1]
    if not all(needed):
        return []
    first = max(min(arc.start for arc in edge) for edge in needed)
    last = min(max(arc.stop for arc in edge) for edge in needed)
    arcs = [
        (*arc, 1 << i)
        for i, e in enumerate(edges)
        for arc in e
        if first < arc.stop and arc.start < last
    ]
    ends = (x for arc in arcs for x in arc[1:3])
    waiting = sorted(arcs, key=itemgetter(1), reverse=True)
    pieces: list[Trapezoid] = []
    active: list[tuple[Curve, Rational, Rational, int]] = []
    growing: dict[tuple[Curve, Curve], int] = {}
    for start, stop in pairwise(distinct(x for x in (*ends, *cuts) if first <= x <= last)):
        meter.check(len(pieces))
        active = [arc for arc in active if arc[2] > start]
        while waiting and waiting[-1][1] <= start:
            active.append(waiting.pop())
        x, before, growing = start + _PROBE * (stop - start), growing, {}
        for sides in _runs([(curve.at(x), curve, bit) for curve, _, _, bit in active], wanted):
            growing[sides] = place = before.get(sides, len(pieces))
            begins = pieces[place].start if sides in before else start
            pieces[place : place + 1] = [Trapezoid(begins, stop, *sides)]
    return pieces


def _runs(levels: list[tuple[Rational, Curve, int]], wanted: int) -> Iterator[tuple[Curve, Curve]]:
    """Going up through curves that each flip a bit, the sides of each run in the wanted state."""
    state, lower = 0, None
    for _, together in groupby(sorted(levels, key=itemgetter(0)), itemgetter(0)):
        for _, curve, bit in together:  # noqa: B007
            state ^= bit
        if lower is None and state == wanted:
            lower = curve
        elif lower is not None and state != wanted:
            yield lower, curve
            lower = None
