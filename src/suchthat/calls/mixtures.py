"""Mixtures as random arguments, on any engine: each component is one more row to it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints, register_kl

from ..batches.components import Components
from ..budget import Budget
from ..common.queries import Queries
from ..common.ragged import spread
from ..common.values import Solutions, Values, leading_shape, log_sum, pack, unpack
from ..discrete.components import ConditionedComponents
from ..discrete.conditioned import TopK, check_k
from ..discrete.queries import DiscreteQueries
from ..errors import TooComplexError, refuse_impossible
from ..transforms import eager_queries

__all__ = ["ConditionedMixture", "MixtureQueries"]

_AT_ONCE = 2**22  # entries of values, over all components

Events = dict[str, tuple[int, ...]]


class MixtureQueries:
    """P(C) = Σ wₖ Pₖ(C).

    Args:
        answer: Gives the queries of a call.
        events: Each random argument's shape in one row.
    """

    def __init__(
        self,
        components: Components,
        answer: Callable[[Components], Queries],
        events: Events,
        budget: Budget,
    ) -> None:
        self.components, self.answer, self.events, self.budget = components, answer, events, budget
        self.inner = answer(components)

    def log_prob(self) -> Tensor:
        each = self.inner.log_prob()
        return log_sum(each + self.components.log_weights.to(each.device)).to(each.dtype)

    def condition(self) -> "ConditionedMixture":
        inner = self.inner
        if isinstance(inner, DiscreteQueries):
            parts = inner.components()
            each, dtype = parts.log_masses, parts.dtype
        else:
            parts, dtype = None, (each := inner.log_prob()).dtype
        joint = each + self.components.log_weights.to(each.device)
        refuse_impossible(joint.detach().amax(-1))
        if not (possible := each > -math.inf).all():
            parts, inner = None, self.answer(self.components.with_stand_ins(possible))
        if parts is None:
            parts = inner.components() if isinstance(inner, DiscreteQueries) else inner.condition()
        return ConditionedMixture(parts, joint.log_softmax(-1), self.events, dtype, self.budget)


@eager_queries
class ConditionedMixture(Distribution):
    """p(y | C) = Σ wₖ pₖ(y | C), where each weight has been scaled by its component's P(C).

    With several random arguments, values are tuples in argument order.

    Attributes:
        components: The conditioned components, with batch shape `[*batch, components]`. One that
            is impossible has weight zero, and another stands in its place.

    Example:
        >>> from torch.distributions import Bernoulli, Categorical, Independent, MixtureSameFamily
        >>> from suchthat import constraint
        >>> probs = torch.tensor([[[0.5, 0.5], [1.0, 0.75]]])  # [*batch, components, *event]
        >>> p = MixtureSameFamily(Categorical(torch.ones(1, 2)), Independent(Bernoulli(probs), 1))
        >>> constraint(lambda y: y.all()).condition(p).weights
        tensor([[0.2500, 0.7500]])
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(
        self,
        components: Any,
        log_weights: Tensor,
        events: Events,
        dtype: torch.dtype,
        budget: Budget,
    ) -> None:
        self.components, self._log_weights = components, log_weights
        self._events, self._dtype, self._budget = events, dtype, budget
        self._listed = isinstance(components, ConditionedComponents)
        self.has_rsample = self._listed and components.has_rsample
        super().__init__(log_weights.shape[:-1], components.event_shape, validate_args=False)

    def __repr__(self) -> str:
        return f"ConditionedMixture({self.components})"

    @property
    def support(self) -> constraints.Constraint:
        return Solutions(self, self._listed)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "ConditionedMixture":
        shape = (*batch_shape, self._log_weights.shape[-1])
        return ConditionedMixture(
            self.components.expand(shape),
            self._log_weights.expand(shape),
            self._events,
            self._dtype,
            self._budget,
        )

    @property
    def weights(self) -> Tensor:
        """Each component's probability given the constraint, `[*batch, components]`."""
        return self._log_weights.exp().to(self._dtype)

    def _each(self, values: Values) -> list[Tensor]:
        return list(unpack(values, self._events).values())

    def _average(self, x: Tensor, sample_dims: int = 0) -> Tensor:
        weights = spread(self._log_weights.exp().to(x), x.ndim - sample_dims)
        return (weights * x).sum(sample_dims + len(self.batch_shape))

    # Moments

    @property
    def marginals(self) -> Values:
        """Each variable's law given the constraint, in the shape of one component's `probs`."""
        return pack(self._average(x).clamp(max=1) for x in self._each(self.components.marginals))

    @property
    def mean(self) -> Values:
        return pack(map(self._average, self._each(self.components.mean)))

    @property
    def variance(self) -> Values:
        moments = map(self._each, (self.components.mean, self.components.variance))
        axis = len(self.batch_shape)
        return pack(
            self._average(variance + (mean - self._average(mean).unsqueeze(axis)).square())
            for mean, variance in zip(*moments, strict=True)
        )

    @property
    def stddev(self) -> Values:
        return pack(x.sqrt() for x in self._each(self.variance))

    def expected_l1(self, target: Values) -> Values:
        """E|z - target| for each coordinate, for Gaussian components."""
        return self._expected(self.components.expected_l1, target)

    def expected_l2(self, target: Values) -> Values:
        """E(z - target)² for each coordinate, for Gaussian components."""
        return self._expected(self.components.expected_l2, target)

    def _expected(self, loss: Callable[[Values], Values], target: Values) -> Values:
        losses = zip(self._each(loss(self._shared(target))), self._events.values(), strict=True)
        dims = self._log_weights.ndim
        return pack(self._average(x, x.ndim - len(event) - dims) for x, event in losses)

    # Values

    def _shared(self, value: Values) -> Values:
        """A value with an axis that broadcasts over the components."""
        values = unpack(value, self._events)
        for name, x in values.items():
            leading_shape(name, x, self.batch_shape, self._events[name])
        return pack(x.unsqueeze(-1 - len(self._events[name])) for name, x in values.items())

    def log_prob(self, value: Values) -> Tensor:
        """log p(value | C), which is `-inf` outside the constraint."""
        return self._mixed(self._shared(value), tested=False).to(self._dtype)

    def _mixed(self, value: Values, tested: bool) -> Tensor:
        """In float64, from a value with an axis for the components."""
        parts = self.components
        each = parts.scores(value, tested) if self._listed else parts.log_prob(value)
        return log_sum(each + self._log_weights)

    def _step(self) -> int:
        """How many values of every component to handle at once."""
        entries = self._log_weights.numel() * sum(map(math.prod, self._events.values()))
        return max(_AT_ONCE // max(entries, 1), 1)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Values:
        """Exact, independent samples."""
        count, dims = math.prod(sample_shape), len(self.batch_shape)
        weights = self._log_weights.exp().reshape(-1, self._log_weights.shape[-1])
        choices = weights.multinomial(max(count, 1), replacement=True).T[:count]
        blocks = []
        for chosen in choices.reshape(count, *self.batch_shape, 1).split(self._step()):
            drawn = self._each(self.components.sample((len(chosen),)))
            blocks.append([x.take_along_dim(spread(chosen, x.ndim), dims + 1) for x in drawn])
        return pack(
            torch.cat(parts).reshape((*sample_shape, *self.batch_shape, *event))
            for parts, event in zip(zip(*blocks, strict=True), self._events.values(), strict=True)
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Values:
        """SIMPLE: exact samples with the gradient of the exact marginals."""
        if not self.has_rsample:
            raise NotImplementedError(
                "A mixture has rsample() for Bernoulli and one-hot values alone. For real ones, "
                "weigh a loss on q.components.rsample() by q.weights."
            )
        pairs = zip(self._each(self.sample(sample_shape)), self._each(self.mean), strict=True)
        return pack(x + (mean - mean.detach()) for x, mean in pairs)

    # The likeliest values

    @property
    def approximate_mode(self) -> Values:
        """The likeliest of the components' modes. It is always valid, and at least 1/K as likely
        as the mode, for K components."""
        with torch.no_grad():
            modes = [x.movedim(len(self.batch_shape), 0) for x in self._each(self.components.mode)]
            best = self._scores(modes).argmax(0, keepdim=True)
            return pack(x.take_along_dim(spread(best, x.ndim), 0)[0] for x in modes)

    def _scores(self, candidates: Sequence[Tensor]) -> Tensor:
        """`log_prob` of `[candidates, *batch, *event]` values that are known to be valid."""
        blocks = zip(*(x.split(self._step()) for x in candidates), strict=True)
        return torch.cat([self._mixed(self._shared(x), tested=True) for x in blocks])

    @property
    def mode(self) -> Values:
        """The likeliest value as a whole. It raises where that cannot be proved: see `topk`."""
        if self._log_weights.shape[-1] == 1:
            return self.approximate_mode
        with torch.no_grad():
            return pack(x[0] for x in self._each(self.topk(1).values))

    def topk(self, k: int) -> TopK:
        """The `k` likeliest values, best first, for discrete arguments.

        This is a search, which raises `TooComplexError` past the seconds of the rule's budget.
        """
        check_k(k)
        if not self._listed:
            raise NotImplementedError(
                "The joint maximum of this mixture has no exact form. q.approximate_mode is the "
                "best of the components' modes, and is always valid."
            )
        try:
            values, empty = self.components.likeliest(self._log_weights, k, self._budget)
        except TooComplexError as error:
            raise TooComplexError(
                f"The likeliest values of this mixture are not proved yet: {error}. Allow more "
                "with constraint(..., budget=Budget(seconds=...)), or use q.approximate_mode, the "
                "best of the components' modes, which is always valid."
            ) from None
        log_probs = self._scores(values).masked_fill(empty, -math.inf)
        return TopK(pack(values), log_probs.to(self._dtype))

    def entropy(self) -> Tensor:
        raise NotImplementedError(
            "A mixture's entropy has no exact form. Estimate it with "
            "-q.log_prob(q.sample((n,))).mean(0), or take the lower bound "
            "(q.weights * q.components.entropy()).sum(-1), which has a gradient."
        )


@register_kl(ConditionedMixture, ConditionedMixture)
@register_kl(ConditionedMixture, Distribution)
def _kl_mixture(p: ConditionedMixture, q: Distribution) -> Tensor:
    raise NotImplementedError(
        "KL from a mixture has no exact form. Estimate it: y = p.sample((n,)), then "
        "(p.log_prob(y) - q.log_prob(y)).mean(0)."
    )
