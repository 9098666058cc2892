"""A world's distribution given some of each row's values, and perhaps a constraint."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from ..budget import Budget
from ..calls.dependent import Dependent
from ..common.values import Solutions, new_seed
from ..errors import UnsatisfiableError, flagged, name_rows, refuse_impossible
from ..plan import Array, Plan
from ..transforms import eager_queries
from . import constraining
from .columns import Columns, Rows
from .weighted import Weighted, queries

__all__ = ["Conditional"]


@eager_queries
class Conditional(Dependent):
    """p(columns | what each row gives). `World.given` and `Constraint.condition` make one.

    Its values are `[*batch, columns]` floats, in which a given entry is itself. Nothing in it has
    a gradient.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(
        self, columns: Columns, rows: Rows, forms: Sequence[Weighted], which: Array, kept: Array
    ) -> None:
        """Row `i` follows `forms[which[i]]`, or none if that is negative. `kept` is the event."""
        self._all, self._rows, self._forms, self._which = columns, rows, forms, which
        self._kept = kept
        whole = np.array_equal(kept, np.arange(len(columns)))
        self.columns = columns if whole else Columns(columns[i] for i in kept)
        super().__init__(torch.Size(rows.shape), torch.Size([len(kept)]), validate_args=False)

    def __repr__(self) -> str:
        return f"Conditional(batch_shape: {self._rows.shape}, columns: {len(self.columns)})"

    @property
    def support(self) -> constraints.Constraint:
        return Solutions(self, is_discrete=not self.columns.continuous.any())

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Conditional":
        taken = self._behind(batch_shape)
        rows = Rows(self._rows.values[taken], tuple(batch_shape), self._rows.like)
        return Conditional(self._all, rows, self._forms, self._which[taken], self._kept)

    def _behind(self, shape: Sequence[int]) -> Array:
        """The row behind each position of a shape that the batch broadcasts to."""
        rows = np.arange(len(self._which)).reshape(self._rows.shape)
        return np.broadcast_to(rows, tuple(shape)).flatten()

    def _by_form(
        self, which: Array, query: Callable[[Weighted, Any], Array], default: float = 0.0
    ) -> Array:
        """Run `query(form, rows)` on the rows of each form."""
        if len(self._forms) == 1 and not which.any():
            return query(self._forms[0], slice(None))
        empty = query(self._forms[0], slice(0))
        out = np.full((len(which), *empty.shape[1:]), default, empty.dtype)
        for number in np.unique(which[which >= 0]):
            out[which == number] = query(self._forms[number], np.flatnonzero(which == number))
        return out

    def _logs(self, values: Array, which: Array) -> Array:
        leaves = self._all.leaves
        return self._by_form(which, lambda f, r: queries.sweep(f, leaves, values[r])[0], -np.inf)

    @cached_property
    def _log_evidence(self) -> Array:
        return self._logs(self._rows.values, self._which)

    def _refuse_impossible(self) -> None:
        if (impossible := self._log_evidence == -np.inf).any():
            self._all.check(self._rows.values)
            rows = flagged(impossible.ravel(), self._rows.shape)
            raise UnsatisfiableError(
                f"The world gives probability zero to the values of {name_rows(rows)}, so nothing "
                "follows from them. Leave such rows out: log_prob() is -inf for them.",
                rows,
            )

    @cached_property
    def _flows(self) -> Array:
        """`[rows, leaves]`: the probability of each category, and of each Gaussian."""
        leaves, values = self._all.leaves, self._rows.values
        return self._by_form(self._which, lambda f, r: queries.sweep(f, leaves, values[r], True)[1])

    @property
    def marginals(self) -> Tensor:
        """`[*batch, columns, categories]`, padded with zeros, and NaN for a continuous column.

        If every column is a bit, it is `[*batch, columns]`, the probabilities of one.
        """
        columns, flows = self._all, self._flows
        if self.columns.binary:
            ones = columns.starts[self._kept] + 1
            zero, one = flows.take(ones - 1, 1), flows.take(ones, 1)
            return self._rows.deliver(one / (zero + one))
        out = np.zeros((len(flows), len(self._kept), max(len(c.categories) for c in self.columns)))
        for place, (kept, column) in enumerate(zip(self._kept, self.columns, strict=True)):
            own = flows[:, columns.starts[kept] :][:, : columns.sizes[kept]]
            if column.continuous:
                out[:, place] = np.nan
            else:
                out[:, place, : own.shape[1]] = own / own.sum(1, keepdims=True)
        return self._rows.deliver(out)

    def _averaged(self, of_leaves: Array, given: Any) -> Array:
        average = np.add.reduceat(self._flows * of_leaves, self._all.starts, 1)
        return np.where(np.isnan(self._rows.values), average, given)

    @property
    def mean(self) -> Tensor:
        """The rows with each missing value imputed. For text it is the expected code."""
        mean = self._averaged(self._all.leaves[0], self._rows.values)
        return self._rows.deliver(mean[:, self._kept])

    @property
    def variance(self) -> Tensor:
        columns = self._all
        excess = columns.leaves[0] - self._averaged(columns.leaves[0], 0)[:, columns.owners]
        variance = self._averaged(excess**2 + columns.deviations**2, 0)
        return self._rows.deliver(variance[:, self._kept])

    @property
    def mode(self) -> NoReturn:
        raise NotImplementedError(
            "The likeliest row of a world with hidden states has no exact form. The largest of "
            "each column's marginals is its likeliest category."
        )

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Exact, independent samples, `[*sample_shape, *batch, columns]`."""
        drawn = self._draw(math.prod(sample_shape), generator()).swapaxes(0, 1)
        flat = drawn.reshape(-1, drawn.shape[-1]).take(self._kept, 1)
        return self._rows.deliver(flat, (*sample_shape, *self._rows.shape))

    def _draw(self, draws: int, random: np.random.Generator) -> Array:
        """`[rows, draws, all columns]`."""
        columns, values = self._all, self._rows.values
        seeds = random.integers(2**63, size=len(values))
        leaves = self._by_form(
            self._which, lambda f, r: queries.sample(f, columns.leaves, values[r], seeds[r], draws)
        )
        drawn, real = columns.leaves[0][leaves], columns.continuous
        if real.any():
            spread = columns.deviations[leaves[..., real]]
            drawn[..., real] += spread * random.standard_normal(spread.shape)
            drawn = np.where(np.isnan(values[:, None]), drawn, values[:, None])
        return drawn

    def log_prob(self, value: Any) -> Tensor:
        """log p(value | the given values), a density in the continuous columns. NaN is missing."""
        rows = self.columns.read(value)
        try:
            shape = np.broadcast_shapes(rows.shape, self._rows.shape)
        except ValueError:
            raise ValueError(
                f"A value must have shape {(*self._rows.shape, len(self._kept))}, after any sample "
                f"axes, but this one has shape {(*rows.shape, len(self._kept))}."
            ) from None
        taken, width = self._behind(shape), len(self._kept)
        asked = np.broadcast_to(rows.values.reshape(*rows.shape, width), (*shape, width))
        asked, both = asked.reshape(-1, width), self._rows.values[taken].astype(np.float64)
        given = both[:, self._kept]
        both[:, self._kept] = np.where(np.isnan(given), asked, given)
        logs = self._logs(both, self._which[taken]) - self._log_evidence[taken]
        logs[((asked < given) | (asked > given)).any(1)] = -np.inf
        return rows.deliver(logs, shape)

    def frame(self, values: Any) -> Any:
        """Rows, such as samples, as a pandas DataFrame with the columns' names and categories."""
        return self.columns.frame(self.columns.read(values).values)

    def stand_in(self, name: str) -> Distribution:
        return constraining.stand_in(name, self.columns, self.batch_shape)

    def queries(self, plan: Plan, budget: Budget) -> "_Constrained":
        forms, which = constraining.restrict(
            self._forms, self._which, self._all, self._kept, plan, budget
        )
        return _Constrained(self, Conditional(self._all, self._rows, forms, which, self._kept))


class _Constrained:
    """A constraint's queries, for a distribution before and after it."""

    def __init__(self, before: Conditional, after: Conditional) -> None:
        self.before, self.after = before, after

    def log_prob(self) -> Tensor:
        logs = self.after._log_evidence - self.before._log_evidence
        return self.before._rows.deliver(logs.clip(max=0))

    def condition(self) -> Conditional:
        refuse_impossible(self.log_prob())
        return self.after


def generator(seed: int | None = None) -> np.random.Generator:
    """A generator that follows `torch.manual_seed`, unless it has a seed of its own."""
    return np.random.default_rng(new_seed() if seed is None else seed)
