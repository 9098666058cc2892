"""Collapsed prediction of a real number."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, SupportsIndex

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..errors import UnsupportedError
from ..transforms import Lifting, eager_with
from .components import Rectified, Sum
from .ensemble import Call, Ensemble, Spread, alike, rows
from .predictive import Predictive
from .selection import strongest_of_one
from .snapshots import Snapshots
from .uniforms import MOST_WIDTHS

Passes = Iterator[deque[Call]]


class CollapsedRegressor(Ensemble):
    """Inputs to a `Predictive` distribution, averaged over snapshots and over a box of weights.

    The model returns `[batch, 2]`: a mean, and a raw variance that goes through softplus. For each
    input, the weights that can move its mean most are uniform over their ranges, as is their bias,
    and are integrated out exactly. The noise is a triangle with the model's variance.

    Args:
        snapshots: Two or more. They are copied, so later ones change nothing.
        weights: How many weights of a unit to collapse, besides its bias.
        layer: -1 for the last layer, or -2 for the linear layer that feeds it through a ReLU.
        units: How many units of layer -2 to collapse. More than one is thousands of times slower.
        spread: A factor on the ranges, or `(least, most)` for factors that rise geometrically from
            the newest snapshot to the oldest.
        floor: The share of the probability that goes to heavy tails.

    Example:
        >>> model = torch.nn.Linear(3, 2)
        >>> snapshots = Snapshots(model)
        >>> snapshots.collect(); model.reset_parameters(); snapshots.collect()
        >>> CollapsedRegressor(snapshots)(torch.randn(5, 3)).log_prob(torch.zeros(5)).shape
        torch.Size([5])
    """

    def __init__(
        self,
        snapshots: Snapshots,
        weights: int = 2,
        *,
        layer: int = -1,
        units: int = 1,
        spread: Spread = (1 / 64, 4),
        floor: float = 0.3,
    ) -> None:
        if layer not in (-1, -2):
            raise ValueError(f"layer must be -1 for the last or -2 for the one before: {layer!r}.")
        if not isinstance(units, SupportsIndex) or units < 1 or (units > 1 and layer == -1):
            raise ValueError(f"units must be 1, or with layer=-2 any count. Got {units!r}.")
        if not isinstance(weights, SupportsIndex) or weights < 0:
            raise ValueError(f"weights must be a count, of zero or more. Got {weights!r}.")
        if units * (weights + 1) > MOST_WIDTHS - 2:
            raise ValueError(
                f"At most {MOST_WIDTHS - 2} weights and biases can be collapsed, since each doubles"
                f" the work, and this makes {units * (weights + 1)}. Take fewer, and raise spread."
            )
        if not 0 <= floor < 1:
            raise ValueError(f"floor must be at least 0 and less than 1. Got {floor!r}.")
        super().__init__(snapshots, spread)
        self.weights = weights
        self.layer = layer
        self.units = units
        self.floor = floor
        if len(self.boxes) < -layer:
            raise _no_hidden_layer()

    def extra_repr(self) -> str:
        return f"weights={self.weights}, layer={self.layer}, units={self.units}, floor={self.floor}"

    def forward(self, *args: Any, **kwargs: Any) -> Predictive:
        return self._predict(*self._read(args, kwargs), self.spreads * self.scale)

    def _check_outputs(self, count: int) -> None:
        if count != 2:
            raise UnsupportedError(
                f"The last layer must have 2 outputs, a mean and a raw variance, and has {count}. "
                "End the model in nn.Linear(features, 2), and train it with "
                "gaussian_nll_loss(out[:, 0], y, softplus(out[:, 1]))."
            )

    @eager_with(Lifting.lift, autocast=True)
    def _read(self, args: Any, kwargs: Any) -> tuple[torch.Size, list[Tensor]]:
        passes = self._passes(args, kwargs, -self.layer)
        newest = next(passes)
        read = self._read_last if self.layer == -1 else self._read_hidden
        return newest[-1].output.shape[:-1], read(*newest, passes=chain([newest], passes))

    def _predict(
        self, shape: torch.Size, readings: Iterable[Tensor], spreads: Tensor
    ) -> Predictive:
        centre, raw, widths, *units = readings
        radius = math.sqrt(6) * softplus(raw).clamp(min=torch.finfo(raw.dtype).tiny ** 0.5).sqrt()
        if units:
            gains, levels, widths = (t.transpose(0, 1) for t in (*units, widths))
            parts = Rectified(centre.T, radius.T, gains, levels, widths * spreads[:, None, None])
            return Predictive(parts, self.floor, shape)
        widths = torch.cat([radius.expand(2, -1, -1), widths * spreads[:, None]])
        return Predictive(Sum(centre.T, widths.permute(2, 1, 0)), self.floor, shape)

    def _read_last(self, newest: Call, *, passes: Passes) -> list[Tensor]:
        """Centres, raw variances `[snapshots, rows]`, and widths `[uniforms, snapshots, rows]`."""
        box, features = self._box(newest), rows(newest.input)
        chosen = strongest_of_one(features, box.weight_range[0], self.weights).T.contiguous()
        starts = torch.arange(len(features), device=features.device) * features.shape[1]
        places = (starts + chosen).flatten()
        outputs, inputs, layers = [], [], []
        for (call,) in passes:
            outputs.append(call.output)
            inputs.append(call.input.reshape(-1).index_select(0, places))
            layers.append(call.layer)
        shape = len(layers), *chosen.shape
        mean, raw = rows(torch.stack(outputs)).view(len(layers), -1, 2).unbind(-1)
        values = torch.stack(inputs).view(shape).to(mean.dtype)
        moves = box.weight[0] - torch.stack([layer.weight for layer in layers])[:, 0]
        centre = mean + (values * moves.index_select(1, chosen.flatten()).view(shape)).sum(1)
        if newest.layer.bias is not None:
            centre += box.bias[0] - torch.stack([layer.bias for layer in layers])[:, :1]
        widths = (values.abs() * box.weight_range[0].take(chosen)).transpose(0, 1)
        return [
            centre,
            raw.contiguous(),
            torch.cat([widths, box.bias_range[0].expand(1, *raw.shape)]),
        ]

    def _read_hidden(self, *newest: Call, passes: Passes) -> list[Tensor]:
        """Centres, raw variances, and each unit's widths, gain and level, all by snapshot."""
        if len(newest) < 2 or not alike(newest[1].input, (level := newest[0].again()).relu()):
            raise _no_hidden_layer()
        box, sizes = self._box(newest[0]), rows(newest[0].input).detach().abs()
        reach = (sizes @ box.weight_range.T.to(sizes) + box.bias_range) / 2
        sway = (rows(level) + reach).relu() - (rows(level) - reach).relu()
        units = _largest(sway.detach() * newest[1].layer.weight[0].abs(), self.units)
        chosen = _largest(sizes[:, None] * box.weight_range[units], self.weights)
        places = units[..., None], chosen
        middles, ranges = box.weight[places], box.weight_range[places]
        readings = []
        for hidden, last in passes:
            features, (mean, raw) = rows(hidden.input), rows(last.output).unbind(-1)
            own = hidden.layer.weight[units].to(middles).scatter(-1, chosen, middles)
            levels = (own * features[:, None]).sum(-1) + box.bias[units]
            values = features.gather(1, chosen.flatten(1)).view(chosen.shape)
            widths = torch.cat([values.abs() * ranges, box.bias_range[units][..., None]], -1)
            gains = last.layer.weight[0][units].to(mean)
            rest = mean - (gains * rows(last.input).gather(1, units)).sum(-1)
            readings.append((rest, raw, widths, gains, levels))
        return [torch.stack(parts) for parts in zip(*readings, strict=True)]


def _largest(scores: Tensor, count: int) -> Tensor:
    return scores.topk(min(count, scores.shape[-1]), sorted=False).indices


def _no_hidden_layer() -> UnsupportedError:
    return UnsupportedError(
        "layer=-2 needs a model that ends in Linear, ReLU, Linear. Use layer=-1 for any other."
    )
