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

from ..native.lanes import WIDTH, fill, load, load_column, multiply_add, store
from ..native.routines import Room, allocate, allocate_integers, allocate_triples, internal
from ..plan import Array
from .tilting import Bits, anchor, radius

_RARITY = 60.0
_ALWAYS_WHOLE = 64  # a narrower window has nothing to trim


class Tree(NamedTuple):
    windows: Array  # for each node: its first count, its last, and the line that 0 would have
    inside: Array
    outside: Array
    d_inside: Array  # the layers' derivatives along a direction of the logits, or empty
    d_outside: Array


@internal
def grow(bits: Bits, room: Room, direction: Array | None = None) -> Tree:
    """Compute the inside layer, and the root's outside, which undoes the tilt in the interval."""
    windows, lines = _lay_out(bits, room)
    memory = allocate((2 if direction is None else 4) * lines, room)  # malloc reuses one
    for line in range(len(memory)):
        store(memory, line, 0.0)
    tree = Tree(
        windows, memory[:lines], memory[lines : 2 * lines],
        memory[2 * lines : 3 * lines], memory[3 * lines :],
    )  # fmt: skip
    for line in range(len(bits.tilted)):
        store(tree.inside, line, load(bits.tilted, line))
    if direction is not None:
        for bit in range(direction.shape[1]):
            variance = load(bits.tilted, 2 * bit) * load(bits.tilted, 2 * bit + 1)
            change = variance * load_column(direction, bit)
            store(tree.d_inside, 2 * bit, 0.0 - change)
            store(tree.d_inside, 2 * bit + 1, change)
    _multiply(tree, True)
    first, last, base = windows[1, 0], windows[1, 1], windows[1, 2]
    for lane in range(WIDTH):
        slope, end = anchor(bits, lane)
        for count in range(max(first, bits.low[lane]), min(last, bits.high[lane]) + 1):
            tree.outside[base + count, lane] = math.exp(slope * (end - count))
    return tree


@internal
def _lay_out(bits: Bits, room: Room) -> tuple[Array, int]:
    """Each node's window, and the number of lines in a layer. Bit `i` has `2i` and `2i + 1`."""
    size, low, high = len(bits.logits), len(bits.logits), 0
    for lane in range(WIDTH):
        if bits.low[lane] <= bits.high[lane]:
            low, high = min(low, bits.low[lane]), max(high, bits.high[lane])
    windows, below = allocate_triples(2 * size, room), allocate_integers(2 * size, np.int64, room)
    for bit in range(size):
        below[size + bit] = 1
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


def most_lines(size: int, span: int) -> int:
    """A bound on one row's lines in a layer, if it has at most `span` ones, or as few zeros."""
    lines, depth = 2 * size, (size - 1).bit_length()
    for level in range(depth):
        nodes, below = min(2**level, size - 2**level), 2 ** (depth - level)
        typical = 2 * math.ceil(radius.py_func(below / 4, _RARITY) + 2) + 1
        lines += nodes * (min(below, span, max(typical, _ALWAYS_WHOLE)) + 1)
    return lines


@internal
def _typical_counts(bits: Bits, node: int) -> tuple[int, int]:
    """The range of any lane's count below a node, with room for one nearly certain bit to flip."""
    size, moments = len(bits.logits), bits.spare
    ones = variance = fill(moments, 0.0)
    start, stop = node, node + 1
    while start < 2 * size:  # its bits are a run at each of two depths
        for bit in range(max(start - size, 0), min(stop - size, size)):
            zero, one = load(bits.tilted, 2 * bit), load(bits.tilted, 2 * bit + 1)
            ones, variance = ones + one, multiply_add(zero, one, variance)
        start, stop = 2 * start, 2 * stop
    store(moments, 0, ones)
    store(moments, 1, variance)
    least, most = size, 0
    for lane in range(WIDTH):
        if bits.low[lane] <= bits.high[lane]:
            mean, reach = moments[0, lane], radius(moments[1, lane], _RARITY) + 2
            least, most = min(least, int(mean - reach)), max(most, int(mean + reach))
    return least, most


@internal
def fill_outside(tree: Tree) -> None:
    """Give each node its parent's outside, summed over its sibling's inside."""
    _multiply(tree, False)


@internal
def _multiply(tree: Tree, upward: bool) -> None:
    """Fill a layer and any derivatives: `node[i] += source[i + sign * j] * inside[other][j]`."""
    windows, inside, outside, d_inside, d_outside = tree
    if upward:
        layer, d_layer, sign, start, stop = inside, d_inside, -1, len(windows) // 2 - 1, 0
    else:
        layer, d_layer, sign, start, stop = outside, d_outside, 1, 2, len(windows)
    for node in range(start, stop, sign):
        source, other = (2 * node, 2 * node + 1) if upward else (node // 2, node ^ 1)
        first, last, base = windows[node, 0], windows[node, 1], windows[node, 2]
        least, most, origin = windows[source, 0], windows[source, 1], windows[source, 2]
        for j in range(windows[other, 0], windows[other, 1] + 1):
            line, offset = windows[other, 2] + j, sign * j
            factor, gap = load(inside, line), origin + offset - base
            begin, end = base + max(first, least - offset), base + min(last, most - offset) + 1
            if len(d_layer):
                d_factor = load(d_inside, line)
                for i in range(begin, end):
                    term = load(layer, i + gap)
                    store(layer, i, multiply_add(term, factor, load(layer, i)))
                    change = multiply_add(term, d_factor, load(d_layer, i))
                    store(d_layer, i, multiply_add(load(d_layer, i + gap), factor, change))
            else:
                for i in range(begin, end):
                    store(layer, i, multiply_add(load(layer, i + gap), factor, load(layer, i)))


@internal
def total(tree: Tree, lane: int) -> float:
    """The tilted probability of a lane's interval, with the root's weights."""
    first, last, base = tree.windows[1, 0], tree.windows[1, 1], tree.windows[1, 2]
    result = 0.0
    for line in range(base + first, base + last + 1):
        result += tree.inside[line, lane] * tree.outside[line, lane]
    return result
