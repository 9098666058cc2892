"""Mixtures as random arguments, on any engine: each component is one more row to it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints, register_kl

from .batches.components import Components
from .batches.general import log_sum
from .batches.ragged import spread
from .discrete.conditioned import TopK, check_k
from .errors import TooComplexError, name_rows, positions, refuse_impossible
from .queries import Queries
from .values import Solutions, Values, leading_shape, pack, unpack

__all__ = ["ConditionedMixture", "MixtureQueries"]

_AT_ONCE = 2**22  # entries of values, over all components
_LONGEST_LIST = 4096
_MOST_SCORED = 2**29  # entries of candidates, over all components

Events = dict[str, tuple[int, ...]]


class MixtureQueries:
    """P(C) = Σ wₖ Pₖ(C).

    Args:
        answer: Gives the queries of a call.
        events: Each random argument's shape in one row.
    """

    def __init__(
        self, components: Components, answer: Callable[[Components], Queries], events: Events
    ) -> None:
        self.components, self.answer, self.events = components, answer, events
        self.inner = answer(components)

    def log_prob(self) -> Tensor:
        each = self.inner.log_prob()
        return log_sum(each + self.components.log_weights.to(each.device)).to(each.dtype)

    def condition(self) -> "ConditionedMixture":
        # Weights are differences of large logarithms, which need float64 where there is a choice.
        each = self.inner.log_prob()
        dtype, inner = each.dtype, self.inner
        each = inner.precise_log_prob() if hasattr(inner, "precise_log_prob") else each
        joint = each + self.components.log_weights.to(each.device)
        refuse_impossible(joint.detach().amax(-1))
        if not (possible := each > -math.inf).all():
            inner = self.answer(self.components.with_stand_ins(possible))
        return ConditionedMixture(inner.condition(), joint.log_softmax(-1), self.events, dtype)


class ConditionedMixture(Distribution):
    """p(y | C) = Σ wₖ pₖ(y | C), where each weight has been scaled by its component's P(C).

    With several random arguments, values are tuples in argument order.

    Attributes:
        components: The conditioned components, with batch shape `[*batch, components]`. One that
            is impossible has weight zero, and another stands in its place.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(
        self, components: Any, log_weights: Tensor, events: Events, dtype: torch.dtype
    ) -> None:
        self.components, self._log_weights = components, log_weights
        self._events, self._dtype = events, dtype
        self._discrete = components.support.is_discrete
        self.has_rsample = self._discrete and components.has_rsample
        super().__init__(log_weights.shape[:-1], components.event_shape, validate_args=False)

    def __repr__(self) -> str:
        return f"ConditionedMixture({self.components})"

    @property
    def support(self) -> constraints.Constraint:
        return Solutions(self, self._discrete)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "ConditionedMixture":
        shape = (*batch_shape, self._log_weights.shape[-1])
        return ConditionedMixture(
            self.components.expand(shape),
            self._log_weights.expand(shape),
            self._events,
            self._dtype,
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
        return self._mixed(self.components.log_prob(self._shared(value)))

    def _mixed(self, each: Tensor) -> Tensor:
        return log_sum(each + self._log_weights).to(self._dtype)

    def _step(self) -> int:
        """How many values of every component to handle at once."""
        return max(_AT_ONCE // self._entries(), 1)

    def _entries(self) -> int:
        return max(self._log_weights.numel() * sum(map(math.prod, self._events.values())), 1)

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
        log_prob = getattr(self.components, "log_prob_of_solution", self.components.log_prob)
        blocks = zip(*(x.split(self._step()) for x in candidates), strict=True)
        return torch.cat([log_sum(log_prob(self._shared(x)) + self._log_weights) for x in blocks])

    @property
    def mode(self) -> Values:
        """The likeliest value as a whole. It raises where that cannot be proved: see `topk`."""
        if self._log_weights.shape[-1] == 1:
            return self.approximate_mode
        with torch.no_grad():
            return pack(x[0] for x in self._each(self.topk(1).values))

    def topk(self, k: int) -> TopK:
        """The `k` likeliest values, best first, for discrete arguments.

        It lengthens the components' own lists until nothing unlisted can be among the best, and
        raises `TooComplexError` if that needs more than 4,096 values of each, or too much work.
        """
        check_k(k)
        if not (self._discrete and hasattr(self.components, "topk")):
            raise NotImplementedError(
                "The joint maximum of this mixture has no exact form. q.approximate_mode is the "
                "best of the components' modes, and is always valid."
            )
        for length in self._lengths(k):
            with torch.no_grad():
                values, scores, unlisted = self._best_listed(k, length)
            if not len(unsure := (scores[-1] < unlisted - 1e-9).flatten().nonzero()[:, 0]):
                log_probs = self._scores(values).masked_fill(scores == -math.inf, -math.inf)
                return TopK(pack(values), log_probs.to(self._dtype))
        raise TooComplexError(
            f"The likeliest values of this mixture are not proved by each component's best "
            f"{length:,}, in {name_rows(positions(unsure.cpu(), self.batch_shape))}. "
            "q.approximate_mode is the best of the components' modes, and is always valid."
        )

    def _lengths(self, k: int) -> Iterator[int]:
        most = min(_LONGEST_LIST, _MOST_SCORED // (self._entries() * self._log_weights.shape[-1]))
        yield (length := k)
        while (length := 4 * length) <= most:
            yield length

    def _best_listed(self, k: int, length: int) -> tuple[list[Tensor], Tensor, Tensor]:
        """The best of the components' lists, their scores, and a bound on any other's score."""
        lists, dims = self.components.topk(length + 1), len(self.batch_shape)
        values = [x[:length].movedim(dims + 1, 1).flatten(0, 1) for x in self._each(lists.values)]
        beyond = self.components.log_prob_of_solution(pack(x[-1] for x in self._each(lists.values)))
        beyond = beyond.masked_fill(lists.log_probs[-1] == -math.inf, -math.inf)
        scores = self._scores(values)
        if k > 1:
            scores = scores.masked_fill(
                _repeats(values, self.batch_shape).to(scores.device), -math.inf
            )
        scores, order = scores.topk(k, 0)
        order = order.where(scores > -math.inf, order[:1])
        best = [x.take_along_dim(spread(order, x.ndim), 0) for x in values]
        return best, scores, log_sum(beyond + self._log_weights)

    def entropy(self) -> Tensor:
        raise NotImplementedError(
            "A mixture's entropy has no exact form. Estimate it with "
            "-q.log_prob(q.sample((n,))).mean(0), or take the lower bound "
            "(q.weights * q.components.entropy()).sum(-1), which has a gradient."
        )


def _repeats(values: Sequence[Tensor], batch_shape: torch.Size) -> Tensor:
    """Which of `[candidates, *batch, *event]` equal an earlier one of their row."""
    count, rows = len(values[0]), batch_shape.numel()
    table = torch.cat([x.long().reshape(count, rows, -1) for x in values], 2).cpu().numpy()
    repeats = np.ones((count, rows), bool)
    for row in range(rows):
        repeats[np.unique(table[:, row], axis=0, return_index=True)[1], row] = False
    return torch.from_numpy(repeats).view(count, *batch_shape)


@register_kl(ConditionedMixture, ConditionedMixture)
@register_kl(ConditionedMixture, Distribution)
def _kl_mixture(p: ConditionedMixture, q: Distribution) -> Tensor:
    raise NotImplementedError(
        "KL from a mixture has no exact form. Estimate it: y = p.sample((n,)), then "
        "(p.log_prob(y) - q.log_prob(y)).mean(0)."
    )
