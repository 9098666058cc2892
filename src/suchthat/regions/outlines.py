"""Closed outlines in the plane, of straight edges or of rational curves."""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from flint import fmpq_poly

from ..common.extras import require
from ..plan import Array
from .curves import Arc, Span, segment, stretches
from .polynomials import ONE, ZERO, Rational, rational

__all__ = ["Curved", "Outline", "Polygons", "check_vertices"]

Affine = Sequence[Sequence[Rational]]  # for x and for y: a factor of each, and a constant

IDENTITY = ((ONE, ZERO, ZERO), (ZERO, ONE, ZERO))
MAX_VERTICES = 100_000
MAX_DEGREE = 7
_GAP = 1e-9  # between the ends of a closed curve, as a share of its size
_INDEXING = threading.Lock()  # GEOS builds a prepared geometry's index on use, and not safely


class Outline:
    """The edge of a region. A point is inside if a ray from it crosses the edge an odd number of
    times."""

    curved: bool
    convex = False  # unless it is known to be

    def holds(self, points: Array) -> Array:
        return self.contains(*points.astype(float).T)

    def distance(self, points: Array) -> Array:
        """Zero inside, and positive outside, for a search towards the region."""
        return 1.0 - self.holds(points)

    def contains(self, x: Array, y: Array) -> Array:
        raise NotImplementedError

    def arcs(self, mapping: Affine = IDENTITY) -> list[Arc]:
        """The edge's image under a map, without its upright parts."""
        raise NotImplementedError


def check_vertices(count: int) -> None:
    if count > MAX_VERTICES:
        raise ValueError(
            f"The geometry has {count:,} vertices, and the limit is {MAX_VERTICES:,}. Thin them "
            "out with shapely.simplify()."
        )


class Polygons(Outline):
    """A shapely Polygon or MultiPolygon, with its edge."""

    curved = False

    def __init__(self, geometry: Any) -> None:
        shapely = require("shapely", "geometry")
        kind = getattr(geometry, "geom_type", type(geometry).__name__)
        if kind not in ("Polygon", "MultiPolygon", "GeometryCollection"):
            raise TypeError(
                f"A region must be a shapely Polygon or MultiPolygon, or a curve from bezier() or "
                f"nurbs(), not a {kind}. Give a line or a point some area with buffer()."
            )
        check_vertices(shapely.get_num_coordinates(geometry))
        if not geometry.is_valid:
            raise ValueError(
                f"The polygon is not valid: {shapely.is_valid_reason(geometry)}. Its edges must "
                "not cross. Repair it with shapely.make_valid(), or join overlapping parts with "
                "shapely.union_all()."
            )
        if kind == "GeometryCollection":  # as make_valid() returns, with stray lines
            geometry = shapely.union_all([part for part in geometry.geoms if part.area])
        self.geometry, self._shapely = geometry, shapely
        with _INDEXING:
            shapely.prepare(geometry)

    def __reduce__(self) -> tuple[Any, ...]:
        return Polygons, (self.geometry,)

    def contains(self, x: Array, y: Array) -> Array:
        with _INDEXING:
            return self._shapely.intersects_xy(self.geometry, x, y)

    def distance(self, points: Array) -> Array:
        with _INDEXING:
            return self._shapely.distance(self.geometry, self._shapely.points(points))

    @cached_property
    def convex(self) -> bool:  # type: ignore[override]
        return self.geometry.equals(self.geometry.convex_hull)

    def arcs(self, mapping: Affine = IDENTITY) -> list[Arc]:
        shapely, arcs = self._shapely, []
        for ring in shapely.get_rings(shapely.get_parts(self.geometry)):
            exact = (map(rational, point) for point in shapely.get_coordinates(ring).tolist())
            points = [[a * x + b * y + c for a, b, c in mapping] for x, y in exact]
            arcs += [arc for ends in pairwise(points) for arc in segment(*ends)]
        return arcs


class Curved(Outline):
    """A closed NURBS curve. `rules.bezier` and `rules.nurbs` make one."""

    curved = True

    def __init__(self, points: Array, knots: Array, weights: Array) -> None:
        self.points, self.knots, self.weights = points, knots, weights
        self.degree = len(knots) - len(points) - 1
        if points.ndim != 2 or points.shape[1] != 2 or weights.shape != points.shape[:1]:
            raise ValueError(
                f"A curve needs control points of shape (n, 2) and n weights, but got shapes "
                f"{points.shape} and {weights.shape}."
            )
        if not (np.isfinite(np.r_[points.ravel(), knots, weights]).all() and (weights > 0).all()):
            raise ValueError("A curve's numbers must be finite, and its weights positive.")
        if not 1 <= self.degree <= MAX_DEGREE or (np.diff(knots) < 0).any() or not self._spans:
            raise ValueError(
                f"A curve of n control points needs n + degree + 1 knots in rising order, for a "
                f"degree from 1 to {MAX_DEGREE}. Got {len(points)} points and {len(knots)} knots."
            )
        for ends in self._joints():
            start, stop = np.array([[float(c) for c in end] for end in ends])
            if np.abs(start - stop).max() > _GAP * np.ptp(points, axis=0).max():
                raise ValueError(
                    f"The curve is not closed: it jumps from {start.tolist()} to {stop.tolist()}. "
                    "End it where it starts."
                )

    def __reduce__(self) -> tuple[Any, ...]:
        return Curved, (self.points, self.knots, self.weights)

    @cached_property
    def _spans(self) -> list[Span]:
        """The polynomials between each two knots, by de Boor's recursion."""
        knots, degree, spans = [*map(rational, self.knots.tolist())], self.degree, []
        rows = [[*map(rational, row)] for row in np.c_[self.points, self.weights].tolist()]
        for k in range(degree, len(rows)):
            if knots[k] < knots[k + 1]:
                t = fmpq_poly([knots[k], knots[k + 1] - knots[k]])
                level = [(x * w, y * w, w) for x, y, w in rows[k - degree : k + 1]]
                for count in range(degree, 0, -1):
                    ranges = zip(knots[k - count + 1 : k + 1], knots[k + 1 :], strict=False)
                    shares = [(t - low) / (high - low) for low, high in ranges]
                    level = [
                        (
                            a[0] + s * (b[0] - a[0]),
                            a[1] + s * (b[1] - a[1]),
                            a[2] + s * (b[2] - a[2]),
                        )
                        for s, (a, b) in zip(shares, pairwise(level), strict=True)
                    ]
                spans.append(level[0])
        return spans

    def _joints(self, spans: list[Span] | None = None) -> Iterator[list[list[Rational]]]:
        """The end of each span with the start of the next."""
        spans = spans or self._spans
        for pair in pairwise([*spans, spans[0]]):
            yield [
                [x(t) / w(t), y(t) / w(t)] for (x, y, w), t in zip(pair, (ONE, ZERO), strict=True)
            ]

    def arcs(self, mapping: Affine = IDENTITY) -> list[Arc]:
        (a, b, c), (d, e, f) = mapping
        spans = [(a * x + b * y + c * w, d * x + e * y + f * w, w) for x, y, w in self._spans]
        closing = [arc for ends in self._joints(spans) for arc in segment(*ends)]
        return closing + [arc for span in spans for arc in stretches(span)]

    @cached_property
    def _own_arcs(self) -> list[Arc]:
        return self.arcs()

    def contains(self, x: Array, y: Array) -> Array:
        odd = np.zeros(x.shape, bool)
        for curve, start, stop in self._own_arcs:
            over = (float(start) <= x) & (x < float(stop))
            odd[over] ^= curve.along(start, x[over] - float(start)) <= y[over]
        return odd
