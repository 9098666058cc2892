"""Drawing from any distribution, with what the score-function gradient needs of the draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Independent, MixtureSameFamily, MultivariateNormal

from ..batches.general import LISTED, rearranged
from ..common.values import new_seed
from ..discrete.argument import Discrete
from ..errors import UnsupportedError
from . import kernels
from .density import log_density, total

__all__ = ["Draws", "draw"]

# From weights `[sets, draws, rows]` to each value's total, `[sets, rows, variables, values]`.
Tally = Callable[[Tensor], Tensor]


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
    logs = argument.log_probs()[0]
    probs = logs.detach().exp()
    if probs.isnan().any():
        raise FloatingPointError
    values, tally = (_bits if argument.binary else _classes)(argument, probs, count)

    def score(weights: Tensor) -> Tensor:
        sets, lead = len(weights), weights.shape[2:]
        counts = tally(weights.reshape(sets, count, lead.numel())).cpu()
        table = logs.where(logs.isfinite(), 0).view(counts.shape[1:])
        return (counts * table).sum((2, 3)).view(sets, *lead).to(values.device)

    return Draws(values, score)


def _bits(argument: Discrete, probs: Tensor, count: int) -> tuple[Tensor, Tally]:
    dtype = torch.promote_types(argument.parameter.dtype, torch.float32)
    bits = torch.rand(count, len(probs), dtype=dtype, device=argument.parameter.device)
    bits.lt_(probs[:, 1].to(bits))

    def tally(weights: Tensor) -> Tensor:
        weights = weights.to(bits)
        ones = torch.einsum("sdr,drv->srv", weights, bits.view(*weights.shape[1:], -1))
        return torch.stack([weights.sum(1)[..., None] - ones, ones], -1)

    return bits.view(count, *argument.variables.shape).to(argument.parameter.dtype), tally


def _classes(argument: Discrete, probs: Tensor, count: int) -> tuple[Tensor, Tally]:
    sums, indices = probs.cumsum(1), np.empty((count, len(probs)), np.int64)
    seed = new_seed()
    kernels.draw_classes((sums / sums[:, -1:]).numpy(), seed, indices)

    def tally(weights: Tensor) -> Tensor:
        drawn = indices.reshape(*weights.shape[1:], -1)
        counts = np.zeros((len(weights), *drawn.shape[1:], probs.shape[1]))
        kernels.tally(drawn, weights.to("cpu", torch.float64).contiguous().numpy(), counts)
        return torch.from_numpy(counts)

    return argument.encode(torch.from_numpy(indices)), tally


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
