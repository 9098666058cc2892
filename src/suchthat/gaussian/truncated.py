"""Normal coordinates between bounds.

The textbook formulas are differences that cancel in a far tail and in a narrow interval. Here
each quantity is an integral of positive terms, measured from the mode, over the range where the
density is at least e⁻⁴² of its peak. In that range 48 Gauss-Legendre nodes reach float64's
precision, wherever the bounds lie.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .factor import HALF_LOG_TAU, Factor, with_value
from .prior import Prior

__all__ = ["Truncated"]

_DEPTH = 42
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)
_POWERS = _NODES ** np.arange(3)[:, None]
_FAR = 30  # standard deviations, a little before the normal's tail underflows


class _Moments(NamedTuple):
    mass: Tensor
    mean: Tensor
    variance: Tensor


class Truncated(Factor):
    """N(μ, σ²) given low ≤ z ≤ high.

    In t = (z - peak) / σ the density is proportional to exp(-slope·t - t²/2), between `start` and
    `stop`. That holds for any constant in place of the peak, which thus needs no gradient.

    Args:
        dtype: The type that results will be rounded to, without leaving the bounds.
    """  # noqa: RUF002

    def __init__(
        self, prior: Prior, index: Tensor, low: Tensor, high: Tensor, dtype: torch.dtype
    ) -> None:
        self.index, self.rows, self.impossible = index, index // prior.width, low >= high
        self.loc, self.scale = prior.loc(index), prior.scale(index)
        self.low = low.masked_fill(self.impossible, -math.inf)
        self.high = high.masked_fill(self.impossible, math.inf)
        self.least, self.most = _round_up(self.low, dtype), -_round_up(-self.high, dtype)

        self.peak = self.loc.clamp(self.low, self.high).detach()
        self.slope = (self.peak - self.loc) / self.scale
        reach = (self.scale * _distance_to(_DEPTH, self.slope)).detach()
        self.start = (self.low - self.peak).clamp(min=-reach) / self.scale
        self.stop = (self.high - self.peak).clamp(max=reach) / self.scale
        self.whole = self._up_to(self.stop)

    def _log_height(self, t: Tensor) -> Tensor:
        return -t * (self.slope + t / 2)

    def _up_to(self, end: Tensor) -> _Moments:
        """The unnormalised mass of t between `start` and `end`, and its moments there."""
        middle, half = (self.start + end) / 2, (end - self.start) / 2
        powers = end.new_tensor(_POWERS)
        exponent = [self._log_height(middle), -half * (self.slope + middle), -half.square() / 2]
        heights = (torch.stack(exponent, -1) @ powers).exp_()
        total, first, second = (heights @ (powers * end.new_tensor(_WEIGHTS)).T).unbind(-1)
        mean = first / total
        variance = second / total - mean.square()
        return _Moments(half * total, middle + half * mean, half.square() * variance)

    def _inside(self, value: Tensor) -> Tensor:
        return with_value(value, value.clamp(self.least, self.most))

    def _log_normaliser(self) -> Tensor:
        return self.whole.mass.log() + self.scale.log()

    def log_evidence(self) -> Tensor:
        # A probability near 1 keeps its digits only as one minus the tails.
        reach = 40 * self.scale.detach()
        gaps = torch.stack([self.loc - self.low, self.high - self.loc]).clamp(-reach, reach)
        tails = _tail(gaps / self.scale).sum(0)
        direct = self.whole.mass.log() - self.slope.square() / 2 - HALF_LOG_TAU
        return (-tails.clamp(max=0.5)).log1p().where(tails < 0.5, direct)

    def mean(self) -> Tensor:
        return self._inside(self.peak + self.scale * self.whole.mean)

    def mode(self) -> Tensor:
        return self._inside(self.loc.clamp(self.low, self.high))

    def variance(self) -> Tensor:
        return self.scale.square() * self.whole.variance

    def rsample(self, shape: torch.Size) -> Tensor:
        return self.quantile(self.loc.new_empty((*shape, *self.loc.shape)).uniform_())

    def quantile(self, level: Tensor) -> Tensor:
        """The inverse of the CDF. Newton's steps give it its last digits, and its derivatives."""
        t = self._guess(level)
        for _ in range(2):
            t = t - (self._up_to(t).mass - level * self.whole.mass) / self._log_height(t).exp()
            t = with_value(t, t.clamp(self.start, self.stop))
        return self._inside(self.peak + self.scale * t)

    @torch.no_grad()
    def _guess(self, level: Tensor) -> Tensor:
        side, ends = torch.ones_like(self.slope).copysign(self.slope), (self.start, self.stop)
        first, last = (_tail(side * (self.slope + end)) for end in ends)
        near = -side * torch.special.ndtri(first.lerp(last, level)) - self.slope
        # Far out, the tail beyond t is nearly exp(-(slope + 1/slope)·t - t²/2).
        first, last = ((self._log_height(end) - end / self.slope).exp() for end in ends)
        far = side * _distance_to(-first.lerp(last, level).log(), self.slope + 1 / self.slope)
        return near.where(self.slope.abs() < _FAR, far).clamp(*ends)

    def log_prob(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        outside = (value < self.low.to(dtype)) | (value > self.high.to(dtype))
        density = self._log_height((value - self.peak) / self.scale) - self._log_normaliser()
        return density.masked_fill(outside, -math.inf)

    def cross_entropy(self, other: Self) -> Tensor:
        mean = (self.peak - other.peak + self.scale * self.whole.mean) / other.scale
        variance = self.variance() / other.scale.square()
        return variance / 2 - other._log_height(mean) + other._log_normaliser()

    def expected_l1(self, target: Tensor) -> Tensor:
        t = (target - self.peak) / self.scale
        below = self._up_to(t.clamp(self.start, self.stop))
        shortfall = below.mass / self.whole.mass * (t - below.mean)
        return self.scale * (self.whole.mean - t + 2 * shortfall)


def _tail(x: Tensor) -> Tensor:
    """The standard normal's mass beyond x."""
    return (x / math.sqrt(2)).erfc() / 2


def _distance_to(depth: Tensor | float, slope: Tensor) -> Tensor:
    """The t ≥ 0 at which |slope|·t + t²/2 equals `depth`."""
    return 2 * depth / (slope.abs() + (slope.square() + 2 * depth).sqrt())


def _round_up(bound: Tensor, dtype: torch.dtype) -> Tensor:
    """The least number of a type that is not below the bound, in float64."""
    nearest = bound.detach().to(dtype)
    above = nearest.nextafter(torch.full_like(nearest, math.inf))
    return nearest.where(nearest >= bound, above).double()
