"""Curves in the plane as graphs over x. Lines are exact, and the others are right to rounding.

A curved graph only rises or only falls.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq_mpoly_ctx, fmpq_poly
from numpy.polynomial.polynomial import polyval

from ..native.bernstein import heights_along
from ..plan import Array
from .polynomials import ONE, ZERO, Rational, distinct, rational

Implicit = Any  # FLINT's polynomial in x, y and t, which is zero on a curve
Span = tuple[Any, Any, Any]  # FLINT's polynomials in t from 0 to 1, for the point (x / w, y / w)

_SPACE = fmpq_mpoly_ctx.get(("x", "y", "t"), "lex")
X, Y, _T = _SPACE.gens()


class Line:
    def __init__(self, slope: Rational, offset: Rational) -> None:
        self.slope, self.offset = slope, offset

    @property
    def implicit(self) -> Implicit:
        return Y - self.slope * X - self.offset

    def at(self, x: Rational) -> Rational:
        return self.slope * x + self.offset

    def along(self, x: Rational, offsets: Array) -> Array:
        """The heights at some small distances from x."""
        return float(self.at(x)) + float(self.slope) * offsets


class Bent:
    """A curve that is not a line."""

    implicit: Implicit

    def along(self, x: Rational, offsets: Array) -> Array:
        raise NotImplementedError

    def at(self, x: Rational) -> Rational:
        return rational(float(self.along(x, np.zeros(1))[0]))


Curve = Line | Bent


class Arc(NamedTuple):
    curve: Curve
    start: Rational
    stop: Rational


class Branch(Bent):
    """The lower or the upper root in y of a quadratic, or its only one."""

    def __init__(self, implicit: Implicit, sign: int) -> None:
        self.implicit, self._sign = implicit, sign
        c, b, *a = _in_powers_of_y(implicit)
        self._parts = (-b / a[0][0] / 2, (b * b / 4 - a[0] * c) / a[0][0] ** 2) if a else (-c, b)

    def reaches(self, x: Rational) -> bool:
        """Whether the root is real. Where it is not, `along` gives only its real part."""
        return bool(not self._sign or self._parts[1](x) > 0)

    def along(self, x: Rational, offsets: Array) -> Array:
        shift = fmpq_poly([x, 1])  # exactly, or a small circle far out would lose its digits
        first, second = (polyval(offsets, _floats(part(shift))) for part in self._parts)
        return first + self._sign * np.sqrt(second.clip(0)) if self._sign else first / second


class Stretch(Bent):
    """A rational Bézier curve along which x rises."""

    def __init__(self, span: Span, whole: "_Implicitised") -> None:
        self._whole, degree = whole, max(part.degree() for part in span)
        self.controls = np.array([_bernstein(part, degree) for part in span])

    @property
    def implicit(self) -> Implicit:
        return self._whole.implicit

    def along(self, x: Rational, offsets: Array) -> Array:
        return heights_along(self.controls, float(x) + offsets)


class _Implicitised:
    def __init__(self, span: Span) -> None:
        self._span = span

    @cached_property
    def implicit(self) -> Implicit:
        common = self._span[0].gcd(self._span[1]).gcd(self._span[2])
        x, y, w = (
            _SPACE.from_dict({(0, 0, k): c for k, c in enumerate((part // common).coeffs())})
            for part in self._span
        )
        return (x - X * w).resultant(y - Y * w, "t").factor()[1][0][0]


def segment(start: Sequence[Rational], stop: Sequence[Rational]) -> Iterator[Arc]:
    """The arc between two points, unless it is upright."""
    (x0, y0), (x1, y1) = start, stop
    if x0 != x1:
        slope = (y1 - y0) / (x1 - x0)
        yield Arc(Line(slope, y0 - slope * x0), *((x0, x1) if x0 < x1 else (x1, x0)))


def stretches(span: Span) -> Iterator[Arc]:
    """A span, cut wherever it turns back in x or in y."""
    *point, w = span
    turns = (t for part in point for t in roots(part.derivative() * w - part * w.derivative()))
    whole = _Implicitised(span)
    for ends in pairwise(distinct([ZERO, ONE, *(t for t in turns if 0 < t < 1)])):
        (start, a), (stop, b) = sorted((point[0](t) / w(t), t) for t in ends)
        if start != stop:
            x, y, weight = (part(fmpq_poly([a, b - a])) for part in span)
            yield Arc(Stretch((x, y, weight), whole), start, stop)


def branches(factor: Implicit) -> list[Line | Branch]:
    """The graphs that make up an irreducible curve of degree one or two."""
    powers = _in_powers_of_y(factor)
    if len(powers) == 2 and factor.total_degree() == 1:
        return [Line(-powers[0][1] / powers[1][0], -powers[0][0] / powers[1][0])]
    return [Branch(factor, sign) for sign in ([], [0], [-1, 1])[len(powers) - 1]]


def turning_points(factor: Implicit) -> list[Rational]:
    """Each x where an irreducible curve is upright, level or endless, or crosses itself."""
    found = roots(_in_powers_of_y(factor)[-1])
    if factor.total_degree() > 1 and factor.degrees()[1]:
        found += [x for name in "xy" for x in _common_x(factor, factor.derivative(name))]
    return found


def crossings(a: Curve, b: Curve) -> list[Rational]:
    """Each x where two curves may change order."""
    if isinstance(a, Line) and isinstance(b, Line):
        return [(b.offset - a.offset) / (a.slope - b.slope)] if a.slope != b.slope else []
    if a.implicit == b.implicit:
        return turning_points(a.implicit)
    return _common_x(a.implicit, b.implicit)


def _common_x(a: Implicit, b: Implicit) -> list[Rational]:
    return roots(_in_powers_of_y(a.resultant(b, "y"))[0])


def roots(polynomial: Any) -> list[Rational]:
    """The real roots: exact for a line, and otherwise rounded."""
    if polynomial.degree() < 2:
        return [-polynomial[0] / polynomial[1]] if polynomial.degree() == 1 else []
    return [rational(float(z.real)) for z, _ in polynomial.complex_roots() if z.imag.is_zero()]


def _in_powers_of_y(implicit: Implicit) -> list[Any]:
    """The polynomial in x that goes with each power of y."""
    powers = [fmpq_poly() for _ in range(max(implicit.degrees()[1], 0) + 1)]
    for (i, j, _), coefficient in implicit.terms():
        powers[j][i] = coefficient
    return powers


def _floats(polynomial: Any) -> list[float]:
    return [float(c) for c in polynomial.coeffs()] or [0.0]


def _bernstein(polynomial: Any, degree: int) -> list[float]:
    row = [polynomial[k] / math.comb(degree, k) for k in range(degree + 1)]
    return [float(sum(math.comb(i, k) * row[k] for k in range(i + 1))) for i in range(degree + 1)]
