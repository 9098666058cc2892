"""Mixtures of squared splines."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import constraints

from ..common.ragged import group_rows
from ..transforms import eager_queries
from .argument import Boxed, OnBox
from .conditioned import ConditionedRegion, Parts, refuse_invalid
from .posterior import Posterior
from .region import Condition, everything

__all__ = ["Spline", "read_bounds"]

MAX_KNOTS = 256


class Bounds(NamedTuple):
    """Two float64 vectors on the CPU."""

    low: Tensor
    high: Tensor


def read_bounds(bounds: Any) -> Bounds:
    if isinstance(bounds, Bounds):
        return bounds
    try:
        ends = (torch.as_tensor(end, dtype=torch.float64, device="cpu") for end in bounds)
        low, high = torch.atleast_1d(torch.broadcast_tensors(*ends))
    except (TypeError, ValueError, RuntimeError):
        low = high = torch.empty(0)
    if low.ndim != 1 or not len(low) or not (low < high).all():
        raise ValueError(
            f"bounds must be (low, high): two vectors of one length, with low < high. "
            f"Got {bounds!r}."
        )
    if not (high - low).isfinite().all():
        raise ValueError(
            f"The box {bounds!r} is unbounded, but a spline needs finite bounds. Choose some that "
            "hold all of the data."
        )
    return Bounds(low, high)


@eager_queries
class Spline(OnBox):
    """p(y) ∝ Σₘ softmax(logits)ₘ Πᵢ fₘᵢ(yᵢ)² on a box, where each f is a cubic Hermite spline.

    It is the density of PAL (Kurscheidt et al., arXiv:2503.19466). The knots are evenly spaced
    from `low` to `high`.

    Args:
        values: f at the knots, `[*batch, components, dims, knots]`.
        slopes: f's derivative there, times the distance between two knots.
        logits: `[*batch, components]`.
        bounds: `(low, high)`, with an entry for each coordinate, or one for all.

    Example:
        >>> rising = torch.tensor([[[0.0, 1.0]]])  # f(y) = y, so p(y) = 3y²
        >>> p = Spline(rising, torch.ones(1, 1, 2), torch.zeros(1), bounds=(0, 1))
        >>> p.mean, p.mode, p.log_prob(torch.tensor([0.5])).exp()
        (tensor([0.7500]), tensor([1.]), tensor(0.7500))
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    has_rsample = stacks = True
    _knots: Tensor | None = None

    def __init__(self, values: Tensor, slopes: Tensor, logits: Tensor, bounds: Any) -> None:
        shape, (low, high) = values.shape, read_bounds(bounds)
        if len(shape) < 3 or slopes.shape != shape or logits.shape != shape[:-2] or not shape[-3]:
            raise ValueError(
                "A Spline takes values and slopes of shape [*batch, components, dims, knots], and "
                f"logits of shape [*batch, components], but got {tuple(shape)}, "
                f"{tuple(slopes.shape)} and {tuple(logits.shape)}."
            )
        if not 2 <= shape[-1] <= MAX_KNOTS:
            raise ValueError(f"A spline has from 2 to {MAX_KNOTS} knots, not {shape[-1]}.")
        if len(low) not in (1, shape[-2]):
            raise ValueError(
                f"The spline has {shape[-2]} coordinates, but its bounds have {len(low)}."
            )
        if not values.is_floating_point():
            raise TypeError(f"A spline's values must be floats, not {values.dtype}. Use .float().")
        self.values, self.slopes, self.logits = values, slopes, logits
        self.bounds = Bounds(low.expand(shape[-2]), high.expand(shape[-2]))
        super().__init__(shape[:-3], shape[-2:-1], validate_args=False)

    @staticmethod
    def joined(knots: Tensor, logits: Tensor, bounds: Any) -> "Spline":
        """From values and then slopes along one axis. Queries use that tensor without a copy."""
        values, slopes = knots.chunk(2, -1)
        spline = Spline(values, slopes, logits, bounds)
        spline._knots = knots
        return spline

    def __repr__(self) -> str:
        components, dims, knots = self.values.shape[-3:]
        return f"Spline(batch_shape: {tuple(self.batch_shape)}, {components=}, {dims=}, {knots=})"

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(
            constraints.interval(*(x.to(self.values) for x in self.bounds)), 1
        )

    def rearranged(self, change: Callable[[Tensor], Tensor]) -> "Spline":
        """With a change to the leading axes of each parameter."""
        return Spline(change(self.values), change(self.slopes), change(self.logits), self.bounds)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Spline":
        return self.rearranged(lambda x: x.expand(*batch_shape, *x.shape[len(self.batch_shape) :]))

    def boxed(self, batch_dims: int) -> Boxed:
        batch = self.batch_shape[:batch_dims]
        shape = batch.numel(), *self.batch_shape[batch_dims:], *self.event_shape
        knots = torch.cat([self.values, self.slopes], -1) if self._knots is None else self._knots
        logits = self.logits.clone()
        if batch_dims != 1:
            knots, logits = (x.reshape(shape[0], *x.shape[batch_dims:]) for x in (knots, logits))
        low, high = (end.expand(shape) for end in self.bounds)
        return Boxed(batch, low, high, self.values.new_empty(0), knots, logits)

    @property
    def _whole(self) -> ConditionedRegion:
        argument = self.boxed(len(self.batch_shape))
        rows, dims = argument.low.shape
        condition = Condition(everything(dims), argument.low.new_empty(rows, 0))
        parts = []
        for group in group_rows({}, rows) if rows else ():
            refuse_invalid("Spline", argument, group.rows, self.batch_shape)
            parts.append((group, Posterior({"y": argument}, condition)))
        return Parts({"y": argument}, parts).condition()

    @property
    def mean(self) -> Tensor:
        return self._whole.mean

    @property
    def variance(self) -> Tensor:
        return self._whole.variance

    @property
    def mode(self) -> Tensor:
        return self._whole.mode

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-density, which is `-inf` outside the box."""
        return self._whole.log_prob(value)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._whole.rsample(sample_shape)

    def entropy(self) -> Tensor:
        return self._whole.entropy()
