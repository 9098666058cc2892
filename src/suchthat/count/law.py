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

from ..discrete.argument import Discrete
from ..native.routines import jit, kernel
from ..native.threads import share
from ..plan import Array
from ..transforms import final, untraced

__all__ = ["kl_from_binomial", "log_law"]

_NEGLIGIBLE = 45.0  # nats below a sum's largest term
_NEARLY_ZERO = 1e-300
_ONE_DERIVATIVE = (
    "The whole law of a count has one derivative, and so have its entropy and "
    "match='distribution'. PoissonBinomial.log_prob and match='count' have two."
)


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
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        (pairs,) = ctx.saved_tensors
        return _Slopes.apply(final(pairs, pairs, message=_ONE_DERIVATIVE), upstream, False)


class _Slopes(Function):
    """The law's Jacobian times a vector: the pairs' tangent if `forwards`, or else its gradient."""

    @staticmethod
    def forward(ctx: Any, pairs: Tensor, vector: Tensor, forwards: bool) -> Tensor:
        ctx.forwards = forwards
        ctx.save_for_backward(pairs)
        out = np.zeros((len(pairs), pairs.shape[1] + 1) if forwards else pairs.shape)
        _run(_tangent if forwards else _backward, pairs, np.ascontiguousarray(vector.numpy()), out)
        return torch.from_numpy(out)

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        (pairs,) = ctx.saved_tensors
        return torch.zeros_like(pairs), _Slopes.apply(pairs, upstream, not ctx.forwards), None


def kl_from_binomial(bits: Discrete, present: Array | None, shares: Array) -> Tensor:
    """KL(Binomial(n, share) ‖ the law of y.sum()) for each row's n present bits, on the CPU."""
    working = (
        torch.float32
        if bits.parameter.dtype is torch.float32 and not bits.is_probs
        else torch.float64
    )
    return _Divergence.apply(bits.logits(working), present, shares)


class _Divergence(Function):
    """One kernel call gives the value and the gradient, which halves the work of `log_law`."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, present: Array | None, shares: Array) -> Tensor:
        plain = np.ascontiguousarray(logits.numpy(), np.float64)
        kept = np.ones(plain.shape, bool) if present is None else np.ascontiguousarray(present)
        divergence, gradient = np.empty(len(plain)), np.zeros(plain.shape)
        arrays = [plain, kept, np.array(shares), divergence, gradient]
        share(_divergence, (), arrays, (), _cost(plain.shape[1]))
        dtype = logits.numpy().dtype
        ctx.gradient = torch.from_numpy(gradient.astype(dtype))
        ctx.save_for_backward(logits)
        return torch.from_numpy(divergence.astype(dtype))

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        gradient = ctx.gradient
        if torch.is_grad_enabled():
            gradient = final(gradient, *ctx.saved_tensors, message=_ONE_DERIVATIVE)
        return upstream.unsqueeze(1) * gradient, None, None


def _cost(size: int) -> int:
    return int(256 * size**1.5)


def _run(compiled: Any, pairs: Tensor, *arrays: Array) -> None:
    share(compiled, (), [np.ascontiguousarray(pairs.numpy()), *arrays], (), _cost(pairs.shape[1]))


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
        _pull_back(free, nodes, upstream[row, forced:], out[row])


@kernel
def _tangent(pairs: Array, vector: Array, out: Array) -> None:
    for row in range(len(pairs)):
        free, forced, nodes = _grow(pairs[row])
        slopes = [np.zeros(len(node)) for node in nodes]
        for leaf, bit in enumerate(free):
            slopes[leaf][0], slopes[leaf][1] = vector[row, bit, 0], vector[row, bit, 1]
        for pair in range(len(free) - 1):
            left, right, parent = nodes[2 * pair], nodes[2 * pair + 1], nodes[len(free) + pair]
            of_left, of_right, peak = slopes[2 * pair], slopes[2 * pair + 1], 0
            for count in range(len(parent)):
                first, peak, last = _band(left, right, count, peak)
                for i in range(first, last + 1):
                    part = _share(left[i] + right[count - i], parent[count])
                    slopes[len(free) + pair][count] += part * (of_left[i] + of_right[count - i])
        for count in range(len(nodes[-1])):
            out[row, forced + count] = slopes[-1][count]


@kernel
def _divergence(logits: Array, present: Array, shares: Array, out: Array, gradient: Array) -> None:
    pairs, slopes = np.empty((logits.shape[1], 2)), np.zeros((logits.shape[1], 2))
    weights = np.empty(logits.shape[1] + 1)
    for row in range(len(logits)):
        size, share = 0, shares[row]
        for bit in range(len(pairs)):
            logit = logits[row, bit] if present[row, bit] else -np.inf
            shift = math.log1p(math.exp(-abs(logit)))
            pairs[bit, 0], pairs[bit, 1] = min(-logit, 0.0) - shift, min(logit, 0.0) - shift
            size += present[row, bit]
        free, forced, nodes = _grow(pairs)
        out[row] = 0.0
        for place, log_prob in enumerate(nodes[-1]):
            ones, zeros = forced + place, size - forced - place
            target = math.lgamma(size + 1.0) - math.lgamma(ones + 1.0) - math.lgamma(zeros + 1.0)
            target += ones * np.log(share) if ones else 0.0
            target += zeros * np.log1p(-share) if zeros else 0.0
            weights[place] = -math.exp(target)
            out[row] += math.exp(target) * (target - log_prob) if target > -np.inf else 0.0
        _pull_back(free, nodes, weights, slopes)
        for bit in free:
            gain, loss = (
                slopes[bit, 1] * math.exp(pairs[bit, 0]),
                slopes[bit, 0] * math.exp(pairs[bit, 1]),
            )
            gradient[row, bit] = gain - loss


@jit
def _pull_back(free: list[int], nodes: list[Array], upstream: Array, out: Array) -> None:
    """From the slopes of the root's log-probabilities to those of the uncertain bits'."""
    slopes = [np.zeros(len(node)) for node in nodes]
    for count in range(len(nodes[-1])):
        slopes[-1][count] = upstream[count]
    for pair in range(len(free) - 2, -1, -1):
        left, right, parent = nodes[2 * pair], nodes[2 * pair + 1], nodes[len(free) + pair]
        to_left, to_right, slope = slopes[2 * pair], slopes[2 * pair + 1], slopes[len(free) + pair]
        peak = 0
        for count in range(len(parent)):
            first, peak, last = _band(left, right, count, peak)
            for i in range(first, last + 1):
                part = slope[count] * _share(left[i] + right[count - i], parent[count])
                to_left[i] += part
                to_right[count - i] += part
    for leaf, bit in enumerate(free):
        out[bit, 0], out[bit, 1] = slopes[leaf][0], slopes[leaf][1]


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
