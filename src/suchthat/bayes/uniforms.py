"""The density of a sum S of independent centred uniforms, and its repeated integrals.

The integral of order m is the ramp R(m, x) = E[max(x - S, 0)^m] / m!. Order 0 is the distribution
function and order -1 the density. Taking out a uniform of width a gives a difference,

    R(m, x) = (R'(m + 1, x + a/2) - R'(m + 1, x - a/2)) / a,

which cancels catastrophically if x is far larger than a. So the widest uniform goes first, and a
positive x is mirrored: R(m, x) = P(x) ± R(m, -x), where P(x) = E[(x - S)^m] / m! has no negative
coefficient. What is left is zero unless x lies within the support, a few widths from its end.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..native.lanes import fill, if_equal, larger, load, load_column, smaller, store, store_column
from ..native.routines import allocate, jit, kernel
from ..native.threads import share
from ..plan import Array
from ..transforms import untraced

MOST_WIDTHS = 15  # the work doubles with each
_NEGLIGIBLE = 2.0**-53  # a width's share of the widest, below which rounding hides it
_INVERSE_FACTORIALS = np.array([1 / math.factorial(n) for n in range(MOST_WIDTHS + 4)])


def ramp(order: int, x: Tensor, widths: Tensor) -> Tensor:
    """R(order, x) in float64, for `x` as `[..., points]` and `widths` as `[..., uniforms]`."""
    return _Ramp.apply(order, x.double(), widths.double())


class _Ramp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, order: int, x: Tensor, widths: Tensor) -> Tensor:
        points, sizes = (t.detach().cpu().flatten(0, -2).contiguous().numpy() for t in (x, widths))
        values = np.empty_like(points)
        share(_ramps, [order], [points, sizes, values], [], x.shape[-1] << widths.shape[-1] + 3)
        result = torch.from_numpy(values).view(x.shape).to(x.device)
        ctx.order = order
        ctx.save_for_backward(x, widths, result)
        return result

    @staticmethod
    @untraced
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        """Both derivatives come from the ramp without one uniform, at that uniform's two ends."""
        x, widths, value = ctx.saved_tensors
        widest, first = widths.max(-1, keepdim=True)
        by_x, by_widths = torch.zeros_like(x), []
        for i, width in enumerate(widths.split(1, -1)):
            others = torch.cat([widths[..., :i], widths[..., i + 1 :]], -1)
            high, low = (ramp(ctx.order, x + end * width, others) for end in (0.5, -0.5))
            felt = width > widest * _NEGLIGIBLE**0.5  # a narrower one has only rounding to give
            scaled = gradient * felt / width.where(felt, 1)
            by_x = by_x + scaled * (first == i) * (high - low)
            by_widths.append((scaled * ((high + low) / 2 - value)).sum(-1))
        return None, by_x, torch.stack(by_widths, -1)


@kernel
def _ramps(order: int, x: Array, widths: Array, values: Array) -> None:
    count = widths.shape[1]
    terms = (order + count) // 2 + 1
    sizes, series = allocate(count, x), allocate((count + 1) * terms, x)
    places, shares = allocate(1 << count, x), allocate(1 << count, x)
    for start in range(0, len(x), sizes.shape[1]):
        rows = slice(start, start + sizes.shape[1])
        unit = _sort(widths[rows], sizes)
        _expand(sizes, series, terms)
        scale = 1 / unit if order < 0 else fill(sizes, 1.0)
        for _ in range(order):
            scale *= unit
        for point in range(x.shape[1]):
            place = load_column(x[rows], point)
            store(places, 0, place / unit)
            value = scale * _descend(order, sizes, series, terms, places, shares)
            store_column(values[rows], point, if_equal(place, place, value, place))


@jit
def _sort(widths: Array, sizes: Array) -> Any:
    """Put the widths in falling order, in units of the widest, and return that unit."""
    for i in range(len(sizes)):
        width = load_column(widths, i)
        for j in range(i):
            other = load(sizes, j)
            store(sizes, j, larger(width, other))
            width = smaller(width, other)
        store(sizes, i, width)
    unit = if_equal(load(sizes, 0), 0.0, 1.0, load(sizes, 0))
    for i in range(len(sizes)):
        size = load(sizes, i) / unit
        store(sizes, i, if_equal(larger(size, _NEGLIGIBLE), _NEGLIGIBLE, 0.0, size))
    return unit


@jit
def _expand(sizes: Array, series: Array, terms: int) -> None:
    """Set line `k * terms + j` to E[S^2j] / (2j)!, for the sum S of the uniforms from k on."""
    for j in range(terms):
        store(series, len(sizes) * terms + j, 1.0 if j == 0 else 0.0)
    for k in range(len(sizes) - 1, -1, -1):
        square = 0.25 * load(sizes, k) * load(sizes, k)
        for j in range(terms):
            total = fill(sizes, 0.0)
            for i in range(j + 1):
                moment = load(series, (k + 1) * terms + i)
                total = total * square + moment * _INVERSE_FACTORIALS[2 * (j - i) + 1]
            store(series, k * terms + j, total)


@jit
def _descend(
    order: int, sizes: Array, series: Array, terms: int, places: Array, shares: Array
) -> Any:
    """The ramp at `places[0]`. Level k holds 2^k places, and the share of each in the result."""
    total = fill(sizes, 0.0)
    store(shares, 0, 1.0)
    for k in range(len(sizes) + 1):
        degree, reach = order + k, fill(sizes, 0.0)
        for i in range(k, len(sizes)):
            reach += 0.5 * load(sizes, i)
        size = load(sizes, min(k, len(sizes) - 1))
        inverse, mirror = if_equal(size, 0.0, 0.0, 1 / size), 1.0 if degree % 2 else -1.0
        for node in range(1 << min(k, len(sizes) - 1)):  # the last lower ends are all negative
            x, weight = load(places, node), load(shares, node)
            positive, polynomial = larger(x, 0.0), fill(sizes, 0.0)
            for j in range(degree // 2 + 1):
                coefficient = load(series, k * terms + j) * _INVERSE_FACTORIALS[degree - 2 * j]
                polynomial = polynomial * positive * positive + coefficient if j else coefficient
            if degree % 2 and degree > 0:
                polynomial *= positive
            total += if_equal(positive, 0.0, 0.0, weight * polynomial)
            if k < len(sizes):
                x = smaller(x, 0.0 - x)
                weight = if_equal(positive, 0.0, weight, mirror * weight) * inverse
                weight = if_equal(larger(x + reach, 0.0), 0.0, 0.0, weight)
                store(places, node, x + 0.5 * size)
                store(shares, node, weight)
                store(places, node + (1 << k), x - 0.5 * size)
                store(shares, node + (1 << k), 0.0 - weight)
    return total
