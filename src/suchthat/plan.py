"""What a discrete engine offers for one batch, on NumPy arrays.

Logits are `[rows, columns]`, with one column for a bit and one for each value of a categorical
variable. Values are `[rows, variables]`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

__all__ = ["Array", "Matrix", "Part", "Plan", "SplitPlan"]

Array = NDArray[Any]
Matrix = Any  # a NumPy array on the host, or a tensor on a GPU


class Plan(Protocol):
    """Each row's constraint. Entries that are not `present` are ignored, and come back as zeros.

    A first call of `sweep` may choose the precision of the later calls.
    """

    rows: int
    variables: int

    @property
    def present(self) -> Array | None:
        """`[rows, variables]` bools, or `None` if every row has every variable."""

    def sweep(self, logits: Array, derivative: bool, relative: bool = False) -> tuple[Array, Array]:
        """log P(C) in float64, and if asked the marginals, less the priors if `relative`.

        A circuit needs each categorical variable's logits near normalised, with the largest near
        0. An impossible row has `-inf` and zeros. A NaN logit raises `FloatingPointError`.
        """

    def covariance(self, logits: Array, vector: Array, relative: bool) -> Array:
        """The derivative of what `sweep` gives second, times a vector."""

    def sample(self, logits: Array, seeds: Array, draws: int) -> Array:
        """`[rows, draws, variables]`. A row's samples depend on its own int64 seed alone."""

    def top(self, logits: Array, k: int) -> tuple[Array, Array]:
        """The likeliest solutions, `[rows, k, variables]`, and how many of them each row has."""

    def contains(self, values: Array) -> Array:
        """Whether each row's values, which must be in range, satisfy its constraint."""

    def take(self, rows: Array) -> "Plan":
        """The plan of another batch, made of these rows."""

    def same_as(self, other: "Plan") -> bool:
        """Whether every row plainly has the same constraint in both."""


class Part(NamedTuple):
    """The plan of some rows, in ascending order, and the columns and variables that each has."""

    plan: Plan
    rows: Array
    columns: Array
    variables: Array

    def of(self, matrix: Array) -> Array:
        """This part of a `[rows, columns]` array."""
        return matrix[self.rows[:, None], self.columns]


class SplitPlan:
    """A batch that is ragged, or compiled for each observed value, as several plans."""

    def __init__(self, parts: Sequence[Part], rows: int, variables: int) -> None:
        self.parts, self.rows, self.variables = parts, rows, variables

    @cached_property
    def present(self) -> Array | None:
        present = np.zeros((self.rows, self.variables), bool)
        for part in self.parts:
            present[part.rows[:, None], part.variables] = True
        return None if present.all() else present

    def sweep(self, logits: Array, derivative: bool, relative: bool = False) -> tuple[Array, Array]:
        log_prob, out = np.empty(self.rows), np.zeros_like(logits)
        for part in self.parts:
            log_prob[part.rows], block = part.plan.sweep(part.of(logits), derivative, relative)
            if derivative:
                out[part.rows[:, None], part.columns] = block
        return log_prob, out

    def covariance(self, logits: Array, vector: Array, relative: bool) -> Array:
        out = np.zeros_like(logits)
        for part in self.parts:
            block = part.plan.covariance(part.of(logits), part.of(vector), relative)
            out[part.rows[:, None], part.columns] = block
        return out

    def sample(self, logits: Array, seeds: Array, draws: int) -> Array:
        return self._values(draws, lambda p: p.plan.sample(p.of(logits), seeds[p.rows], draws))

    def top(self, logits: Array, k: int) -> tuple[Array, Array]:
        found = np.empty(self.rows, np.int64)

        def solutions(part: Part) -> Array:
            values, found[part.rows] = part.plan.top(part.of(logits), k)
            return values

        return self._values(k, solutions), found

    def _values(self, count: int, of_part: Callable[[Part], Array]) -> Array:
        out = np.zeros((self.rows, self.variables, count), np.int64)
        for part in self.parts:
            out[part.rows[:, None], part.variables] = of_part(part).swapaxes(1, 2)
        return out.swapaxes(1, 2)

    def contains(self, values: Array) -> Array:
        inside = np.empty(self.rows, bool)
        for part in self.parts:
            inside[part.rows] = part.plan.contains(values[part.rows[:, None], part.variables])
        return inside

    def take(self, rows: Array) -> "SplitPlan":
        parts = []
        for part in self.parts:
            kept = np.flatnonzero(np.isin(rows, part.rows))
            own = np.searchsorted(part.rows, rows[kept])
            parts.append(Part(part.plan.take(own), kept, part.columns[own], part.variables[own]))
        return SplitPlan(parts, len(rows), self.variables)

    def same_as(self, other: Plan) -> bool:
        if not isinstance(other, SplitPlan) or len(self.parts) != len(other.parts):
            return False
        return all(
            np.array_equal(a.rows, b.rows)
            and np.array_equal(a.variables, b.variables)
            and a.plan.same_as(b.plan)
            for a, b in zip(self.parts, other.parts, strict=True)
        )
