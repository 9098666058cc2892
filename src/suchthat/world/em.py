"""Expectation maximisation for a circuit's weights and its Gaussians."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..native.threads import share
from ..plan import Array
from .columns import leaf_table
from .distribution import World
from .training_set import TrainingSet
from .weighted import Weighted, kernels

_LEAST_WEIGHT = 1e-12
_AT_ONCE = 2**16  # rows whose counts float32 adds up well


class EM:
    """Stepwise EM: the counts are a running average over batches, and the parameters follow them.

    Args:
        rows: How many rows the counts stand for.
        pseudocount: What is added to the count of each edge.
    """

    def __init__(self, form: Weighted, data: TrainingSet, rows: float, pseudocount: float) -> None:
        self.form, self.data, self.rows, self.pseudocount = form, data, rows, pseudocount
        self.weights = form.weights.astype(np.float32)
        self.centres, self.deviations = data.leaves()
        self._real = self.deviations > 0
        self._prior = self.deviations**2  # counts as one row, so that no Gaussian collapses on one
        self._leaves = leaf_table(self.centres, self.deviations).astype(np.float32)
        # As if the first weights had come from the rows, spread evenly over each layer's nodes.
        nodes = np.repeat(form.layers[:, 1], form.layers[:, 1] * form.layers[:, 3])
        self._counts = (form.weights * rows / nodes).astype(np.float32)
        self._mass = rows / data.columns.sizes[data.columns.owners]
        self._spread = self.deviations**2

    def _run(self, kernel: Callable[..., Any], *arrays: Array) -> list[Any]:
        before = (*self.form.arrays(np.float32)[:4], self.weights), self._leaves
        return share(kernel, before, arrays, (), self.form.cost)

    def score(self, x: Array) -> Array:
        """The log-likelihood of each row."""
        logs = np.empty(len(x))
        self._run(kernels.sweep, x, logs, np.empty((len(x), 0), np.float32))
        return logs

    def step(self, x: Array, amounts: Array, size: float) -> float:
        """Move the counts this far to those of some rows. Returns their mean log-likelihood."""
        logs, parts = np.empty(len(x)), []
        for start in range(0, len(x), _AT_ONCE):
            parts += self._run(_count, *(a[start : start + _AT_ONCE] for a in (x, amounts, logs)))
        _, counts, sums = zip(*sorted(parts, key=lambda part: part[0]), strict=True)
        total = float(amounts.sum(dtype=np.float64))
        gain = size * self.rows / total
        fresh = sum(counts[1:], counts[0]) * self.weights
        self._counts = self._counts * (1 - size) + fresh * gain
        weights = self._counts + self.pseudocount
        self.weights = np.maximum(weights / self.form.totals(weights), _LEAST_WEIGHT)
        if self._real.any():
            self._move_gaussians(sum(sums[1:], sums[0]).T * gain, 1 - size)
        return float(logs @ amounts) / total

    def _move_gaussians(self, sums: Array, kept: float) -> None:
        mass, moved, squares = sums
        old = kept * self._mass
        self._mass = np.maximum(old + mass, 1e-9)
        shift = moved / self._mass
        self._spread = np.maximum((old * self._spread + squares) / self._mass - shift**2, 0)
        self.centres = self.centres + shift
        variances = (self._mass * self._spread + self._prior) / (self._mass + 1)
        floors = self.data.floors[self.data.columns.owners]
        self.deviations = np.maximum(np.sqrt(variances), floors)
        self._leaves = leaf_table(self.centres, self.deviations).astype(np.float32)

    def world(self) -> World:
        weights = self.weights.astype(np.float64)
        form = Weighted(self.form.circuit, weights / self.form.totals(weights))
        return World(self.data.columns_with(self.centres, self.deviations), form)


def _count(*arguments: Any) -> tuple[int, Array, Array]:
    """The kernel's sums after where its rows are, so that threads add up in one order."""
    return arguments[-1].ctypes.data, *kernels.count(*arguments)
