"""Gaussians on a plane Az = k, and the two cases that need no matrix."""

import math
from abc import abstractmethod
from typing import Self

import torch
from torch import Tensor

from ..common.values import safe_sqrt
from .factor import HALF_LOG_TAU, Factor
from .prior import Prior

__all__ = ["Free", "Linear", "Sums", "allowance"]

_ULPS = 16
_DOUBLE = torch.finfo(torch.float64).eps


def allowance(epsilon: float, terms: Tensor | int) -> Tensor | float:
    """How far rounding may move a sum, as a share of the sum of its terms' absolute values."""
    return _ULPS * epsilon + _DOUBLE * terms


class Linear(Factor):
    """z = μ + Lε with standard normal ε, given Az = k. L is diagonal unless a subclass says not.

    With G = ΣAᵀ(AΣAᵀ)⁻¹, the map z ↦ z + G(k - Az) takes the prior's mean to the conditioned
    mean, and its samples to conditioned samples.
    """

    def __init__(self, prior: Prior, index: Tensor) -> None:
        self.index, self.loc = index, prior.loc(index)
        self.root = self._read_root(prior)

    def _read_root(self, prior: Prior) -> Tensor:
        return prior.scale(self.index)

    def _colour(self, noise: Tensor) -> Tensor:
        return self.root * noise

    def _whiten(self, offset: Tensor) -> Tensor:
        return offset / self.root

    def _log_det_root(self) -> Tensor:
        return self._total(self.root.log())

    def _trace(self, other: Self) -> Tensor:
        """The trace of our conditioned covariance times the other's prior precision."""
        return self._total(self.variance() / other.root.square())

    @abstractmethod
    def _total(self, terms: Tensor) -> Tensor:
        """The sum over each unit's coordinates."""

    @abstractmethod
    def _project(self, value: Tensor) -> Tensor:
        """z + G(k - Az)."""

    @abstractmethod
    def _off_plane(self, value: Tensor, epsilon: float) -> Tensor:
        """Whether each unit misses an equation by more than rounding."""

    @abstractmethod
    def _log_section(self) -> Tensor:
        """½ log det(2πAΣAᵀ) - ½ log det(AAᵀ): what the plane takes from the prior's volume."""

    def _log_normaliser(self) -> Tensor:
        sizes = self._total(torch.ones_like(self.loc))
        return self._log_det_root() + sizes * HALF_LOG_TAU - self._log_section()

    def _distance(self, value: Tensor) -> Tensor:
        return self._total(self._whiten(value - self.mean()).square())

    def mean(self) -> Tensor:
        return self._project(self.loc)

    def mode(self) -> Tensor:
        return self.mean()

    def rsample(self, shape: torch.Size) -> Tensor:
        noise = self.loc.new_empty((*shape, *self.loc.shape)).normal_()
        return self._project(self.loc + self._colour(noise))

    def log_prob(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        # Without the projection, a narrow prior would magnify the value's rounding error.
        density = -self._distance(self._project(value)) / 2 - self._log_normaliser()
        return density.masked_fill(self._off_plane(value, torch.finfo(dtype).eps), -math.inf)

    def cross_entropy(self, other: Self) -> Tensor:
        return (self._trace(other) + other._distance(self.mean())) / 2 + other._log_normaliser()

    def expected_l1(self, target: Tensor) -> Tensor:
        gap, stddev = self.mean() - target, safe_sqrt(self.variance())
        certain = gap.abs() >= 40 * stddev  # where float64 cannot tell the answer from |gap|
        ratio = gap / (stddev.masked_fill(certain, 1) * math.sqrt(2))
        folded = stddev * math.sqrt(2 / math.pi) * (-ratio.square()).exp() + gap * ratio.erf()
        return gap.abs().where(certain, folded)


class Free(Linear):
    """Independent coordinates that the constraint leaves alone."""

    def __init__(self, prior: Prior, index: Tensor) -> None:
        super().__init__(prior, index)
        self.rows = index // prior.width
        self.impossible = torch.zeros_like(index, dtype=torch.bool)

    def log_evidence(self) -> Tensor:
        return self.loc * 0

    def variance(self) -> Tensor:
        return self.root.square()

    def _total(self, terms: Tensor) -> Tensor:
        return terms

    def _project(self, value: Tensor) -> Tensor:
        return value

    def _off_plane(self, value: Tensor, epsilon: float) -> Tensor:
        return self.impossible

    def _log_section(self) -> Tensor:
        return torch.zeros_like(self.loc)


class Sums(Linear):
    """Equations Σ aᵢzᵢ = k that share no coordinate, in time and memory linear in their terms.

    Args:
        index: `[terms]`.
        groups: `[terms]`, each term's equation.
        coefficients: `[terms]`.
        rows: `[equations]`.
        targets: `[equations]`.
        epsilon: The relative rounding error of the targets.
    """

    def __init__(
        self,
        prior: Prior,
        index: Tensor,
        groups: Tensor,
        coefficients: Tensor,
        rows: Tensor,
        targets: Tensor,
        epsilon: float,
    ) -> None:
        super().__init__(prior, index)
        self.groups, self.coefficients, self.rows = groups, coefficients, rows
        self.impossible, self.epsilon = targets.isinf(), epsilon
        self.targets = targets.masked_fill(self.impossible, 0)
        weights = (coefficients * self.root).square()
        self.spread = self._total(weights)
        spread = self._each(self.spread)
        self.gain = weights / spread / coefficients
        # Taking a dominant weight from the total would cancel, so there the rest are added up.
        dominant = weights > 0.75 * spread
        rest = self._each(self._total(weights.masked_fill(dominant, 0)))
        self.kept = rest.where(dominant, spread - weights) / spread

    def log_evidence(self) -> Tensor:
        gap = self.targets - self._total(self.coefficients * self.loc)
        return -(gap.square() / self.spread + self.spread.log()) / 2 - HALF_LOG_TAU

    def variance(self) -> Tensor:
        return self.root.square() * self.kept

    def _total(self, terms: Tensor) -> Tensor:
        zeros = terms.new_zeros((*terms.shape[:-1], len(self.rows)))
        return zeros.scatter_add(-1, self.groups.expand(terms.shape), terms)

    def _each(self, totals: Tensor) -> Tensor:
        return totals.gather(-1, self.groups.expand(*totals.shape[:-1], -1))

    def _project(self, value: Tensor) -> Tensor:
        for _ in range(2):  # the second pass removes the first one's rounding error
            terms = self.coefficients * value
            others = self._each(self._total(terms)) - terms
            value = self.kept * value + self.gain * (self._each(self.targets) - others)
        return value

    def _off_plane(self, value: Tensor, epsilon: float) -> Tensor:
        terms = self.coefficients * value.detach()
        share = allowance(max(epsilon, self.epsilon), self._total(torch.ones_like(self.loc)))
        return (self._total(terms) - self.targets).abs() > share * self._total(terms.abs())

    def _log_section(self) -> Tensor:
        return (self.spread / self._total(self.coefficients.square())).log() / 2 + HALF_LOG_TAU
