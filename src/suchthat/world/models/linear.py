"""Linear models, whose expectation is their value at the conditional means."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...plan import Array
from ..conditional import Conditional
from ..weighted import queries
from .features import Features


@dataclass(frozen=True)
class Linear:
    """The `Exact` form of `features @ weights + offset`."""

    features: Features
    weights: Array
    offset: Array

    def __call__(self, x: Array) -> Array:
        return self.features(x) @ self.weights + self.offset

    def mapped(self, matrix: Array, offset: Array) -> "Linear":
        return replace(self, weights=self.weights @ matrix, offset=self.offset @ matrix + offset)

    def _by_column(self, values: Array) -> Array:
        """From `[n, features]` to each column's part of the outputs, `[n, columns, outputs]`."""
        out = np.zeros((len(self.features.columns), len(values), len(self.offset)))
        np.add.at(out, self.features.sources, values.T[..., None] * self.weights[:, None])
        return out.swapaxes(0, 1)

    @cached_property
    def _scores(self) -> Array:
        """`[leaves, outputs]`: what each leaf adds, beyond the first leaf of its column."""
        columns, table = self.features.columns, self.features.table
        places = np.arange(len(columns.owners)) - columns.starts[columns.owners]
        return self._by_column(table - table[0])[places, columns.owners]

    @cached_property
    def _slopes(self) -> Array:
        """`[columns, outputs]`."""
        return self._by_column(self.features.slopes[None])[0]

    def mean(self, given: Conditional) -> Array:
        x = given._rows.values  # `features` fills a missing value with its column's first leaf
        return self(x) + (given._flows * np.isnan(x)[:, given.columns.owners]) @ self._scores

    def variance(self, given: Conditional) -> Array:
        columns, (form,), x = given.columns, given._forms, given._rows.values
        spreads = (self._slopes[columns.owners] * columns.deviations[:, None]) ** 2
        zeros, scores = np.zeros(form.circuit.edges), np.stack([self._scores.T, spreads.T], 1)
        return np.stack(
            [queries.moments(form, columns.leaves, x, s, zeros)[:, 1] for s in scores], 1
        )

    def extremes(self, given: Conditional) -> tuple[Array, Array]:
        x, starts = given._rows.values, given.columns.starts
        missing, base = np.isnan(x).astype(np.float64), self(x)
        reach = np.where(missing @ (self._slopes != 0) > 0, np.inf, 0)
        low, high = (missing @ f.reduceat(self._scores, starts) for f in (np.minimum, np.maximum))
        return base + low - reach, base + high + reach
