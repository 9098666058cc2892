"""Bias and variance of gradient estimators for subsets of 5 from 10, against enumeration."""

from functools import partial

import torch
from sklearn.model_selection import ParameterGrid
from subset_baselines import gumbel, imle
from torch.distributions import Categorical
from torch.nn.functional import cosine_similarity
from training import describe, header, over_seeds, parser, row, spread

from suchthat.nn import KSubset

N, K = 10, 5
SUBSETS = torch.eye(N)[torch.combinations(torch.arange(N), K)].sum(1)


def distance():
    """The loss |z - b|², which is linear on bits."""
    target = torch.randn(N)
    return lambda z: (z - target).square().sum(-1)


def interactions():
    """The loss |Wz - b|²."""
    weight, target = torch.randn(N, N) / N**0.5, torch.randn(N)
    return lambda z: (z @ weight - target).square().sum(-1)


# An estimator gives, for each row of logits, a number whose gradient is the estimate.


def through(sampler):
    return lambda logits, loss, **setting: loss(sampler(logits, K, **setting))


def score_function(logits, loss):
    """With the exact expected loss as its baseline, which training could only estimate."""
    law, losses = Categorical(logits=logits @ SUBSETS.T), loss(SUBSETS)
    drawn = law.sample()
    return (losses[drawn] - law.probs.detach() @ losses) * law.log_prob(drawn)


def exact(logits, loss):
    return (logits @ SUBSETS.T).softmax(-1) @ loss(SUBSETS)


ESTIMATORS = {
    "SIMPLE": (through(lambda logits, k: KSubset(k)(logits)), {}),
    "Straight-through Gumbel": (
        through(gumbel),
        {"noise": [0.1, 0.5, 1, 1.4, 2], "temperature": [0.5, 1, 2, 4, 16, 64]},
    ),
    "I-MLE": (through(imle), {"noise": [0.1, 0.5, 1, 2, 4], "step": [0.03, 0.1, 0.3, 1, 3, 10]}),
    "Score function": (score_function, {}),
}


def measure(estimator, make_loss, samples):
    """Bias, variance and error on one random problem. None depends on the estimator's scale."""
    logits, loss = torch.randn(N), make_loss()

    def gradients(surrogate, count):
        copies = logits.repeat(count, 1).requires_grad_()
        return torch.autograd.grad(surrogate(copies, loss).sum(), copies)[0]

    truth, estimates = gradients(exact, 1), gradients(estimator, samples)
    mean = estimates.mean(0)
    return (
        1 - cosine_similarity(mean, truth).item(),
        estimates.var(0).sum() / mean.square().sum(),
        1 - cosine_similarity(estimates, truth).mean(),
    )


def tune(estimator, grid, make_loss):
    """The settings with the least bias and the least error, on problems that are not reported."""
    settings = ParameterGrid(grid)
    figures = [
        over_seeds(measure, range(-20, 0), partial(estimator, **setting), make_loss, 1000)
        for setting in settings
    ]
    bias, _, error = torch.tensor(figures).mean(-1).argmin(0).tolist()
    return [settings[i] for i in dict.fromkeys([bias, error])]


if __name__ == "__main__":
    options = parser(__doc__, seeds=20).parse_args()
    for make_loss in (distance, interactions):
        header(f"Loss: {make_loss.__name__}", "Setting", "Bias", "Variance", "Error")
        for name, (estimator, grid) in ESTIMATORS.items():
            for setting in tune(estimator, grid, make_loss):
                tuned = partial(estimator, **setting)
                figures = over_seeds(measure, options.seeds, tuned, make_loss, 10_000)
                row(name, describe(setting), *(spread(values, 3) for values in figures))
