"""Assembling a circuit from the leaves up."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby
from typing import Any, NamedTuple

import numpy as np

from ..plan import Array
from .form import Circuit

Edge = tuple[int, int]

EDGES_A_NODE = 4  # edges that are only ever held in arrays take less of the budget
_LONGEST_SPAN = 16


class Block(NamedTuple):
    """Many nodes at once. They are numbered after their inputs, and the last is the result.

    Attributes:
        inputs: Nodes of a builder.
        lengths: How many edges each node has.
    """

    inputs: Sequence[int]
    lengths: Array
    left: Array
    right: Array


def roundest(start: int, stop: int) -> int:
    """Where to cut a range so that ranges which overlap it share their halves."""
    shift = (start ^ (stop - 1)).bit_length() - 1
    return (stop - 1) >> shift << shift


class CircuitBuilder:
    """Makes nodes, sharing equal ones. The caller keeps them deterministic and decomposable.

    Args:
        sizes: The number of values of each variable, random variables first.
        random_variables: How many of the variables are random.

    Attributes:
        cost: What the nodes so far count for in a budget.
    """

    def __init__(self, sizes: Sequence[int], random_variables: int) -> None:
        self.sizes = sizes
        self.random_variables = random_variables
        self.leaf_starts = [0, *accumulate(sizes)]
        self.one = self.leaf_starts[-1]
        self._nodes: dict[tuple[Edge, ...], int] = {}
        self._edges: list[tuple[Edge, ...]] = []
        self._spans: dict[tuple[int, int], int] = {}
        self._guards: dict[int, int] = {}
        self._blocks: dict[int, Block] = {}
        self.cost = 0
        self.zero = self._intern(())

    def sum(self, edges: Iterable[Edge]) -> int:
        """The sum of the products of pairs of nodes."""
        live = tuple([edge for edge in edges if self.zero not in edge])
        if len(live) == 1 and self.one in live[0]:
            return live[0][0] + live[0][1] - self.one
        return self._intern(live)

    def product(self, factors: Sequence[int]) -> int:
        """The product of nodes, as a balanced tree."""
        if len(factors) < 2:
            return factors[0] if factors else self.one
        half = len(factors) // 2
        return self.sum([(self.product(factors[:half]), self.product(factors[half:]))])

    def value(self, variable: int, value: int) -> int:
        """The node that says that a variable takes a value."""
        leaf = self.leaf_starts[variable] + value
        return self.sum([(leaf, self._guards[leaf])]) if leaf in self._guards else leaf

    def among(self, variable: int, runs: Iterable[range]) -> int:
        """The node that says that a variable takes a value in one of some ranges."""
        start = self.leaf_starts[variable]
        return self.sum(
            [edge for run in runs for edge in self._span(start + run.start, start + run.stop)]
        )

    def _span(self, start: int, stop: int) -> list[Edge]:
        """Edges that add up some leaves. Long spans share their halves."""
        if stop - start <= _LONGEST_SPAN:
            return [(leaf, self._guards.get(leaf, self.one)) for leaf in range(start, stop)]
        if (start, stop) not in self._spans:
            middle = roundest(start, stop)
            self._spans[start, stop] = self.sum(
                self._span(start, middle) + self._span(middle, stop)
            )
        return [(self._spans[start, stop], self.one)]

    def guard(self, variable: int, values: Iterable[int], node: int) -> None:
        """Allow values of a variable not yet used only where a node over evidence holds."""
        self._guards.update((self.leaf_starts[variable] + value, node) for value in values)

    def free(self, variable: int) -> int:
        """The node that lets a variable take any value. Evidence needs no such smoothing."""
        if variable >= self.random_variables:
            return self.one
        return self.among(variable, [range(self.sizes[variable])])

    def graft(self, block: Block) -> int:
        """The result of a block, as one node."""
        self._edges.append(tuple((node, node) for node in block.inputs))
        self._blocks[self.one + len(self._edges)] = block
        self.cost += len(block.left) // EDGES_A_NODE
        return self.one + len(self._edges)

    def finish(self, root: int) -> Circuit:
        """Lay out the nodes that the root reaches."""
        first = self.one + 1
        if root < first:
            root = self._intern(((root, self.one),))
        inner = self._reached(root)
        # Nodes of one depth are independent, and equal lengths in a row keep branches predictable.
        depth = [0] * (root + 1)
        for node in inner:
            for a, b in self._edges[node - first]:
                depth[node] = max(depth[node], depth[a] + 1, depth[b] + 1)
        inner.sort(key=lambda node: (depth[node], len(self._edges[node - first])))
        position = np.arange(root + 1, dtype=np.uint32)
        counts = [len(self._blocks[node].lengths) if node in self._blocks else 1 for node in inner]
        position[inner] = self.one + np.cumsum(counts)
        lengths, left, right = zip(*self._pieces(inner, position), strict=True)
        return Circuit(
            leaf_starts=np.array(self.leaf_starts, np.uint32),
            edge_starts=np.concatenate([[0], *lengths]).cumsum(dtype=np.uint32),
            left=np.concatenate(left),
            right=np.concatenate(right),
            random_variables=self.random_variables,
        )

    def _pieces(self, inner: list[int], position: Array) -> Iterator[tuple[Any, Array, Array]]:
        """The lengths and the factors of each block, and of each run of other nodes."""
        for block, nodes in groupby(inner, lambda node: node if node in self._blocks else None):
            if block is None:
                sums = [self._edges[node - self.one - 1] for node in nodes]
                pairs = np.fromiter(chain.from_iterable(chain.from_iterable(sums)), np.int64)
                left, right = position[pairs.reshape(-1, 2).T]
                yield [*map(len, sums)], left, right
            else:
                inputs, lengths, left, right = self._blocks[block]
                stop = position[block] + 1
                own = np.arange(stop - len(lengths), stop, dtype=np.uint32)
                places = np.concatenate([position[[*inputs]], own])
                yield lengths, places[left], places[right]

    def _intern(self, edges: tuple[Edge, ...]) -> int:
        fresh = self.one + 1 + len(self._edges)
        node = self._nodes.setdefault(edges, fresh)
        if node == fresh:
            self._edges.append(edges)
            self.cost += len(edges)
        return node

    def _reached(self, root: int) -> list[int]:
        reached = bytearray(root + 1)
        reached[root] = True
        for node in range(root, self.one, -1):
            if reached[node]:
                for left, right in self._edges[node - self.one - 1]:
                    reached[left] = reached[right] = True
        return [node for node in range(self.one + 1, root + 1) if reached[node]]


class Smoother:
    """Products of free variables over ranges of one order, sharing O(n log n) nodes in all."""

    def __init__(self, builder: CircuitBuilder, order: Sequence[int]) -> None:
        self._builder = builder
        self._order = order
        self._ranges: dict[tuple[int, int], int] = {}

    def pad(self, node: int, start: int, stop: int) -> int:
        """A node times the free variables at positions `start` up to `stop`."""
        return node if start >= stop else self._builder.sum([(self._free(start, stop), node)])

    def _free(self, start: int, stop: int) -> int:
        if (start, stop) not in self._ranges:
            if stop - start == 1:
                node = self._builder.free(self._order[start])
            else:
                grows = (start + 1, stop) in self._ranges
                middle = start + 1 if grows else roundest(start, stop)
                node = self._builder.sum([(self._free(start, middle), self._free(middle, stop))])
            self._ranges[start, stop] = node
        return self._ranges[start, stop]
