"""Polynomials on [0, 1] by their Bernstein coefficients, between which their values lie."""

import numpy as np

from ..plan import Array
from .routines import jit, kernel

_HALVINGS = 54


@jit
def cell_of(x: float, cells: int) -> int:
    """Which of some equal cells of [0, 1] a point is in, or nearest to."""
    return min(max(int(x * cells), 0), cells - 1)


@jit
def evaluate(coefficients: Array, t: float) -> float:
    degree = len(coefficients) - 1
    total, weight = coefficients[0], 1.0
    for k in range(1, degree + 1):
        weight *= t * (degree - k + 1) / k
        total = total * (1 - t) + weight * coefficients[k]
    return total


@jit
def restrict(coefficients: Array, start: float, stop: float) -> None:
    """Change the coefficients to those of the part from `start` up to `stop`."""
    degree = len(coefficients) - 1
    if stop < 1:
        for level in range(degree):
            for k in range(degree, level, -1):
                coefficients[k] = (1 - stop) * coefficients[k - 1] + stop * coefficients[k]
    if start > 0:
        share = start / stop
        for level in range(degree, 0, -1):
            for k in range(level):
                coefficients[k] = (1 - share) * coefficients[k] + share * coefficients[k + 1]


@jit
def solve(coefficients: Array, value: float) -> float:
    """Where a polynomial passes a value between those at its ends."""
    first, last = coefficients[0], coefficients[-1]
    if len(coefficients) == 2:
        return (value - first) / (last - first)
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if (evaluate(coefficients, middle) < value) == (first < last):
            low = middle
        else:
            high = middle
    return (low + high) / 2


@jit
def add_roots(found: Array, count: int, coefficients: Array) -> int:
    """Append the places where the sign changes, going from left to right, and count them all."""
    part, start, length = coefficients.copy(), 0.0, 1.0
    while start < 1 and count < len(found):
        stop = min(start + length, 1.0)
        for k in range(len(part)):
            part[k] = coefficients[k]
        restrict(part, start, stop)
        changes = 0
        for k in range(1, len(part)):
            changes += (part[k - 1] > 0) != (part[k] > 0)
        if changes > 1 and length > 1e-9:
            length /= 2
            continue
        if changes % 2:
            found[count] = start + (stop - start) * solve(part, 0.0)
            count += 1
        start, length = stop, 2 * length
    return count


@kernel
def restriction(degree: int, start: float, before: float, stop: float, after: float) -> Array:
    """The matrix that restricts coefficients to a range, which may run backwards.

    Args:
        before, after: One less `start`, and one less `stop`, with all of their digits.
    """
    laws = np.zeros((2, degree + 1, degree + 1))  # of binomial counts
    for law, chance, rest in ((laws[0], start, before), (laws[1], stop, after)):
        law[0, 0] = 1.0
        for n in range(degree):
            for k in range(n + 1):
                law[n + 1, k] += rest * law[n, k]
                law[n + 1, k + 1] = chance * law[n, k]
    matrix = np.zeros((degree + 1, degree + 1))
    for row in range(degree + 1):
        for i in range(degree - row + 1):
            out, weight, law = matrix[row, i:], laws[0, degree - row, i], laws[1, row]
            for k in range(row + 1):
                out[k] += weight * law[k]
    return matrix


@kernel
def heights_along(controls: Array, xs: Array) -> Array:
    """A rational curve's y at each x. `controls` has x·w, y·w and w, and x rises."""
    heights = np.empty(len(xs))
    for i, x in enumerate(xs):
        excess = controls[0] - x * controls[2]
        t = 0.0 if excess[0] >= 0 else 1.0 if excess[-1] <= 0 else solve(excess, 0.0)
        heights[i] = evaluate(controls[1], t) / evaluate(controls[2], t)
    return heights
