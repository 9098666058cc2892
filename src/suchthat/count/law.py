"""The whole law of a count, in logarithms, so that both tails keep their digits at once.

It is a product tree like the engine's. Each sum's terms are log-concave, so it starts at the
largest and stops on each side where they pass below rounding: `n` bits cost O(n^1.5).
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from ..discrete.argument import Discrete
from ..native.routines import jit, kernel
from ..native.threads import share
from ..plan import Array

__all__ = ["log_law"]

_NEGLIGIBLE = 45.0  # nats below a sum's largest term
_NEARLY_ZERO = 1e-300


def log_law(bits: Discrete, present: Array | None) -> Tensor:
    """log P(y.sum() = j) for `j` in `0..n`, as `[rows, n + 1]` in float64 on the CPU."""
    columns = bits.columns(torch.float64)
    if present is not None:
        columns = columns.masked_fill(torch.from_numpy(~present), 0 if bits.is_probs else -math.inf)
    if not bits.is_probs:
        return _LogLaw.apply(torch.nn.functional.logsigmoid(torch.stack([-columns, columns], -1)))
    # At a probability of zero the chain rule gives 0 / 0, whose limit is the value just beside it.
    pairs = torch.stack([1 - columns, columns], -1)
    law = _LogLaw.apply(torch.where(pairs == 0, pairs + _NEARLY_ZERO, pairs).log())
    least, absent = (pairs == 0).sum(1, keepdim=True).unbind(-1)
    counts = torch.arange(law.shape[1], device="cpu")
    return law.masked_fill((counts < least) | (counts > counts[-1] - absent), -math.inf)


class _LogLaw(Function):
    """From each bit's two log-probabilities, `[rows, n, 2]`."""

    @staticmethod
    def forward(ctx: Any, pairs: Tensor) -> Tensor:
        ctx.save_for_backward(pairs)
        law = np.empty((len(pairs), pairs.shape[1] + 1))
        _run(_forward, pairs, law)
        return torch.from_numpy(law)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        (pairs,) = ctx.saved_tensors
        gradient = np.zeros(pairs.shape)
        _run(_backward, pairs, np.ascontiguousarray(upstream.numpy()), gradient)
        return torch.from_numpy(gradient)


def _run(compiled: Any, pairs: Tensor, *arrays: Array) -> None:
    cost = int(256 * pairs.shape[1] ** 1.5)
    share(compiled, (), [np.ascontiguousarray(pairs.numpy()), *arrays], (), cost)


@kernel
def _forward(pairs: Array, law: Array) -> None:
    for row in range(len(pairs)):
        _, forced, nodes = _grow(pairs[row])
        for count in range(law.shape[1]):
            within = 0 <= count - forced < len(nodes[-1])
            law[row, count] = min(nodes[-1][count - forced], 0.0) if within else -np.inf


@kernel
def _backward(pairs: Array, upstream: Array, out: Array) -> None:
    for row in range(len(pairs)):
        free, forced, nodes = _grow(pairs[row])
        slopes = [np.zeros(len(node)) for node in nodes]
        for count in range(len(nodes[-1])):
            slopes[-1][count] = upstream[row, forced + count]
        for pair in range(len(free) - 2, -1, -1):
            left, right, parent = nodes[2 * pair], nodes[2 * pair + 1], nodes[len(free) + pair]
            to_left, to_right, slope = (
                slopes[2 * pair],
                slopes[2 * pair + 1],
                slopes[len(free) + pair],
            )
            peak = 0
            for count in range(len(parent)):
                first, peak, last = _band(left, right, count, peak)
                for i in range(first, last + 1):
                    part = slope[count] * _share(left[i] + right[count - i], parent[count])
                    to_left[i] += part
                    to_right[count - i] += part
        for leaf, bit in enumerate(free):
            out[row, bit, 0], out[row, bit, 1] = slopes[leaf][0], slopes[leaf][1]


@jit
def _grow(pairs: Array) -> tuple[list[int], int, list[Array]]:
    """The uncertain bits, the number of certain ones, and the laws: leaves first, and root last."""
    free, forced = [bit for bit in range(len(pairs)) if pairs[bit].min() > -np.inf], 0
    for bit in range(len(pairs)):
        forced += pairs[bit, 0] == -np.inf
    nodes = [pairs[bit] for bit in free] if len(free) else [np.zeros(1)]
    for pair in range(len(free) - 1):
        left, right, peak = nodes[2 * pair], nodes[2 * pair + 1], 0
        parent = np.empty(len(left) + len(right) - 1)
        for count in range(len(parent)):
            first, peak, last = _band(left, right, count, peak)
            top, rest = left[peak] + right[count - peak], 0.0
            for i in range(first, last + 1):
                rest += _share(left[i] + right[count - i], top) if i != peak else 0.0
            parent[count] = top + math.log1p(rest)
        nodes.append(parent)
    return free, forced, nodes


@jit
def _share(term: float, whole: float) -> float:
    return math.exp(min(term - whole, 0.0))  # rounding can put a vast logarithm above the whole


@jit
def _band(left: Array, right: Array, count: int, peak: int) -> tuple[int, int, int]:
    """The first, largest and last `i` for which `left[i] + right[count - i]` matters.

    `peak` is that of the count before. One negligible term stays on each side, since the derivative
    by a tiny probability rests on it.
    """
    least, most = max(0, count - len(right) + 1), min(count, len(left) - 1)
    peak = max(peak, least)
    while (
        peak < most and left[peak + 1] + right[count - peak - 1] > left[peak] + right[count - peak]
    ):
        peak += 1
    first, last, floor = peak, peak, left[peak] + right[count - peak] - _NEGLIGIBLE
    while first > least and left[first] + right[count - first] >= floor:
        first -= 1
    while last < most and left[last] + right[count - last] >= floor:
        last += 1
    return first, peak, last
