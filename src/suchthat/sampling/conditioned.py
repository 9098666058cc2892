"""Any distribution given any constraint, through draws."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn.functional import one_hot

from ..common.ragged import spread
from ..common.values import Solutions, Values, describe, pack, unpack
from ..errors import TooComplexError, UnsatisfiableError, name_rows, positions
from ..transforms import eager_queries, final
from .estimation import Estimation

__all__ = ["Sampled"]

_LEAST_FOR_REJECTION = math.log(1e-4)  # where splitting is there to take over
_HOPELESS = 2**20  # draws without a valid one
_SLOW = 1e-3
_ROUNDS = 20
_NO_GRADIENT = (
    "Moments and entropy from samples have no gradient. Detach them, use solver='exact', or a "
    "score function: (f(y) * q.log_prob(y)).mean() for y = q.sample((n,))."
)


@eager_queries
class Sampled(Distribution):
    """p(y | C) from `condition(..., solver="sample")`. Every sample is valid.

    `log_prob` uses the estimate of P(C), and moments are those of samples, with no gradient: asking
    for one raises.

    Attributes:
        estimate: log P(C) and its standard error.
        exact: `[*batch]` bools. These rows' samples are exact and independent, by rejection. The
            others end Markov chains, and follow p(y | C) only approximately.

    Example:
        >>> from suchthat import constraint
        >>> p = torch.distributions.Poisson(torch.ones(1, 3))  # [*batch, *event]
        >>> constraint(lambda y: y.sum() == 2).condition(p, solver="sample").sample((3,)).sum(-1).T
        tensor([[2., 2., 2.]])
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(self, estimation: Estimation, draws: int) -> None:
        query = self._query = estimation.query
        self.estimate, self._draws, self._seconds = estimation.estimate(), draws, query.seconds
        self._rates = estimation.log_prob.exp()
        first, *others = query.random
        event_shape = torch.Size() if others else query.event_shape(first)
        super().__init__(query.batch_shape, event_shape, validate_args=False)

        self._chains = estimation.populations
        self._exact = torch.ones(len(self._rates), dtype=torch.bool, device="cpu")
        for _, rows in self._chains:
            self._exact[rows] = estimation.log_prob[rows] > _LEAST_FOR_REJECTION
        self.exact = self._exact.view(self.batch_shape).to(self.estimate.log_prob.device)
        unseen = estimation.standard_error.isinf()
        if self._chains and unseen.any():
            raise self._not_found(unseen.nonzero()[:, 0])
        self._reject(unseen.nonzero()[:, 0], self._blank(1))

    def __repr__(self) -> str:
        events = {name: self._query.event_shape(name) for name in self._query.random}
        return describe("Sampled", self.batch_shape, events)

    @property
    def support(self) -> constraints.Constraint:
        return Solutions(self, is_discrete=not self._query.judge.real)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Values:
        out = self._blank(math.prod(sample_shape))
        if math.prod(sample_shape):
            self._reject(self._exact.nonzero()[:, 0], out)
            self._continue_chains(out)
        for name, present in self._query.judge.masks.items():
            if name in out:
                out[name].masked_fill_(~spread(present, out[name].ndim - 1).to(out[name].device), 0)
        shape = (*sample_shape, *self.batch_shape)
        return pack(x.view((*shape, *x.shape[2:])) for x in out.values())

    def _blank(self, count: int) -> dict[str, Tensor]:
        return {name: x.new_empty(count, *x.shape[1:]) for name, x in self._query.draw(1).items()}

    def _reject(self, rows: Tensor, out: dict[str, Tensor]) -> None:
        """Fill some rows of `[count, rows, ...]` with valid draws."""
        filling, tried, started = _Filling(out, rows), 0, time.monotonic()
        while len(rows := filling.unfinished()):
            part, taken = self._query.take(rows)
            needed = ((filling.count - filling.found[rows]) / self._rates[rows]).max()
            count = min(max(int(1.2 * needed) + 8, tried // 2), part.draws_at_once())
            values = part.draw(count)
            filling.add(taken, values, part.judge.holds(values))
            tried, late = tried + count, time.monotonic() > started + self._seconds
            rows = filling.unfinished()
            found = filling.found[rows]
            if (late or tried >= _HOPELESS) and (found == 0).any():
                raise self._not_found(rows[found == 0])
            if late and len(slow := rows[found < _SLOW * tried]):
                raise TooComplexError(
                    f"Under {_SLOW:.1%} of draws are valid in "
                    f"{name_rows(positions(slow, self.batch_shape))}, and {self._seconds:g} "
                    "seconds have not given enough. Ask for fewer samples, use solver='exact', or "
                    "allow more with constraint(..., budget=Budget(seconds=...))."
                )

    def _continue_chains(self, out: dict[str, Tensor]) -> None:
        filling = _Filling(out, (~self._exact).nonzero()[:, 0])
        for population, rows in self._chains:
            for _ in range(_ROUNDS):  # a chain may end on the boundary, where rounding decides
                if missing := int((filling.count - filling.found[rows]).max()):
                    values = population.sample(missing + 2)
                    filling.add(rows, values, population.query.judge.holds(values))
        if len(rows := filling.unfinished()):
            raise self._not_found(rows)

    def _not_found(self, rows: Tensor) -> UnsatisfiableError:
        named = positions(rows, self.batch_shape)
        return UnsatisfiableError(
            f"Sampling found no valid value in {name_rows(named)}: the constraint is impossible "
            "there, or too unlikely. solver='exact' can tell which. Rare regions are in reach only "
            "with a predicate that can be traced, float types fine enough, and enough time: "
            "constraint(..., budget=Budget(seconds=...)).",
            named,
        )

    def log_prob(self, value: Values) -> Tensor:
        """log p(value) less the estimate of log P(C), or `-inf` outside the constraint."""
        shape, values = self._query.flattened(unpack(value, self._query.random))
        logs = self._query.log_density(values, masked=True)
        possible = (logs > -math.inf).detach()
        if not possible.all():  # the predicate need not make sense of those
            drawn = self._query.draw(1)
            values = {
                n: x.where(spread(possible, x.ndim), drawn[n].to(x)) for n, x in values.items()
            }
        holds = self._query.judge.holds({name: x.detach() for name, x in values.items()})
        inside = (holds.to(logs.device) & possible).view(shape)
        total = self.estimate.log_prob
        return (logs.view(shape) - total).masked_fill(~inside, -math.inf).to(total.dtype)

    @cached_property
    def _samples(self) -> dict[str, Tensor]:
        return unpack(self.sample((self._draws,)), self._query.random)

    def _of_samples(self, statistic: Callable[[Tensor], Tensor]) -> Values:
        dtype = self.estimate.log_prob.dtype
        return pack(self._final(statistic(x.to(dtype))) for x in self._samples.values())

    def _final(self, statistic: Tensor) -> Tensor:
        return final(statistic, self.estimate.log_prob, message=_NO_GRADIENT)

    @property
    def mean(self) -> Values:
        return self._of_samples(lambda x: x.mean(0))

    @property
    def variance(self) -> Values:
        return self._of_samples(lambda x: x.var(0))

    @property
    def stddev(self) -> Values:
        return self._of_samples(lambda x: x.std(0))

    @property
    def marginals(self) -> Values:
        """Each variable's frequencies, in the shape of the base's `probs`."""
        return pack(map(self._final, self._frequencies()))

    def _frequencies(self) -> Iterator[Tensor]:
        for name, x in self._samples.items():
            variables = self._query.judge.variables[name]
            if variables is None or variables.real:
                raise NotImplementedError(f"{name!r} has no list of values. Use mean or sample().")
            if not (variables.binary or variables.one_hot):
                present = self._query.masks.get(name, torch.tensor(True))
                x = one_hot(x, variables.size) * spread(present, x.ndim).to(x.device)
            yield x.to(self.estimate.log_prob.dtype).mean(0)

    @property
    def mode(self) -> Values:
        raise NotImplementedError(
            "Sampling cannot find the exact mode. Use solver='exact', or take the best of some "
            "samples by log_prob(), which is always valid."
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Values:
        raise NotImplementedError(
            "These samples carry no gradient. Use solver='exact', or a score function: "
            "(f(y) * q.log_prob(y)).mean() for y = q.sample((n,))."
        )

    def entropy(self) -> Tensor:
        """The mean of -log p(y | C) over samples."""
        with torch.no_grad():
            entropy = -self.log_prob(pack(self._samples.values())).mean(0)
        return self._final(entropy)


class _Filling:
    """Collects valid values for some rows of `[count, rows, ...]` tensors."""

    def __init__(self, out: dict[str, Tensor], rows: Tensor) -> None:
        self.out = out
        self.count, every = next(iter(out.values())).shape[:2]
        self.found = torch.full((every,), self.count, device="cpu").index_fill_(0, rows, 0)

    def unfinished(self) -> Tensor:
        return (self.found < self.count).nonzero()[:, 0]

    def add(self, rows: Tensor, values: dict[str, Tensor], valid: Tensor) -> None:
        places = self.found[rows] + valid.cumsum(0) - 1
        draws, columns = (valid & (places < self.count)).nonzero().T
        for name, x in values.items():
            self.out[name][places[draws, columns], rows[columns]] = x[draws, columns]
        self.found[rows] = (places[-1] + 1).clamp(max=self.count)
