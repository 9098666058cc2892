"""A mixture of snapshots, SWAG (Maddox et al., 2019) and last-layer Laplace."""

import math
from typing import NamedTuple

import torch
from torch.distributions import Normal
from torch.nn.functional import pad

from .networks import KEEP, features, outputs

FLOOR = 0.3  # CollapsedRegressor's


class Scores(NamedTuple):
    """For each row, the prediction's mean, and its log density and cdf at the target."""

    mean: torch.Tensor
    log_prob: torch.Tensor
    cdf: torch.Tensor


def floored(means, variances, y, floor=FLOOR):
    """A mixture of Gaussians along the first axis, with CollapsedRegressor's floor."""
    parts, mean = Normal(means, variances.sqrt()), means.mean(0)
    scale = (variances + (means - mean).square()).mean(0).sqrt()
    u = (y - mean) / scale
    log_tails = math.log(floor * 2 / math.pi) - scale.log() - 2 * u.square().log1p()
    log_mixture = parts.log_prob(y).logsumexp(0) + math.log((1 - floor) / len(means))
    tails = 0.5 + (u.atan() + u / (1 + u * u)) / math.pi
    return Scores(mean, log_mixture.logaddexp(log_tails), parts.cdf(y).mean(0).lerp(tails, floor))


def ensemble(weights, x):
    """The means and the variances of several sets of weights, one after another."""
    return [torch.stack(part) for part in zip(*(outputs(w, x) for w in weights), strict=True)]


def later_half(history):
    """As many snapshots as are kept, evenly over the later half of a run."""
    return history[torch.linspace(len(history) // 2, len(history) - 1, KEEP).long()]


def swag(window, scale, count=30):
    """Draws from a Gaussian whose covariance is half diagonal and half the last deviations'."""
    torch.manual_seed(0)
    deviation, mean = torch.std_mean(window, 0)
    recent = window[-KEEP:] - mean
    low_rank = torch.tensordot(torch.randn(count, len(recent)), recent, 1)
    noise = deviation * torch.randn_like(low_rank) + low_rank / math.sqrt(len(recent) - 1)
    return mean + scale * noise / math.sqrt(2)


def laplace_of_mean(weights, train, x, precisions):
    """For each prior precision, the predictions with a Gaussian over the mean's own weights."""
    seen, new = (
        pad(features(weights, rows), (0, 0, 0, 1), value=1).double() for rows in (train, x)
    )
    curvature = seen / outputs(weights, train)[1][:, None] @ seen.mT
    mean, variance = outputs(weights, x)
    for precision in precisions:
        solved = torch.linalg.solve(curvature + precision * torch.eye(seen.shape[1]), new)
        yield mean[None], (variance + (solved * new).sum(1).float())[None]


def laplace_of_logits(model, train, x, precisions):
    """The same for a classifier, with the full Gauss-Newton matrix and the probit approximation."""
    seen, new = (pad(model[:-1](rows), (0, 1), value=1).double() for rows in (train, x))
    p, logits = model(train).double().softmax(1), model(x)
    weighted = (p[:, :, None] * seen[:, None]).flatten(1)
    blocks = (weighted.T @ seen).split(seen.shape[1])
    values, vectors = torch.linalg.eigh(torch.block_diag(*blocks) - weighted.T @ weighted)
    squares = (new @ vectors.view(len(blocks), seen.shape[1], -1)).square()
    for precision in precisions:
        variances = (squares @ (1 / (values.relu() + precision))).T.float()
        yield (logits / (1 + math.pi / 8 * variances).sqrt()).log_softmax(1)
