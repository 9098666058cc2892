"""Adding up the snapshots' class probabilities, each with one weight a class integrated out.

With the other logits fixed, a class's probability is the sigmoid of its log-odds t. Where t is
uniform on [a, b], its mean is (softplus(b) - softplus(a)) / (b - a). Written so, that cancels and
underflows, so both forms below work in logarithms and from `expm1`.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad, softplus

from ..native.lanes import (
    exponent_of,
    fill,
    if_equal,
    larger,
    load,
    mantissa_of,
    multiply_add,
    power_of_two,
    smaller,
    store,
)
from ..native.routines import allocate, jit, kernel, split_exp
from ..native.threads import share
from ..plan import Array
from .ensemble import Box

_LINEAR_BELOW = -40.0  # where softplus(u) is exp(u), even in float64
_LANES = 16


class Tally:
    """The logarithm of the sum, in tensor operations: on any device, and with gradients.

    Args:
        chosen: For each row and class, the feature whose weight is collapsed.
    """

    def __init__(self, box: Box, chosen: Tensor) -> None:
        self.chosen, self.parts = chosen, 0
        self.middles, self.ranges = (
            t.gather(1, chosen.T).T for t in (box.weight, box.weight_range)
        )

    def add(self, logits: Tensor, features: Tensor, weight: Tensor, spread: float) -> None:
        values = features.gather(1, self.chosen)
        shifts = values * (self.middles - weight.gather(1, self.chosen.T).T)
        scores = _log_mean_sigmoid(_log_odds(logits) + shifts, spread * values.abs() * self.ranges)
        part = scores.log_softmax(1)
        self.total: Tensor = self.total.logaddexp(part) if self.parts else part
        self.parts += 1

    def result(self) -> Tensor:
        return self.total


def _log_odds(logits: Tensor) -> Tensor:
    """Each logit less the logsumexp of the others. Only the largest needs a sum of its own."""
    top, place = logits.max(-1, keepdim=True)
    others = (logits - top).scatter(-1, place, -math.inf)
    rest = others.logsumexp(-1, keepdim=True)
    log_p = others - softplus(rest)
    return (log_p - (-log_p.exp()).log1p()).scatter(-1, place, -rest)


def _log_mean_sigmoid(middle: Tensor, width: Tensor) -> Tensor:
    """The difference of the two softplus terms is softplus(log sigmoid(a) + log expm1(b - a))."""
    width = width.clamp(min=torch.finfo(width.dtype).eps)
    u = logsigmoid(middle - width / 2) + width + (-(-width).expm1()).log()
    bent = u.clamp(min=_LINEAR_BELOW)
    return (softplus(bent, threshold=-_LINEAR_BELOW) / width).log() + (u - bent)


class FusedTally:
    """The same in one kernel, for float32 on the CPU. Its arrays are `[blocks, classes, lanes]`."""

    def __init__(self, box: Box, chosen: Tensor) -> None:
        self.rows, classes = chosen.shape
        blocks = pad(chosen, (0, 0, 0, -self.rows % _LANES)).view(-1, _LANES, classes).mT
        tables = (t.expand(len(blocks), -1, -1) for t in (box.weight, box.weight_range))
        self.total = torch.full(blocks.shape, -math.inf, dtype=torch.float32)
        tensors = blocks.int(), *(table.gather(2, blocks) for table in tables), self.total
        self.arrays = [tensor.contiguous().view(-1, classes).numpy() for tensor in tensors]

    def add(self, logits: Tensor, features: Tensor, weight: Tensor, spread: float) -> None:
        own, *rows = (t.contiguous().numpy(force=True) for t in (weight, logits, features))
        share(_add, [own, spread], [*rows, *self.arrays], [], 30 * len(own))

    def result(self) -> Tensor:
        return self.total.mT.flatten(0, 1)[: self.rows]


@kernel
def _add(
    weight: Array,
    spread: float,
    logits: Array,
    features: Array,
    chosen: Array,
    middles: Array,
    ranges: Array,
    totals: Array,
) -> None:
    classes = len(weight)
    lines = allocate(4 * classes, logits).reshape(4, classes, _LANES)
    lines[:] = 0
    scores, values, own, spare = lines[0], lines[1], lines[2], lines[3]
    for start in range(0, len(logits), _LANES):
        block, shape = slice(start, start + _LANES), (classes, _LANES)
        picks, middle = chosen[block].reshape(shape), middles[block].reshape(shape)
        span, total = ranges[block].reshape(shape), totals[block].reshape(shape)
        block_logits, block_features = logits[block], features[block]
        for c in range(classes):
            for lane in range(len(block_logits)):
                j = np.uint32(picks[c, lane])
                scores[c, lane], own[c, lane] = block_logits[lane, c], weight[c, j]
                values[c, lane] = block_features[lane, j]
        invalid = fill(spare, 0.0)  # NaN where a logit is not finite, which comparisons would hide
        for c in range(classes):
            invalid += 0.0 * load(scores, c)
        _to_log_odds(scores, spare)
        for c in range(classes):
            value = load(values, c)
            t = load(scores, c) + value * (load(middle, c) - load(own, c))
            store(scores, c, _fused_mean(spare, t, _abs(value) * load(span, c) * spread))
        top, mass = _largest(scores), fill(spare, 0.0)
        for c in range(classes):
            mass += _exp(spare, load(scores, c) - top)
        norm = top + _log(mass) + invalid
        for c in range(classes):
            old, new = load(total, c), load(scores, c) - norm
            most = if_equal(new, new, larger(new, old), new)
            store(total, c, most + _log1p(_exp(spare, 0.0 - _abs(old - new))))


@jit
def _to_log_odds(scores: Array, shares: Array) -> None:
    """Shares are relative to the runner-up, so that the winner's odds cannot overflow."""
    top = second = fill(shares, -math.inf)
    for c in range(len(scores)):
        second = larger(second, smaller(top, load(scores, c)))
        top = larger(top, load(scores, c))
    rest = fill(shares, -1.0)  # the winner counts as one too
    for c in range(len(scores)):
        store(shares, c, _exp(shares, smaller(load(scores, c) - second, 0.0)))
        rest += load(shares, c)
    ratio, winner = _exp(shares, second - top), top - second - _log(rest)
    for c in range(len(scores)):
        logit = load(scores, c)
        odds = logit - top - _log(1 + ratio * (rest - load(shares, c)))
        store(scores, c, if_equal(logit, top, winner, odds))


@jit
def _fused_mean(like: Array, t: Any, width: Any) -> Any:
    """The log of the mean sigmoid, from the interval about -|t|, whose upper end is b."""
    width = larger(width, 1e-12)
    b, gap = 0.5 * width - _abs(t), smaller(width, 2 * _abs(t))
    bent = larger(b, _LINEAR_BELOW)
    edge, fall = _exp(like, 0.0 - _abs(bent)), _exp(like, 0.0 - gap)
    series = fill(like, 0.0)
    for n in range(7, 0, -1):
        series = gap * (1 / n) * (1 - series)
    drop = if_equal(smaller(gap, 0.25), gap, series, 1 - fall)
    mean = (larger(b, 0.0) + _log1p(edge * drop / (1 + edge * fall))) / width
    below = smaller(t, 0.0)
    return _log(if_equal(t, below, mean, 1 - mean)) + if_equal(t, below, b - bent, 0.0)


@jit
def _largest(lines: Array) -> Any:
    top = load(lines, 0)
    for c in range(1, len(lines)):
        top = larger(top, load(lines, c))
    return top


@jit
def _abs(x: Any) -> Any:
    return larger(x, 0.0 - x)


@jit
def _exp(like: Array, x: Any) -> Any:
    factor, power = split_exp(like, x)
    return factor * power_of_two(power)


@jit
def _log1p(x: Any) -> Any:
    """For x in [0, 1], by the series of atanh."""
    s = x / (2 + x)
    total = s * s * (2 / 15) + 2 / 13
    for n in range(11, 0, -2):
        total = multiply_add(total, s * s, 2 / n)
    return total * s


@jit
def _log(x: Any) -> Any:
    return multiply_add(exponent_of(x), math.log(2), _log1p(mantissa_of(x) - 1))
