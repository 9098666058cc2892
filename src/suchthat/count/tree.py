"""The product tree of a block's tilted bits.

Node `i` has children `2i` and `2i + 1`, and the last half of the nodes are the bits. A layer holds
one line for each count in each node's window. The inside layer is the law of the count below the
node, and the outside layer is the weight of all the ways to complete that count.

A window leaves out the counts that cannot reach the interval, and those that are rarer than
exp(-60), which float64 could not add to a typical count's probability. So `n` bits cost
O(n log n), and every term is positive.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from ..native.lanes import load, multiply_add, store
from ..native.routines import allocate, jit
from ..plan import Array
from .tilting import WIDTH, Bits, anchor, radius

_RARITY = 60.0
_ALWAYS_WHOLE = 64  # a narrower window has nothing to trim


class Tree(NamedTuple):
    windows: Array  # for each node: its first count, its last, and the line that 0 would have
    inside: Array
    outside: Array
    spare: Array  # further layers of zeros


@jit
def grow(bits: Bits, spare_layers: int) -> Tree:
    """Compute the inside layer, and the root's outside, which undoes the tilt in the interval."""
    windows, lines = _lay_out(bits)
    memory = allocate((2 + spare_layers) * lines, bits.logits)  # one piece, which malloc reuses
    for line in range(len(memory)):
        store(memory, line, 0.0)
    tree = Tree(windows, memory[:lines], memory[lines : 2 * lines], memory[2 * lines :])
    for line in range(len(bits.tilted)):
        store(tree.inside, line, load(bits.tilted, line))
    multiply_upward(windows, tree.inside, tree.inside, tree.inside, False)
    first, last, base = windows[1, 0], windows[1, 1], windows[1, 2]
    for lane in range(WIDTH):
        slope, end = anchor(bits, lane)
        for count in range(max(first, bits.low[lane]), min(last, bits.high[lane]) + 1):
            tree.outside[base + count, lane] = math.exp(slope * (end - count))
    return tree


@jit
def _lay_out(bits: Bits) -> tuple[Array, int]:
    """Each node's window, and the number of lines in a layer. Bit `i` has `2i` and `2i + 1`."""
    size, low, high = len(bits.logits), len(bits.logits), 0
    for lane in range(WIDTH):
        if bits.low[lane] <= bits.high[lane]:
            low, high = min(low, bits.low[lane]), max(high, bits.high[lane])
    windows, below = np.empty((2 * size, 3), np.int64), np.ones(2 * size, np.int64)
    for bit in range(size):
        windows[size + bit, 0], windows[size + bit, 1], windows[size + bit, 2] = 0, 1, 2 * bit
    lines = 2 * size
    for node in range(size - 1, 0, -1):
        below[node] = below[2 * node] + below[2 * node + 1]
        first, last = max(0, low - size + below[node]), min(below[node], high)
        if last - first > _ALWAYS_WHOLE:
            least, most = _typical_counts(bits, node)
            first, last = max(first, least), min(last, most)
        windows[node, 0], windows[node, 1], windows[node, 2] = first, last, lines - first
        lines += max(last - first + 1, 0)
    return windows, lines


@jit
def _typical_counts(bits: Bits, node: int) -> tuple[int, int]:
    """The range of any lane's count below a node, with room for one nearly certain bit to flip."""
    size, moments = len(bits.logits), np.zeros((2, WIDTH))
    start, stop = node, node + 1
    while start < 2 * size:  # its bits are a run at each of two depths
        for bit in range(max(start - size, 0), min(stop - size, size)):
            zero, one = load(bits.tilted, 2 * bit), load(bits.tilted, 2 * bit + 1)
            store(moments, 0, load(moments, 0) + one)
            store(moments, 1, multiply_add(zero, one, load(moments, 1)))
        start, stop = 2 * start, 2 * stop
    least, most = size, 0
    for lane in range(WIDTH):
        if bits.low[lane] <= bits.high[lane]:
            mean, reach = moments[0, lane], radius(moments[1, lane], _RARITY) + 2
            least, most = min(least, int(mean - reach)), max(most, int(mean + reach))
    return least, most


@jit
def multiply_upward(windows: Array, out: Array, a: Array, b: Array, both_ways: bool) -> None:
    """Add to each node the product of its children in `a` and `b`, and perhaps in `b` and `a`."""
    for node in range(len(windows) // 2 - 1, 0, -1):
        for left in range(2 * node, 2 * node + 1 + both_ways):
            _add_product(windows, out, node, a, left, b, left ^ 1, -1)


@jit
def multiply_downward(windows: Array, out: Array, outside: Array, inside: Array) -> None:
    """Add to each node its parent's `outside`, summed over its sibling's `inside`."""
    for node in range(2, len(windows)):
        _add_product(windows, out, node, outside, node // 2, inside, node ^ 1, 1)


@njit(inline="always")
def _add_product(
    windows: Array, out: Array, target: int, a: Array, source: int, b: Array, other: int, sign: int
) -> None:
    """`out[target][i] += a[source][i + sign * j] * b[other][j]`, for all `i` and `j` in windows."""
    first, last, base = windows[target, 0], windows[target, 1], windows[target, 2]
    least, most, origin = windows[source, 0], windows[source, 1], windows[source, 2]
    for j in range(windows[other, 0], windows[other, 1] + 1):
        factor, offset = load(b, windows[other, 2] + j), sign * j
        for i in range(max(first, least - offset), min(last, most - offset) + 1):
            total = multiply_add(load(a, origin + offset + i), factor, load(out, base + i))
            store(out, base + i, total)


@jit
def total(tree: Tree, lane: int) -> float:
    """The tilted probability of a lane's interval, with the root's weights."""
    first, last, base = tree.windows[1, 0], tree.windows[1, 1], tree.windows[1, 2]
    result = 0.0
    for line in range(base + first, base + last + 1):
        result += tree.inside[line, lane] * tree.outside[line, lane]
    return result
