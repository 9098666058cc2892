"""Bounds on a network's values within a cell: a box of inputs, less some half-spaces.

Each unit is a linear form in variables that lie in [-1, 1]: one for each free input, and one for
each unsettled unit before it. A unit is unsettled if it may take both signs in the cell. It then
lies between two parallel lines, and its variable says where.
"""

from typing import NamedTuple

import numpy as np

from ...native.lanes import fill, larger, load, store
from ...native.routines import jit
from ...plan import Array
from .layers import LINE, ROUNDING, Packed, add_bias, evaluate, multiply, new_rows, routine
from .simplex import Polytope, highest


class Cell(NamedTuple):
    free: Array  # [d]: the inputs that vary, monotone features first
    box: Array  # [2, d]
    signs: Array  # [columns]: 0 if unsettled, else the sign times one more than the cuts it needed
    forms: Array  # [1 + d + units, columns]: the constant, then each variable's coefficient
    radii: Array  # [4, columns]: see below
    unsettled: Array  # [units]: their columns
    sums: Array  # [units, 1 + d]: their weighted sums, in the free inputs alone
    points: Array  # [4, columns]: rows to evaluate
    blame: Array  # [units]: how much each unsettled unit loosens the last bound
    live: Array  # [columns]: scratch


# The rows of `Cell.radii`: how far the inputs and the unsettled units move each weighted sum, the
# rounding error in it, and the slope of the lines that bound the unit.
FROM_INPUTS, FROM_UNITS, SLACK, SCALE = range(4)


@jit
def new_cell(net: Packed, free: Array) -> Cell:
    d, columns = len(free), len(net.biases)
    return Cell(
        free,
        np.empty((2, d)),
        np.empty(columns, np.int64),
        new_rows(1 + d + columns, net.biases),
        new_rows(4, net.biases),
        np.empty(columns, np.int64),
        np.empty((columns, 1 + d)),
        new_rows(4, net.biases),
        np.empty(columns),
        np.empty(columns, np.int64),
    )


@routine
def enter(net: Packed, cell: Cell, x: Array) -> None:
    """Hold the inputs that are not free at `x`, and measure rounding errors across the box."""
    free, box, points = cell.free, cell.box, cell.points
    for j in range(net.layers[0, 1]):
        for row in range(1 + len(free)):
            cell.forms[row, j] = 0.0
        for row in range(4):
            cell.forms[0, j] = points[row, j] = x[j] if j < len(x) else 0.0
    for i in range(len(free)):
        points[0, free[i]], points[1, free[i]] = box[0, i], box[1, i]
        points[2, free[i]] = box[0, i] / 2 + box[1, i] / 2
    evaluate(net, points, 3, cell.live)
    sizes = cell.radii  # its first row is free until `relax`
    for j in range(len(net.biases)):
        sizes[0, j] = max(abs(points[0, j]), abs(points[1, j]), abs(points[2, j]))
    for layer in range(len(net.layers) - 1, -1, -1):
        multiply(net.layers, layer, net.sizes, sizes, 1, cell.live)
    for j in range(len(net.biases)):
        sizes[SLACK, j] = ROUNDING * (sizes[0, j] + abs(net.biases[j]))


@routine
def relax(net: Packed, cell: Cell, polytope: Polytope, cuts: int) -> int:
    """Find every unit's form, settle the signs that can be, and count the units that are left."""
    forms, radii, signs = cell.forms, cell.radii, cell.signs
    d, lines, count = len(cell.free), forms.shape[1] // LINE, 0
    for i in range(d):
        low, high = cell.box[0, i] / 2, cell.box[1, i] / 2
        forms[0, cell.free[i]], forms[1 + i, cell.free[i]] = high + low, high - low
    for layer in range(len(net.layers)):
        start, end, rows = net.layers[layer, 1], net.layers[layer, 2], 1 + d + count
        multiply(net.layers, layer, net.weights, forms, rows, cell.live)
        add_bias(net, layer, forms, 1)
        for line in range(start // LINE, end // LINE):
            store(radii, FROM_INPUTS * lines + line, _radius(forms, line, 1, 1 + d))
            store(radii, FROM_UNITS * lines + line, _radius(forms, line, 1 + d, rows))
        for j in range(start, end):
            leak, shift, low, high = net.leaks[j], 0.0, 0.0, 0.0
            if signs[j] == 0:
                radius, spread = radii[FROM_INPUTS, j], radii[FROM_UNITS, j]
                low, high = forms[0, j] - radius - spread, forms[0, j] + radius + spread
                slack = radii[SLACK, j] + ROUNDING * radius
                if low < -slack and high > slack and leak != 1:
                    form = cell.sums[count]
                    for row in range(1 + d):
                        form[row] = forms[row, j]
                    if cuts:
                        high = highest(polytope, cuts, form, 1.0) + spread
                    if cuts and high > slack:
                        low = -highest(polytope, cuts, form, -1.0) - spread
                if low >= -slack or high <= slack or leak == 1:
                    signs[j] = 1 + cuts if high > -low else -1 - cuts
            if signs[j] == 0:
                share = high / (high - low)
                scale, shift = leak + (1 - leak) * share, (leak - 1) * share * low / 2
                for line in range(end // LINE):
                    store(forms, (1 + d + count) * lines + line, 0.0)
                forms[1 + d + count, j], cell.unsettled[count] = shift, j
                count += 1
            else:
                scale = 1.0 if signs[j] > 0 else leak
            forms[0, j], radii[SCALE, j] = scale * forms[0, j] + shift, scale
        for row in range(1, rows):
            for line in range(start // LINE, end // LINE):
                at = row * lines + line
                store(forms, at, load(forms, at) * load(radii, SCALE * lines + line))
    return count


@routine
def _radius(forms: Array, line: int, first: int, last: int):  # type: ignore[no-untyped-def]
    total = fill(forms, 0.0)
    for row in range(first, last):
        coefficient = load(forms, row * (forms.shape[1] // LINE) + line)
        total += larger(coefficient, 0.0 - coefficient)
    return total
