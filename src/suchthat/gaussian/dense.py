"""Gaussians on a plane whose equations overlap, or whose coordinates are correlated."""

from typing import Self

import torch
from torch import Tensor

from .factor import HALF_LOG_TAU, with_value
from .linear import Linear, allowance
from .prior import Prior
from .system import Clusters

__all__ = ["Correlated", "Overlapping"]

_NOISE = 16 * torch.finfo(torch.float64).eps


class Overlapping(Linear):
    """Clusters of n independent coordinates under m independent equations, in O(nm²) each.

    All follows from (AL)ᵀ = QR, as forming AΣAᵀ would square the condition number.

    Args:
        index: `[rows, clusters, n]`.
        rows: `[rows, clusters]`.
        targets: `[rows, clusters, equations]`, the redundant ones included.
        epsilon: The relative rounding error of the targets.
    """

    def __init__(
        self,
        prior: Prior,
        index: Tensor,
        clusters: Clusters,
        rows: Tensor,
        targets: Tensor,
        epsilon: float,
    ) -> None:
        super().__init__(prior, index)
        self.rows, self.epsilon = rows, max(epsilon, clusters.epsilon)
        matrix, relations = clusters.matrix.to(index.device), clusters.relations.to(index.device)
        self.rank = rank = matrix.shape[1] - relations.shape[1]
        self.matrix, self.pattern = matrix[:, :rank], (matrix != 0).double()
        self.q, self.r = _sorted_qr(self._times_root(self.matrix).mT)
        inverse = torch.linalg.solve_triangular(self.r, self.q.mT, upper=True)
        self.gain = self._colour(inverse.movedim(-2, 0)).movedim(0, -1)

        self.impossible = targets.isinf().any(-1)
        targets = targets.masked_fill(self.impossible[..., None], 0)
        self.targets = targets[..., :rank]
        if relations.shape[1]:
            self._reconcile(matrix, relations, targets)

    def _reconcile(self, matrix: Tensor, relations: Tensor, targets: Tensor) -> None:
        """Check the redundant equations, and share their rounding error out among all."""
        sizes = (targets.abs() + _apply(matrix.abs(), self.mean().abs())).detach()
        weighted = relations * sizes[..., None, :]
        totals = weighted.abs().sum(-1).clamp(min=torch.finfo(torch.float64).tiny)
        errors = _apply(relations, targets.detach()) / totals
        share = allowance(self.epsilon, sum(matrix.shape[1:])) / 2
        self.impossible = self.impossible | (errors.abs() > share).any(-1)
        shifts = sizes * _apply(torch.linalg.pinv(weighted / totals[..., None], rtol=1e-9), errors)
        self.targets = (targets - shifts)[..., : self.rank]

    def _times_root(self, matrix: Tensor) -> Tensor:
        return matrix * self.root[..., None, :]

    def _across(self, vectors: Tensor) -> Tensor:
        """What is left of `[..., k, n]` whitened vectors without their parts along Q."""
        return vectors - vectors @ self.q @ self.q.mT

    def _log_det_spread(self) -> Tensor:
        return _log_det(self.r) + self.rank * HALF_LOG_TAU

    def log_evidence(self) -> Tensor:
        gap = self.targets - _apply(self.matrix, self.loc)
        whitened = torch.linalg.solve_triangular(self.r.mT, gap[..., None], upper=False)
        return -whitened.square().sum((-2, -1)) / 2 - self._log_det_spread()

    def variance(self) -> Tensor:
        # 1 - leverage cancels where the leverage is near 1. At most 2m leverages exceed a half.
        leverage = self.q.square().sum(-1)
        size = leverage.shape[-1]
        top = leverage.topk(min(size, 2 * self.rank)).indices
        axes = (top[..., None] == torch.arange(size, device=top.device)).double()
        kept = (1 - leverage).scatter(-1, top, self._across(axes).square().sum(-1))
        return self.root.square() * kept.masked_fill(kept < _NOISE**2, 0)

    def _total(self, terms: Tensor) -> Tensor:
        return terms.sum(-1)

    def _project(self, value: Tensor) -> Tensor:
        first = self._step(value)
        second = self._step(first)  # which removes the first one's rounding error
        # An equation whose terms are all rounding noise holds only if they are exactly zero.
        floor = 1e-8 * value.detach().norm(dim=-1, keepdim=True)
        noise = _NOISE * (floor + _apply(self.gain.detach().abs(), self._sizes(first)))
        silent = _apply(self.pattern, (second.abs() > noise).double()) == 0
        zero = _apply(self.pattern.mT, silent.double()) > 0
        return with_value(second, second.masked_fill(zero, 0))

    def _step(self, value: Tensor) -> Tensor:
        return value + _apply(self.gain, self.targets - _apply(self.matrix, value))

    def _sizes(self, value: Tensor) -> Tensor:
        return _apply(self.matrix.abs(), value.detach().abs())

    def _off_plane(self, value: Tensor, epsilon: float) -> Tensor:
        share = allowance(max(epsilon, self.epsilon), value.shape[-1])
        gap = _apply(self.matrix, value) - self.targets
        return (gap.abs() > share * self._sizes(value)).any(-1)

    def _log_section(self) -> Tensor:
        return self._log_det_spread() - _log_det(_sorted_qr(self.matrix.mT)[1])


class Correlated(Overlapping):
    """The same where L is a full `[rows, clusters, n, n]` matrix."""

    def _read_root(self, prior: Prior) -> Tensor:
        return prior.root(self.index)

    def _times_root(self, matrix: Tensor) -> Tensor:
        return matrix @ self.root

    def _colour(self, noise: Tensor) -> Tensor:
        return _apply(self.root, noise)

    def _whiten(self, offset: Tensor) -> Tensor:
        return _apply(self.root.inverse(), offset)

    def _log_det_root(self) -> Tensor:
        return self.root.slogdet().logabsdet

    def _trace(self, other: Self) -> Tensor:
        return torch.linalg.solve(other.root, self._across(self.root)).square().sum((-2, -1))

    def variance(self) -> Tensor:
        variance = self._across(self.root).square().sum(-1)
        return variance.masked_fill(variance < _NOISE**2 * self.root.square().sum(-1), 0)


def _apply(matrix: Tensor, vectors: Tensor) -> Tensor:
    """Matrix times vector. Unlike `@`, it does not copy the matrix for each sample."""
    return torch.einsum("...ij,...j->...i", matrix, vectors)


def _log_det(triangle: Tensor) -> Tensor:
    return triangle.diagonal(0, -2, -1).abs().log().sum(-1)


def _sorted_qr(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """QR with the largest rows taken first, which keeps the digits of the small ones."""
    order = matrix.detach().norm(dim=-1, keepdim=True).argsort(dim=-2, descending=True, stable=True)
    order = order.expand(matrix.shape)
    q, r = torch.linalg.qr(matrix.gather(-2, order))
    return torch.zeros_like(q).scatter(-2, order, q), r
