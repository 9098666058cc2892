"""The count engine's plan: an interval for each row's number of ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..native.threads import share
from ..plan import Array, Plan
from . import kernels

_UNDERFLOW = -746.0  # its exponential is zero in float64
_COST_OF_A_BIT = 64  # in the units of `share`


class CountPlan:
    """A `Plan` for `low <= y.sum() <= high` over bits. It computes in float64.

    Args:
        low, high: `[rows]`, any int64. A row whose interval is empty or out of reach is impossible.
        variables: The number of bits in a row, padding included.
        present: `[rows, variables]` bools. The other bits are not counted.

    Example:
        >>> plan = CountPlan(np.array([2]), np.array([2]), 4)
        >>> np.exp(plan.sweep(np.zeros((1, 4)), derivative=False)[0])
        array([0.375])
    """

    def __init__(
        self, low: Array, high: Array, variables: int, present: Array | None = None
    ) -> None:
        # Copies, so that a later change to the caller's arrays changes no answer.
        self.low, self.high = np.array(low, np.int64), np.array(high, np.int64)
        self.rows, self.variables = len(low), variables
        self.present = None if present is None or present.all() else present.copy()

    def sweep(self, logits: Array, derivative: bool, relative: bool = False) -> tuple[Array, Array]:
        prepared = self._padded(logits, -np.inf)
        log_prob, out, unfinished = self._sweep(prepared, derivative, relative, -np.inf)
        if unfinished:
            rows = np.flatnonzero(log_prob > kernels.NEARLY_CERTAIN)
            log_prob[rows], gradient = self.take(rows)._by_complement(
                prepared[rows], derivative and relative
            )
            if relative:
                out[rows] = gradient
        return log_prob, out.astype(logits.dtype, copy=False)

    def _sweep(
        self, logits: Array, derivative: bool, relative: bool, floor: float
    ) -> tuple[Array, Array, int]:
        log_prob, out = np.empty(self.rows), np.empty((self.rows, self.variables * derivative))
        unfinished = self._run(kernels.sweep, logits, [log_prob, out], relative, floor)
        if -1 in unfinished:
            raise FloatingPointError
        return log_prob, out, sum(unfinished)

    def _by_complement(self, logits: Array, derivative: bool) -> tuple[Array, Array]:
        """log P(C) and its gradient, from the two tails outside each interval."""
        size = self.variables
        below, above = np.maximum(self.low, 0) - 1, np.minimum(self.high, size) + 1
        rest, slope = np.zeros(self.rows), np.zeros((self.rows, size * derivative))
        for low, high in ((np.zeros_like(below), below), (above, np.full_like(above, size))):
            if (low <= high).any():
                plan = CountPlan(low, high, size)
                log_tail, gradient, _ = plan._sweep(logits, derivative, True, _UNDERFLOW)
                tail = np.exp(log_tail)
                rest += tail
                slope -= tail[:, None] * gradient
        return np.log1p(0.0 - rest), slope / (1 - rest[:, None])

    def covariance(self, logits: Array, vector: Array, relative: bool) -> Array:
        out, vector = np.empty(logits.shape), self._padded(vector, 0.0)
        self._run(kernels.covariance, self._prepared(logits), [vector, out], relative)
        return out.astype(logits.dtype, copy=False)

    def sample(self, logits: Array, seeds: Array, draws: int) -> Array:
        out = np.empty((self.rows, draws, self.variables), np.int64)
        self._run(kernels.sample, self._prepared(logits), [seeds, out], walks=draws)
        return out

    def top(self, logits: Array, k: int) -> tuple[Array, Array]:
        logits = self._prepared(logits)
        order = np.argsort(-logits, axis=1, kind="stable")
        out = np.zeros((self.rows, k, self.variables), np.int64)
        found = np.empty(self.rows, np.int64)
        self._run(kernels.top, logits, [order, out, found], walks=k)
        return out, found

    def contains(self, values: Array) -> Array:
        count = self._padded(values, 0.0).sum(1)
        return (self.low <= count) & (count <= self.high)

    def take(self, rows: Array) -> "CountPlan":
        present = None if self.present is None else self.present[rows]
        return CountPlan(self.low[rows], self.high[rows], self.variables, present)

    def same_as(self, other: Plan) -> bool:
        return (
            isinstance(other, CountPlan)
            and self.variables == other.variables
            and all(map(np.array_equal, self._canonical(), other._canonical()))
        )

    def _canonical(self) -> tuple[Array, Array, Array]:
        present = self._padded(np.ones((self.rows, self.variables)), 0.0)
        return present, np.maximum(self.low, 0), np.minimum(self.high, present.sum(1))

    def _padded(self, matrix: Array, absent: float) -> Array:
        if self.present is not None:
            matrix = np.where(self.present, matrix, absent)
        return np.ascontiguousarray(matrix, np.float64)

    def _prepared(self, logits: Array) -> Array:
        """Logits for a kernel, to which an absent bit is one that is always 0."""
        logits = self._padded(logits, -np.inf)
        if np.count_nonzero(np.isnan(logits)):
            raise FloatingPointError
        return logits

    def _run(
        self,
        kernel: Callable[..., Any],
        logits: Array,
        arrays: list[Array],
        *options: float,
        walks: int = 0,
    ) -> list[Any]:
        cost = self.variables * (_COST_OF_A_BIT + 16 * walks)
        return share(kernel, (), [logits, self.low, self.high, *arrays], options, cost)
