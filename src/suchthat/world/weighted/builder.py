"""Assembling a weighted circuit from the leaves up, many nodes at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...circuit import Circuit
from ...plan import Array
from .form import Weighted

NOTHING = -1  # in place of a node whose value is zero, or of a tag


class Builder:
    """Makes nodes. The caller keeps them smooth and decomposable.

    Args:
        sizes: The number of values of each variable.
    """

    def __init__(self, sizes: Sequence[int] | Array) -> None:
        self.leaf_starts = np.concatenate([[0], np.cumsum(sizes)])
        self.one = int(self.leaf_starts[-1])
        self.nodes, self.edges = self.one + 1, 0
        self._pieces: list[list[Array]] = []

    def leaves(self, variable: int) -> Array:
        return np.arange(*self.leaf_starts[variable : variable + 2])

    def sums(
        self, lengths: Array, left: Any, right: Any, weights: Any = 1.0, tags: Any = NOTHING
    ) -> Array:
        """A node for each length, which takes that many edges in turn. A tag marks an edge."""
        live, edges = lengths > 0, len(left)
        parts = left, right, weights, tags
        self._pieces.append([lengths[live], *(np.broadcast_to(x, edges) for x in parts)])
        nodes = np.where(live, self.nodes - 1 + live.cumsum(), NOTHING)
        self.nodes, self.edges = self.nodes + len(self._pieces[-1][0]), self.edges + edges
        return nodes

    def products(self, left: Array, right: Array) -> Array:
        return self.sums(np.ones(len(left), np.int64), left, right)

    def layer(self, weights: Array, left: Array, right: Array | None = None) -> Array:
        """`weights @ (left * right)`."""
        nodes, terms = weights.shape
        rights = self.one if right is None else np.tile(right, nodes)
        return self.sums(np.full(nodes, terms), np.tile(left, nodes), rights, weights.ravel())

    def whole(self) -> Weighted:
        """Every node, with the last as the root."""
        return self._circuit(*self._columns()[:4])

    def reached(self, root: int) -> tuple[Weighted, Array]:
        """The nodes that the root reaches, and the tag of each edge."""
        from scipy.sparse import csgraph, csr_matrix

        first = self.one + 1
        if root < first:
            (root,) = self.products(np.array([root]), np.array([self.one]))
        lengths, left, right, weights, tags = self._columns()
        starts = np.concatenate([np.zeros(first + 1, np.int64), 2 * lengths.cumsum()])
        children = np.stack([left, right], 1).ravel()
        graph = csr_matrix((np.ones(len(children)), children, starts), (self.nodes, self.nodes))
        kept = np.arange(self.nodes) < first
        kept[csgraph.breadth_first_order(graph, root, return_predecessors=False)] = True
        number, edges = kept.cumsum() - 1, np.repeat(kept[first:], lengths)
        factors = number[left[edges]], number[right[edges]]
        return self._circuit(lengths[kept[first:]], *factors, weights[edges]), tags[edges]

    def _columns(self) -> list[Array]:
        return [np.concatenate(column) for column in zip(*self._pieces, strict=True)]

    def _circuit(self, lengths: Array, left: Array, right: Array, weights: Array) -> Weighted:
        edge_starts = np.concatenate([[0], lengths.cumsum()])
        a, b, c, d = (x.astype(np.uint32) for x in (self.leaf_starts, edge_starts, left, right))
        return Weighted(Circuit(a, b, c, d, len(a) - 1), weights.astype(np.float64))
