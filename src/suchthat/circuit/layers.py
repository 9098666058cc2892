"""Layered automata, which read each input once, and their circuits.

A layer is an int32 table, `[states, values]`: the next layer's state, or -1 to reject. The first
layer starts in state 0, and whatever passes the last is accepted.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import numpy as np

from ..budget import Clock, Meter
from ..native.routines import kernel
from ..plan import Array
from .builder import EDGES_A_NODE, Block, CircuitBuilder

__all__ = ["add_layers", "explore"]

# From a layer's number and its states: `[states * values, width]` successors, and which are alive.
Step = Callable[[int, Array], tuple[Array, Array]]

_CELLS_A_NODE = 16  # of a budget. A cell takes four bytes, and most cells are merged or dropped.
_BYTES_A_NODE = 128  # of one layer's successors


@kernel
def _number_rows(rows: Array, alive: Array, numbers: Array, firsts: Array, slots: Array) -> int:
    count, mask = 0, np.uint64(len(slots) - 1)
    for row in range(len(rows)):
        numbers[row] = -1
        if not alive[row]:
            continue
        code = np.uint64(0)
        for column in range(rows.shape[1]):
            code = (code ^ rows[row, column]) * np.uint64(0x9E3779B97F4A7C15)
            code ^= code >> np.uint64(32)
        code = code * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)
        while numbers[row] < 0:
            number, same = slots[code & mask], True
            if number < 0:
                number = slots[code & mask] = count
                firsts[count] = row
                count += 1
            for column in range(rows.shape[1]):
                same &= rows[firsts[number], column] == rows[row, column]
            if same:
                numbers[row] = number
            code += np.uint64(1)
    return count


def distinct(rows: Array, alive: Array | None = None) -> tuple[Array, Array]:
    """The distinct rows among those alive, and each row's place among them, or else -1."""
    raw = np.ascontiguousarray(rows).view(np.uint8)
    if raw.shape[1] % 8:
        raw = np.hstack([raw, np.zeros((len(raw), -raw.shape[1] % 8), np.uint8)])
    numbers, firsts = np.empty((2, len(rows)), np.int32)
    slots = np.full(2 << len(rows).bit_length(), -1, np.int32)
    alive = np.ones(len(rows), bool) if alive is None else alive
    count = Clock.run(_number_rows, raw.view(np.uint64), alive, numbers, firsts, slots)
    return rows.take(firsts[:count], 0), numbers


def explore(start: Array, step: Step, sizes: Sequence[int], meter: Meter) -> list[Array]:
    """The smallest layers for a machine whose state is a row of numbers.

    Args:
        sizes: How many values each input has. There is at least one input.
    """
    states, tables, cells = start[None], [], 0
    for position, size in enumerate(sizes):
        cells += len(states) * size
        meter.check(max(cells // _CELLS_A_NODE, states.nbytes * size // _BYTES_A_NODE))
        shape = len(states), size
        states, numbers = distinct(*step(position, states))
        tables.append(numbers.reshape(shape))
    numbers = np.zeros(len(states), np.int32)
    for position in reversed(range(len(tables))):
        meter.check()
        table = np.append(numbers, np.int32(-1)).take(tables[position])
        tables[position], numbers = distinct(table, (table >= 0) @ np.ones(table.shape[1], bool))
    return tables


def add_layers(
    builder: CircuitBuilder, tables: Sequence[Array], tests: Sequence[Sequence[int]], meter: Meter
) -> int:
    """The node of some smallest layers, given for each value of each input the node that tests it.

    A state with one way on gets no node. Its test joins a product that many edges share.
    """
    if not len(tables[0]):
        return builder.zero
    tables, tests = zip(*map(partial(_merge_values, builder), tables, tests), strict=True)
    inputs = {node: place for place, node in enumerate(dict.fromkeys(chain([builder.one], *tests)))}
    pieces: list[tuple[Array, Array, Array]] = []
    count, edges = len(inputs), 0

    def make(lengths: Array, left: Array, right: Array) -> Array:
        nonlocal count, edges
        pieces.append((lengths, left, right))
        count, edges = count + len(lengths), edges + len(left)
        meter.check(builder.cost + edges // EDGES_A_NODE)
        return np.arange(count - len(lengths), count, dtype=np.int32)

    # Each state stands for one of a few labels times a node. Input 0 is the constant one.
    labels = label_of = node_of = np.zeros(1, np.int32)
    for table, test in zip(reversed(tables), reversed(tests), strict=True):
        cells = np.flatnonzero(table >= 0)
        state, value = np.divmod(cells.astype(np.int32), table.shape[1])
        child = table.take(cells)
        pairs, pair_of = distinct(np.stack([value, label_of.take(child)], 1))
        left, right = np.array([inputs[node] for node in test])[pairs[:, 0]], labels[pairs[:, 1]]
        labels, both = np.append(left + right, 0).astype(np.int32), np.flatnonzero(left * right)
        labels[both] = make(np.ones(len(both), np.int32), left[both], right[both])
        lengths, below = np.bincount(state), node_of.take(child)
        label_of, node_of = np.empty((2, len(table)), np.int32)
        label_of[state], node_of[state] = pair_of, below
        forks = np.flatnonzero(lengths > 1)
        ways = np.flatnonzero(lengths.take(state) > 1)
        node_of[forks] = make(
            lengths.take(forks), labels.take(pair_of.take(ways)), below.take(ways)
        )
        label_of[forks] = len(labels) - 1
    make(np.ones(1, np.int32), labels[label_of], node_of)
    columns = (np.concatenate(column, dtype=np.int32) for column in zip(*pieces, strict=True))
    return builder.graft(Block([*inputs], *columns))


def _merge_values(
    builder: CircuitBuilder, table: Array, tests: Sequence[int]
) -> tuple[Array, Sequence[int]]:
    """Give values that act alike one column."""
    if len(tests) <= 2:
        return table, tests
    columns, numbers = distinct(table.T)
    groups: list[list[tuple[int, int]]] = [[] for _ in columns]
    for number, test in zip(numbers.tolist(), tests, strict=True):
        groups[number].append((test, builder.one))
    return np.ascontiguousarray(columns.T), [*map(builder.sum, groups)]
