"""The exact course of a network along one feature.

Along a line the network is linear between knots. Each layer adds a knot wherever one of its units
changes sign between two neighbours, and every extreme is at a knot.
"""

import numpy as np

from ...native.lanes import load, multiply_add, store
from ...native.routines import kernel
from ...plan import Array
from .layers import LINE, Packed, add_bias, multiply, new_rows, rectify, routine

_END = -1


@kernel
def sweep(
    net: Packed,
    x: Array,
    low: Array,
    values: Array,
    places: Array,
    feature: int,
    high: float,
    most: int,
) -> None:
    """Follow each row's feature from `low` up to its value in `x`.

    `values[row]` receives the maximum. `places[row]` receives where that is, and then the top and
    the bottom of the deepest fall. A row that needs more than `most` knots is left alone, as are
    the rows after it.

    The knots are those of the line up to `high`, wherever on it a row stops. So the maximum never
    falls as the feature rises, even in the last bit.
    """
    columns, row, capacity = len(net.biases), 0, min(64, most)
    live, shares = np.empty(columns, np.int64), np.empty(columns)
    while True:
        knots = new_rows(capacity, net.biases)
        after = np.empty(capacity, np.int64)
        while row < len(x):
            stop = x[row, feature]
            for j in range(net.layers[0, 1]):
                knots[0, j] = knots[1, j] = x[row, j] if j < x.shape[1] else 0.0
            knots[0, feature], knots[1, feature] = low[row, 0], max(high, stop)
            if not _find_knots(net, knots, after, feature, stop, live, shares):
                break
            values[row] = _walk(knots, after, feature, net.layers[-1, 1], stop, places[row])
            row += 1
        if row == len(x) or capacity == most:
            return
        capacity = min(4 * capacity, most)


@routine
def _find_knots(
    net: Packed, knots: Array, after: Array, feature: int, stop: float, live: Array, shares: Array
) -> bool:
    """From the two ends, list the knots up to the first past `stop`. False if they do not fit.

    Knots stay in the order of their finding, and `after` links each to its right neighbour.
    """
    count, lines = 2, knots.shape[1] // LINE
    after[0], after[1] = 1, _END
    for layer in range(len(net.layers)):
        multiply(net.layers, layer, net.weights, knots, count, live)
        add_bias(net, layer, knots, count)
        left = 0
        while after[left] != _END:
            right, last = after[left], left
            for n in range(_crossings(net, layer, knots, left, right, shares)):
                if knots[last, feature] > stop:
                    break
                if count == len(knots):
                    return False
                for line in range(net.layers[layer, 2] // LINE):
                    a, b = load(knots, left * lines + line), load(knots, right * lines + line)
                    store(knots, count * lines + line, multiply_add(b - a, shares[n], a))
                knots[count, feature] = min(knots[count, feature], knots[right, feature])
                after[last], after[count] = count, right
                last, count = count, count + 1
            left = last if knots[last, feature] > stop else right
            if knots[left, feature] > stop:
                after[left] = _END
        rectify(net, layer, knots, count)
    return True


@routine
def _crossings(net: Packed, layer: int, knots: Array, left: int, right: int, shares: Array) -> int:
    """List how far from `left` to `right` the layer's units change sign, in order."""
    count = 0
    for column in range(net.layers[layer, 1], net.layers[layer, 2]):
        j = np.uint64(column)
        a, b = knots[left, j], knots[right, j]
        if min(a, b) < 0 < max(a, b) and net.leaks[j] != 1:
            share, n = a / (a - b), count
            while n and shares[n - 1] > share:
                shares[n] = shares[n - 1]
                n -= 1
            shares[n] = share
            count += 1
    return count


@routine
def _walk(
    knots: Array, after: Array, feature: int, output: int, stop: float, places: Array
) -> float:
    """The maximum up to `stop`, or infinity after an overflow."""
    knot, best, deepest = 0, knots[0, output], 0.0
    places[0] = places[1] = places[2] = knots[0, feature]
    while after[knot] != _END:
        start, first = knots[knot, feature], knots[knot, output]
        knot = after[knot]
        place, value = knots[knot, feature], knots[knot, output]
        if not np.isfinite(value - first):
            return np.inf
        if place > stop:
            between = first + (stop - start) / (place - start) * (value - first)
            place, value = stop, min(between, max(first, value))
        if value >= best:
            best, places[0] = value, place
        elif best - value > deepest:
            deepest, places[1], places[2] = best - value, places[0], place
    return best
