"""Values that all differ."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any

import numpy as np

from ..budget import Meter
from ..circuit import CircuitBuilder
from ..circuit.layers import add_layers, explore
from ..formula import Formula, Node, Value
from ..plan import Array
from .inputs import as_tensor
from .rule import Domains, Rule, Tests

__all__ = ["all_different"]


def all_different(y: Any) -> Any:
    """Whether no two entries of a tensor or a list are equal.

    Example:
        >>> all_different([2, 0, 1]), all_different([2, 0, 2])
        (tensor(True), tensor(False))
    """
    return AllDifferent()(as_tensor(y).flatten())


@dataclass(frozen=True)
class AllDifferent(Rule):
    symmetric = True

    def holds(self, values: Array) -> Array:
        return self.distance(values) == 0

    def distance(self, values: Array) -> Array:
        ordered = np.sort(values, 1)
        return (ordered[:, 1:] == ordered[:, :-1]).sum(1)

    def written_out(self, formula: Formula, args: Sequence[Node]) -> Node:
        """No value is taken twice. If there are none to spare, each is also taken once."""
        takers = _takers(formula, args)
        pairs = (pair for tests in takers for pair in combinations(tests, 2))
        conditions = [formula.not_(formula.and_(*pair)) for pair in pairs]
        if len(takers) <= len(args):
            conditions += [formula.or_(*tests) for tests in takers]
        return formula.and_(*conditions)

    def as_clauses(self, formula: Formula, args: Sequence[Node]) -> Node:
        takers = _takers(formula, args)
        least = int(len(takers) <= len(args))
        return formula.and_(*(formula.within(formula.add(*tests), least, 1) for tests in takers))

    def layers(self, domains: Domains, meter: Meter) -> list[Array]:
        if len({*chain(*domains)}) < len(domains):
            return [np.empty((0, len(domain)), np.int32) for domain in domains]
        return _matchings(domains, meter)

    def build(self, tests: Tests, builder: CircuitBuilder, meter: Meter) -> int:
        """With values to spare, each value picks its argument or none: there are fewer sets."""
        options: dict[Value, dict[int | None, int]] = {}
        for position, test in enumerate(tests):
            for value, node in test.items():
                options.setdefault(value, {None: builder.one})[position] = node
        if len(options) <= len(tests):
            return super().build(tests, builder, meter)
        rows = [options[value] for value in sorted(options)]
        tables = _matchings(rows, meter, cover=True)
        return add_layers(builder, tables, [[*row.values()] for row in rows], meter)


def _takers(formula: Formula, args: Sequence[Node]) -> list[list[Node]]:
    """For each value, whether each argument that can take it does."""
    takers: dict[Value, list[Node]] = {}
    for arg in args:
        for value in arg.values:
            takers.setdefault(value, []).append(formula.within(arg, value, value))
    return [*takers.values()]


def _matchings(rows: Sequence[Collection[Any]], meter: Meter, cover: bool = False) -> list[Array]:
    """The layers in which each row picks one of its items, and only `None` is picked twice.

    A state is the set of the items picked that a later row could pick too.

    Args:
        cover: Whether every item must be picked.
    """
    last = {item: turn for turn, row in enumerate(rows) for item in row} | {None: -1}
    places, lasts = {item: place for place, item in enumerate(last)}, np.array([*last.values()])

    def step(turn: int, picked: Array) -> tuple[Array, Array]:
        chosen = np.array([places[item] for item in rows[turn]])
        byte, bit = chosen // 8, (128 >> chosen % 8).astype(np.uint8)
        after = picked[:, None].repeat(len(chosen), 1)
        after[:, np.arange(len(chosen)), byte] |= bit
        alive = picked[:, byte] & bit == 0
        if cover:
            alive &= ~(np.packbits(lasts == turn) & ~after).any(2)
        after &= np.packbits(lasts > turn)
        return after.reshape(-1, picked.shape[1]), alive.ravel()

    return explore(np.packbits(np.zeros(len(last), bool)), step, [*map(len, rows)], meter)
