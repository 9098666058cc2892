"""The layers of a cycle through one vertex, by frontier search (Knuth's Simpath).

The frontier is the vertices that have edges both read and unread, and each has a slot in the state.
The edges taken so far form pieces of path. A slot says that its vertex is on none, that it is
inside one, or which slot has the other end of its piece: negated, at a directed piece's tail.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain, count

import numpy as np

from ..budget import Clock, Meter
from ..circuit.layers import explore
from ..common.graphs import Graph, narrow_frontier, small_branches_first
from ..errors import TooComplexError
from ..native.routines import kernel
from ..plan import Array
from .rule import Domains

Edges = tuple[tuple[int, int], ...]

OUTSIDE = -1  # the vertex that the cycle passes through. Its slot is the first.
_UNUSED, _INSIDE, _CLOSED, _MATE = range(4)  # the first slot says when the cycle is closed
_MOST_SLOTS = 2**15 - _MATE


def edge_order(edges: Edges, directed: bool) -> list[int]:
    """An order in which to read the edges that keeps the states few."""
    graph: Graph[int] = {vertex: {} for vertex in sorted({v for edge in edges for v in edge})}
    del graph[OUTSIDE]
    sorter = TopologicalSorter(dict.fromkeys(graph, ()))
    for tail, head in edges:
        if OUTSIDE not in (tail, head) and tail != head:
            graph[tail][head] = graph[head][tail] = None
            sorter.add(head, tail)

    def by_first_end(vertices: Sequence[int]) -> list[int]:
        """A vertex's edges to later ones come together, and its link outside before them."""
        place = {vertex: position for position, vertex in enumerate(vertices)}
        keys = [sorted(place[v] for v in edge if v != OUTSIDE) for edge in edges]
        return sorted(range(len(edges)), key=keys.__getitem__)

    if directed:
        try:  # without cycles, there is only ever one piece
            return by_first_end([*sorter.static_order()])
        except CycleError:
            pass
    orders = map(by_first_end, ([*graph], narrow_frontier(graph), small_branches_first(graph)))
    return min(orders, key=lambda order: _cost(tuple(edges[edge] for edge in order)))


def _cost(edges: Edges) -> int:
    """Roughly, a frontier vertex has three states, or four with two edges read and two unread."""
    unread, read = Counter(chain(*edges)), Counter[int]()
    total, states = 0, 1
    for vertex in chain(*edges):
        states //= (1, 3, 4)[min(read[vertex], unread[vertex], 2)]
        read[vertex], unread[vertex] = read[vertex] + 1, unread[vertex] - 1
        states *= (1, 3, 4)[min(read[vertex], unread[vertex], 2)]
        total += states
    return total


def _slots(edges: Edges) -> Iterator[tuple[int, int, int, int]]:
    """For each edge, the slots of its ends, and how many edges each has after it."""
    unread = Counter(chain(*edges, [OUTSIDE] * 2))  # the first slot is never given up
    slots, spare, fresh = {OUTSIDE: 0}, list[int](), count(1)
    for tail, head in edges:
        for vertex in (tail, head):
            unread[vertex] -= 1
            if vertex not in slots:
                slots[vertex] = spare.pop() if spare else next(fresh)
        yield slots[tail], slots[head], unread[tail], unread[head]
        spare += {slots[vertex] for vertex in (tail, head) if not unread[vertex]}


def cycle_layers(edges: Edges, directed: bool, domains: Domains, meter: Meter) -> list[Array]:
    """The layers that read the edges in this order."""
    steps = [*_slots(edges)]
    width = 1 + max(max(step[:2]) for step in steps)
    if width > _MOST_SLOTS:
        raise TooComplexError(f"its graph has {width:,} vertices side by side")

    def step(position: int, states: Array) -> tuple[Array, Array]:
        values = np.array(domains[position], bool)
        after = np.empty((len(states) * len(values), states.shape[1]), np.int16)
        alive = np.empty(len(after), bool)
        Clock.run(_advance, states, values, *steps[position], -1 if directed else 1, after, alive)
        if position == len(edges) - 1:
            alive &= (after[:, 0] == _CLOSED) | (after[:, 0] == _UNUSED)
        return after, alive

    return explore(np.zeros(width + -width % 4, np.int16), step, [*map(len, domains)], meter)


@kernel
def _advance(
    states: Array,
    values: Array,
    tail: int,
    head: int,
    tail_unread: int,
    head_unread: int,
    sign: int,
    after: Array,
    alive: Array,
) -> None:
    """Read one edge in each state. `sign` is that of the slot at a piece's tail."""
    for state in range(len(states)):
        for value in range(len(values)):
            row = state * len(values) + value
            for slot in range(states.shape[1]):
                after[row, slot] = states[state, slot]
            fine = True
            if values[value]:
                a, b = after[row, tail], after[row, head] * sign
                fine = (a == _UNUSED or a >= _MATE) and (b == _UNUSED or b >= _MATE)
                fine &= tail != head and after[row, 0] != _CLOSED
                if fine:
                    first = tail if a == _UNUSED else a - _MATE
                    last = head if b == _UNUSED else b - _MATE
                    after[row, tail] = after[row, head] = _INSIDE
                    if first != head:
                        after[row, first], after[row, last] = sign * (last + _MATE), first + _MATE
                    else:  # the cycle closes, and so no other piece may be left
                        fine = after[row, 0] == _INSIDE
                        for slot in range(states.shape[1]):
                            fine &= abs(after[row, slot]) < _MATE
                            after[row, slot] = _UNUSED
                        after[row, 0] = _CLOSED
            for slot, unread in ((tail, tail_unread), (head, head_unread)):
                if unread == 0:
                    fine &= abs(after[row, slot]) < _MATE
                    after[row, slot] = _UNUSED
                elif unread == 1 and after[row, slot] == _UNUSED:
                    after[row, slot] = _INSIDE  # either way, it can take no more
            alive[row] = fine
