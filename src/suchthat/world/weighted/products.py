"""A weighted circuit times a function that can follow it from the leaves up."""

from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from ...budget import Meter
from ...circuit.builder import EDGES_A_NODE
from ...plan import Array
from .builder import NOTHING, Builder
from .form import Weighted


class Moves(NamedTuple):
    """How states of two scopes combine into one of `states`, in ascending order of `result`."""

    left: Array
    right: Array
    result: Array
    tags: Array
    states: int


class Automaton(Protocol):
    """Sums up the values of a scope's variables in a state. Scopes are as in `Weighted.scopes`."""

    def start(self, variable: int, scope: int) -> Array:
        """The state of each value of a variable, or `NOTHING` for one that cannot be accepted."""

    def join(self, left: int, right: int) -> Moves: ...


def multiply(form: Weighted, automaton: Automaton, meter: Meter) -> tuple[Weighted, Array] | None:
    """The circuit of the values that end in the last state, with each edge's tag, if any do."""
    circuit, scopes, one = form.circuit, form.scopes, form.one
    builder, join = Builder(circuit.sizes), cache(automaton.join)
    copies: list[Array] = []  # of each node, one for each state
    for variable in range(len(circuit.sizes)):
        leaves = builder.leaves(variable)
        states = automaton.start(variable, scopes[leaves[0]])[:, None]
        copies += [*np.where(states == np.arange(states.max() + 1), leaves[:, None], NOTHING)]
    copies.append(np.empty(0))

    @cache
    def term(a: int, b: int) -> Array:
        if one in (a, b):
            return copies[a + b - one]
        meter.check(builder.edges // EDGES_A_NODE)
        moves = join(scopes[a], scopes[b])
        left, right = copies[a][moves.left], copies[b][moves.right]
        live = (left != NOTHING) & (right != NOTHING)
        lengths = np.bincount(moves.result[live], minlength=moves.states)
        return builder.sums(lengths, left[live], right[live], tags=moves.tags[live])

    for _, nodes, edge, terms, _ in form.layers.tolist():
        factors = (x[edge : edge + terms].tolist() for x in (circuit.left, circuit.right))
        below = np.stack([*map(term, *factors)], 1)[:, None]
        weights = form.weights[edge : edge + nodes * terms].reshape(nodes, terms)
        if weights.size == 1 and weights[0, 0] == 1:
            copies.append(below[:, 0, 0])
            continue
        meter.check((builder.edges + below.size * nodes) // EDGES_A_NODE)
        below, weights = np.broadcast_arrays(below, weights)
        live = below != NOTHING
        made = builder.sums(live.sum(2).ravel(), below[live], one, weights[live])
        copies += [*made.reshape(-1, nodes).T]
    root = copies[-1]
    return builder.reached(root[-1]) if len(root) and root[-1] != NOTHING else None
