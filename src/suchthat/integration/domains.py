"""The space of some linked coordinates: how it is cut into pieces, and their moments."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np
import torch
from flint import fmpq, fmpq_mat

from ..budget import Meter
from ..errors import UnsupportedError
from ..plan import Array
from ..polytope.plane import Plane
from ..regions.cones import Cones, Flat, Frame
from ..regions.logic import (
    Below,
    Logic,
    Switch,
    all_of,
    assign,
    atoms,
    literal,
    negate,
    parts_of,
    substitute,
    transform,
)
from ..regions.polyhedra import Polyhedron, Settings, split
from ..regions.polynomials import ONE, ZERO, Monomial, affine, rational
from ..regions.sweep import trapezoids, without_outlines

_BATCH = 64  # polytopes whose moments are taken together


class Domain(Protocol):
    """Its logic and monomials count its own coordinates from zero."""

    whole: Any

    def split(self, piece: Any, logic: Logic, settings: Settings) -> Iterator[tuple[Any, Settings]]:
        """The parts of a piece where the logic holds, with the Boolean values that they need."""

    def simplifier(self, piece: Any) -> Callable[[Logic], Logic]:
        """What leaves out of a condition all that is settled on the piece."""

    def identity(self, piece: Any) -> Any:
        """A key that equal pieces share."""

    def frame(self, pieces: Sequence[Any], exact: bool) -> Frame:
        """Coordinates in which the pieces' moments lose no digits."""

    def moments(
        self, pieces: Sequence[Any], wanted: Sequence[set[Monomial]], frame: Frame, device: Any
    ) -> Iterator[dict[Monomial, Any]]:
        """Each piece's integrals of its monomials in the frame: with no device, as rationals."""


def _unbounded(name: str) -> ValueError:
    return ValueError(
        f"The region is unbounded in {name}, so it has no integral. Bound it on both sides."
    )


class Polytopes:
    """A domain with flat edges. Its pieces are convex."""

    def __init__(self, names: Sequence[str], meter: Meter) -> None:
        self._names, self._meter, self._space = names, meter, Flat()
        self.whole = Polyhedron.everything(len(names))

    def split(
        self, piece: Polyhedron, logic: Logic, settings: Settings
    ) -> Iterator[tuple[Polyhedron, Settings]]:
        return split(piece, without_outlines(logic, self._meter), self._meter, settings)

    def simplifier(self, piece: Polyhedron) -> Callable[[Logic], Logic]:
        decide = cache(piece.decide)
        return lambda logic: substitute(without_outlines(logic, self._meter), decide)

    def identity(self, piece: Polyhedron) -> Any:
        return frozenset(piece.rays), *piece.lines

    def frame(self, pieces: Sequence[Polyhedron], exact: bool) -> Frame:
        for w, *direction in (ray for piece in pieces for ray in (*piece.lines, *piece.rays)):
            if not w:
                raise _unbounded(next(n for n, x in zip(self._names, direction) if x))  # noqa: B905
        if exact:
            return [(ZERO, ONE)] * len(self._names)
        # Where all coordinates are positive, no moment is a difference.
        points = np.array([[x / w for x in xs] for piece in pieces for w, *xs in piece.rays])
        low, high = np.nextafter(points.min(0), -math.inf), np.nextafter(points.max(0), math.inf)
        low = np.where((points.min(0) >= 0) & (2 * low < high), 0.0, low)
        return [(rational(a), rational(b - a)) for a, b in zip(low, high, strict=True)]

    def moments(
        self,
        pieces: Sequence[Polyhedron],
        wanted: Sequence[set[Monomial]],
        frame: Frame,
        device: Any,
    ) -> Iterator[dict[Monomial, Any]]:
        step = _BATCH if device else 1  # rationals cost too much to compute any that is not needed
        for start in range(0, len(pieces), step):
            batch = pieces[start : start + step]
            monomials = sorted(set().union(*wanted[start : start + step]))
            cones = Cones(batch, self._meter, self._space)
            points: Any = cones.points([frame] * len(batch))
            if device:
                points = torch.as_tensor(points.astype(float), device=device)
            for column in cones.moments(points, monomials).T.tolist():
                yield dict(zip(monomials, column, strict=True))


class Curves:
    """A domain of one or two coordinates with curved edges. Its pieces are logic."""

    whole: Logic = True

    def __init__(self, names: Sequence[str], logic: Logic, meter: Meter) -> None:
        if len(names) > 2:
            raise UnsupportedError(
                f"A non-linear edge must be about two coordinates that nothing links to others, "
                f"but {', '.join(names)} are linked."
            )
        self._meter, self._dims, self._box = meter, len(names), [(ZERO, ONE)] * 2
        for axis, name in enumerate(names):
            ends: tuple[list[Any], list[Any]] = [], []
            for atom, holds in map(literal, parts_of(logic)):
                if isinstance(atom, Below) and atom.degree == 1 and atom.variables == {axis}:
                    terms = dict(atom.terms)
                    ends[(terms[axis,] > 0) == holds].append(-ONE * terms.get((), 0) / terms[axis,])
            if not all(ends):
                raise ValueError(
                    f"A region with curved edges needs finite bounds on {name}. Give any that "
                    "hold the region, however wide."
                )
            self._box[axis] = max(ends[0]), min(ends[1]) - max(ends[0])

    def _in_box(self, logic: Logic, box: Frame) -> Logic:
        if any(unit <= 0 for _, unit in box):
            return False
        return transform(logic, {i: affine(i, unit, low) for i, (low, unit) in enumerate(box)})

    def _is_empty(self, logic: Logic) -> bool:
        return not trapezoids(self._in_box(logic, self._box), self._meter)

    def split(
        self, piece: Logic, logic: Logic, settings: Settings
    ) -> Iterator[tuple[Logic, Settings]]:
        if bit := next((a.node for a in atoms(logic) if isinstance(a, Switch)), None):
            for value in bit.values:
                yield from self.split(piece, assign(logic, bit, value), settings | {bit: value})
        elif not self._is_empty(part := all_of([piece, logic])):
            yield part, settings

    def simplifier(self, piece: Logic) -> Callable[[Logic], Logic]:
        @cache
        def decide(part: Logic) -> Logic:
            if any(isinstance(atom, Switch) for atom in atoms(part)):
                return part
            for value, rest in ((False, part), (True, negate(part))):
                if self._is_empty(all_of([piece, rest])):
                    return value
            return part

        return decide

    def identity(self, piece: Logic) -> Any:
        return piece

    def frame(self, pieces: Sequence[Logic], exact: bool) -> Frame:
        planes = (Plane(self._in_box(p, self._box), (1, 1), self._meter.budget) for p in pieces)
        corners = np.concatenate([plane.extent() for plane in planes])
        ends = zip(self._box, corners.min(0), corners.max(0), strict=True)
        return [
            (low + unit * rational(a + b) / 2, unit * rational(b - a + 1e-9) / 2)
            for (low, unit), a, b in ends
        ][: self._dims]

    def moments(
        self, pieces: Sequence[Logic], wanted: Sequence[set[Monomial]], frame: Frame, device: Any
    ) -> Iterator[dict[Monomial, Any]]:
        box = [*((middle - half, 2 * half) for middle, half in frame), (ZERO, ONE)][:2]
        for piece, monomials in zip(pieces, wanted, strict=True):
            plane = Plane(self._in_box(piece, box), (1, 1), self._meter.budget)
            x, y = (max(m.count(axis) for m in monomials) for axis in (0, 1))
            strips = plane.strips(max(map(len, monomials)))
            table = _centred_moments(strips, x, y, self._meter) * box[0][1] * box[1][1]
            yield {m: (float if device else fmpq)(table[m.count(0), m.count(1)]) for m in monomials}


def _centred_moments(strips: Array, x_degree: int, y_degree: int, meter: Meter) -> Any:
    """The integral of each (2x - 1)ⁱ(2y - 1)ʲ. In rationals, since these may cancel later."""
    table, rows = fmpq_mat(x_degree + 1, y_degree + 1), strips.T.tolist()
    for start in range(0, len(rows), _BATCH):
        meter.check()
        xs, ys = [], []
        for x, lower, height, weight in (map(rational, r) for r in rows[start : start + _BATCH]):
            low, high = 2 * lower - 1, 2 * (lower + height) - 1
            xs.append([weight * (2 * x - 1) ** i for i in range(x_degree + 1)])
            ys.append([(high**j - low**j) / (2 * j) for j in range(1, y_degree + 2)])
        table += fmpq_mat(xs).transpose() * fmpq_mat(ys)
    return table
