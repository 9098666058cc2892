"""Sums of decision trees: the expectation is each leaf's value times its probability."""

import copy
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...errors import TooComplexError, UnsupportedError
from ...native.threads import share
from ...plan import Array
from ..conditional import Conditional
from . import walks
from .features import Features
from .nodes import Nodes

_AT_ONCE = 2**21  # leaves, or entries of flows, between two chances to interrupt
_MOST_WORK = 4e9  # for one row's variance, in pairs of leaves times `Weighted.cost`


class _Reached(NamedTuple):
    """The leaves that some rows can reach, row by row and tree by tree."""

    rows: Array
    nodes: Array
    doubt: Array

    def starts(self, trees: Array) -> Array:
        """Where each row's leaves of each tree begin."""
        moved = np.diff(trees[self.nodes], prepend=-1) | np.diff(self.rows, prepend=-1)
        return np.flatnonzero(moved)


class Forest:
    """The `Exact` form of a sum of trees.

    Args:
        blank: The interval of values that some splits take for missing.
    """

    def __init__(
        self, trees: Sequence[Nodes], features: Features, blank: tuple[float, float] = (1.0, -1.0)
    ) -> None:
        sizes = [len(tree.left) for tree in trees]
        self.features, self.blank = features, blank
        self.roots, self.trees = np.cumsum([0, *sizes[:-1]]), np.repeat(range(len(sizes)), sizes)

        def joined(name: str) -> Array:
            parts = zip((getattr(tree, name) for tree in trees), sizes, strict=True)
            return np.concatenate([x if np.ndim(x) else np.full(size, x) for x, size in parts])

        self.values, self.thresholds = joined("values"), joined("thresholds").astype(np.float64)
        self.offset = np.zeros(self.values.shape[1])
        self.links = links = np.full((len(self.trees), 7), -1, np.int64)
        splits = np.flatnonzero(joined("left") >= 0)
        for side, name in (walks.LEFT, "left"), (walks.RIGHT, "right"):
            links[splits, side] = (joined(name) + self.roots[self.trees])[splits]
            links[links[splits, side], walks.PARENT] = splits
        links[splits, walks.FEATURE] = joined("features")[splits]
        links[splits, walks.COLUMN] = features.sources[links[splits, walks.FEATURE]]
        otherwise = joined("otherwise").astype(bool)
        links[:, walks.BLANK] = np.where(joined("blanks"), ~otherwise, -1)
        pairs = zip(self.roots.tolist(), trees, strict=True)
        listed = {root + node: x for root, tree in pairs for node, x in tree.categories.items()}
        self.cuts = self._cut(splits, otherwise, listed)

    def _cut(self, splits: Array, otherwise: Array, listed: dict[int, Collection[int]]) -> Array:
        """For each split, the share of each of its column's categories or Gaussians to go left."""
        from scipy.special import ndtr

        features, columns, links = self.features, self.features.columns, self.links
        cuts, length = [np.empty(0)], 0
        splits = splits[np.argsort(links[splits, walks.FEATURE], kind="stable")]
        used, starts = np.unique(links[splits, walks.FEATURE], return_index=True)
        for feature, nodes in zip(used, np.split(splits, starts)[1:], strict=True):
            column = columns[features.sources[feature]]
            values = features.table[: len(column.numbers), feature]
            by_list = [i for i, node in enumerate(nodes.tolist()) if node in listed]
            if column.continuous and features.slopes[feature]:
                if by_list:
                    raise UnsupportedError(
                        f"it takes column {column.name!r} for categories. Learn the world with "
                        f"categorical=[{column.name!r}]"
                    )
                if features.slopes[feature] < 0:
                    raise UnsupportedError(f"it reverses the order of column {column.name!r}")
                distinct, which = np.unique(self.thresholds[nodes], return_inverse=True)
                spreads = features.slopes[feature] * np.array(column.deviations)
                table = ndtr((distinct[:, None] - values) / spreads)
            else:
                table, which = values <= self.thresholds[nodes, None], np.arange(len(nodes))
                for i in by_list:
                    table[i] = [x in listed[nodes[i]] for x in np.trunc(values).tolist()]
                blank = (values >= self.blank[0]) & (values <= self.blank[1])
                absent = np.isnan(values) | (blank & (links[nodes, walks.BLANK, None] >= 0))
                table = np.where(absent, otherwise[nodes, None], table)
                links[nodes, walks.BLANK] = walks.LISTED
            links[nodes, walks.CUT] = length + which * len(values)
            cuts.append(table.ravel())
            length += table.size
        return np.concatenate(cuts)

    def mapped(self, matrix: Array, offset: Array) -> "Forest":
        forest = copy.copy(self)
        forest.values, forest.offset = self.values @ matrix, self.offset @ matrix + offset
        return forest

    def _reach(self, x: Array) -> Iterator[_Reached]:
        columns, features = self.features.columns, self.features(x)
        codes = np.where(np.isnan(x), -1, x if columns.binary else 0).astype(np.int32)
        for i in () if columns.binary else np.flatnonzero(~columns.continuous):
            codes[:, i] = np.where(codes[:, i] < 0, -1, columns[i].codes(x[:, i]))
        leaves = (len(self.links) + len(self.roots)) // 2 if (codes < 0).any() else len(self.roots)
        step = max(_AT_ONCE // leaves, 1)
        forest = self.roots, self.links, self.thresholds, self.blank, self.cuts
        for start in range(0, len(x), step):
            own = slice(start, start + step)
            out = np.empty((len(x[own]) * leaves, 3), np.int64)
            rows, nodes, doubt = out[: walks.reach(*forest, features[own], codes[own], out)].T
            yield _Reached(rows + start, nodes, doubt > 0)

    def _weigh(
        self, given: Conditional, rows: Array, ends: Array, flows: bool = False
    ) -> tuple[Array, Array]:
        """The probability, given a row, of reaching all its `ends`, and if asked the flows then."""
        (form,), x = given._forms, given._rows.values
        logs, out = np.empty(len(rows)), np.empty((len(rows), form.one * flows))
        before = form.arrays(), given.columns.leaves, self.links, self.cuts, x
        arrays = np.ascontiguousarray(rows), np.ascontiguousarray(ends), logs, out
        step = max(64 * _AT_ONCE // form.cost, 16)
        for start in range(0, len(rows), step):
            share(walks.weigh, before, [a[start : start + step] for a in arrays], (), form.cost)
        return np.exp(logs - given._log_evidence[rows]), out

    def _probabilities(self, given: Conditional, reached: _Reached) -> Array:
        (rows, nodes, doubt), out = reached, np.ones(len(reached.rows))
        out[doubt] = self._weigh(given, rows[doubt], nodes[doubt, None])[0]
        return out

    def _total(self, out: Array, rows: Array, terms: Array) -> None:
        """Add each term to its row. The rows are in order."""
        if len(rows):
            starts = np.flatnonzero(np.diff(rows, prepend=-1))
            out[rows[starts]] += np.add.reduceat(terms, starts)

    def __call__(self, x: Array) -> Array:
        out = np.tile(self.offset, (len(x), 1))
        for rows, nodes, _ in self._reach(x):
            self._total(out, rows, self.values[nodes])
        return out

    def mean(self, given: Conditional) -> Array:
        out = np.tile(self.offset, (len(given._rows.values), 1))
        for reached in self._reach(given._rows.values):
            terms = self._probabilities(given, reached)[:, None] * self.values[reached.nodes]
            self._total(out, reached.rows, terms)
        return out

    def means_by_leaf(self, given: Conditional) -> Array:
        """`[rows, leaves, outputs]`: the mean, were a missing column to take a category as well."""
        leaves = given._flows.shape[1]
        sure = np.tile(self.offset, (len(given._flows), 1))
        unsure = np.zeros((len(sure), leaves, len(self.offset)))
        for rows, nodes, doubt in self._reach(given._rows.values):
            self._total(sure, rows[~doubt], self.values[nodes[~doubt]])
            pieces = doubt.sum() * leaves // _AT_ONCE + 1
            for piece in np.array_split(np.flatnonzero(doubt), pieces):
                chances, flows = self._weigh(given, rows[piece], nodes[piece, None], flows=True)
                terms = chances[:, None] * self.values[nodes[piece]]
                for row, first, count in zip(
                    *np.unique(rows[piece], return_index=True, return_counts=True), strict=True
                ):
                    unsure[row] += flows[first : first + count].T @ terms[first : first + count]
        return sure[:, None] + unsure / given._flows.clip(1e-300)[..., None]

    def variance(self, given: Conditional) -> Array:
        """Each tree's own, and the covariance of each pair of trees from each pair of leaves."""
        out = np.zeros((len(given._rows.values), len(self.offset)))
        for reached in self._reach(given._rows.values):
            chances, values = self._probabilities(given, reached), self.values[reached.nodes]
            starts = reached.starts(self.trees)
            means = np.add.reduceat(chances[:, None] * values, starts)
            excess = values - np.repeat(means, np.diff(starts, append=len(values)), 0)
            self._total(out, reached.rows, chances[:, None] * excess**2)
            open_ = np.flatnonzero(reached.doubt & (chances > 0))
            for own in np.split(open_, np.flatnonzero(np.diff(reached.rows[open_])) + 1):
                if len(own):
                    row, nodes = reached.rows[own[0]], reached.nodes[own]
                    out[row] += 2 * self._covariance(given, row, nodes, excess[own])
        return out.clip(0)

    def _covariance(self, given: Conditional, row: int, nodes: Array, excess: Array) -> Array:
        later = np.searchsorted(self.trees[nodes], self.trees[nodes], "right")
        counts = len(nodes) - later
        if counts.sum() * max(given._forms[0].cost, 500) > _MOST_WORK:
            raise TooComplexError(
                f"The exact variance of row {row} needs {counts.sum():,} pairs of leaves, which "
                "is too many. Use method='sample', which estimates it."
            )
        a = np.repeat(np.arange(len(nodes)), counts)
        b = np.arange(len(a)) + np.repeat(later - counts.cumsum() + counts, counts)
        products = excess[a] * excess[b]
        live = products.any(1)
        ends = np.stack([nodes[a[live]], nodes[b[live]]], 1)
        return self._weigh(given, np.full(len(ends), row), ends)[0] @ products[live]

    def extremes(self, given: Conditional) -> tuple[Array, Array]:
        low, high = np.tile(self.offset, (2, len(given._rows.values), 1))
        for reached in self._reach(given._rows.values):
            starts, values = reached.starts(self.trees), self.values[reached.nodes]
            self._total(low, reached.rows[starts], np.minimum.reduceat(values, starts))
            self._total(high, reached.rows[starts], np.maximum.reduceat(values, starts))
        return low, high
