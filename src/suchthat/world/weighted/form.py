"""A circuit with weights, and the layers in which the kernels run it."""

import random
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...circuit import Circuit
from ...plan import Array

# A sum drops the terms that underflow beside its largest, so no weight may be near that small.
LEAST_WEIGHT = {np.float32: 1e-20, np.float64: 1e-280}
_ONE_VARIABLE = 1 << 96


class Malformed(ValueError):
    """An inner node, counted from zero, breaks a rule of circuits."""

    def __init__(self, problem: str, inner: int) -> None:
        super().__init__(problem)
        self.inner = inner


@dataclass(frozen=True, eq=False)
class Weighted:
    """A smooth, decomposable circuit whose sums are weighted. It need not be deterministic.

    Attributes:
        weights: `[edges]`, positive, in float64.
    """

    circuit: Circuit
    weights: Array
    _arrays: dict[Any, tuple[Array, ...]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def lengths(self) -> Array:
        """How many edges each inner node has."""
        return np.diff(self.circuit.edge_starts.astype(np.int64))

    @cached_property
    def layers(self) -> Array:
        """`[layers, 5]`: the first node, the nodes, the first edge, the terms, the first term.

        A layer is a run of nodes that sum the same products, its terms, so it is one matrix.
        """
        circuit, lengths = self.circuit, self.lengths
        starts = circuit.edge_starts[:-1].astype(np.int64)
        earlier = np.arange(circuit.edges) - np.repeat(lengths, lengths)
        same = (circuit.left == circuit.left[earlier]) & (circuit.right == circuit.right[earlier])
        continues = np.logical_and.reduceat(same, starts) & (np.diff(lengths, prepend=0) == 0)
        first = np.flatnonzero(~continues)
        nodes, terms = np.diff(first, append=len(lengths)), lengths[first]
        places = [first + self.one + 1, nodes, starts[first], terms, terms.cumsum() - terms]
        return np.stack(places, 1)

    @property
    def one(self) -> int:
        """The constant node, whose number is also that of the leaves."""
        return int(self.circuit.leaf_starts[-1])

    @cached_property
    def cost(self) -> int:
        """Of one pass, in the units of `share`."""
        return self.circuit.edges // 8 + self.circuit.nodes

    @cached_property
    def fits_float32(self) -> bool:
        return bool(self.weights.min() >= LEAST_WEIGHT[np.float32])

    def arrays(self, dtype: Any = np.float64) -> tuple[Array, ...]:
        """The circuit as the kernels take it."""
        if (dtype := np.dtype(dtype)) not in self._arrays:
            circuit, weights = self.circuit, self.weights.astype(dtype, copy=False)
            arrays = circuit.leaf_starts, self.layers, circuit.left, circuit.right, weights
            self._arrays[dtype] = arrays
        return self._arrays[dtype]

    def totals(self, values: Array) -> Array:
        """For each edge, the sum of `values` over its node's edges."""
        return np.repeat(np.add.reduceat(values, self.circuit.edge_starts[:-1]), self.lengths)

    @cached_property
    def scopes(self) -> list[int]:
        """A hash of each node's variables, which adds up over a product.

        Raises `Malformed` unless the circuit is smooth and its root has each variable once.
        """
        circuit, generator = self.circuit, random.Random(0)
        keys = [_ONE_VARIABLE + generator.getrandbits(64) for _ in circuit.sizes]
        scopes = [key for key, size in zip(keys, circuit.sizes, strict=True) for _ in range(size)]
        scopes.append(0)
        everything = sum(keys)
        for _, nodes, edge, terms, _ in self.layers.tolist():
            factors = (x[edge : edge + terms].tolist() for x in (circuit.left, circuit.right))
            scope, *others = {scopes[a] + scopes[b] for a, b in zip(*factors, strict=True)}
            if others or not 0 < scope <= everything:
                problem = "the elements of a node must cover the same variables, each once"
                raise Malformed(problem, len(scopes) - self.one - 1)
            scopes += [scope] * nodes
        if scopes[-1] != everything:
            problem = f"the last node must cover all {len(keys)} variables, each once"
            raise Malformed(problem, len(self.lengths) - 1)
        return scopes

    def check(self) -> None:
        """Raise `ValueError` unless this is a distribution whose every index is within bounds."""
        circuit, weights = self.circuit, self.weights
        for starts in circuit.leaf_starts, circuit.edge_starts:
            if len(starts) < 2 or starts[0] or (starts[1:] <= starts[:-1]).any():
                raise ValueError("a variable has no value, or a node has no edge")
        if not len(circuit.left) == len(circuit.right) == len(weights) == circuit.edge_starts[-1]:
            raise ValueError("its arrays differ in length")
        parents = np.repeat(np.arange(self.one + 1, circuit.nodes), self.lengths)
        if (np.maximum(circuit.left, circuit.right) >= parents).any():
            raise ValueError("a node comes before its children")
        valid = (weights >= LEAST_WEIGHT[np.float64]) & (weights <= 1 + 1e-9)
        if not valid.all() or abs(self.totals(weights) - 1).max() > 1e-9:
            raise ValueError("a node's weights are not probabilities that sum to one")
        self.scopes  # noqa: B018
