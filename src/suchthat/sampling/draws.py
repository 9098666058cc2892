"""Drawing from any distribution, with what the score-function gradient needs of the draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Independent, MixtureSameFamily, MultivariateNormal

from ..batches.general import LISTED, log_density, rearranged, total
from ..discrete.argument import Discrete
from ..errors import UnsupportedError

__all__ = ["Draws", "draw"]


class Draws(NamedTuple):
    """Values, `[draws, *batch, *event]`.

    Attributes:
        score: Takes weights `[sets, draws, *lead]`, where `lead` starts the batch shape. It gives
            `[sets, *lead]`, whose gradient is the weighted sum of those of the draws' log p.
    """

    values: Tensor
    score: Callable[[Tensor], Tensor]


def draw(distribution: Any, count: int) -> Draws:
    """A NaN among the parameters of discrete values raises `FloatingPointError`."""
    if isinstance(distribution, Independent):
        return draw(distribution.base_dist, count)
    if isinstance(distribution, LISTED):
        return _listed(Discrete.of("y", distribution, 0), count)
    if isinstance(distribution, MixtureSameFamily):
        try:
            return _mixed(distribution, count)
        except UnsupportedError:  # its components cannot be picked apart
            pass
    values = distribution.sample((count,))
    return Draws(values, lambda weights: _weighted(weights, log_density(distribution, values)))


def _weighted(weights: Tensor, logs: Tensor) -> Tensor:
    logs = total(logs, weights.ndim - 1)
    return (weights.to(logs) * logs.where(logs.isfinite(), 0)).sum(1)


def _listed(argument: Discrete, count: int) -> Draws:
    """The score needs only how often each value came."""
    parameter, size = argument.parameter, argument.variables.size
    shape, device = argument.variables.shape, parameter.device
    dtype = torch.promote_types(parameter.dtype, torch.float32)
    logs = argument.log_probs()[0].to(device)
    probs = logs.detach().exp()
    if probs.isnan().any():
        raise FloatingPointError
    if argument.binary:
        noise = torch.rand(count, len(probs), dtype=dtype, device=device)
        indices = torch.lt(noise, probs[:, 1].to(dtype), out=noise)
        values = indices.view(count, *shape).to(parameter.dtype)
    else:
        sums = probs.cumsum(1)
        sums = (sums / sums[:, -1:]).to(dtype)
        noise = torch.rand(len(probs), count, dtype=dtype, device=device)
        indices = torch.searchsorted(sums, noise, right=True).T
        values = argument.encode(indices)

    def score(weights: Tensor) -> Tensor:
        sets, lead = len(weights), weights.shape[2:]
        weights = weights.to(device, dtype).reshape(sets, count, lead.numel())
        drawn = indices.reshape(count, lead.numel(), -1)
        if argument.binary:
            ones = torch.einsum("sdr,drv->srv", weights, drawn)
            tally = torch.stack([weights.sum(1)[..., None] - ones, ones], -1)
        else:
            places = drawn.permute(1, 2, 0).expand(sets, -1, -1, -1)
            tally = weights.new_zeros(*places.shape[:3], size)
            tally.scatter_add_(3, places, weights.mT.contiguous()[:, :, None].expand_as(places))
        table = logs.where(logs.isfinite(), 0).view(tally.shape[1:])
        return (tally * table).sum((2, 3)).view(sets, *lead)

    return Draws(values, score)


def _mixed(mixture: MixtureSameFamily, count: int) -> Draws:
    """PyTorch would draw from every component, and keep one."""
    components = mixture.component_distribution
    shape, size = components.batch_shape[:-1], components.batch_shape[-1]
    choice = draw(mixture.mixture_distribution.expand(shape), count)
    starts = torch.arange(shape.numel(), device=choice.values.device).view(shape) * size
    places = (choice.values + starts).flatten()

    def pick(x: Tensor) -> Tensor:
        return x.flatten(0, len(shape)).index_select(0, places).unflatten(0, (count, *shape))

    if isinstance(components, MultivariateNormal):
        values, own = _gaussians(components, pick)
    else:
        chosen = draw(rearranged(components, pick), 1)
        values, own = chosen.values[0], lambda weights: chosen.score(weights[:, None]).sum(1)
    return Draws(values, lambda weights: choice.score(weights) + own(weights))


def _gaussians(components: MultivariateNormal, pick: Callable[[Tensor], Tensor]) -> Draws:
    """Each component's factor is inverted once, and not once a draw."""
    with torch.no_grad():
        loc = pick(components.loc)
        values = loc + _times(pick(components.scale_tril), torch.randn_like(loc))

    def score(weights: Tensor) -> Tensor:
        root = components.scale_tril
        unit = torch.eye(root.shape[-1], dtype=root.dtype, device=root.device)
        inverse = torch.linalg.solve_triangular(root, unit, upper=False)
        noise = _times(pick(inverse), values - pick(components.loc))
        volume = root.diagonal(0, -2, -1).log().sum(-1)
        return _weighted(weights, -0.5 * noise.square().sum(-1) - pick(volume))

    return Draws(values, score)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]
