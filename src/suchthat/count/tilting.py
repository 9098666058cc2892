"""Exponential tilting, for a block of rows in float64 lanes.

Adding one slope to all of a row's logits multiplies the probability of each count `j` by a
constant times `exp(slope * j)`, and leaves the bits' law given the count unchanged. The slope
chosen makes the likeliest count of the interval a typical one, so nothing that matters underflows.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ..native.lanes import (
    WIDTH,
    exponent_of,
    fill,
    if_equal,
    larger,
    load,
    load_column,
    mantissa_of,
    power_of_two,
    smaller,
    store,
)
from ..native.routines import Room, allocate, allocate_integers, internal, split_exp
from ..plan import Array

_MODERATE = 64.0  # with larger logits, the search for a slope starts from a pivot among them
_SAFE_RANGE = 150.0  # a short row whose every outcome is likelier than exp(-this) needs no slope
_NEWTON_STEPS = 12  # bisection takes over after these


class Bits(NamedTuple):
    """A block's bits. Lines are `[count, WIDTH]`, and other arrays have one entry a lane."""

    logits: Array
    prior: Array  # lines 2i and 2i + 1 are the probabilities that bit i is 0 and 1
    tilted: Array  # the same for `logits - pivot + shift`, where a vast slope loses no digits
    pivot: Array
    shift: Array
    mean: Array  # of the tilted count
    variance: Array
    low: Array  # the interval, cut to the counts within reach; an unused lane's is empty
    high: Array
    spare: Array  # four lines, through which a function reads its vectors lane by lane


@internal
def tilt(rows: Array, low: Array, high: Array, room: Room) -> Bits:
    """Tilt up to `WIDTH` rows of logits. A row without columns gets one bit that is always 0."""
    size = max(rows.shape[1], 1)
    lines, lanes = allocate(5 * size + 8, room), allocate_integers(2 * WIDTH, np.int64, room)
    bits = Bits(
        lines[:size], lines[size : 3 * size], lines[3 * size : 5 * size],
        lines[-8], lines[-7], lines[-6], lines[-5], lanes[:WIDTH], lanes[WIDTH:], lines[-4:],
    )  # fmt: skip
    store(lines, 0, -np.inf)
    for bit in range(rows.shape[1]):
        store(lines, bit, load_column(rows, bit))
    store(lines, 5 * size, 0.0)
    store(lines, 5 * size + 1, 0.0)
    _cut_intervals(bits, low, high)
    _search(bits, room)
    return bits


@internal
def _cut_intervals(bits: Bits, low: Array, high: Array) -> None:
    """Set the intervals. The last spare line gets the largest finite magnitude of the logits."""
    forced = allowed = extent = fill(bits.logits, 0.0)
    for bit in range(len(bits.logits)):
        logit = load(bits.logits, bit)
        forced += if_equal(logit, np.inf, 1.0, 0.0)
        allowed += if_equal(logit, -np.inf, 0.0, 1.0)
        magnitude = larger(logit, 0.0 - logit)
        extent = larger(if_equal(magnitude, np.inf, 0.0, magnitude), extent)
    totals = bits.spare
    store(totals, 0, forced)
    store(totals, 1, allowed)
    store(totals, 3, extent)
    for lane in range(WIDTH):
        bits.low[lane], bits.high[lane] = 1, 0
    for lane in range(len(low)):
        least, most = max(low[lane], int(totals[0, lane])), min(high[lane], int(totals[1, lane]))
        if least <= most:  # otherwise a vast bound could overflow a loop's range
            bits.low[lane], bits.high[lane] = least, most


@internal
def _search(bits: Bits, room: Room) -> None:
    """Move each mean count to within about half a deviation of its interval, by Newton's method."""
    mean, variance, spare = bits.mean, bits.variance, bits.spare
    aim, floor, ceiling, extent = spare[0], spare[1], spare[2], spare[3]
    reach = math.log(4 * len(bits.logits))  # this far from zero, all bits together err by 1/4
    _weigh(bits)
    for line in range(len(bits.prior)):
        store(bits.prior, line, load(bits.tilted, line))
    step, moved = 0, True
    while moved:
        moved = False
        for lane in range(WIDTH):
            if step == 0:
                aim[lane] = min(max(mean[lane], bits.low[lane] - 0.25), bits.high[lane] + 0.25)
                floor[lane], ceiling[lane] = -extent[lane] - reach, extent[lane] + reach
            gap = aim[lane] - mean[lane]
            near = abs(gap) <= 0.25 + 0.5 * math.sqrt(variance[lane])
            safe = len(bits.logits) * (extent[lane] + 1) < _SAFE_RANGE and len(bits.logits) <= 64
            if near or safe or bits.low[lane] > bits.high[lane]:
                continue
            moved, shift = True, bits.shift[lane]
            if step == 0 and extent[lane] > _MODERATE:
                rank = int(math.ceil(aim[lane]))  # noqa: RUF046  # a float on CUDA
                shift = bits.pivot[lane] = _largest(bits.logits, lane, rank, room)
                floor[lane], ceiling[lane] = -reach, reach
            if gap > 0:
                floor[lane] = max(floor[lane], shift)
            else:
                ceiling[lane] = min(ceiling[lane], shift)
            shift += gap / variance[lane]
            if step >= _NEWTON_STEPS or not floor[lane] < shift < ceiling[lane]:
                shift = (floor[lane] + ceiling[lane]) / 2
            bits.shift[lane] = shift
        if moved:
            _weigh(bits)
        step += 1


@internal
def _largest(lines: Array, lane: int, rank: int, room: Room) -> float:
    """A lane's `rank`-th largest entry, by bisection on the bits of a float."""
    keys = allocate_integers(len(lines), np.int64, room)
    for line in range(len(lines)):  # flipping a negative float's other bits puts them in order
        raw = np.float64(lines[line, lane]).view(np.int64)
        keys[line] = raw ^ ((raw >> 63) & (2**63 - 1))
    key = -(2**63)
    for power in range(63, -1, -1):
        trial, above = 0 if power == 63 else key + (1 << power), 0
        for line in range(len(keys)):
            above += keys[line] >= trial
        key = trial if above >= rank else key
    line = 0
    while keys[line] != key:
        line += 1
    return lines[line, lane]


@internal
def _weigh(bits: Bits) -> None:
    """Set the tilted probabilities, and their count's mean and variance."""
    pivot, shift = load(bits.pivot, 0), load(bits.shift, 0)
    mean = variance = fill(bits.logits, 0.0)
    for bit in range(len(bits.logits)):
        logit = load(bits.logits, bit) - pivot + shift
        zero, one = probabilities(bits.logits, logit)
        store(bits.tilted, 2 * bit, zero)
        store(bits.tilted, 2 * bit + 1, one)
        mean += one
        variance += zero * one
    store(bits.mean, 0, mean)
    store(bits.variance, 0, variance)


@njit(inline="always")
def probabilities(like: Array, logit: Any) -> tuple[Any, Any]:
    """That a bit is 0, and that it is 1, each to full relative precision."""
    factor, power = split_exp(like, smaller(0.0 - logit, logit))
    odds = factor * power_of_two(power)
    major = 1.0 / (1.0 + odds)
    return _if_positive(logit, odds * major, major), _if_positive(logit, major, odds * major)


@njit(inline="always")
def _if_positive(x: Any, then: Any, otherwise: Any) -> Any:
    return if_equal(larger(x, 0.0), 0.0, otherwise, then)


@njit(inline="always")
def anchor(bits: Bits, lane: int) -> tuple[float, int]:
    """A lane's slope, and the end of its interval to which that moves the mean."""
    slope = bits.shift[lane] - bits.pivot[lane]
    return slope, bits.low[lane] if slope > 0 else bits.high[lane]


@njit(inline="always")
def radius(variance: float, rarity: float) -> float:
    """A count is this far above its mean with probability under exp(-rarity), and so below.

    It is Bernstein's inequality.
    """
    return rarity / 3 + math.sqrt(rarity * rarity / 9 + 2 * rarity * variance)


@internal
def find_log_ratios(bits: Bits, ratios: Array) -> None:
    """Write log P(j) less the tilted log P(j), at each lane's anchor `j`.

    It is found at the tilted mode, whose probability is a plain product under both laws.
    """
    pivot, shift = load(bits.pivot, 0), load(bits.shift, 0)
    ones = flips = exponent = fill(bits.logits, 0.0)
    mantissa = fill(bits.logits, 1.0)
    for bit in range(len(bits.logits)):
        logit = load(bits.logits, bit)
        ones += _if_positive(logit - pivot + shift, 1.0, 0.0)
        flips += smaller(_if_positive(logit - pivot + shift, logit, 0.0 - logit), 0.0)
        mantissa *= _major(bits.prior, bit) / _major(bits.tilted, bit)
        exponent += exponent_of(mantissa)
        mantissa = mantissa_of(mantissa)
    totals = bits.spare
    store(totals, 0, flips + exponent * math.log(2))
    store(totals, 1, mantissa)
    store(totals, 2, ones)
    for lane in range(WIDTH):
        slope, count = anchor(bits, lane)
        rest = math.log(totals[1, lane]) + slope * (totals[2, lane] - count)
        ratios[lane] = totals[0, lane] + rest


@njit(inline="always")
def _major(pairs: Array, bit: int) -> Any:
    return larger(load(pairs, 2 * bit), load(pairs, 2 * bit + 1))
