"""The circuit engine's plan: one circuit, and the evidence of each row."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..native.sites import Site, site_of
from ..native.threads import share
from ..plan import Array, Matrix, Plan
from . import kernels
from .form import Circuit

# Past either of these, float32 loses digits: in a long sum, or in the exponent of a probability.
_LONGEST_SINGLE_SUM = 1024
_LEAST_SINGLE_LOG = -2e4
_NO_COLUMNS = np.empty(0, np.uint32)


class CircuitPlan:
    """A `Plan` that runs the circuit kernels.

    Args:
        evidence: `[rows, evidence variables]`.
        slots: Each column's leaf. Without columns, every value is equally likely.
    """

    present, runs_on_cuda = None, True

    def __init__(self, circuit: Circuit, evidence: Array, slots: Array = _NO_COLUMNS) -> None:
        self.circuit, self.evidence, self.slots = circuit, evidence, slots
        self.rows, self.variables = len(evidence), circuit.random_variables
        double = len(slots) > 0 and circuit.longest_sum > _LONGEST_SINGLE_SUM
        self._precision = np.float64 if double else None  # None follows the logits

    def sweep(
        self, logits: Matrix, derivative: bool, relative: bool = False
    ) -> tuple[Array, Matrix]:
        site = site_of(logits)
        logits = site.hold(logits, self._precision)
        log_prob = site.empty(self.rows, np.float64)
        out = site.empty((self.rows, logits.shape[1] * derivative), logits.dtype)
        least = self._run(site, kernels.sweep, logits, [log_prob, out], relative)
        if math.isnan(sum(least)):
            raise FloatingPointError
        if min(least) < _LEAST_SINGLE_LOG and logits.itemsize == 4 and logits.shape[1]:
            self._precision = np.float64
            return self.sweep(logits, derivative, relative)
        return site.fetch(log_prob), out

    def covariance(self, logits: Matrix, vector: Matrix, relative: bool) -> Matrix:
        site = site_of(logits)
        logits = site.hold(logits, self._precision)
        vector, out = site.hold(vector, logits.dtype), site.empty(logits.shape, logits.dtype)
        self._run(site, kernels.covariance, logits, [vector, out], relative)
        return out

    def sample(self, logits: Matrix, seeds: Array, draws: int) -> Matrix:
        site = site_of(logits)
        logits = site.hold(logits, self._precision)
        out = site.empty((self.rows, draws, self.variables), np.int64)
        self._run(site, kernels.sample, logits, [seeds, out], walks=draws)
        return out

    def top(self, logits: Array, k: int) -> tuple[Array, Array]:
        out = np.zeros((self.rows, k, self.variables), np.int64)
        found = np.empty(self.rows, np.int64)
        arrays = [np.ascontiguousarray(logits, np.float64), self.evidence, out, found]
        share(kernels.top, (self.circuit.arrays, self.slots), arrays, (), self._cost(k))
        return out, found

    def contains(self, values: Array) -> Array:
        everything = np.ascontiguousarray(np.concatenate([values, self.evidence], 1))
        return CircuitPlan(self.circuit, everything).possible()

    def possible(self) -> Array:
        """Whether each row has a solution."""
        plan = CircuitPlan(self.circuit, self.evidence)
        return plan.sweep(np.empty((self.rows, 0), np.float32), derivative=False)[0] > -np.inf

    def take(self, rows: Array) -> "CircuitPlan":
        plan = CircuitPlan(self.circuit, self.evidence[rows], self.slots)
        plan._precision = self._precision
        return plan

    def same_as(self, other: Plan) -> bool:
        return (
            isinstance(other, CircuitPlan)
            and self.circuit.same_as(other.circuit)
            and np.array_equal(self.evidence, other.evidence)
        )

    def _cost(self, walks: int) -> int:
        return self.circuit.edges + self.circuit.nodes + 16 * walks * self.variables

    def _run(
        self,
        site: Site,
        kernel: Callable[..., Any],
        logits: Matrix,
        arrays: list[Matrix],
        *options: bool,
        walks: int = 0,
    ) -> list[Any]:
        return site.run(
            kernel,
            (self.circuit.arrays, self.slots),
            [logits, self.evidence, *arrays],
            options,
            self._cost(walks),
            lambda: kernels.needs(kernel, self.circuit),
        )
