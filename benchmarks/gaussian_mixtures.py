"""Unconstrained mixtures of Gaussians with full covariances, as output layers."""

import math

import torch
from torch import nn
from torch.distributions import Categorical, MixtureSameFamily, MultivariateNormal


class Mixture(nn.Module):
    """From `torch.distributions`, without its checks of arguments."""

    def __init__(self, in_features, dims, components):
        super().__init__()
        self.sizes = 1, dims, dims, dims * (dims - 1) // 2
        self.register_buffer("below", torch.tril_indices(dims, dims, -1))
        self.linear = nn.Linear(in_features, components * sum(self.sizes))

    def parts(self, features):
        """Each component's logit, mean, log-scales and the entries below its root's diagonal."""
        return self.linear(features).unflatten(-1, (-1, sum(self.sizes))).split(self.sizes, -1)

    def forward(self, features, origin=None, unit=None):
        logits, means, logs, shears = self.parts(features)
        roots = logs.exp().diag_embed()
        roots[..., self.below[0], self.below[1]] = shears
        if origin is not None:
            means, roots = origin + unit * means, unit * roots
        normals = MultivariateNormal(means, scale_tril=roots, validate_args=False)
        weights = Categorical(logits=logits[..., 0], validate_args=False)
        return MixtureSameFamily(weights, normals, validate_args=False)


class PlainMixture(Mixture):
    """The same density in the plane, with its formula written out."""

    def forward(self, features):
        self.latest = self.linear(features).unflatten(-1, (sum(self.sizes), -1)).unbind(-2)
        return self

    def log_prob(self, value):
        logits, x, y, log_width, log_height, shear = self.latest
        u = (value[:, :1] - x) * (-log_width).exp()
        v = (value[:, 1:] - y - shear * u) * (-log_height).exp()
        logs = logits.log_softmax(-1) - log_width - log_height - (u * u + v * v) / 2
        return logs.logsumexp(-1) - math.log(math.tau)
