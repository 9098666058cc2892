"""Unnormalised densities on the unit box: sums over components of products over coordinates."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..common.values import log_sum, safe_log
from ..errors import TooComplexError
from ..plan import Array
from . import fused
from .factors import beside, integral, multiply

MAX_COMPONENTS = 4096  # of several mixtures together


class Mixture:
    """One spline, or without knots a flat density.

    Args:
        logits: `[rows, components]` in float64.
        knots: `[rows, components, dims, 2 * knots]`: the values, and then the slopes.

    Attributes:
        log_weights: Of its factors' components. A mixture on a line is one polynomial, so has one.
    """

    def __init__(self, dims: int, logits: Tensor, knots: Tensor | None = None) -> None:
        self.dims, self.knots, self._logits = dims, knots, logits
        self.cells = 1 if knots is None else knots.shape[3] // 2 - 1
        self.log_weights = log_sum(logits)[:, None] if dims == 1 else logits

    def factors(self) -> list[Tensor]:
        if self.knots is None:
            return [torch.ones_like(self._logits)[None, None]] * self.dims
        factors = squares(self.knots)
        return factors if self.dims > 1 else [(factors[0] * self._logits.softmax(1)).sum(3, True)]

    def log_height(self, points: Tensor) -> Tensor:
        """`[samples, rows]`, at `[samples, rows, dims]`."""
        if self.knots is None:
            return points.new_zeros(points.shape[:2])
        return log_sum(fused.log_heights(self.knots, points, _log_heights) + self._logits)


class Density:
    """Σₘ exp(log_weights[row, m]) Πᵢ factors[i], with a component for each combination of some
    mixtures' own."""

    def __init__(self, mixtures: Sequence[Mixture]) -> None:
        self._mixtures, self.log_weights = mixtures, mixtures[0].log_weights
        self.cells = [mixture.cells for mixture in mixtures for _ in range(mixture.dims)]
        self._sizes = [mixture.log_weights.shape[1] for mixture in mixtures]
        if (count := math.prod(self._sizes)) > max(MAX_COMPONENTS, *self._sizes):
            raise TooComplexError(
                f"its independent mixtures make {count:,} components together, and the limit is "
                f"{MAX_COMPONENTS:,}"
            )
        for mixture in mixtures[1:]:
            self.log_weights = (self.log_weights[..., None] + mixture.log_weights[:, None]).flatten(
                1
            )
        self._factors: dict[tuple[bool, bool], list[Tensor]] = {}

    def factors(self, coordinates: Sequence[int]) -> list[Tensor]:
        """Those of some coordinates. For none, a flat one."""
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        if modes not in self._factors:
            count, factors = self.log_weights.shape[1], []
            for i, (mixture, size) in enumerate(zip(self._mixtures, self._sizes, strict=True)):
                picks = np.arange(count) // math.prod(self._sizes[i + 1 :]) % size
                factors += [
                    x if size == count else x[..., beside(picks, x)] for x in mixture.factors()
                ]
            self._factors[modes] = factors
        found = [self._factors[modes][i] for i in coordinates]
        return found or [torch.ones_like(self.log_weights)[None, None]]

    def knots(self, coordinates: list[int]) -> Tensor | None:
        """Those of two or more coordinates, if the density is one spline."""
        knots = self._mixtures[0].knots
        if knots is None or len(self._mixtures) > 1 or len(coordinates) < 2:
            return None
        return (
            knots
            if len(coordinates) == knots.shape[2]
            else knots[:, :, beside(np.array(coordinates), knots)]
        )

    def log_height(self, points: Tensor) -> Tensor:
        """`[samples, rows]`, at `[samples, rows, dims]`."""
        if len(self._mixtures) == 1:
            return self._mixtures[0].log_height(points)
        blocks = points.split([mixture.dims for mixture in self._mixtures], 2)
        return torch.stack([*map(Mixture.log_height, self._mixtures, blocks)]).sum(0)

    def log_total(self) -> Tensor:
        """Over the whole box, `[rows]`."""
        logs = (safe_log(integral(x)) for x in self.factors(range(len(self.cells))))
        return log_sum(sum(logs, self.log_weights))


def squares(knots: Tensor) -> list[Tensor]:
    """The factors of a spline."""
    matrix, factors = beside(_hermite(knots.shape[3] // 2), knots), []
    for own in knots.unbind(2):
        cubics = (matrix @ own.double().flatten(0, 1).T).view(4, len(matrix) // 4, *own.shape[:2])
        factors.append(multiply(cubics, cubics))
    return factors


@lru_cache(maxsize=16)
def _hermite(count: int) -> Array:
    """From the values and slopes at some knots to the coefficients of the cubics between them."""
    values, slopes = np.split(np.eye(2 * count), 2)
    inner = 3 * values[:-1] + slopes[:-1], 3 * values[1:] - slopes[1:]
    return np.concatenate([values[:-1], *inner, values[1:]])


def _log_heights(knots: Tensor, points: Tensor) -> Tensor:
    """Each component's, `[samples, rows, components]`."""
    count, samples = knots.shape[3] // 2, len(points)
    x = (count - 1) * points.permute(1, 2, 0)[:, None, :, :, None]
    cell = x.detach().floor().clamp(0, count - 2)
    t, s = x - cell, cell + 1 - x
    basis = torch.cat([s * s * (1 + 2 * t), t * t * (1 + 2 * s), t * s * s, -t * t * s], -1)
    places = (cell.long() + beside(np.array([0, 1, count, count + 1]), cell)).flatten(-2)
    near = knots.gather(3, places.expand(*knots.shape[:3], -1)).unflatten(3, (samples, 4))
    return 2 * safe_log((near * basis).sum(4).abs()).sum(2).movedim(2, 0)
