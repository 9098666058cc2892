"""The distribution of a real target: the snapshots' average, and a floor with heavy tails."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, StudentT, constraints
from torch.distributions.utils import lazy_property

from ..common.values import safe_log
from ..transforms import differentiable_once, eager_queries
from .components import Rectified, Sum

_ONCE = "icdf has one derivative. cdf and log_prob have more."


@eager_queries
class Predictive(Distribution):
    """What `CollapsedRegressor` returns: `(1 - floor) * average + floor * tails`.

    The tails are Student's t with three degrees of freedom and the average's own mean and
    variance, so the floor changes neither. Queries are computed in float64 and rounded once.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(self, components: Sum | Rectified, floor: float, shape: torch.Size) -> None:
        self.components, self.floor = components, floor
        super().__init__(shape)

    def __repr__(self) -> str:
        return f"Predictive(batch_shape={list(self.batch_shape)}, floor={self.floor})"

    @property
    def mean(self) -> Tensor:
        return self._moments[0].view(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        return self._moments[1].view(self.batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._for_each(self._log_density, value)

    def cdf(self, value: Tensor) -> Tensor:
        return self._for_each(self._cdf, value)

    def icdf(self, value: Tensor) -> Tensor:
        return self._for_each(self._quantile, value)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        centre, (mean, variance) = self.components.centre, self._moments
        shape, device = (*sample_shape, len(centre)), centre.device
        rows = torch.arange(len(centre), device=device)
        chosen = torch.randint(centre.shape[1], shape, device=device)
        draws = type(self.components)(*(part[rows, chosen] for part in self.components)).sample()
        tails = StudentT(3, mean, (variance / 3).sqrt(), validate_args=False).sample(sample_shape)
        draws = draws.where(torch.rand_like(draws) >= self.floor, tails)
        return draws.view(self._extended_shape(sample_shape))

    @lazy_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        means, variances = self.components.moments()
        mean = means.mean(1)
        return mean, (variances + (means - mean[:, None]).square()).mean(1)

    def _location_and_scale(self) -> tuple[Tensor, Tensor]:
        mean, variance = self._moments
        return mean[:, None].double(), variance[:, None].double().sqrt()

    def _for_each(self, query: Callable[[Tensor], Tensor], value: Any) -> Tensor:
        """Broadcast a value against the batch, and answer for it as `[rows, points]`."""
        like = self.components.centre
        value = torch.as_tensor(value, dtype=torch.float64, device=like.device)
        if self._validate_args:
            self._validate_sample(value)
        value, _ = torch.broadcast_tensors(value, like.new_empty(self.batch_shape))
        axes = [axis for axis, size in enumerate(self.batch_shape[::-1], 1) if size != 1]
        source, front = [-axis for axis in reversed(axes)], [*range(len(axes))]
        value = value.movedim(source, front)
        answers = query(value.reshape(len(like), math.prod(value.shape[len(axes) :])))
        return answers.view(value.shape).movedim(front, source).to(like.dtype)

    def _log_density(self, y: Tensor) -> Tensor:
        average = (1 - self.floor) * self.components.evaluate(-1, y[:, None]).mean(1)
        log_average = safe_log(average)
        if not self.floor:
            return log_average
        mean, scale = self._location_and_scale()
        log_tails = 3 * scale.log() - 4 * scale.hypot(y - mean).log()
        return log_average.logaddexp(log_tails + math.log(2 / math.pi * self.floor))

    def _cdf(self, y: Tensor) -> Tensor:
        mean, scale = self._location_and_scale()
        angle = 2 * scale.atan2(mean - y)
        series = angle**3 / 6 * (1 - angle**2 / 20 * (1 - angle**2 / 42))
        tails = torch.where(angle < 0.02, series, angle - angle.sin()) / (2 * math.pi)
        return self.components.evaluate(0, y[:, None]).mean(1).lerp(tails, self.floor).clamp(0, 1)

    def _quantile(self, p: Tensor) -> Tensor:
        """Bisection between Cantelli's bounds, on a scale that is logarithmic in the tails."""
        if ((p < 0) | (p > 1)).any():
            raise ValueError("icdf takes probabilities, from 0 to 1.")
        inside, (mean, scale) = (p > 0) & (p < 1), self._location_and_scale()
        with torch.no_grad():
            odds = (p.where(inside, 0.5).logit() / 2).exp()
            low, high = (-1 / odds).asinh(), odds.asinh()
            for _ in range(6 - int(math.log2(torch.finfo(self.components.centre.dtype).eps))):
                middle = (low + high) / 2
                below = self._cdf(y := mean + scale * middle.sinh()) < p
                low, high = middle.where(below, low), high.where(below, middle)
        if p.requires_grad or scale.requires_grad:
            step = (p - self._cdf(y)) / self._log_density(y).exp().detach()
            y = y + differentiable_once(step - step.detach(), _ONCE)
        return y.where(inside, (p.detach() - 0.5) * math.inf)
