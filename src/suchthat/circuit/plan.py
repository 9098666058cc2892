"""The circuit engine's plan: one circuit, and the evidence of each row."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..native.threads import share
from ..plan import Array, Plan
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

    present = None

    def __init__(self, circuit: Circuit, evidence: Array, slots: Array = _NO_COLUMNS) -> None:
        self.circuit, self.evidence, self.slots = circuit, evidence, slots
        self.rows, self.variables = len(evidence), circuit.random_variables
        self._double = len(slots) > 0 and circuit.longest_sum > _LONGEST_SINGLE_SUM

    def sweep(self, logits: Array, derivative: bool, relative: bool = False) -> tuple[Array, Array]:
        logits = self._prepared(logits)
        log_prob = np.empty(self.rows)
        out = np.empty((self.rows, logits.shape[1] * derivative), logits.dtype)
        least = self._run(kernels.sweep, logits, [log_prob, out], relative)
        if math.isnan(sum(least)):
            raise FloatingPointError
        if min(least) < _LEAST_SINGLE_LOG and logits.itemsize == 4 and logits.shape[1]:
            self._double = True
            return self.sweep(logits, derivative, relative)
        return log_prob, out

    def covariance(self, logits: Array, vector: Array, relative: bool) -> Array:
        logits = self._prepared(logits)
        vector, out = np.ascontiguousarray(vector, logits.dtype), np.empty_like(logits)
        self._run(kernels.covariance, logits, [vector, out], relative)
        return out

    def sample(self, logits: Array, seeds: Array, draws: int) -> Array:
        out = np.empty((self.rows, draws, self.variables), np.int64)
        self._run(kernels.sample, self._prepared(logits), [seeds, out], walks=draws)
        return out

    def top(self, logits: Array, k: int) -> tuple[Array, Array]:
        out = np.zeros((self.rows, k, self.variables), np.int64)
        found = np.empty(self.rows, np.int64)
        self._run(kernels.top, np.ascontiguousarray(logits, np.float64), [out, found], walks=k)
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
        plan._double = self._double
        return plan

    def same_as(self, other: Plan) -> bool:
        return (
            isinstance(other, CircuitPlan)
            and self.circuit.same_as(other.circuit)
            and np.array_equal(self.evidence, other.evidence)
        )

    def _prepared(self, logits: Array) -> Array:
        return np.ascontiguousarray(logits, np.float64 if self._double else None)

    def _run(
        self,
        kernel: Callable[..., Any],
        logits: Array,
        arrays: list[Array],
        *options: bool,
        walks: int = 0,
    ) -> list[Any]:
        circuit = self.circuit
        cost = circuit.edges + circuit.nodes + 16 * walks * self.variables
        return share(
            kernel, (circuit.arrays, self.slots), [logits, self.evidence, *arrays], options, cost
        )
