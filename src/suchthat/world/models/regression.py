"""Regression circuits (Khosravi et al., 2019): the sum of the scores on a row's one path."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from ...budget import Budget, Meter
from ...errors import UnsupportedError
from ...plan import Array
from ..columns import Column, Columns
from ..conditional import Conditional
from ..weighted import Weighted, queries
from ..weighted.products import Moves, multiply

__all__ = ["RegressionCircuit"]

# For each regression circuit's structure and each world, their product and its edges' origins.
_PRODUCTS: WeakKeyDictionary[Weighted, Any] = WeakKeyDictionary()


class RegressionCircuit:
    """A function of bits. `read_regression_circuit` makes one, and calling it predicts."""

    def __init__(self, scored: "Scored") -> None:
        self.scored = scored

    def __repr__(self) -> str:
        columns, edges = len(self.scored.columns), self.scored.form.circuit.edges
        return f"RegressionCircuit({columns:,} columns, {edges:,} edges)"

    def __call__(self, x: Any) -> Tensor:
        """`[rows]`, or `[rows, outputs]` if there are several. No value may be missing."""
        rows = self.scored.columns.read(x)
        for column, values in zip(self.scored.columns, rows.values.T, strict=True):
            if np.isnan(values).any():
                row = np.isnan(values).argmax()
                raise ValueError(
                    f"Column {column.name} is missing in row {row}. Use expected_prediction()."
                )
        outputs = self.scored(rows.values)
        return rows.deliver(outputs[:, 0] if outputs.shape[1] == 1 else outputs)

    def over(self, columns: Columns) -> Weighted:
        """Its structure, after checking that these columns are its variables."""
        if len(columns) != len(self.scored.columns):
            raise ValueError(
                f"The regression circuit has {len(self.scored.columns)} variables, but there are "
                f"{len(columns)} columns."
            )
        for column in columns:
            if not Columns([column]).binary:
                raise ValueError(f"A regression circuit takes bits, unlike column {column.name!r}.")
        return self.scored.form


def bits(count: int) -> Columns:
    return Columns(Column(i, (0, 1)) for i in range(count))


@dataclass(frozen=True)
class Scored:
    """The `Exact` form of a deterministic circuit that every row satisfies.

    Attributes:
        scores: `[edges + 1, outputs]`. The last are zeros.
    """

    form: Weighted
    scores: Array
    offset: Array
    columns: Columns = field(repr=False)

    def __call__(self, x: Array) -> Array:
        return self._moments(self.form, self.scores[:-1], x)[0] + self.offset

    def mapped(self, matrix: Array, offset: Array) -> "Scored":
        return replace(self, scores=self.scores @ matrix, offset=self.offset @ matrix + offset)

    def _moments(self, form: Weighted, scores: Array, x: Array) -> Array:
        leaves, zeros = self.columns.leaves, np.zeros((2, form.one))
        return np.stack([queries.moments(form, leaves, x, zeros, own).T for own in scores.T], 2)

    def _given(self, given: Conditional) -> Array:
        (world,), known = given._forms, _PRODUCTS.setdefault(self.form, WeakKeyDictionary())
        if world not in known:
            known[world] = multiply(world, _Nodes(self.form), Meter(Budget(seconds=120)))
        product, tags = known[world]
        return self._moments(product, self.scores[tags], given._rows.values)

    def mean(self, given: Conditional) -> Array:
        return self._given(given)[0] + self.offset

    def variance(self, given: Conditional) -> Array:
        return self._given(given)[1]

    def extremes(self, given: Conditional) -> tuple[Array, Array]:
        reach = np.full((len(given._rows.values), len(self.offset)), np.inf)
        return -reach, reach


class _Nodes:
    """An `Automaton` whose states are a circuit's nodes. An edge's tag is its number."""

    def __init__(self, form: Weighted) -> None:
        circuit, scopes = form.circuit, form.scopes
        self.counts: dict[int, int] = defaultdict(int)
        states = []
        for scope in scopes:
            states.append(self.counts[scope])
            self.counts[scope] += 1
        self.edges: dict[int, list[tuple[dict[int, int], int, int]]] = defaultdict(list)
        parents = np.repeat(np.arange(form.one + 1, circuit.nodes), form.lengths)
        for edge, (node, a, b) in enumerate(zip(parents, circuit.left, circuit.right, strict=True)):
            factors = {scopes[a]: states[a], scopes[b]: states[b]}
            self.edges[scopes[node]].append((factors, states[node], edge))

    def start(self, variable: int, scope: int) -> Array:
        return np.arange(2)

    def join(self, left: int, right: int) -> Moves:
        edges = self.edges[left + right]
        if not edges or any(left not in factors for factors, _, _ in edges):
            raise UnsupportedError(
                "The regression circuit and the world split their variables along different "
                "vtrees. Use learn(train, like=circuit) for a world that follows the circuit's, "
                "or method='sample'."
            )
        a, b, result, tags = np.array([(f[left], f[right], node, e) for f, node, e in edges]).T
        return Moves(a, b, result, tags, self.counts[left + right])
