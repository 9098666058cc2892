"""A plane region as ruled patches, in floats.

A patch is the points (X(s), L(s) + t·H(s)) for s and t from 0 to 1. It is four rows of Bernstein
coefficients: X, L, H and X's derivative. A sliver's size is in the last two, and loses no digits.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from ..budget import Meter
from ..native.bernstein import add_roots, cell_of, evaluate, restrict, solve
from ..native.routines import jit, kernel
from ..plan import Array
from ..regions.sweep import Trapezoid
from .factors import binomials

X, LOWER, HEIGHT, SPEED = range(4)

_DEGREE = 14  # of the fit to a curved side
_NODES = (chebpts1(_DEGREE + 1) + 1) / 2
_POWERS = np.arange(_DEGREE + 1)
_BASIS = binomials(_DEGREE) * _NODES[:, None] ** _POWERS * (1 - _NODES[:, None]) ** _POWERS[::-1]
_LAST_TERMS = np.linalg.inv(chebvander(2 * _NODES - 1, _DEGREE))[-2:]
_TOLERANCE = 1e-13  # of a fit, as a share of the trapezoid's area
_NOISE = 4e-15


def patches_of(trapezoids: Sequence[Trapezoid], meter: Meter) -> Array:
    """`[patches, 4, degree + 1]`. The degree is one unless a side is curved."""
    straight = np.array([_corners(piece) for piece in trapezoids if piece.straight])
    straight = straight.reshape(-1, 4, 2)
    curved = [patch for piece in trapezoids if not piece.straight for patch in _fits(piece, meter)]
    if not curved:
        return straight
    raised = straight[..., :1] * (_POWERS[::-1] / _DEGREE) + straight[..., 1:] * (_POWERS / _DEGREE)
    return np.concatenate([raised, np.array(curved)])


def _corners(piece: Trapezoid) -> list[float]:
    start, stop, lower, upper = piece
    left, right, width = lower.at(start), lower.at(stop), stop - start
    heights = upper.at(start) - left, upper.at(stop) - right
    return [*map(float, (start, stop, left, right, *heights, width, width))]


def _fits(piece: Trapezoid, meter: Meter) -> Iterator[Array]:
    """With x easing in and out, a side that ends upright is smooth too."""
    width, pending, allowed = float(piece.stop - piece.start), [(0.0, 1.0)], None
    while pending:
        meter.check()
        a, b = pending.pop()
        s = a + (b - a) * _NODES
        offsets, speed = width * s * s * (3 - 2 * s), 6 * width * (b - a) * s * (1 - s)
        end = piece.start
        if a >= 0.5:  # measured from the nearer end, to keep the digits there
            end, offsets = piece.stop, -width * (1 - s) ** 2 * (1 + 2 * s)
        lower, upper = (side.along(end, offsets) for side in piece[2:])
        values = np.stack([float(end) + offsets, lower, (upper - lower).clip(0), speed], 1)
        allowed = allowed or _TOLERANCE * float(values[:, HEIGHT] @ speed) / len(s)
        error = np.abs(_LAST_TERMS @ values[:, LOWER:SPEED]).max()
        if error > _NOISE and error * speed.max() > allowed and b - a > 2**-30:
            pending += [((a + b) / 2, b), (a, (a + b) / 2)]
        else:
            yield np.linalg.solve(_BASIS, values).T


@kernel
def add_moments(table: Array, patches: Array, along: Array, across: Array) -> None:
    """Add each product of two basis functions' integral to `[x's basis, cell, y's basis, cell]`.

    Args:
        along, across: Gauss's nodes and weights on [0, 1], for s and for t.
    """
    x_size, columns, y_size, rows = table.shape
    x_basis, y_basis, y_part = np.empty(x_size), np.empty(y_size), np.empty(y_size)
    cuts, upper = np.empty(columns + 2 * rows + 8), np.empty(patches.shape[2])
    whole, sums = np.zeros(y_size), np.empty(x_size)
    for node in range(across.shape[1]):
        _add_basis(whole, y_basis, across[0, node], across[1, node] / rows)
    for patch in patches:
        for k in range(len(upper)):
            upper[k] = patch[LOWER, k] + patch[HEIGHT, k]
        cuts[0], cuts[1] = 0.0, 1.0
        count = _add_crossings(cuts, 2, patch[X], columns)
        count = _add_crossings(cuts, count, patch[LOWER], rows)
        count = _add_crossings(cuts, count, upper, rows)
        _sort(cuts, count)
        for i in range(count - 1):
            start, length = cuts[i], cuts[i + 1] - cuts[i]
            column = cell_of(evaluate(patch[X], start + length / 2), columns)
            first = cell_of(evaluate(patch[LOWER], start + length / 2), rows)
            last = max(cell_of(evaluate(upper, start + length / 2), rows), first)
            sums[:] = 0.0
            for node in range(along.shape[1]):
                s = start + length * along[0, node]
                weight = length * along[1, node] * max(evaluate(patch[SPEED], s), 0.0)
                _basis(x_basis, evaluate(patch[X], s) * columns - column, weight)
                low = evaluate(patch[LOWER], s) * rows - first
                height = max(evaluate(patch[HEIGHT], s) * rows, 0.0)
                own = height if first == last else min(max(1 - low, 0.0), height)
                for row, begin, size in (
                    (first, low, own),
                    (last, 0.0, height - own - (last - first - 1)),
                ):
                    if size > 0:
                        y_part[:] = 0.0
                        for n in range(across.shape[1]):
                            t = begin + size * across[0, n]
                            _add_basis(y_part, y_basis, t, size * across[1, n] / rows)
                        _add_outer(table, column, row, x_basis, y_part)
                    if first == last:
                        break
                for k in range(x_size):
                    sums[k] += x_basis[k]
            for row in range(first + 1, last):
                _add_outer(table, column, row, sums, whole)


@jit
def _basis(out: Array, t: float, scale: float) -> None:
    t = min(max(t, 0.0), 1.0)
    for k in range(len(out)):
        out[k], scale = scale, scale * t
    scale = 1.0
    for k in range(len(out) - 1, -1, -1):
        out[k], scale = out[k] * scale, scale * (1 - t)


@jit
def _add_basis(total: Array, scratch: Array, t: float, scale: float) -> None:
    _basis(scratch, t, scale)
    for k in range(len(total)):
        total[k] += scratch[k]


@jit
def _add_outer(table: Array, column: int, row: int, x: Array, y: Array) -> None:
    for i in range(len(x)):
        for j in range(len(y)):
            table[i, column, j, row] += x[i] * y[j]


@jit
def _add_crossings(cuts: Array, count: int, side: Array, cells: int) -> int:
    """Where a side that only rises or only falls passes from cell to cell."""
    low, high = min(side[0], side[-1]), max(side[0], side[-1])
    for line in range(cell_of(low, cells) + 1, cell_of(high, cells) + 1):
        cuts[count] = min(max(solve(side, line / cells), 0.0), 1.0)
        count += 1
    return count


@jit
def _sort(values: Array, count: int) -> None:
    """By insertion: the lists are short, and numba's own sort is slow to compile."""
    for i in range(1, count):
        while i and values[i - 1] > values[i]:
            values[i - 1], values[i] = values[i], values[i - 1]
            i -= 1


@kernel
def clipped(patches: Array, a: float, b: float, c: float) -> Array:
    """The parts of some patches where ax + by + c ≤ 0."""
    size = patches.shape[2]
    kept, count = np.empty((len(patches) + 8, 4, size)), 0
    below, above, cuts = np.empty(size), np.empty(size), np.empty(4 * size + 2)
    for patch in patches:
        _excess(patch, a, b, c, below, above)
        cuts[0], cuts[1] = 0.0, 1.0
        found = add_roots(cuts, add_roots(cuts, 2, below), above)
        _sort(cuts, found)
        for i in range(found - 1):
            if cuts[i + 1] - cuts[i] < 1e-14:
                continue
            if count == len(kept):
                kept = np.concatenate((kept, kept))
            part = kept[count]
            for row in range(4):
                for k in range(size):
                    part[row, k] = patch[row, k] * (cuts[i + 1] - cuts[i] if row == SPEED else 1.0)
                restrict(part[row], cuts[i], cuts[i + 1])
            _excess(part, a, b, c, below, above)
            floor_in, ceiling_in = evaluate(below, 0.5) <= 0, evaluate(above, 0.5) <= 0
            count += floor_in or ceiling_in
            if floor_in != ceiling_in:
                for k in range(size):
                    height = -(below[k] if floor_in else above[k]) / abs(b)
                    part[LOWER, k] += 0.0 if floor_in else part[HEIGHT, k] - height
                    part[HEIGHT, k] = height
    return kept[:count]


@jit
def _excess(patch: Array, a: float, b: float, c: float, below: Array, above: Array) -> None:
    for k in range(len(below)):
        below[k] = a * patch[X, k] + b * patch[LOWER, k] + c
        above[k] = below[k] + b * patch[HEIGHT, k]
