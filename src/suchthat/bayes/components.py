"""What each snapshot predicts once its collapsed weights are integrated out.

Every tensor leads with `[rows, snapshots]`. The noise is a triangle, which is the sum of two
uniforms as wide as its radius. `evaluate` takes targets `[rows, 1, points]` in float64, and gives
the density for order -1 and the distribution function for order 0.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import UnsupportedError
from ..integration import integrate
from .uniforms import ramp


class Sum(NamedTuple):
    """A centre plus independent centred uniforms, whose widths are on a last axis."""

    centre: Tensor
    widths: Tensor

    def evaluate(self, order: int, y: Tensor) -> Tensor:
        return ramp(order, y - self.centre[..., None], self.widths)

    def moments(self) -> tuple[Tensor, Tensor]:
        return self.centre, self.widths.square().sum(-1) / 12

    def sample(self) -> Tensor:
        return self.centre + ((torch.rand_like(self.widths) - 0.5) * self.widths).sum(-1)


class Rectified(NamedTuple):
    """A centre, plus noise, plus each hidden unit's `gain * relu(Sum(level, widths))`."""

    centre: Tensor
    radius: Tensor
    gains: Tensor  # [..., units]
    levels: Tensor  # [..., units]
    widths: Tensor  # [..., units, uniforms]

    def evaluate(self, order: int, y: Tensor) -> Tensor:
        exact = Rectified(*(tensor.double() for tensor in self))
        one = self.gains.shape[-1] == 1
        return exact._one_unit(order, y) if one else exact._several_units(order, y)

    def moments(self) -> tuple[Tensor, Tensor]:
        """They come from the smaller side of each kink, so a far one causes no cancellation."""
        level, widths = self.levels.double(), self.widths.double()
        first, second = (ramp(order, -level.abs()[..., None], widths)[..., 0] for order in (1, 2))
        whole = widths.square().sum(-1) / 12
        variance = torch.where(level > 0, whole - 2 * (second + level * first), 2 * second)
        mean, variance = (level.relu() + first).to(self.gains), (variance - first**2).to(self.gains)
        scatter = (self.gains.square() * variance).sum(-1)
        return self.centre + (self.gains * mean).sum(-1), self.radius.square() / 6 + scatter

    def sample(self) -> Tensor:
        units = self.gains * Sum(self.levels, self.widths).sample().relu()
        return Sum(self.centre, torch.stack([self.radius] * 2, -1)).sample() + units.sum(-1)

    def _one_unit(self, order: int, y: Tensor) -> Tensor:
        """A triangle is a second difference of ramps, and a ramp of relu(Z) is one of Z.

        For t > 0, relu(Z) has Z's distribution function, so its ramps are Z's less a polynomial.
        The difference takes that away, unless the triangle reaches across t = 0.
        """
        rising, r = self.gains >= 0, self.radius[..., None]
        t = torch.where(rising, 1, -1) * (y - self.centre[..., None])
        widths = self.gains.abs() * self.widths[..., 0, :]
        level = (self.gains.abs() * self.levels).maximum(-widths.sum(-1, keepdim=True))
        beyond = ramp(order, t - level, torch.cat([r, r, widths], -1))
        near, start = t.clamp(-r, r), ramp(order + 2, -level, widths)
        slope = ramp(1, -level, widths) if order == 0 else 0
        low, middle, high = (
            ramp(order + 2, end - level, widths) - start - end * slope
            for end in ((near - r).relu(), near.relu(), near + r)
        )
        value = torch.where(t >= r, beyond, ((low - 2 * middle + high) / r / r).relu())
        return torch.where(rising, value, 1 - value) if order == 0 else value

    def _several_units(self, order: int, y: Tensor) -> Tensor:
        """Units that are on or off all over their boxes give a sum. The rest need polytopes."""
        reach, on, r = self.widths.sum(-1) / 2, self.levels > 0, self.radius[..., None]
        widths = ((on * self.gains.abs())[..., None] * self.widths).flatten(-2)
        centre = self.centre + (self.gains * self.levels.relu()).sum(-1)
        values = Sum(centre, torch.cat([r, r, widths], -1)).evaluate(order, y)
        split = ((self.levels.abs() < reach) & (self.gains != 0)).any(-1, keepdim=True)
        extent = r + (self.gains.abs() * reach).sum(-1, keepdim=True)
        places = (split & ((y - centre[..., None]).abs() < extent)).nonzero().tolist()
        if places and values.requires_grad:
            raise UnsupportedError(
                "With several units there is no gradient where a ReLU splits the weights' box. "
                "Use units=1, or predict under torch.no_grad()."
            )
        for row, snapshot, point in places:
            part = Rectified(*(tensor[row, snapshot].cpu() for tensor in self))
            values[row, snapshot, point] = part._over_polytopes(order, float(y[row, 0, point]))
        return values

    def _over_polytopes(self, order: int, y: float) -> float:
        """One snapshot's value at one target, as an integral over a unit box of weights."""
        radius, gap, widths = float(self.radius), y - float(self.centre), self.widths
        levels, gains = self.levels - widths.sum(-1) / 2, self.gains / radius

        def noise(unit: Any) -> Any:
            hidden = levels + (widths * unit.view(widths.shape)).sum(-1)
            t = gap / radius - (gains * hidden.clamp(min=0)).sum()
            height = (1 - t.abs()).clamp(min=0)
            tail = height * height / 2
            return height if order else torch.where(t < 0, tail, 1 - tail)

        return integrate(noise, bounds=([0] * widths.numel(), 1)) * radius**order
