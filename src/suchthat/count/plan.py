"""The count engine's plan: an interval for each row's number of ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..native.sites import site_of
from ..native.threads import share
from ..plan import Array, Matrix, Plan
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

    runs_on_cuda = True

    def __init__(
        self, low: Array, high: Array, variables: int, present: Array | None = None
    ) -> None:
        # Copies, so that a later change to the caller's arrays changes no answer.
        self.low, self.high = np.array(low, np.int64), np.array(high, np.int64)
        self.rows, self.variables = len(low), variables
        self.present = None if present is None or present.all() else present.copy()

    def sweep(
        self, logits: Matrix, derivative: bool, relative: bool = False
    ) -> tuple[Array, Matrix]:
        prepared = self._padded(logits, -np.inf)
        log_prob, out, unfinished = self._sweep(prepared, derivative, relative, -np.inf)
        if unfinished:
            rows = np.flatnonzero(log_prob > kernels.NEARLY_CERTAIN)
            log_prob[rows], gradient = self.take(rows)._by_complement(
                prepared[rows], derivative and relative
            )
            if relative:
                out[rows] = gradient
        return log_prob, site_of(out).hold(out, logits.dtype)

    def _sweep(
        self, logits: Matrix, derivative: bool, relative: bool, floor: float
    ) -> tuple[Array, Matrix, bool]:
        site = site_of(logits)
        log_prob = site.empty(self.rows, np.float64)
        out = site.empty((self.rows, self.variables * derivative), np.float64)
        unfinished = self._run(kernels.sweep, logits, [log_prob, out], relative, floor)
        if -1 in unfinished:
            raise FloatingPointError
        return site.fetch(log_prob), out, any(unfinished)

    def _by_complement(self, logits: Matrix, derivative: bool) -> tuple[Array, Matrix]:
        """log P(C) and its gradient, from the two tails outside each interval."""
        size, hold = self.variables, site_of(logits).hold
        below, above = np.maximum(self.low, 0) - 1, np.minimum(self.high, size) + 1
        rest, slope = np.zeros(self.rows), 0.0
        for low, high in ((np.zeros_like(below), below), (above, np.full_like(above, size))):
            if (low <= high).any():
                plan = CountPlan(low, high, size)
                log_tail, gradient, _ = plan._sweep(logits, derivative, True, _UNDERFLOW)
                tail = np.exp(log_tail)
                rest += tail
                slope -= hold(tail[:, None]) * gradient
        return np.log1p(0.0 - rest), slope / hold(1 - rest[:, None])

    def covariance(self, logits: Matrix, vector: Matrix, relative: bool) -> Matrix:
        out, vector = site_of(logits).empty(logits.shape, np.float64), self._padded(vector, 0.0)
        self._run(kernels.covariance, self._prepared(logits), [vector, out], relative)
        return site_of(out).hold(out, logits.dtype)

    def sample(self, logits: Matrix, seeds: Array, draws: int) -> Matrix:
        out = site_of(logits).empty((self.rows, draws, self.variables), np.int64)
        self._run(kernels.sample, self._prepared(logits), [seeds, out], walks=draws)
        return out

    def top(self, logits: Array, k: int) -> tuple[Array, Array]:
        logits = self._prepared(logits)
        order = np.argsort(-logits, axis=1, kind="stable")
        out = np.zeros((self.rows, k, self.variables), np.int64)
        found = np.empty(self.rows, np.int64)
        share(kernels.top, (), [logits, self.low, self.high, order, out, found], (), self._cost(k))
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

    def _padded(self, matrix: Matrix, absent: float) -> Matrix:
        site = site_of(matrix)
        if self.present is not None:
            matrix = site.library.where(site.hold(self.present), matrix, absent)
        return site.hold(matrix, np.float64)

    def _prepared(self, logits: Matrix) -> Matrix:
        """Logits for a kernel, to which an absent bit is one that is always 0."""
        library, logits = site_of(logits).library, self._padded(logits, -np.inf)
        if library.count_nonzero(library.isnan(logits)):
            raise FloatingPointError
        return logits

    def _cost(self, walks: int) -> int:
        return self.variables * (_COST_OF_A_BIT + 16 * walks)

    def _run(
        self,
        kernel: Callable[..., Any],
        logits: Matrix,
        arrays: list[Matrix],
        *options: float,
        walks: int = 0,
    ) -> list[Any]:
        return site_of(logits).run(
            kernel,
            (),
            [logits, self.low, self.high, *arrays],
            options,
            self._cost(walks),
            lambda: kernels.needs(kernel, self.variables, self.low, self.high),
        )
