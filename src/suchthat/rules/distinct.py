"""Values that all differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ..budget import Meter
from ..circuit.layers import explore
from ..formula import Formula, Node, Value
from ..plan import Array
from .inputs import as_tensor
from .rule import Domains, Rule

__all__ = ["all_different"]


def all_different(y: Any) -> Any:
    """Whether no two entries of a tensor or a list are equal.

    Example:
        >>> all_different([2, 0, 1]), all_different([2, 0, 2])
        (tensor(True), tensor(False))
    """
    return _AllDifferent()(as_tensor(y).flatten())


@dataclass(frozen=True)
class _AllDifferent(Rule):
    symmetric = True

    def holds(self, values: Array) -> Array:
        return self.distance(values) == 0

    def distance(self, values: Array) -> Array:
        ordered = np.sort(values, 1)
        return (ordered[:, 1:] == ordered[:, :-1]).sum(1)

    def written_out(self, formula: Formula, args: Sequence[Node]) -> Node:
        """No value is taken twice. If there are none to spare, each is also taken once."""
        takers: dict[Value, list[Node]] = {}
        for arg in args:
            for value in arg.values:
                takers.setdefault(value, []).append(formula.within(arg, value, value))
        pairs = (pair for tests in takers.values() for pair in combinations(tests, 2))
        conditions = [formula.not_(formula.and_(*pair)) for pair in pairs]
        if len(takers) <= len(args):
            conditions += [formula.or_(*tests) for tests in takers.values()]
        return formula.and_(*conditions)

    def layers(self, domains: Domains, meter: Meter) -> list[Array]:
        """A state is the set of the values taken that a later argument could take too."""
        last = {value: position for position, domain in enumerate(domains) for value in domain}
        if len(last) < len(domains):
            return [np.empty((0, len(domain)), np.int32) for domain in domains]
        places = {value: place for place, value in enumerate(last)}
        lasts = np.array([*last.values()])

        def step(position: int, taken: Array) -> tuple[Array, Array]:
            chosen = np.array([places[value] for value in domains[position]])
            byte, bit = chosen // 8, (128 >> chosen % 8).astype(np.uint8)
            after = taken[:, None].repeat(len(chosen), 1)
            after[:, np.arange(len(chosen)), byte] |= bit
            after &= np.packbits(lasts > position)
            return after.reshape(-1, taken.shape[1]), (taken[:, byte] & bit == 0).ravel()

        return explore(np.packbits(lasts < 0), step, [*map(len, domains)], meter)
