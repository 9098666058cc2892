"""A lower bound on the output's derivative along one feature, within a cell.

A unit multiplies the derivative of its weighted sum by 1 or by its leak, and by either if it is
unsettled. Intervals carried forwards are exact in a linear cell, and for weights of one sign.
Chords carried backwards keep the cancellations that intervals lose.
"""

import numpy as np

from ...native.lanes import fill, load, multiply_add, store
from ...plan import Array
from .cell import Cell
from .layers import LINE, ROUNDING, Packed, multiply, routine

# The rows of the scratch space: half the range of each unit's derivative, the size of its terms,
# its middle, the range before the unit rectifies, the unit's weight in the bound, and partial sums.
_HALF, _SIZE, _MIDDLE, _LOW, _HIGH, _WEIGHT, _SUMS, SCRATCH_ROWS = range(8)


@routine
def least_slope(net: Packed, cell: Cell, feature: int, count: int, scratch: Array) -> float:
    """The bound. If it is negative, the `count` unsettled units take their share of the blame."""
    least = _forwards(net, cell, feature, scratch)
    if least < 0 and count:
        least = max(least, _backwards(net, cell, feature, scratch))
    if least < 0:
        for n in range(count):
            j = cell.unsettled[n]
            cell.blame[n] += abs(scratch[_WEIGHT, j]) * max(scratch[_HIGH, j], -scratch[_LOW, j])
    return least


@routine
def _factors(net: Packed, cell: Cell, j: int | np.uint64) -> tuple[float, float]:
    sign, leak = cell.signs[j], net.leaks[j]
    return 1.0 if sign > 0 else leak, leak if sign < 0 else 1.0


@routine
def _forwards(net: Packed, cell: Cell, feature: int, scratch: Array) -> float:
    for i in range(net.layers[0, 1]):
        scratch[_HALF, i] = scratch[_SIZE, i] = scratch[_MIDDLE, i] = 0.0
    scratch[_SIZE, feature] = scratch[_MIDDLE, feature] = 1.0
    for layer in range(len(net.layers)):
        multiply(net.layers, layer, net.sizes, scratch, 2, cell.live)
        multiply(net.layers, layer, net.weights, scratch[_MIDDLE:], 1, cell.live)
        for column in range(net.layers[layer, 1], net.layers[layer, 2]):
            j = np.uint64(column)
            middle, half = scratch[_MIDDLE, j], scratch[_HALF, j]
            slack = ROUNDING * scratch[_SIZE, j]
            scratch[_LOW, j] = low = 0.0 if abs(middle - half) < slack else middle - half
            scratch[_HIGH, j] = high = 0.0 if abs(middle + half) < slack else middle + half
            a, b = _factors(net, cell, j)
            least = min(a * low, a * high, b * low, b * high)
            most = max(a * low, a * high, b * low, b * high)
            scratch[_MIDDLE, j], scratch[_HALF, j] = (most + least) / 2, (most - least) / 2
            scratch[_SIZE, j] = max(most, -least)
    return scratch[_LOW, net.layers[-1, 1]]


@routine
def _backwards(net: Packed, cell: Cell, feature: int, scratch: Array) -> float:
    lines, constant = scratch.shape[1] // LINE, 0.0
    for line in range(lines):
        store(scratch, _WEIGHT * lines + line, 0.0)
    scratch[_WEIGHT, net.layers[-1, 1]] = 1.0
    chords = scratch[_MIDDLE]  # the middles have served
    for layer in range(len(net.layers) - 1, -1, -1):
        source, start, end = net.layers[layer, 0], net.layers[layer, 1], net.layers[layer, 2]
        for j in range(start, end):
            a, b = _factors(net, cell, j)
            weight, low, high = scratch[_WEIGHT, j], scratch[_LOW, j], scratch[_HIGH, j]
            left = min(weight * a * low, weight * b * low)
            right = min(weight * a * high, weight * b * high)
            if a == b or not low < 0 < high:
                chords[j] = weight * (a if weight * (a - b) * (low + high) < 0 else b)
            else:
                chords[j] = (right - left) / (high - low)
                constant += left - chords[j] * low
        for j in range(source, start):
            if scratch[_SIZE, j] == 0:
                continue  # its derivative is zero
            total, at = fill(scratch, 0.0), net.layers[layer, 3] + 2 * (j - source)
            for line in range(start // LINE, end // LINE, 2):
                total = multiply_add(load(net.weights, at), load(chords, line), total)
                total = multiply_add(load(net.weights, at + 1), load(chords, line + 1), total)
                at += 2 * (start - source)
            store(scratch, _SUMS * lines, total)
            for lane in range(LINE):
                scratch[_WEIGHT, j] += scratch[_SUMS, lane]
    return constant + scratch[_WEIGHT, feature]
