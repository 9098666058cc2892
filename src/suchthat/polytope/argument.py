"""Uniform and spline arguments, as mixtures of products over the coordinates of a box."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Uniform

from ..errors import TooComplexError
from ..plan import Array
from ..values import base_of, log_sum, safe_log
from ..variables import Variables, variables
from .factors import beside, integral, multiply

MAX_COMPONENTS = 4096  # of several mixtures together


class OnBox(Distribution):
    """A distribution of ours that the engine takes."""

    def boxed(self, batch_dims: int) -> "Boxed":
        raise NotImplementedError


def is_boxed(distribution: Distribution) -> bool:
    return isinstance(base_of(distribution), Uniform | OnBox)


@dataclass
class Boxed:
    """One random argument, with its batch as one axis. Every tensor starts `[rows, *shape]`.

    Attributes:
        low, high: In float64, on the CPU.
        like: A tensor of the values' type and device.
        knots: For a spline `[rows, *shape, components, 2 * knots]`: values, and then slopes.
        logits: Likewise `[rows, *shape, components]`. Along the last axis of `shape` they repeat,
            as those coordinates make one mixture.
    """

    batch_shape: torch.Size
    low: Tensor
    high: Tensor
    like: Tensor
    knots: Tensor | None = None
    logits: Tensor | None = None

    @staticmethod
    def of(name: str, distribution: Distribution, batch_dims: int) -> "Boxed":
        base = base_of(distribution)
        if len(base.batch_shape) < batch_dims:
            raise ValueError(
                f"Argument {name!r} has batch shape {tuple(base.batch_shape)}, but needs "
                f"{batch_dims} or more axes there. For one example, use unsqueeze(0)."
            )
        if isinstance(base, OnBox):
            return base.boxed(batch_dims)
        if not base.low.is_floating_point():
            raise TypeError(f"Argument {name!r} has {base.low.dtype} bounds. Use .float().")
        batch, shape = base.batch_shape[:batch_dims], base.batch_shape[batch_dims:]
        ends = (x.to("cpu", torch.float64, copy=True) for x in (base.low, base.high))
        low, high = (x.reshape(batch.numel(), *shape) for x in ends)
        return Boxed(batch, low, high, base.low.new_empty(0))

    @property
    def variables(self) -> Variables:
        return variables(tuple(self.low.shape[1:]), 0, False, False, self.like.dtype, 2)

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Boxed":
        """With some rows or coordinates only."""
        names = ("low", "high", "knots", "logits")
        tensors: dict[str, Any] = {
            n: change(x) for n in names if (x := getattr(self, n)) is not None
        }
        return replace(self, batch_shape=tensors["low"].shape[:1], **tensors)

    def invalid(self) -> Tensor:
        """Which coordinates have parameters that describe no density, `[rows, *shape]`."""
        width = self.high.detach() - self.low.detach()
        valid = width.isfinite() & (width > 0)
        if self.knots is not None and self.logits is not None:
            size = self.knots.detach().abs().amax((-2, -1))
            valid &= (size.isfinite() & (size > 0) & self.logits.detach().amax(-1).isfinite()).cpu()
        return ~valid

    def _mixtures(self) -> tuple[Tensor, Tensor]:
        """The knots as `[rows, mixtures, dims, components, 2 * knots]`, and the log-weights."""
        assert self.knots is not None and self.logits is not None
        shape = len(self.low), self.low.shape[1:-1].numel(), *self.knots.shape[-3:]
        log_weights = self.logits.reshape(shape[:-1])[:, :, 0].double().log_softmax(-1)
        return self.knots.reshape(shape), log_weights

    def mixtures(self) -> list["Density"]:
        """Its independent parts."""
        rows, count = len(self.low), self.variables.count
        zeros = self.like.new_zeros(rows, 1, dtype=torch.float64)
        if self.knots is None or not count:
            return [Density(zeros, [torch.ones_like(zeros)[None, None]] * count)]
        parts = []
        for knots, log_weights in zip(*(x.unbind(1) for x in self._mixtures()), strict=True):
            factors = [*map(_squared, knots.unbind(1))]
            if len(factors) == 1:  # a mixture on a line is one polynomial
                factors, log_weights = [(factors[0] * log_weights.exp()).sum(-1, True)], zeros
            parts.append(Density(log_weights, factors))
        return parts

    def log_height(self, unit: Tensor) -> Tensor:
        """The unnormalised log-density, `[samples, rows]`, at `[samples, rows, coordinates]`."""
        if self.knots is None or not unit.shape[2]:
            return unit.new_zeros(unit.shape[:2])
        knots, log_weights = self._mixtures()
        count, samples = knots.shape[-1] // 2, len(unit)
        x = (count - 1) * unit.permute(1, 2, 0).reshape(*knots.shape[:3], 1, samples, 1)
        cell = x.detach().floor().clamp(0, count - 2)
        t, s = x - cell, cell + 1 - x
        basis = torch.cat([s * s * (1 + 2 * t), t * t * (1 + 2 * s), t * s * s, -t * t * s], -1)
        places = (cell.long() + beside(np.array([0, 1, count, count + 1]), cell)).flatten(-2)
        near = knots.gather(-1, places.expand(*knots.shape[:-1], -1)).unflatten(-1, (samples, 4))
        logs = 2 * safe_log((near * basis).sum(-1).abs()).sum(2)
        return log_sum(logs.movedim(-1, 0) + log_weights).sum(-1)


@dataclass
class Density:
    """Σₘ exp(log_weights[row, m]) Πᵢ factors[i], on the unit box and not normalised."""

    log_weights: Tensor
    factors: list[Tensor]

    @staticmethod
    def of(arguments: Sequence[Boxed]) -> "Density":
        """Several mixtures have a component for each combination of theirs."""
        parts = [part for argument in arguments for part in argument.mixtures()]
        if len(parts) == 1:
            return parts[0]
        sizes = [part.log_weights.shape[1] for part in parts]
        if (count := math.prod(sizes)) > MAX_COMPONENTS:
            raise TooComplexError(
                f"its independent mixtures make {count:,} components together, and the limit is "
                f"{MAX_COMPONENTS:,}"
            )
        joint, stride = Density(parts[0].log_weights.new_zeros(1), []), 1
        for part, size in zip(parts, sizes, strict=True):
            picks, stride = (
                beside(np.arange(count) // stride % size, joint.log_weights),
                stride * size,
            )
            joint.log_weights = joint.log_weights + part.log_weights[:, picks]
            joint.factors += [x if count == 1 else x[..., picks] for x in part.factors]
        return joint

    def log_total(self) -> Tensor:
        """Over the whole box, `[rows]`."""
        return log_sum(sum((safe_log(integral(x)) for x in self.factors), self.log_weights))


def _squared(knots: Tensor) -> Tensor:
    """The factor of `[rows, components, 2 * knots]`."""
    matrix = beside(_hermite(knots.shape[-1] // 2), knots)
    cubics = matrix @ knots.double().flatten(0, 1).T
    cubics = cubics.view(4, len(matrix) // 4, *knots.shape[:2])
    return multiply(cubics, cubics)


@lru_cache(maxsize=16)
def _hermite(count: int) -> Array:
    """From the values and slopes at some knots to the coefficients of the cubics between them."""
    values, slopes = np.split(np.eye(2 * count), 2)
    inner = 3 * values[:-1] + slopes[:-1], 3 * values[1:] - slopes[1:]
    return np.concatenate([values[:-1], *inner, values[1:]])
