"""Other differentiable samplers of k-subsets. Each maps logits `[..., n]` to k-hot values."""

import functools
import math

import numpy as np
import torch


def top_k(scores, k):
    return torch.zeros_like(scores).scatter_(-1, scores.topk(k, sorted=False).indices, 1.0)


def gumbel(logits, k, noise, temperature):
    """Gumbel top-k, straight through k softmaxes in a row (Xie and Ermon, 2019)."""
    scores = logits - noise * torch.empty_like(logits).exponential_().log()
    hard, soft = top_k(scores, k), 0.0
    for _ in range(k):
        choice = (scores / temperature).softmax(-1)
        soft, scores = soft + choice, scores + (1 - choice).clamp_min(1e-6).log()
    return hard + (soft - soft.detach())


def imle(logits, k, noise, step):
    """Implicit maximum likelihood, with sum-of-gamma noise (Niepert et al., 2021)."""
    pool = _sums_of_gammas(k)
    return _IMLE.apply(logits + noise * pool[torch.randint(len(pool), logits.shape)], k, step)


class _IMLE(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores, k, step):
        ctx.k, ctx.step, subset = k, step, top_k(scores, k)
        ctx.save_for_backward(scores, subset)
        return subset

    @staticmethod
    def backward(ctx, upstream):
        scores, subset = ctx.saved_tensors
        return (subset - top_k(scores - ctx.step * upstream, ctx.k)) / ctx.step, None, None


@functools.cache
def _sums_of_gammas(k, terms=10, size=2**18):
    """A pool to draw from, as fresh gamma variates would take most of a training step."""
    gammas = np.random.default_rng(0).gamma(1 / k, k / np.arange(1, terms + 1), (size, terms))
    return torch.from_numpy((gammas.sum(1) - math.log(terms)) / k).float()
