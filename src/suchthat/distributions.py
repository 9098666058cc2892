"""Distributions that PyTorch lacks."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Bernoulli, Distribution, constraints

from .count.bags import Bags, as_bits, check_mask
from .count.law import log_law
from .count.plan import CountPlan
from .discrete.argument import Discrete
from .discrete.posterior import Posterior
from .plan import Array
from .polytope.spline import Spline
from .transforms import eager_queries, eager_with

__all__ = ["PoissonBinomial", "Spline"]


@eager_queries
class PoissonBinomial(Distribution):
    """The number of ones among `n` independent bits, exact in both far tails.

    Args:
        probs, logits: One of them, `[..., n]`. The batch shape is `[...]`.
        mask: `[..., n]` bools. False entries are absent.

    Example:
        >>> count = PoissonBinomial(probs=torch.tensor([0.5, 0.5, 1.0]))
        >>> count.log_probs.exp()
        tensor([0.0000, 0.2500, 0.5000, 0.2500])
        >>> count.mean, count.log_prob(torch.tensor(2))
        (tensor(2.), tensor(-0.6931))
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    stacks = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if (probs is None) == (logits is None):
            raise ValueError("PoissonBinomial takes either probs or logits, and not both.")
        self._name = "logits" if probs is None else "probs"
        self._bernoulli = Bernoulli(probs, logits, validate_args=False)
        bits = self._bits
        self._mask = None if mask is None else check_mask(mask, bits.parameter.shape)
        super().__init__(bits.batch_shape, validate_args=validate_args)
        self._refuse_invalid()

    @eager_with(lambda call: replace(call, batch=call.args[0].batch_shape).lift())
    def _refuse_invalid(self) -> None:
        Bags(self._name, self._bits, self._mask)

    @property
    def _bits(self) -> Discrete:
        return as_bits(self._name, self._bernoulli)

    @property
    def _present(self) -> Array | None:
        rows = self.batch_shape.numel(), self._bernoulli.batch_shape[-1]
        return None if self._mask is None else self._mask.cpu().numpy().reshape(rows)

    def __repr__(self) -> str:
        return f"PoissonBinomial({self._name}: {self._bits.parameter.shape})"

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "PoissonBinomial":
        parameter = self._bits.parameter.expand(*batch_shape, -1)
        probs, logits = (parameter, None) if self._bits.is_probs else (None, parameter)
        return PoissonBinomial(probs, logits, mask=self._mask, validate_args=self._validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._bits.variables.count)

    @property
    def mean(self) -> Tensor:
        return self._probs()[1].sum(-1)

    @property
    def variance(self) -> Tensor:
        return torch.mul(*self._probs()).sum(-1)

    @property
    def mode(self) -> Tensor:
        return log_law(self._bits, self._present).argmax(1).reshape(self.batch_shape).to(self.mean)

    def _probs(self) -> tuple[Tensor, Tensor]:
        """Each bit's probability of 0 and of 1. An absent bit is always 0."""
        x, is_probs = self._bits.parameter, self._bits.is_probs
        if self._mask is not None:
            x = x.masked_fill(~self._mask.to(x.device), 0 if is_probs else -math.inf)
        return (1 - x, x) if is_probs else ((-x).sigmoid(), x.sigmoid())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self._probs()[1].detach()
        return probs.expand(*sample_shape, *probs.shape).bernoulli().sum(-1)

    @property
    def log_probs(self) -> Tensor:
        """The log-probability of every count, `[..., n + 1]`, with one derivative. O(n^1.5)."""
        law = log_law(self._bits, self._present)
        return law.reshape(*self.batch_shape, law.shape[1]).to(self._bits.parameter)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-probability of a count, with two derivatives. O(n log n) for each count."""
        if self._validate_args:
            self._validate_sample(value)
        size, given = self._bits.variables.count, value.detach().to("cpu", torch.float64).numpy()
        counts = np.where(
            (given >= 0) & (given <= size) & (given == np.floor(given)), given, size + 1
        )
        rows = np.arange(self.batch_shape.numel()).reshape(self.batch_shape)
        keys = np.asarray(rows * (size + 2) + counts, np.int64)
        distinct, inverse = np.unique(keys.ravel(), return_inverse=True)
        rows, counts = np.divmod(distinct, size + 2)
        parameter = self._bits.parameter.reshape(self.batch_shape.numel(), size)
        bits = self._bits.with_parameter(parameter[torch.from_numpy(rows)])
        plan = CountPlan(
            counts, counts, size, None if self._present is None else self._present[rows]
        )
        posterior = Posterior({self._name: bits}, plan)
        return posterior.deliver(posterior.log_prob()[torch.from_numpy(inverse)], keys.shape)

    def entropy(self) -> Tensor:
        law = log_law(self._bits, self._present)
        entropy = -(law.exp() * law.masked_fill(law.isinf(), 0)).sum(1)
        return entropy.reshape(self.batch_shape).to(self._bits.parameter)
