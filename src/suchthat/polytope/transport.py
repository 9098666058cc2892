"""How samples move with the parameters: zeros that carry the gradient of `rsample`."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..transforms import differentiable_once, probe
from .factors import beside
from .posterior import Posterior

_ONCE = "In a region, rsample() has one derivative. log_prob, mean and variance have more."


def shifts(posterior: Posterior, points: Tensor) -> Tensor:
    """For `[samples, rows, dims]` points."""
    sections = (section for block in posterior.blocks for section in block.sections)
    if posterior.condition.plan is None and all(section.convex_tree for section in sections):
        return differentiable_once(_at_fixed_quantiles(posterior, points), _ONCE)
    return differentiable_once(_with_moments(posterior, points), _ONCE)


def _at_fixed_quantiles(posterior: Posterior, points: Tensor) -> Tensor:
    """Each coordinate keeps its quantile given those before it, which is unbiased for any loss."""

    def conditionals(tree: Any, tensors: Any) -> Tensor:
        return tree.conditionals(tensors[1:], tensors[0])

    points, found = probe(points), []
    for block, (placed,) in zip(posterior.blocks, posterior.placed, strict=True):
        if block.coordinates:
            own = torch.stack([points[..., i, None] for i in block.coordinates])
            found.append(placed.measure(conditionals, [own, *placed.factors], tree=True))
    quantiles, logs = torch.cat(found, 1)
    before = torch.cat([torch.zeros_like(logs[:1]), logs[:-1].cumsum(0)])
    levels = ((posterior.log_weights + before).softmax(-1) * quantiles).sum(-1)
    slopes = [torch.autograd.grad(level.sum(), points, retain_graph=True)[0] for level in levels]
    change = (levels.detach() - levels).movedim(0, -1)
    return torch.linalg.solve(torch.stack(slopes, -2), change)


def _with_moments(posterior: Posterior, points: Tensor) -> Tensor:
    """The affine map that follows the mean and the covariance, which is unbiased for a quadratic
    loss. No smooth map can carry mass between parts of a region that do not touch."""
    dims = points.shape[-1]
    pairs = [*combinations_with_replacement(range(dims), 2)]
    moments = posterior.expectations([*((i,) for i in range(dims)), *pairs])
    places, (first, second) = np.empty((dims, dims), np.int64), np.array(pairs).T
    places[first, second] = places[second, first] = dims + np.arange(len(pairs))
    mean = moments[:, :dims]
    covariance = moments[:, beside(places, moments)] - mean[:, :, None] * mean[:, None]
    inverse = torch.linalg.pinv(covariance.detach(), atol=1e-12, hermitian=True)
    stretch = (covariance - covariance.detach()) @ inverse / 2
    return mean - mean.detach() + torch.einsum("rij,srj->sri", stretch, points - mean.detach())
