"""A formula as a state machine that reads one variable at a time.

Its state is the values that are computed but still needed, so a loop has as many states as its
variables have combinations. That bounds the work for any loop with a small state, which combining
diagrams does not.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..budget import Meter
from ..formula import Node, Op, descendants
from .order import Order, Structure

Column = NDArray[np.int64]

_LIMIT = 2**62
_ACCUMULATED = (Op.SUM, Op.AND, Op.OBSERVED)


def transitions(
    structure: Structure, conjuncts: Sequence[Node], order: Order, most: int, meter: Meter
) -> list[Column]:
    """For each variable, `[states, values]`: the next state, or -1 where a conjunct fails.

    Raises `MemoryError` past `most` cells, or if a value is no int64.
    """
    steps, finished, expires = _schedule(structure, conjuncts, order)
    required, tables = set(conjuncts), []
    state: dict[Node, Column] = {}
    count = 1
    for position, variable in enumerate(order):
        size = int(variable.high) + 1
        most -= count * size * (1 + len(state) // 8)
        if most < 0:
            raise MemoryError
        meter.check()
        state = {node: column.repeat(size) for node, column in state.items()}
        state[variable] = np.tile(np.arange(size), count)
        alive = np.ones(count * size, bool)
        for node, ready in steps[position]:
            if node is not variable:
                columns = [
                    (np.full(len(alive), arg.data) if arg.constant else state[arg], factor)
                    for arg, factor in ready
                ]
                state[node] = _advance(node, columns, state.get(node))
            if node in required and position == finished[node]:
                alive &= state[node] == 1
        state = {node: column[alive] for node, column in state.items() if expires[node] > position}
        rows = np.stack([np.zeros(alive.sum(), np.int64), *state.values()], 1)
        keys = rows.view(np.dtype((np.void, rows.strides[0])))[:, 0] if len(rows) else rows[:, 0]
        _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
        table = np.full(count * size, -1)
        table[alive] = numbers
        tables.append(table.reshape(count, size))
        state, count = {node: column[first] for node, column in state.items()}, len(first)
    return tables


Inputs = list[tuple[Node, int]]


def _schedule(
    structure: Structure, conjuncts: Sequence[Node], order: Order
) -> tuple[dict[int, list[tuple[Node, Inputs]]], dict[Node, int], dict[Node, int]]:
    """What to compute after each variable, when each node is whole, and when it is last needed."""
    nodes = descendants(conjuncts)
    expansions = descendants(
        structure.expansions[node] for node in nodes if node in structure.expansions
    )
    joined = (arg for node in nodes if node.op is Op.AND for arg in node.args)
    opened = {arg for arg in joined if arg.op is Op.AND and structure.parents[arg] == 1}
    ready = {variable: position for position, variable in enumerate(order)}
    steps, expires = defaultdict(list), dict(ready)
    for node in dict.fromkeys([*expansions, *nodes]):
        if not node.integral or (not node.unbounded and max(-node.low, node.high) > _LIMIT):
            raise MemoryError
        if node.op is Op.RULE:
            raise MemoryError
        if node.constant:
            ready[node] = expires[node] = 0
        if node.constant or node in opened:
            continue
        pairs = _inputs(structure, node)
        ready.setdefault(node, max((ready[arg] for arg, _ in pairs), default=0))
        expires[node] = ready[node]
        batches: dict[int, Inputs] = {ready[node]: []}
        for arg, factor in pairs:
            # A sum or a conjunction takes each input as soon as it is there.
            position = ready[arg] if node.op in _ACCUMULATED else ready[node]
            batches.setdefault(position, []).append((arg, factor))
            expires[arg] = max(expires[arg], position)
        for position, batch in batches.items():
            steps[position].append((node, batch))
    return steps, ready, expires


def _inputs(structure: Structure, node: Node) -> Inputs:
    if node.op is Op.OBSERVED:
        if node not in structure.expansions:  # it cancels out of every sum
            raise MemoryError
        return [(structure.expansions[node], 1)]
    if node.op is Op.SUM:
        if any(factor.denominator != 1 for factor in node.data[0]):
            raise MemoryError
        return list(zip(node.args, node.data[0], strict=True))
    args = structure.conjuncts(node, shared=False) if node.op is Op.AND else node.args
    return [(arg, 1) for arg in args]


def _advance(node: Node, inputs: list[tuple[Column, int]], partial: Column | None) -> Column:
    columns = [column for column, _ in inputs]
    match node.op:
        case Op.SUM | Op.OBSERVED:
            start = partial if partial is not None else node.data[1] if node.op is Op.SUM else 0
            return np.asarray(start + sum(column * factor for column, factor in inputs))
        case Op.AND:
            return np.minimum.reduce(columns if partial is None else [partial, *columns])
        case Op.NOT:
            return 1 - columns[0]
        case Op.IF:
            return np.where(*columns)
        case Op.WITHIN:
            low, high = (min(max(int(limit), -2 * _LIMIT), 2 * _LIMIT - 1) for limit in node.data)
            return ((low <= columns[0]) & (columns[0] <= high)).astype(np.int64)
    positions = [
        np.searchsorted(np.array(arg.values), column)
        for arg, column in zip(node.args, columns, strict=True)
    ]
    return np.array(node.data).reshape([len(arg.values) for arg in node.args])[tuple(positions)]
