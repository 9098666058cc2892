"""Uniform and spline arguments, which are densities on a box."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution, Uniform

from ..common.values import base_of, require_batch
from ..common.variables import Variables, variables
from .density import Mixture


class OnBox(Distribution):
    """A distribution of ours that the engine takes."""

    def boxed(self, batch_dims: int) -> "Boxed":
        raise NotImplementedError


def is_boxed(distribution: Distribution) -> bool:
    return isinstance(base_of(distribution), Uniform | OnBox)


@dataclass
class Boxed:
    """One random argument, with its batch as one axis.

    Attributes:
        low, high: `[rows, *shape]` in float64, on the CPU.
        like: A tensor of the values' type and device.
        knots: For a spline, `[rows, *shape[:-1], components, shape[-1], 2 * knots]`.
        logits: Likewise `[rows, *shape[:-1], components]`.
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
        require_batch(name, base.batch_shape, batch_dims)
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
        """With some rows or coordinates only, given what picks them from `[rows, *shape, ...]`."""
        low, high = change(self.low), change(self.high)
        if self.knots is None or self.logits is None:
            return Boxed(low.shape[:1], low, high, self.like)
        knots = change(self.knots.transpose(-3, -2)).transpose(-3, -2)
        logits = change(self.logits.unsqueeze(-2).expand(*self.low.shape, -1))[..., :1, :].sum(-2)
        return Boxed(low.shape[:1], low, high, self.like, knots, logits)

    def invalid(self) -> Tensor | None:
        """Which coordinates have parameters that describe no density, if any: `[rows, *shape]`."""
        if self.knots is None or self.logits is None:
            width = self.high.detach() - self.low.detach()
            valid = width.isfinite() & (width > 0)
        else:
            knots, logits = self.knots.detach(), self.logits.detach()
            if math.isfinite(float(knots.sum()) + float(logits.sum())):
                return None
            valid = knots.isfinite().all(-1).all(-2) & logits.amax(-1, keepdim=True).isfinite()
        return None if valid.all() else ~valid.cpu()

    def mixtures(self) -> list[Mixture]:
        """Its independent parts."""
        rows, count = self.low.shape[0], self.variables.count
        if self.knots is None or self.logits is None or not count:
            return [Mixture(count, self.like.new_zeros(rows, 1, dtype=torch.float64))]
        dims, logits = self.low.shape[-1], self.logits.double()
        if logits.ndim == 2:
            return [Mixture(dims, logits, self.knots)]
        pairs = zip(
            *(x.flatten(1, logits.ndim - 2).unbind(1) for x in (logits, self.knots)), strict=True
        )
        return [Mixture(dims, *pair) for pair in pairs]
