"""Polytopes as cones over their faces, and the integrals of monomials over them.

Each face is a union of cones from one of its vertices, over the facets that miss that vertex.
Faces are shared, so this stays far smaller than the triangulation that it describes. With the
apex v and the heights h, the series S = (Σ h·S_facet) / (1 - v·ξ) generates a face's moments:
the integral of x^a in d dimensions is a! / (|a| + d)! times the coefficient of ξ^a.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
from flint import fmpq

from ..budget import Meter
from ..plan import Array
from .polyhedra import Polyhedron, Vector, dot
from .polynomials import Monomial, Rational

Frame = Sequence[tuple[Rational, Rational]]  # the origin and the unit of each coordinate


class Flat:
    """An intersection of hyperplanes. It is measured in the coordinates that it leaves free."""

    def __init__(self, parent: "Flat | None" = None, normal: Vector = (1,)) -> None:
        self._parent, self._normal = parent, normal
        self._column = next(i for i, entry in enumerate(normal) if entry)
        self.pivot = normal[self._column]
        self._reduced: dict[Vector, Vector] = {}
        self._meets: dict[Vector, Flat] = {}

    def meet(self, half: Vector) -> "Flat":
        if half not in self._meets:
            self._meets[half] = Flat(self, self._reduce(half))
        return self._meets[half]

    def _reduce(self, half: Vector) -> Vector:
        """A normal in the free coordinates, times `pivot`, by Bareiss's elimination."""
        if self._parent is None:
            return half[1:]
        if half not in self._reduced:
            row, previous = self._parent._reduce(half), self._parent.pivot
            pairs = zip(row, self._normal, strict=True)
            factor = row[self._column]
            self._reduced[half] = tuple(
                [(a * self.pivot - b * factor) // previous for a, b in pairs]
            )
        return self._reduced[half]


@dataclass
class _Level:
    """The faces of one dimension. Each link is a cone, and a face's links lie together."""

    apexes: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    facets: list[int] = field(default_factory=list)
    heights: list[tuple[int, int]] = field(default_factory=list)

    @cached_property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.starts)), np.diff([*self.starts, len(self.facets)]))

    @cached_property
    def rounded(self) -> Array:
        return np.array([top / bottom for top, bottom in self.heights])


class Cones:
    """Some polytopes of one dimension.

    Args:
        space: The flat of no hyperplane, which remembers eliminations from one batch to the next.
    """

    def __init__(self, polytopes: Sequence[Polyhedron], meter: Meter, space: Flat) -> None:
        self.dims = polytopes[0].dims
        self.levels = [_Level() for _ in range(self.dims + 1)]
        self.vertices: list[Vector] = []
        self.owners: list[int] = []  # the polytope of each vertex
        self.size = 0
        for number, polytope in enumerate(polytopes):
            self._add(polytope, meter, space)
            self.owners += [number] * len(polytope.rays)

    def _add(self, polytope: Polyhedron, meter: Meter, space: Flat) -> None:
        first, known = len(self.vertices), dict[int, int]()
        self.vertices += polytope.rays
        self.levels[0].apexes += range(first, len(self.vertices))

        def face(corners: int, dims: int, flat: Flat, around: Iterable[tuple[int, Vector]]) -> int:
            """Add the face with these vertices, given the facets of one that it is a facet of."""
            sides = {corners & mask: half for mask, half in around if corners & ~mask}
            facets: list[tuple[int, Vector]] = []
            for mask in sorted(sides, key=int.bit_count, reverse=True):
                if mask.bit_count() >= dims and all(mask & ~other for other, _ in facets):
                    facets.append((mask, sides[mask]))
            apex = (corners & -corners).bit_length() - 1
            point, level, links = polytope.rays[apex], self.levels[dims], []
            for mask, half in facets:
                if not mask >> apex & 1:
                    base = flat.meet(half)
                    if dims == 1:
                        known[mask] = first + mask.bit_length() - 1
                    elif mask not in known:
                        known[mask] = face(mask, dims - 1, base, facets)
                    height = abs(dot(half, point) * flat.pivot), abs(point[0] * base.pivot)
                    links.append((known[mask], height))
            level.apexes.append(first + apex)
            level.starts.append(len(level.facets))
            for facet, height in links:
                level.facets.append(facet)
                level.heights.append(height)
            self.size += len(links)
            meter.check(self.size)
            return len(level.apexes) - 1

        around = zip(polytope.incidence(), polytope.halves, strict=True)
        if self.dims:
            face((1 << len(polytope.rays)) - 1, self.dims, space, around)

    @cached_property
    def rounded(self) -> Array:
        """The vertices as floats, `[vertices, dims]`."""
        return np.array([[x / w for x in xs] for w, *xs in self.vertices])

    def points(self, frames: Sequence[Frame]) -> Array:
        """The vertices as rationals, `[vertices, dims]`, each in its polytope's frame."""
        rows = [
            [(fmpq(x, w) - origin) / unit for x, (origin, unit) in zip(xs, frames[k], strict=True)]
            for (w, *xs), k in zip(self.vertices, self.owners, strict=True)
        ]
        return np.array(rows, object)

    def moments(self, points: Any, monomials: Sequence[Monomial]) -> Any:
        """The integrals of monomials in some coordinates, `[monomials, polytopes]`.

        Args:
            points: Those coordinates of the vertices: an array of rationals for exact results,
                or a tensor of floats. The volume is always that of the polytopes as given.
        """
        exact = isinstance(points, np.ndarray)
        places, steps = _recurrence(tuple(monomials))

        def array(values: Any) -> Any:
            return np.asarray(values) if exact else torch.as_tensor(values, device=points.device)

        steps = [(j, array(target), array(source)) for j, target, source in steps]
        series = array(np.zeros((len(places), len(points)), object if exact else float))
        series[0] = 1
        for level in self.levels:
            if level.facets and exact:
                cones = series[:, level.facets] * np.array([fmpq(*h) for h in level.heights])
                series = np.add.reduceat(cones, level.starts, 1)
            elif level.facets:
                cones = series[:, array(level.facets)] * array(level.rounded)
                series = cones.new_zeros(len(places), len(level.starts))
                series.index_add_(1, array(level.owners), cones)
            apexes = points[array(level.apexes)].T
            for j, target, source in steps:
                series[target] += series[source] * apexes[j]
        shares = np.array([_share(m, self.dims) for m in monomials], object if exact else float)
        return series[array([places[m] for m in monomials])] * array(shares)[:, None]

    def _volumes(self) -> list[Array]:
        """For each dimension from one up, each cone's volume times that dimension's factorial."""
        faces, cones = np.ones(len(self.vertices)), []
        for level in self.levels[1:]:
            cones.append(faces[level.facets] * level.rounded)
            faces = np.add.reduceat(cones[-1], level.starts)
        return cones

    def simplices(self, meter: Meter) -> tuple[Array, Array]:
        """The triangulation: each simplex's vertex numbers, and its volume."""
        faces = np.arange(len(self.levels[-1].apexes))
        corners, volumes = np.empty((len(faces), 0), int), np.ones(len(faces))
        for dims, level in reversed([*enumerate(self.levels)][1:]):
            counts = np.bincount(level.owners)[faces]
            meter.check(counts.sum() * self.dims)
            rank = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            links = np.repeat(np.take(level.starts, faces), counts) + rank
            corners = np.c_[corners, np.take(level.apexes, faces)].repeat(counts, 0)
            volumes = volumes.repeat(counts) * level.rounded[links] / dims
            faces = np.take(level.facets, links)
        return np.c_[corners, faces], volumes

    def random_simplices(self, uniforms: Array) -> Array:
        """The vertex numbers of simplices drawn by volume, given `[dims + 1, count]` uniforms."""
        volumes, corners = self._volumes(), []
        totals = np.add.reduceat(volumes[-1], self.levels[-1].starts).cumsum()
        faces = np.searchsorted(totals, uniforms[0] * totals[-1]).clip(max=len(totals) - 1)
        for level, cones, u in zip(self.levels[:0:-1], volumes[::-1], uniforms[1:], strict=True):
            corners.append(np.take(level.apexes, faces))
            # Each face's shares sum to one, so face number i has the range from i to i + 1.
            shares = (cones / np.add.reduceat(cones, level.starts)[level.owners]).cumsum()
            starts = np.array([*level.starts, len(cones)])
            links = np.searchsorted(shares, faces + u).clip(starts[faces], starts[faces + 1] - 1)
            faces = np.take(level.facets, links)
        return np.stack([*corners, faces], 1)


def _share(monomial: Monomial, dims: int) -> Rational:
    powers = (len(list(run)) for _, run in groupby(monomial))
    return fmpq(math.prod(map(math.factorial, powers)), math.factorial(len(monomial) + dims))


@lru_cache(maxsize=64)
def _recurrence(monomials: tuple[Monomial, ...]) -> tuple[dict[Monomial, int], list[Any]]:
    """A place for each divisor of the monomials, and the steps that divide a series by 1 - v·ξ.

    A step has a variable, the places of the monomials of one degree that have it, and the places
    of those with it taken out once.
    """
    places: dict[Monomial, int] = {(): 0}
    pending = [m for m in dict.fromkeys(monomials) if m]
    places |= {m: i for i, m in enumerate(pending, 1)}
    steps: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for monomial in pending:  # it grows on the way
        for variable in dict.fromkeys(monomial):
            at = monomial.index(variable)
            if (divisor := monomial[:at] + monomial[at + 1 :]) not in places:
                places[divisor] = len(places)
                pending.append(divisor)
            pair = places[monomial], places[divisor]
            steps.setdefault((len(monomial), variable), []).append(pair)
    return places, [(j, *np.array(steps[degree, j]).T.copy()) for degree, j in sorted(steps)]
