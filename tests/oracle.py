"""The truth by enumeration: run the predicate on every value, and add up probabilities."""

import itertools
import math

import torch
from torch.distributions import Bernoulli, Categorical, OneHotCategorical

from suchthat import constraint


def bits(*shape, rows=2, seed=0):
    return Bernoulli(logits=_logits((rows, *shape), seed))


def classes(*shape, rows=2, seed=0):
    """The last number is how many classes there are."""
    return Categorical(logits=_logits((rows, *shape), seed))


def one_hots(*shape, rows=2, seed=0):
    return OneHotCategorical(logits=_logits((rows, *shape), seed))


def _logits(shape, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_()


def is_random(value):
    return isinstance(value, torch.distributions.Distribution)


def outcomes(distribution):
    """Every value of one row as int64, `[values, *event]`, and log p of each, `[values, rows]`."""
    shape = distribution.batch_shape[1:]
    if isinstance(distribution, Bernoulli):
        logits = distribution.logits
        table = torch.nn.functional.logsigmoid(torch.stack([-logits, logits], -1))
    else:
        table = distribution.logits.log_softmax(-1)
    size = table.shape[-1]
    indices = list(itertools.product(range(size), repeat=shape.numel()))
    indices = torch.tensor(indices, dtype=torch.int64).reshape(len(indices), shape.numel())
    table = table.reshape(len(table), shape.numel(), size)
    log_probs = table[:, torch.arange(shape.numel()), indices].sum(-1).T
    values = indices.reshape(len(indices), *shape)
    if isinstance(distribution, OneHotCategorical):
        values = torch.nn.functional.one_hot(values, size)
    return values, log_probs


class Enumeration:
    """All joint values of a call's random arguments, and which satisfy a predicate in each row."""

    def __init__(self, predicate, *args):
        parts = [outcomes(arg) for arg in args if is_random(arg)]
        grid = torch.cartesian_prod(*(torch.arange(len(values)) for values, _ in parts))
        grid = grid.reshape(len(grid), -1).T
        self.values = [values[index] for (values, _), index in zip(parts, grid, strict=True)]
        self.prior = sum(logs[index] for (_, logs), index in zip(parts, grid, strict=True))
        rows = self.prior.shape[1]
        varies = any(isinstance(arg, torch.Tensor) for arg in args)
        columns = [self._run(predicate, args, row) for row in range(rows if varies else 1)]
        self.holds = torch.tensor(columns).T.expand(-1, rows)
        self.joint = self.prior.masked_fill(~self.holds, -math.inf)

    def _run(self, predicate, args, row):
        answers = []
        for values in zip(*self.values, strict=True):
            supply = iter(values)
            given = [
                next(supply).clone()
                if is_random(arg)
                else arg[row].clone()
                if isinstance(arg, torch.Tensor)
                else arg
                for arg in args
            ]
            answers.append(bool(torch.as_tensor(predicate(*given)).all()))
        return answers

    @property
    def log_prob(self):
        return self.joint.logsumexp(0)

    @property
    def posterior(self):
        """log p(y | C), `[values, rows]`."""
        return self.joint - self.log_prob


def assert_compiles_right(predicate, *args):
    """Under generic weights, equal probabilities mean equal sets of solutions."""
    expected = Enumeration(predicate, *args).log_prob
    torch.testing.assert_close(constraint(predicate).log_prob(*args), expected, rtol=0, atol=1e-11)
