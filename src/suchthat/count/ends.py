"""The closed form for "no bit is one" and "some bit is", for a block of rows."""

import math

import numpy as np

from ..native.lanes import (
    exponent_of,
    fill,
    if_equal,
    larger,
    load_column,
    mantissa_of,
    store,
    store_column,
)
from ..native.routines import Room, allocate, internal
from ..plan import Array
from .tilting import probabilities

_LEAST_CHANCE = 1e-200  # a rarer event needs the tilt


@internal
def none_or_some(
    logits: Array, low: Array, high: Array, log_prob: Array, gradient: Array, room: Room
) -> bool:
    """Write log P(C) and its gradient if every row is of those two kinds, and say whether it is."""
    for lane in range(len(logits)):
        if not (low[lane] == 1 or low[lane] == high[lane] == 0):
            return False
    totals = allocate(4, room)
    some = lost = exponent = allowed = fill(totals, 0.0)
    mantissa = fill(totals, 1.0)
    for bit in range(logits.shape[1]):
        logit = load_column(logits, bit)
        zero, one = probabilities(totals, logit)
        some += one * (1.0 - some)  # positive terms, so a tiny chance keeps its digits
        lost += larger(logit, 0.0)
        mantissa *= larger(zero, one)
        exponent += exponent_of(mantissa)
        mantissa = mantissa_of(mantissa)
        allowed += if_equal(logit, -np.inf, 0.0, 1.0)
        if gradient.shape[1]:
            store_column(gradient, bit, one)
    store(totals, 0, some)
    store(totals, 1, exponent * math.log(2) - lost)
    store(totals, 2, mantissa)
    store(totals, 3, allowed)
    for lane in range(len(logits)):
        chance = totals[0, lane]
        log_none = (
            math.log1p(-chance) if chance < 0.5 else totals[1, lane] + math.log(totals[2, lane])
        )
        if log_none == -np.inf or (
            low[lane] and (high[lane] < totals[3, lane] or chance < _LEAST_CHANCE)
        ):
            return False
        log_some = math.log(chance) if chance < 0.5 else math.log1p(-math.exp(log_none))
        log_prob[lane] = log_some if low[lane] else log_none
        factor = math.exp(log_none) / chance if low[lane] else -1.0
        for bit in range(gradient.shape[1]):
            gradient[lane, bit] *= factor
    return True
