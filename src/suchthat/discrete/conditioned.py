"""The distribution of discrete outputs, given that a constraint holds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Independent,
    OneHotCategorical,
    constraints,
    register_kl,
)

from ..common.values import Solutions, Values, describe, leading_shape, non_negative, pack, unpack
from ..plan import Matrix
from ..transforms import eager, eager_queries
from .argument import Discrete
from .autograd import as_matrix
from .posterior import Posterior

__all__ = ["Conditioned", "TopK", "check_k"]


class TopK(NamedTuple):
    """The likeliest values, `[k, *batch, *event]`, and their log-probabilities, `[k, *batch]`."""

    values: Values
    log_probs: Tensor


def check_k(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise ValueError(f"topk needs a whole number k of at least 1, but got {k!r}.")


@eager_queries
class Conditioned(Distribution):
    """p(y | C) = p(y) / P(C) where C holds, and zero elsewhere. `Constraint.condition` makes it.

    With several random arguments, values and marginals are tuples in argument order, and
    `event_shape` is empty. Masked entries are zero in results and ignored in values.

    Example:
        >>> from suchthat import constraint
        >>> p = Bernoulli(torch.tensor([[0.8, 0.5]]))  # [*batch, *event], as its values are
        >>> q = constraint(lambda y: y[0] != y[1]).condition(p)
        >>> q.marginals, q.mode
        (tensor([[0.8000, 0.2000]]), tensor([[1., 0.]]))
        >>> q.log_prob(torch.tensor([[0.0, 1.0]])).exp()  # [*batch]
        tensor([0.2000])
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(self, posterior: Posterior) -> None:
        self._posterior, self._arguments = posterior, posterior.arguments
        self._counts = [argument.variables.count for argument in self._arguments]
        self.has_rsample = all(a.binary or a.variables.one_hot for a in self._arguments)
        event_shape = self._arguments[0].variables.event_shape if len(self._arguments) == 1 else ()
        super().__init__(posterior.batch_shape, torch.Size(event_shape), validate_args=False)

    def __repr__(self) -> str:
        events = {name: a.variables.event_shape for name, a in self._posterior.random.items()}
        return describe("Conditioned", self.batch_shape, events)

    @property
    def support(self) -> constraints.Constraint:
        return Solutions(self, is_discrete=True)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Conditioned":
        random, dims = {}, len(self.batch_shape)
        for name, argument in self._posterior.random.items():
            parameter = argument.parameter
            random[name] = argument.with_parameter(
                parameter.expand((*batch_shape, *parameter.shape[dims:]))
            )
        plan = self._posterior.plan.take(self._rows(batch_shape))
        return Conditioned(Posterior(random, plan))

    # Moments

    @property
    def marginals(self) -> Values:
        """Each variable's law given the constraint, in the shape of the base's `probs`."""
        return pack(self._by_argument(self._posterior.marginals()))

    @property
    def mean(self) -> Values:
        """The expected value. For a Categorical it is the expected class number."""
        return pack(mean for mean, _ in self._moments())

    @property
    def variance(self) -> Values:
        return pack(variance for _, variance in self._moments())

    @property
    def stddev(self) -> Values:
        return pack(variance.sqrt() for _, variance in self._moments())

    def _moments(self) -> Iterable[tuple[Tensor, Tensor]]:
        marginals = self._by_argument(self._posterior.marginals())
        return map(Discrete.moments, self._arguments, marginals)

    def _by_argument(self, columns: Tensor) -> list[Tensor]:
        """Split `[rows, columns]` into tensors like the arguments' parameters."""
        widths = [argument.variables.count * argument.width for argument in self._arguments]
        blocks = columns.split(widths, 1) if len(widths) > 1 else [columns]
        return [
            block.reshape(argument.parameter.shape).to(argument.parameter)
            for argument, block in zip(self._arguments, blocks, strict=True)
        ]

    # Values

    @property
    def mode(self) -> Values:
        """The likeliest value as a whole. One of them, if several tie."""
        indices, _ = self._posterior.plan.top(self._logits(torch.float64), 1)
        return pack(self._encode(indices, ()))

    def topk(self, k: int) -> TopK:
        """The `k` likeliest values, best first.

        A row with fewer solutions repeats its mode in the remaining places, with `-inf` beside it.
        """
        check_k(k)
        indices, found = self._posterior.plan.top(self._logits(torch.float64), k)
        missing = np.arange(k) >= found[:, None]
        indices = np.where(missing[..., None], indices[:, :1], indices)
        log_probs = self._log_prob(torch.from_numpy(indices).transpose(0, 1), self.batch_shape)
        log_probs = log_probs.masked_fill(torch.from_numpy(missing.T), -math.inf)
        shape = (k, *self.batch_shape)
        return TopK(pack(self._encode(indices, (k,))), self._posterior.deliver(log_probs, shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Values:
        """Exact, independent samples."""
        return pack(self._sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Values:
        """SIMPLE (Ahmed et al., 2023): exact samples, with the gradient of the exact marginals."""
        if not self.has_rsample:
            raise NotImplementedError(
                "A Categorical's values are integers, which carry no gradient. "
                "Use OneHotCategorical for rsample(), or call sample()."
            )
        zeros = self._by_argument(self._posterior.zero())
        return pack(map(torch.add, self._sample(sample_shape), zeros))

    def _sample(self, sample_shape: Sequence[int]) -> list[Tensor]:
        plan, draws = self._posterior.plan, math.prod(sample_shape)
        gpu = self._posterior.gpu if draws == 1 else None  # one thread makes all of a row's draws
        seeds = torch.randint(-(2**63), 2**63 - 1, (plan.rows,), device="cpu").numpy()
        return self._encode(plan.sample(self._logits(gpu=gpu), seeds, draws), sample_shape)

    def _logits(self, dtype: torch.dtype | None = None, gpu: torch.device | None = None) -> Matrix:
        with torch.no_grad():
            return as_matrix(self._posterior.logits(dtype, gpu).detach())

    def _encode(self, indices: Matrix, sample_shape: Sequence[int]) -> list[Tensor]:
        """Each argument's values from `[rows, draws, variables]`."""
        shape = (*sample_shape, *self.batch_shape, indices.shape[2])
        indices = indices if isinstance(indices, Tensor) else torch.from_numpy(indices)
        blocks = indices.transpose(0, 1).reshape(shape).split(self._counts, -1)
        values = [
            a.encode(block.contiguous()) for a, block in zip(self._arguments, blocks, strict=True)
        ]
        for argument, value, present in zip(self._arguments, values, self._present(), strict=True):
            if argument.variables.one_hot and present is not None:
                value *= present.reshape(*self.batch_shape, *argument.variables.shape, 1).to(value)
        return values

    def _present(self) -> list[Tensor | None]:
        """For each argument, `[rows, variables]`, or none if nothing is masked."""
        present = self._posterior.plan.present
        return (
            [None] * len(self._counts)
            if present is None
            else [*torch.from_numpy(present).split(self._counts, 1)]
        )

    def _rows(self, shape: Sequence[int]) -> np.ndarray:
        """The row behind each position of a shape that the batch broadcasts to."""
        rows = np.arange(self.batch_shape.numel()).reshape(self.batch_shape)
        return np.broadcast_to(rows, tuple(shape)).flatten()

    # Information, in float64, where differences of large logarithms keep their digits

    def log_prob(self, value: Values) -> Tensor:
        """log p(value | C), which is `-inf` outside the constraint."""
        shape, indices, in_range = self._decode(value)
        inside = self._contains(shape, indices, in_range)
        log_prob = self._log_prob(indices, shape).flatten().masked_fill(~inside, -math.inf)
        return self._posterior.deliver(log_prob, shape)

    def _contains(
        self, shape: Sequence[int], indices: Tensor, in_range: Tensor, step: int = 1
    ) -> Tensor:
        """Whether decoded values hold, flat, in every `step`-th row."""
        rows, plan = self._rows(shape)[::step], self._posterior.plan
        flat, valid = (x[:, ::step].flatten(0, 1).contiguous().numpy() for x in (indices, in_range))
        if plan.present is not None:
            valid = valid | ~plan.present[rows]
        return torch.from_numpy(valid.all(1) & plan.take(rows).contains(flat))

    def _decode(self, value: Values) -> tuple[tuple[int, ...], Tensor, Tensor]:
        """A value's leading axes, and as `[draws, rows, variables]` its indices and validity."""
        decoded = []
        for name, x in unpack(value, self._posterior.random).items():
            argument = self._posterior.random[name]
            leading_shape(name, x, self.batch_shape, argument.variables.event_shape)
            decoded.append(argument.decode(x))
        shape = np.broadcast_shapes(self.batch_shape, *(x.shape[:-1] for x, _ in decoded))
        split = len(shape) - len(self.batch_shape)
        flat = (math.prod(shape[:split]), math.prod(shape[split:]), sum(self._counts))
        indices, valid = (
            torch.cat([block.expand(*shape, -1) for block in blocks], -1).reshape(flat)
            for blocks in zip(*decoded, strict=True)
        )
        return shape, indices, valid

    def _log_prob(self, indices: Tensor, shape: Sequence[int]) -> Tensor:
        """log p(y) - log P(C), `[draws, rows]`, for values whose leading axes had this shape."""
        batch = tuple(shape[len(shape) - len(self.batch_shape) :])
        q = self if batch == self.batch_shape else self.expand(batch)
        total = -q._log_normaliser()
        for argument, block, present in zip(
            q._arguments, indices.split(self._counts, -1), q._present(), strict=True
        ):
            logs = argument.log_probs_of(block)
            total = total + (logs if present is None else logs.where(present, 0)).sum(-1)
        total = total.masked_fill(total == -math.inf, -math.inf)  # such a value has no gradient
        return total - total.detach().clamp(min=0)

    def _log_normaliser(self) -> Tensor:
        log_prob = self._posterior.log_prob(dtype=torch.float64)
        self._posterior.refuse_vast(log_prob)
        return log_prob

    def _tables(self, arguments: Sequence[Discrete]) -> Iterable[Tensor]:
        """Each argument's log-probabilities, `[rows, variables, values]`, zero where absent."""
        for argument, present in zip(arguments, self._present(), strict=True):
            table = argument.log_probs()
            yield table if present is None else table.masked_fill(~present.unsqueeze(-1), 0)

    def entropy(self) -> Tensor:
        """H(y | C) = log P(C) - E[log p(y) | C], in nats."""
        expected = self._expectation(self._tables(self._arguments))
        entropy = self._log_normaliser() - expected
        return self._posterior.deliver(non_negative(entropy), self.batch_shape)

    def _expectation(self, tables: Iterable[Tensor]) -> Tensor:
        """The expected sum of the tables' finite entries."""
        marginals = self._posterior.marginals(torch.float64)
        widths = [argument.variables.count * argument.width for argument in self._arguments]
        total: Any = 0
        for argument, table, block in zip(
            self._arguments, tables, marginals.split(widths, 1), strict=True
        ):
            probs = block.reshape(*table.shape[:2], argument.width)
            probs = torch.cat([1 - probs, probs], -1) if argument.binary else probs
            total = total + (probs * table.masked_fill(~table.isfinite(), 0)).sum((1, 2))
        return total

    def _divergence(self, others: Sequence[Discrete], log_normaliser: Tensor | float) -> Tensor:
        """KL to independent variables, renormalised on a set that includes our own solutions."""
        ours, theirs = (
            [(*a.batch_shape, *a.variables.shape, a.variables.size) for a in side]
            for side in (self._arguments, others)
        )
        if ours != theirs:
            raise ValueError(f"KL needs distributions of one shape, but got {ours} and {theirs}.")
        tables = list(self._tables(others))
        gaps = (a - b for a, b in zip(self._tables(self._arguments), tables, strict=True))
        divergence = self._expectation(gaps) - self._log_normaliser() + log_normaliser
        divergence = non_negative(divergence).masked_fill(self._reaches(tables), math.inf)
        return self._posterior.deliver(divergence, self.batch_shape)

    def _reaches(self, tables: Sequence[Tensor]) -> Tensor:
        """Whether a solution, however unlikely, takes a value that the tables rule out."""
        ruled_out = [table == -math.inf for table in tables]
        if not any(block.any() for block in ruled_out):
            return torch.zeros(self.batch_shape.numel(), dtype=torch.bool, device="cpu")
        # With those values far likelier than the rest, the mode has one if any solution does.
        columns = []
        for argument, block in zip(self._arguments, ruled_out, strict=True):
            scores = (block.double() - 1).masked_fill(argument.log_probs() == -math.inf, -math.inf)
            columns.append((scores.diff() if argument.binary else scores).flatten(1))
        best, _ = self._posterior.plan.top(torch.cat(columns, 1).numpy(), 1)
        chosen = torch.from_numpy(best[:, 0]).split(self._counts, 1)
        hits = [
            block.gather(2, index[..., None]).flatten(1)
            for block, index in zip(ruled_out, chosen, strict=True)
        ]
        return torch.cat(hits, 1).any(1)


def _common_batch(p: Conditioned, shape: Sequence[int]) -> Conditioned:
    common = np.broadcast_shapes(p.batch_shape, tuple(shape))
    return p if common == p.batch_shape else p.expand(common)


@register_kl(Conditioned, Conditioned)
@eager
def _kl_conditioned(p: Conditioned, q: Conditioned) -> Tensor:
    p, q = _common_batch(p, q.batch_shape), _common_batch(q, p.batch_shape)
    if p._counts == q._counts and not p._posterior.plan.same_as(q._posterior.plan):
        raise NotImplementedError(
            "Exact KL needs both distributions to have the same constraint, observed values and "
            "mask. Otherwise estimate it: y = p.sample((n,)), then "
            "(p.log_prob(y) - q.log_prob(y)).mean(0)."
        )
    return p._divergence(q._arguments, q._log_normaliser())


@register_kl(Conditioned, Bernoulli)
@register_kl(Conditioned, Categorical)
@register_kl(Conditioned, OneHotCategorical)
@register_kl(Conditioned, Independent)
@eager
def _kl_unconstrained(p: Conditioned, q: Distribution) -> Tensor:
    other, own = Discrete.of("q", q, 0), p._arguments[0]
    try:
        parameter = other.parameter.expand(own.parameter.shape)
    except RuntimeError:
        shapes = f"{tuple(own.parameter.shape)} and {tuple(other.parameter.shape)}"
        raise ValueError(f"KL needs parameters of one shape, but got {shapes}.") from None
    variables = other.variables.reshaped(own.variables.shape)
    return p._divergence(
        [replace(other, parameter=parameter, batch_shape=p.batch_shape, variables=variables)], 0.0
    )
