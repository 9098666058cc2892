"""An edge of a tree: the linear map from a child's piecewise polynomial to its parent's message.

The message at x is the child's integral over the values that go with x. Each side has `cuts`, at
which its pieces meet. They are exact, and chosen so that no message has a kink within a piece.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..budget import Meter
from ..native.bernstein import restriction
from ..plan import Array
from ..regions.curves import Line
from ..regions.polynomials import Rational, distinct
from ..regions.sweep import Trapezoid
from .factors import beside, gauss

_THIN = 1e-4  # a band narrower than this share of a piece is integrated across, not by difference
_SAME = (0.0, 1.0, 1.0, 0.0)

Side = tuple[float, ...] | None  # t and 1 - t in the child's piece, at each end of the parent's


class _Term(NamedTuple):
    """The integral over part of one of the child's pieces."""

    target: int
    source: int
    lower: Side
    upper: Side
    heights: tuple[float, ...] = ()


class Edge:
    """The trapezoids of a pair, with the parent as x.

    Args:
        needed: The cuts that the child's own factor and messages need.
    """

    def __init__(self, pieces: Sequence[Trapezoid], needed: list[Rational], meter: Meter) -> None:
        self._pieces = pieces
        levels = (side.offset for piece in pieces for side in _sides(piece) if not side.slope)
        self.cuts = distinct([*needed, *levels])
        meter.check(100 * len(self.cuts))
        self.ends = np.array([*map(float, self.cuts)])
        self.widths = np.array([float(b - a) for a, b in pairwise(self.cuts)])
        self._matrices: dict[int, Array] = {}

    def kinks(self) -> Iterator[Rational]:
        """The cuts that the parent needs."""
        for piece in self._pieces:
            yield from piece[:2]
            for side in _sides(piece):
                low, high = sorted(map(side.at, piece[:2]))
                within = self.cuts[bisect_right(self.cuts, low) : bisect_left(self.cuts, high)]
                yield from ((y - side.offset) / side.slope for y in within)

    def join(self, cuts: list[Rational], meter: Meter) -> None:
        """Sort the message's terms, given the parent's cuts."""
        meter.check(len(cuts) * len(self.cuts) // 8)
        self._whole = np.zeros((len(cuts) - 1, len(self.widths)))
        terms: list[_Term] = []
        for piece in self._pieces:
            lower, upper = _sides(piece)
            for target in range(bisect_left(cuts, piece.start), bisect_left(cuts, piece.stop)):
                lows, highs = (
                    [*map(side.at, cuts[target : target + 2])] for side in (lower, upper)
                )
                first = bisect_right(self.cuts, min(lows)) - 1
                last = bisect_left(self.cuts, max(highs)) - 1
                self._whole[target, first + bool(lower.slope) : last + (not upper.slope)] = 1
                below = self._side(first, lows) if lower.slope else None
                above = self._side(last, highs) if upper.slope else None
                if below and above and first == last:
                    width = self.cuts[first + 1] - self.cuts[first]
                    heights = tuple(
                        float((b - a) / width) for a, b in zip(lows, highs, strict=True)
                    )
                    terms.append(_Term(target, first, below, above, heights))
                else:
                    terms += [_Term(target, first, below, None)] * bool(below)
                    terms += [_Term(target, last, None, above)] * bool(above)
        kinds = (_SAME, None), (None, _SAME)
        self._tails, self._heads = (_places([t for t in terms if t[2:4] == kind]) for kind in kinds)
        self.terms = [term for term in terms if term[2:4] not in kinds]
        self._others = _places(self.terms)

    def _side(self, source: int, values: Sequence[Rational]) -> Side:
        low, high = self.cuts[source : source + 2]
        return tuple(float(part / (high - low)) for y in values for part in (y - low, high - y))

    def send(self, shares: Tensor) -> Tensor:
        """The message's Bernstein coefficients, from the integrals of the child's basis functions.

        Args:
            shares: `[degree + 1, pieces, lanes]`.
        """
        size, totals = len(shares), shares.sum(0)
        message = (beside(self._whole, shares) @ totals).expand(size + 1, -1, -1).contiguous()
        for (targets, sources), heads in ((self._heads, True), (self._tails, False)):
            if len(targets):
                own = shares.index_select(1, beside(sources, shares))
                sums = own.cumsum(0) if heads else own.flip(0).cumsum(0).flip(0)
                message[heads : size + heads].index_add_(1, beside(targets, shares), sums)
        if self.terms:
            if size not in self._matrices:
                self._matrices[size] = np.stack([_matrix(term, size) for term in self.terms])
            targets, sources = (beside(x, shares) for x in self._others)
            parts = torch.bmm(beside(self._matrices[size], shares), shares.transpose(0, 1)[sources])
            message.index_add_(1, targets, parts.transpose(0, 1))
        return message

    def bands(self) -> Array:
        """For each trapezoid, its two ends in x, and there its lower side and its height."""
        rows = (
            [(x, lower.at(x), upper.at(x) - lower.at(x)) for x in (start, stop)]
            for start, stop, lower, upper in self._pieces
        )
        return np.array([[[*map(float, end)] for end in row] for row in rows]).reshape(-1, 2, 3)


def _sides(piece: Trapezoid) -> tuple[Line, Line]:
    assert isinstance(piece.lower, Line) and isinstance(piece.upper, Line)
    return piece.lower, piece.upper


def _places(terms: Sequence[_Term]) -> Array:
    return np.array([[term.target for term in terms], [term.source for term in terms]], np.int64)


def _matrix(term: _Term, size: int) -> Array:
    """From the shares of `size` basis functions to the term's `size + 1` coefficients."""
    if term.lower and term.heights and max(term.heights) < _THIN:
        steps = np.outer(term.heights, (1, -1)).ravel()
        parts = (w * restriction(size - 1, *(term.lower + t * steps)) for t, w in gauss(4).T)
        mean, counts = sum(parts), np.arange(1, size + 1)[:, None]
        matrix = np.zeros((size + 1, size))
        matrix[:-1] += term.heights[0] * counts[::-1] * mean
        matrix[1:] += term.heights[1] * counts * mean
        return matrix
    rows = [restriction(size, *side) for side in (term.lower, term.upper) if side]
    heads = [x[:, :0:-1].cumsum(1)[:, ::-1] for x in rows]
    tails = [x[:, :-1].cumsum(1) for x in rows]
    if len(rows) == 1:
        return tails[0] if term.lower else heads[0]
    # Of two ways to take the difference, the one between smaller numbers.
    return np.where(heads[1] < tails[0], heads[1] - heads[0], tails[0] - tails[1])
