"""The one form that every discrete constraint compiles to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.uint32]


@dataclass(frozen=True, eq=False)
class Circuit:
    """A smooth, deterministic, decomposable circuit, in which a node is a sum of binary products.

    Nodes are numbered from the leaves up: one leaf for each value of each variable, then the
    constant one, then the inner nodes, each after its children. The root comes last. Random
    variables come before evidence variables, whose values are given with each row.

    Attributes:
        leaf_starts: `[variables + 1]`. Variable `v` taking value `k` is leaf `leaf_starts[v] + k`.
        edge_starts: `[inner nodes + 1]`. The range of edges that each inner node sums.
        left: `[edges]`. The first factor of each edge.
        right: `[edges]`. The second factor of each edge.
        random_variables: How many of the variables are random.
    """

    leaf_starts: Indices
    edge_starts: Indices
    left: Indices
    right: Indices
    random_variables: int

    @cached_property
    def arrays(self) -> tuple[Indices, Indices, Indices, Indices]:
        """The circuit as the kernels take it."""
        return self.leaf_starts, self.edge_starts, self.left, self.right

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The number of values of each variable."""
        return np.diff(self.leaf_starts).astype(np.int64)

    @cached_property
    def nodes(self) -> int:
        """The number of nodes, leaves included."""
        return int(self.leaf_starts[-1]) + len(self.edge_starts)

    @cached_property
    def edges(self) -> int:
        """The number of products, which sets the cost of a query."""
        return len(self.left)

    @cached_property
    def longest_sum(self) -> int:
        """The most terms that a kernel adds up in one go."""
        return int(max(np.diff(self.edge_starts).max(), self.sizes.max(initial=0)))

    def same_as(self, other: "Circuit") -> bool:
        """Whether the two are equal node for node."""
        return self is other or all(map(np.array_equal, self.arrays, other.arrays))
