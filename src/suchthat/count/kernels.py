"""The compiled queries. Each takes float64 logits, `low` and `high`, one row an example.

The kernels that take a `room` also run on CUDA.
"""

import heapq
import math
from typing import Any

import numpy as np

from ..native.lanes import WIDTH, if_equal, larger, load, load_column, store_column
from ..native.routines import Room, allocate_integers, has_nan, internal, kernel, next_uniform
from ..plan import Array
from .ends import none_or_some
from .tilting import Bits, anchor, find_log_ratios, radius, tilt
from .tree import Tree, fill_outside, grow, most_lines, total

NEARLY_CERTAIN = -0.01  # a larger log P(C) takes its digits from the complement

_NEGLIGIBLE_TAIL = -math.log(-NEARLY_CERTAIN / 3)
_LONGEST_SHARED = 4096  # the rows of a block share windows, so longer ones go alone
_LEAST_TOTAL = 1e-100  # only an impossible row has less


def needs(kernel: Any, variables: int, low: Array, high: Array) -> tuple[int, int]:
    """The most lines and integers that a kernel allocates for any one row."""
    size = max(variables, 1)
    span = int(np.minimum(high, size - low.clip(0, size)).max(initial=0))
    layers = 4 if kernel is covariance else 2
    return 5 * size + 12 + layers * most_lines(size, span), 7 * size + 2


@internal
def _block_size(logits: Array) -> int:
    return WIDTH if logits.shape[1] <= _LONGEST_SHARED else 1


@kernel
def sweep(
    logits: Array,
    low: Array,
    high: Array,
    log_prob: Array,
    out: Array,
    relative: bool,
    floor: float,
    room: Room,
) -> int:
    """Write log P(C), and the marginals if `out` has columns, less the priors if `relative`.

    Returns how many rows are above `NEARLY_CERTAIN` with values that the caller must replace, or
    -1 if a logit is NaN. Below `floor`, a row may count as impossible.
    """
    if has_nan(logits):
        return -1
    step, unfinished = _block_size(logits), 0
    closed = relative or not out.shape[1]
    for start in range(0, len(logits), step):
        rows = slice(start, start + step)
        block, logs = out[rows], log_prob[rows]
        if closed and none_or_some(logits[rows], low[rows], high[rows], logs, block, room):
            continue
        bits = tilt(logits[rows], low[rows], high[rows], room)
        dropped = _drop_certain(bits) if closed else 0
        ratios = bits.spare[3]
        find_log_ratios(bits, ratios)
        for lane in range(WIDTH):
            if ratios[lane] < floor:  # log P(C) is at most the ratio
                bits.low[lane], bits.high[lane] = 1, 0
        tree = grow(bits, room)
        for lane in range(len(block)):
            mass = total(tree, lane)
            logs[lane] = ratios[lane] + math.log(mass) if mass else -np.inf
            if dropped >> lane & 1:
                logs[lane] = 0.0
            unfinished += logs[lane] > NEARLY_CERTAIN
        if out.shape[1]:
            fill_outside(tree)
        for bit in range(out.shape[1]):
            zero = load(tree.inside, 2 * bit) * load(tree.outside, 2 * bit)
            one = load(tree.inside, 2 * bit + 1) * load(tree.outside, 2 * bit + 1)
            both = larger(zero + one, _LEAST_TOTAL)
            if relative:  # in this form, a nearly certain bit keeps its digits
                one = one * load(bits.prior, 2 * bit) - zero * load(bits.prior, 2 * bit + 1)
            store_column(block, bit, one / both)
    return unfinished


@internal
def _drop_certain(bits: Bits) -> int:
    """Empty the intervals that plainly hold nearly all the mass. Returns a flag bit for each."""
    dropped = 0
    for lane in range(WIDTH):
        mean, reach = bits.mean[lane], radius(bits.variance[lane], _NEGLIGIBLE_TAIL)
        least, most = max(mean - reach, 0), min(mean + reach, len(bits.logits))
        if bits.low[lane] <= least and most <= bits.high[lane] and not anchor(bits, lane)[0]:
            bits.low[lane], bits.high[lane] = 1, 0
            dropped |= 1 << lane
    return dropped


@kernel
def covariance(
    logits: Array, low: Array, high: Array, vector: Array, out: Array, relative: bool, room: Room
) -> None:
    """Write Cov(y | C) times a vector, less the same for the prior if `relative`.

    It is the derivative of the marginals along the vector, so each layer has one of derivatives.
    """
    step = _block_size(logits)
    for start in range(0, len(logits), step):
        rows = slice(start, start + step)
        bits = tilt(logits[rows], low[rows], high[rows], room)
        direction, block = vector[rows], out[rows]
        tree = grow(bits, room, direction)
        fill_outside(tree)
        inside, outside, d_outside = tree.inside, tree.outside, tree.d_outside
        for bit in range(out.shape[1]):
            q, p = load(inside, 2 * bit), load(inside, 2 * bit + 1)
            zero, one = load(outside, 2 * bit), load(outside, 2 * bit + 1)
            own, both = load_column(direction, bit), q * zero + p * one
            others = load(d_outside, 2 * bit + 1) * zero - load(d_outside, 2 * bit) * one
            result = p * q * (own * zero * one + others) / (both * both)
            if relative:
                result -= load(bits.prior, 2 * bit) * load(bits.prior, 2 * bit + 1) * own
            store_column(block, bit, if_equal(both, 0.0, 0.0, result))


@kernel
def sample(logits: Array, low: Array, high: Array, seeds: Array, out: Array, room: Room) -> None:
    """Write exact samples to `out[row, draw, bit]`. An impossible row gets zeros."""
    step, size = _block_size(logits), max(logits.shape[1], 1)
    counts = allocate_integers(2 * size, np.int64, room)
    for start in range(0, len(logits), step):
        rows = slice(start, start + step)
        tree = grow(tilt(logits[rows], low[rows], high[rows], room), room)
        for lane in range(len(logits[rows])):
            state, mass = np.uint64(seeds[start + lane]), total(tree, lane)
            for draw in range(out.shape[1]):
                state = _descend(tree, lane, mass, state, counts)
                for bit in range(out.shape[2]):
                    out[start + lane, draw, bit] = counts[size + bit]


@internal
def _descend(tree: Tree, lane: int, mass: float, state: np.uint64, counts: Array) -> np.uint64:
    """Draw the root's count, then split each node's between its children. Returns the new state."""
    windows, inside, outside = tree.windows, tree.inside, tree.outside
    state, uniform = next_uniform(state)
    remaining, counts[1] = uniform * mass, 0
    for count in range(windows[1, 0], windows[1, 1] + 1):
        term = inside[windows[1, 2] + count, lane] * outside[windows[1, 2] + count, lane]
        if term > 0 and remaining >= 0:  # rounding never picks an impossible count
            counts[1] = count
        remaining -= term
    for node in range(1, len(windows) // 2):
        left, right, whole, chosen = 2 * node, 2 * node + 1, counts[node], 0
        if whole:
            state, uniform = next_uniform(state)
            remaining = uniform * inside[windows[node, 2] + whole, lane]
            first = max(windows[left, 0], whole - windows[right, 1])
            for count in range(first, min(windows[left, 1], whole - windows[right, 0]) + 1):
                term = inside[windows[left, 2] + count, lane]
                term *= inside[windows[right, 2] + whole - count, lane]
                chosen = count if (term > 0) & (remaining >= 0) else chosen
                remaining -= term
        counts[left], counts[right] = chosen, whole - chosen
    return state


@kernel
def top(logits: Array, low: Array, high: Array, order: Array, out: Array, found: Array) -> None:
    """Write the likeliest solutions to the zeros of `out[row, rank, bit]`, and their number.

    `order` sorts each row's logits downwards. The best solution of each count is a prefix of that.
    Any other comes from it in one way: move the last one to the right, step by step, then the one
    before it, and so on. A queue holds the next steps by how much they lose.
    """
    for row in range(len(logits)):
        ranked, values = order[row], out[row]
        forced = allowed = positive = 0
        for logit in logits[row]:
            forced += logit == np.inf
            allowed += logit > -np.inf
            positive += logit > 0
        least, most, found[row] = max(low[row], forced), min(high[row], allowed), 0
        if least > most:
            continue
        best = min(max(positive, least), most)
        for place in range(best):
            values[0, ranked[place]] = 1
        # Loss, parent, the places that become 0 and 1, the ones still unmoved, where moves end.
        queue = [(0.0, 0, -1, -1, best, allowed)]
        while found[row] < len(values) and len(queue):
            lost, parent, cleared, filled, unmoved, end = heapq.heappop(queue)
            rank, moving = found[row], min(cleared, filled) >= 0
            found[row] += 1
            for bit in range(len(ranked)):
                values[rank, bit] = values[parent, bit]
            if cleared >= 0:
                values[rank, ranked[cleared]] = 0
            if filled >= 0:
                values[rank, ranked[filled]] = 1
            last, wall = unmoved - 1, filled if moving else end
            for allow, old, new, rest, stop in (
                (moving and filled + 1 < end, filled, filled + 1, unmoved, end),
                (forced < unmoved < wall, last, unmoved, last, wall),
                (not moving and best <= unmoved < most, -1, unmoved, unmoved + 1, end),
                (not moving and best >= unmoved > least, last, -1, last, end),
            ):
                if allow:
                    loss = logits[row, ranked[old]] if old >= 0 else 0.0
                    loss -= logits[row, ranked[new]] if new >= 0 else 0.0
                    heapq.heappush(queue, (lost + loss, rank, old, new, rest, stop))
