"""Convex polyhedra in exact integers, and cutting a region into them."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_, mul

from ..budget import Meter
from ..formula import Node, Value
from .logic import (
    Atom,
    Below,
    Logic,
    Switch,
    all_of,
    assign,
    atoms,
    below,
    literal,
    negate,
    parts_of,
    substitute,
)
from .polynomials import ONE, ZERO, affine

Vector = tuple[int, ...]  # a point (w, w·x), a direction (0, x), or a half-space that dots to ≤ 0
Settings = dict[Node, Value]


def dot(a: Vector, b: Vector) -> int:
    return sum(map(mul, a, b))


def bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _blend(a: Vector, s: int, b: Vector, t: int) -> Vector:
    mixed = [s * x + t * y for x, y in zip(a, b, strict=True)]
    divisor = math.gcd(*mixed)
    return tuple([x // divisor for x in mixed])


class Polyhedron:
    """A polyhedron with an interior, by its half-spaces and by what generates it.

    Attributes:
        rays: Its vertices, and the directions in which it is endless one way.
        lines: The directions in which it is endless both ways.
        touches: For each ray, a bit for each half-space on whose edge it lies.
    """

    def __init__(
        self, halves: list[Vector], rays: list[Vector], touches: list[int], lines: list[Vector]
    ) -> None:
        self.halves, self.rays, self.touches, self.lines = halves, rays, touches, lines
        self.dims = len(halves[0]) - 1

    @staticmethod
    def everything(dims: int) -> "Polyhedron":
        origin, *axes = (tuple(int(i == j) for j in range(dims + 1)) for i in range(dims + 1))
        return Polyhedron([(-1, *origin[1:])], [origin], [0], axes)

    @property
    def bounded(self) -> bool:
        return not self.lines and all(ray[0] for ray in self.rays)

    def half(self, atom: Below, holds: bool = True) -> Vector:
        row = [0] * (self.dims + 1)
        for monomial, coefficient in atom.terms:
            row[monomial[0] + 1 if monomial else 0] = coefficient if holds else -coefficient
        return tuple(row)

    def decide(self, atom: Atom) -> Logic:
        """Whether an atom holds all over the interior, or the atom if that varies."""
        if not isinstance(atom, Below):
            return atom
        half, signs = self.half(atom), 0
        if any(dot(half, line) for line in self.lines):
            return atom
        for ray in self.rays:
            value = dot(half, ray)
            if (signs := signs | (value > 0) | (value < 0) << 1) == 3:
                return atom
        return signs == 2

    def incidence(self) -> list[int]:
        """For each half-space, a bit for each ray on its edge."""
        masks = [0] * len(self.halves)
        for ray, touched in enumerate(self.touches):
            for half in bits(touched):
                masks[half] |= 1 << ray
        return masks

    def clip(self, half: Vector, meter: Meter) -> "Polyhedron | None":
        """The part in a half-space, if it has an interior: a step of double description."""
        values, bit = [dot(half, ray) for ray in self.rays], 1 << len(self.halves)
        for line in self.lines:
            if slope := dot(half, line):
                inward = line if slope < 0 else tuple(-x for x in line)
                rays = [_blend(r, abs(slope), inward, dot(half, r)) for r in self.rays]
                others = (other for other in self.lines if other is not line)
                lines = [_blend(r, abs(slope), inward, dot(half, r)) for r in others]
                touches = [*(touched | bit for touched in self.touches), bit - 1]
                return Polyhedron([*self.halves, half], [*rays, inward], touches, lines)
        if max(values) <= 0:
            return self
        if min(values) >= 0:
            return None
        kept = [i for i, value in enumerate(values) if value <= 0]
        rays = [self.rays[i] for i in kept]
        touches = [self.touches[i] | (0 if values[i] else bit) for i in kept]
        for i, j in self._edges_across(values, meter):
            rays.append(_blend(self.rays[i], -values[j], self.rays[j], values[i]))
            touches.append(self.touches[i] & self.touches[j] | bit)
        return Polyhedron([*self.halves, half], rays, touches, self.lines)

    def _edges_across(self, values: Sequence[int], meter: Meter) -> Iterator[tuple[int, int]]:
        """The neighbouring rays with a positive and a negative value."""
        enough, everyone = self.dims - len(self.lines) - 1, (1 << len(values)) - 1
        inner = [(j, self.touches[j]) for j, value in enumerate(values) if value < 0]
        incidence: list[int] = []
        for i, touched in enumerate(self.touches):
            if values[i] > 0:
                meter.check(len(values) ** 2 // 8)
                near = [j for j, other in inner if (touched & other).bit_count() >= enough]
                if touched.bit_count() > enough + 1:  # more faces meet here than have to
                    incidence = incidence or self.incidence()
                    faces = ((incidence[h] for h in bits(touched & self.touches[j])) for j in near)
                    sizes = [reduce(and_, face, everyone).bit_count() for face in faces]
                    near = [j for j, size in zip(near, sizes, strict=True) if size == 2]
                yield from ((i, j) for j in near)


def _clipping_order(half: Vector) -> int:
    """Lower bounds, then other half-spaces, then upper bounds. A box has too many corners."""
    factors = [factor for factor in half[1:] if factor]
    return 1 if len(factors) > 1 else 0 if factors[0] < 0 else 2


def split(
    whole: Polyhedron, logic: Logic, meter: Meter, settings: Settings | None = None
) -> Iterator[tuple[Polyhedron, Settings]]:
    """Disjoint convex pieces that fill a region, each with the switches that it depends on."""
    pending = [(whole, logic, settings or {})]
    while pending:
        meter.check()
        piece, logic, settings = pending.pop()
        halves, rest = [], []
        for part in parts_of(logic):
            atom, holds = literal(part)
            if isinstance(atom, Below):
                halves.append(piece.half(atom, holds))
            else:
                rest.append(part)
        for half in sorted(halves, key=_clipping_order):
            if (clipped := piece.clip(half, meter)) is None:
                break
            piece = clipped
        else:
            logic = substitute(all_of(rest), piece.decide)
            if logic is True:
                yield piece, settings
            elif any(isinstance(literal(part)[0], Below) for part in parts_of(logic)):
                pending.append((piece, logic, settings))
            elif isinstance(first := next(atoms(logic), None), Switch):
                options = ((first.node, value) for value in first.node.values)
                pending += [(piece, assign(logic, *o), settings | dict([o])) for o in options]
            elif first:
                pending += [(piece, all_of([a, logic]), settings) for a in (first, negate(first))]


def in_unit_box(logic: Logic, dims: int, meter: Meter) -> list[Polyhedron]:
    """The pieces of a region without switches."""
    sides = (below(affine(i, *side)) for i in range(dims) for side in ((-ONE, ZERO), (ONE, -ONE)))
    found = split(Polyhedron.everything(dims), all_of([*sides, logic]), meter)
    return [piece for piece, _ in found]
