"""Any distribution's density, and the ends of its support, whose slope no density shows."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import (
    ComposeTransform,
    Distribution,
    Independent,
    MixtureSameFamily,
    TransformedDistribution,
)

from ..batches.general import innermost, log_weights, support_of
from ..common.ragged import spread
from ..common.values import log_sum

__all__ = ["log_density", "moving_bounds", "total"]


def log_density(distribution: Any, value: Tensor, present: Tensor | None = None) -> Tensor:
    """`log_prob`, with `-inf` outside the support, and without the entries that are absent."""
    dims, event_dims = len(distribution.batch_shape), len(distribution.event_shape)
    whole = present is None or present.ndim <= dims
    if isinstance(distribution, Independent):
        logs = log_density(distribution.base_dist, value, present)
        return total(logs, logs.ndim - distribution.reinterpreted_batch_ndims)
    if isinstance(distribution, MixtureSameFamily):
        logs = log_density(
            distribution.component_distribution,
            value.unsqueeze(-1 - event_dims),
            _over_components(distribution, present),
        )
        return log_sum(logs + log_weights(distribution).to(logs.dtype))
    if not whole:
        raise NotImplementedError(
            f"A mask cuts through the event of a {type(distribution).__name__}, whose density "
            "without those entries is unknown. Use sample()."
        )
    support = support_of(distribution)
    inside = torch.tensor(True) if support is None else support.check(value)
    if not inside.all():
        valid = spread(inside, inside.ndim + event_dims)
        value = value.where(valid, distribution.sample().to(value.dtype))
    logs = distribution.log_prob(value).masked_fill(~inside.to(value.device), -math.inf)
    return logs if present is None else logs.where(spread(present, dims).to(logs.device), 0)


def total(x: Tensor, dims: int) -> Tensor:
    """The sum over all but the first axes."""
    return x.flatten(dims).sum(-1) if x.ndim > dims else x


def _over_components(mixture: MixtureSameFamily, present: Tensor | None) -> Tensor | None:
    dims = len(mixture.batch_shape)
    return present if present is None or present.ndim <= dims else present.unsqueeze(dims)


def moving_bounds(distribution: Distribution) -> list[Tensor]:
    """The ends of a support that need a gradient."""
    return [end for end in _ends(distribution) if isinstance(end, Tensor) and end.requires_grad]


def _ends(distribution: Distribution) -> list[Any]:
    base = innermost(distribution)
    if type(base) is TransformedDistribution:
        ends, move = _ends(base.base_dist), ComposeTransform(base.transforms)
        return [move(end + torch.zeros_like(base.base_dist.sample())) for end in ends]
    ends = [getattr(support_of(base), name, None) for name in ("lower_bound", "upper_bound")]
    return [end for end in ends if end is not None]
