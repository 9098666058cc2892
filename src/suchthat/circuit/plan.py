"""The circuits of one batch, and its queries on NumPy arrays.

Logits are `[rows, columns]`, with one column for a bit and one for each value of a categorical
variable. Values are `[rows, variables]`. Most batches have one part. A ragged one, or one compiled
for each observed value, has several.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from . import kernels
from .form import Circuit
from .passes import Array
from .threads import share

# Past either of these, float32 loses digits: in a long sum, or in the exponent of a probability.
_LONGEST_SINGLE_SUM = 1024
_LEAST_SINGLE_LOG = -2e4


class Selection(NamedTuple):
    """Some rows, and the columns and variables that are present in each."""

    rows: Array
    columns: Array
    variables: Array


class Part(NamedTuple):
    """Rows that share a circuit. `slots` gives each column's leaf."""

    circuit: Circuit
    slots: Array
    evidence: Array
    selection: Selection | None = None  # none for the whole batch


class Plan:
    """Runs kernels over the parts of a batch. Absent entries come back as zeros."""

    def __init__(self, parts: Sequence[Part], rows: int, variables: int) -> None:
        self.parts, self.rows, self.variables = parts, rows, variables
        self.double = any([part.circuit.longest_sum > _LONGEST_SINGLE_SUM for part in parts])

    @cached_property
    def present(self) -> Array | None:
        """`[rows, variables]`: which variables a row has. None if every row has all."""
        if all(part.circuit.random_variables == self.variables for part in self.parts):
            return None
        present = np.zeros((self.rows, self.variables), bool)
        for part in self.parts:
            assert part.selection
            present[_index(present, part.selection, "variables")] = True
        return present

    def sweep(self, logits: Array, derivative: bool, relative: bool = False) -> tuple[Array, Array]:
        """log P(C) in float64, and if asked the marginals, or the gradient if `relative`."""
        logits = self._prepared(logits)
        log_prob = np.empty(self.rows)
        out = self._output((self.rows, logits.shape[1] * derivative), logits.dtype)
        operands = [(log_prob, None), (out, "columns" if derivative else None)]
        least = sum(self._run(kernels.sweep, logits, [], operands, relative))
        if math.isnan(least):
            raise FloatingPointError
        if (
            least < _LEAST_SINGLE_LOG
            and logits.itemsize == 4
            and log_prob[log_prob > -np.inf].min() < _LEAST_SINGLE_LOG
        ):
            self.double = True
            return self.sweep(logits, derivative, relative)
        return log_prob, out

    def covariance(self, logits: Array, vector: Array, relative: bool) -> Array:
        """The derivative of the marginals, or of the gradient if `relative`, times a vector."""
        logits = self._prepared(logits)
        vector, out = (
            np.ascontiguousarray(vector, logits.dtype),
            self._output(logits.shape, logits.dtype),
        )
        self._run(kernels.covariance, logits, [(vector, "columns")], [(out, "columns")], relative)
        return out

    def sample(self, logits: Array, seeds: Array, draws: int) -> Array:
        """`[rows, draws, variables]`. A row's samples depend on its own seed alone."""
        out = self._output((self.rows, draws, self.variables), np.int64)
        operands = [(seeds, None)], [(out, "variables")]
        self._run(kernels.sample, self._prepared(logits), *operands, work=draws * self.variables)
        return out

    def top(self, logits: Array, k: int) -> tuple[Array, Array]:
        """The likeliest solutions, `[rows, k, variables]`, and how many of them each row has."""
        out, found = (
            np.zeros((self.rows, k, self.variables), np.int64),
            np.empty(self.rows, np.int64),
        )
        logits = np.ascontiguousarray(logits, np.float64)
        self._run(
            kernels.top, logits, [], [(out, "variables"), (found, None)], work=k * self.variables
        )
        return out, found

    def contains(self, values: Array) -> Array:
        """Whether each row's values, which must be in range, satisfy its constraint."""
        parts = []
        for circuit, slots, evidence, selection in self.parts:
            present = values if selection is None else _take(values, selection, "variables")
            fixed = np.ascontiguousarray(np.concatenate([present, evidence], 1))
            if selection is not None:
                selection = selection._replace(columns=selection.columns[:, :0])
            parts.append(Part(circuit, slots[:0], fixed, selection))
        nothing = np.empty((self.rows, 0), np.float32)
        plan = Plan(parts, self.rows, 0)
        plan.double = False  # zeros and ones are exact
        return plan.sweep(nothing, derivative=False)[0] > -np.inf

    def take(self, rows: Array) -> "Plan":
        """The plan of another batch, made of these rows."""
        parts = []
        for circuit, slots, evidence, selection in self.parts:
            local = rows
            if selection is not None:
                kept = np.flatnonzero(np.isin(rows, selection.rows))
                local = np.searchsorted(selection.rows, rows[kept])
                selection = Selection(kept, selection.columns[local], selection.variables[local])
            parts.append(Part(circuit, slots, evidence[local], selection))
        return Plan(parts, len(rows), self.variables)

    def same_as(self, other: "Plan") -> bool:
        """Whether every row plainly has the same constraint in both."""
        return len(self.parts) == len(other.parts) and all(
            a.circuit.same_as(b.circuit)
            and np.array_equal(a.evidence, b.evidence)
            and (a.selection is None) == (b.selection is None)
            and all(map(np.array_equal, (a.selection or ())[::2], (b.selection or ())[::2]))
            for a, b in zip(self.parts, other.parts, strict=True)
        )

    def _prepared(self, logits: Array) -> Array:
        return np.ascontiguousarray(logits, np.float64 if self.double else None)

    def _output(self, shape: tuple[int, ...], dtype: Any) -> Array:
        whole = len(self.parts) == 1 and self.parts[0].selection is None
        return (np.empty if whole else np.zeros)(shape, dtype)

    def _run(
        self,
        kernel: Callable[..., Any],
        logits: Array,
        inputs: list[tuple[Array, str | None]],
        outputs: list[tuple[Array, str | None]],
        *options: bool,
        work: int = 0,
    ) -> list[Any]:
        """Call a kernel for each part. Each array comes with what its last axis counts, if anything."""
        results = []
        for circuit, slots, evidence, selection in self.parts:
            given = [(logits, "columns"), *inputs, *outputs]
            first, *rest = [
                x if selection is None else _take(x, selection, axis) for x, axis in given
            ]
            cost = circuit.edges + circuit.nodes + 16 * work
            results += share(
                kernel, (circuit.arrays, slots), [first, evidence, *rest], options, cost
            )
            if selection is not None:
                for (whole, axis), part in zip(outputs, rest[len(inputs) :], strict=True):
                    whole[_index(whole, selection, axis)] = part
        return results


def _index(array: Array, selection: Selection, axis: str | None) -> Any:
    if axis is None:
        return selection.rows
    entries = getattr(selection, axis)
    if array.ndim == 2:
        return selection.rows[:, None], entries
    return selection.rows[:, None, None], np.arange(array.shape[1])[:, None], entries[:, None]


def _take(array: Array, selection: Selection, axis: str | None) -> Array:
    return np.ascontiguousarray(array[_index(array, selection, axis)])
