"""Small linear programs over the cube [-1, 1]^d, by the dual simplex method.

A linear form is a constant followed by d coefficients. A cut is a form that may not be negative.
"""

from typing import NamedTuple

import numpy as np

from ...native.routines import jit
from ...plan import Array
from .layers import routine

_FEASIBLE = 1e-14
_PIVOT = 1e-11


class Polytope(NamedTuple):
    """Cuts of the cube, with room for a tableau. Variable `v < d` is a coordinate, and `d + i` the
    value of cut i.
    """

    cuts: Array  # [most, 1 + d]
    vertex: Array  # [d + most]: every variable at the last optimum
    table: Array  # [most + 1, d]: the basic variables, then the objective, in terms of the others
    basic: Array  # [most]
    fixed: Array  # [d]: the variables that sit at a limit
    rest: Array  # [d]


@jit
def new_polytope(d: int, most: int) -> Polytope:
    cuts, vertex, table = np.empty((most, 1 + d)), np.empty(d + most), np.empty((most + 1, d))
    return Polytope(
        cuts, vertex, table, np.empty(most, np.int64), np.empty(d, np.int64), np.empty(d)
    )


@routine
def highest(polytope: Polytope, count: int, form: Array, sign: float) -> float:
    """An upper bound on `sign * form` within the first `count` cuts. `vertex` attains it.

    The bound is recomputed from the multipliers, so it holds even if pivoting goes astray.
    """
    cuts, vertex, table, basic, fixed, rest = polytope
    d = len(fixed)
    for j in range(d):
        table[count, j] = rest[j] = sign * form[1 + j]
        fixed[j], vertex[j] = j, 1.0 if rest[j] >= 0 else -1.0
    for i in range(count):
        value = cuts[i, 0]
        for j in range(d):
            table[i, j] = cuts[i, 1 + j]
            value += cuts[i, 1 + j] * vertex[j]
        basic[i], vertex[d + i] = d + i, value
    for _ in range(20 * (count + d)):
        if not _pivot(table, count, vertex, basic, fixed):
            break

    bound = sign * form[0]
    for j in range(d):
        if fixed[j] >= d and table[count, j] < 0:
            i = fixed[j] - d
            bound -= table[count, j] * cuts[i, 0]
            for k in range(d):
                rest[k] -= table[count, j] * cuts[i, 1 + k]
    for j in range(d):
        bound += abs(rest[j])
    return bound


@routine
def _pivot(table: Array, count: int, vertex: Array, basic: Array, fixed: Array) -> bool:
    """Bring the variable that is furthest out of range to its limit. False if none can be."""
    d = len(fixed)
    row, worst = -1, _FEASIBLE
    for i in range(count):
        excess = abs(vertex[basic[i]]) - 1 if basic[i] < d else -vertex[basic[i]]
        if excess > worst:
            row, worst = i, excess
    if row < 0:
        return False
    leaving = basic[row]
    limit = np.sign(vertex[leaving]) if leaving < d else 0.0
    change = limit - vertex[leaving]

    column, cheapest = -1, np.inf
    for j in range(d):
        inward = -vertex[fixed[j]] if fixed[j] < d else 1.0
        rate = table[row, j] * inward * np.sign(change)
        price = -table[count, j] * inward / rate
        if rate > _PIVOT and price < cheapest:
            column, cheapest = j, price
    if column < 0:
        return False

    inverse = 1 / table[row, column]
    step = change * inverse
    for i in range(count):
        vertex[basic[i]] += table[i, column] * step
    vertex[fixed[column]] += step
    vertex[leaving] = limit
    basic[row], fixed[column] = fixed[column], leaving
    for j in range(d):
        table[row, j] *= -inverse
    table[row, column] = inverse
    for i in range(count + 1):
        if i != row:
            factor, table[i, column] = table[i, column], 0.0
            for j in range(d):
                table[i, j] += factor * table[row, j]
    return True
