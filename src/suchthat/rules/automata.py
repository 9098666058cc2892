"""Sequences that a finite automaton accepts."""

import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..budget import Meter
from ..circuit.layers import explore
from ..formula import Formula, Node
from ..plan import Array
from .inputs import as_tensor
from .rule import Domains, Rule

__all__ = ["Automaton", "matches"]

MAX_CELLS = 2**26


def matches(y: Any, automaton: "Automaton") -> Any:
    """Whether an automaton accepts the sequence of symbols `y`, of shape `[length]`.

    Example:
        >>> bio = Automaton.bio(["O", "B-PER", "I-PER"])
        >>> matches([0, 1, 2], bio), matches([0, 2, 2], bio)
        (tensor(True), tensor(False))
    """
    if not isinstance(automaton, Automaton):
        raise TypeError(
            f"matches() takes a rules.Automaton(transitions, start, accepting), not a "
            f"{type(automaton).__name__}."
        )
    y = as_tensor(y)
    if y.ndim != 1:
        raise ValueError(
            f"matches() takes one sequence of symbols, but y has shape {tuple(y.shape)}. For "
            "one-hot values, pass y.argmax(-1)."
        )
    return automaton(y)


class Automaton(Rule):
    """A deterministic finite automaton, whose symbols are the integers from 0.

    Args:
        transitions: `{(state, symbol): next}` or `{state: {symbol: next}}`, with states of any
            name, or a `[states, symbols]` table with -1 for none. A missing transition rejects.
        start: The first state.
        accepting: The states that a sequence may end in. By default, all.

    Example:
        >>> even = Automaton([[0, 1], [1, 0]], accepting=[0])  # an even number of ones
        >>> matches([1, 0, 1], even)
        tensor(True)
    """

    def __init__(
        self, transitions: Any, start: Hashable = 0, accepting: Iterable[Hashable] | None = None
    ) -> None:
        states, moves = _moves(transitions)
        final = states if accepting is None else [*_plain(accepting)]
        numbers = {state: number for number, state in enumerate(states)}
        if unknown := [state for state in (start, *final) if state not in numbers]:
            raise ValueError(
                f"start and accepting must be states of the transitions, such as "
                f"{states[:5]}, but {unknown[0]!r} is not."
            )
        symbols = max((symbol for _, symbol in moves), default=-1) + 1
        if len(states) * symbols > MAX_CELLS:
            raise ValueError(f"An automaton may have {MAX_CELLS:,} pairs of a state and a symbol.")
        # A last row and a last column stand for having been rejected, and for any other symbol.
        self._table = np.full((len(states) + 1, symbols + 1), -1, np.int32)
        for (state, symbol), target in moves.items():
            self._table[numbers[state], symbol] = numbers[target]
        self._start = numbers[start]
        self._accepting = np.zeros(len(states) + 1, bool)
        self._accepting[[numbers[state] for state in final]] = True

    @classmethod
    def bio(cls, tags: Sequence[str]) -> "Automaton":
        """The sequences in which `I-X` only follows `B-X` or `I-X`. Symbol i is `tags[i]`."""
        parts = [(tag[:1].upper(), tag[2:]) if tag[1:2] in "-_" else (tag, "") for tag in tags]
        if odd := [tag for tag, (kind, _) in zip(tags, parts, strict=True) if kind not in [*"BIO"]]:
            raise ValueError(f"A BIO tag is O, B-X or I-X, but got {odd[0]!r}.")
        spans = [None if kind == "O" else name for kind, name in parts]
        transitions = {
            state: {i: span for i, span in enumerate(spans) if parts[i][0] != "I" or span == state}
            for state in [None, *spans]
        }
        return cls(transitions, start=None)

    def numbered(self) -> tuple[list[list[int]], int, list[int]]:
        """The arguments that make an equal automaton, with the transitions as a table."""
        return self._table[:-1, :-1].tolist(), self._start, self._accepting.nonzero()[0].tolist()

    def __repr__(self) -> str:
        return f"Automaton({len(self._table) - 1} states, {self._table.shape[1] - 1} symbols)"

    def _columns(self, values: Any) -> Array:
        values = np.asarray(values, np.float64)
        known = (values >= 0) & (values < self._table.shape[1]) & (values == values.round())
        return np.where(known, values, -1).astype(np.int64)

    def holds(self, values: Array) -> Array:
        states = np.full(len(values), self._start)
        for symbols in self._columns(values).T:
            states = self._table[states, symbols]
        return self._accepting[states]

    def written_out(self, formula: Formula, args: Sequence[Node]) -> Node:
        """Where each symbol decides the next state, as for tags, this is about neighbours only."""
        targets = self._table.max(0)
        local = ((self._table == targets) | (self._table < 0)).all()
        states, conditions = {self._start: formula.true}, []

        def among(arg: Node, chosen: Array) -> Node:
            return formula.table([arg], chosen.astype(int).tolist())

        for arg in args:
            columns, ways = self._columns(arg.values), dict[int, list[Node]]()
            for state, here in states.items():
                row = self._table[state, columns]
                if local:
                    conditions.append(formula.or_(formula.not_(here), among(arg, row >= 0)))
                for target in np.unique(row[row >= 0]).tolist():
                    if not local:
                        way = formula.and_(here, among(arg, row == target))
                        ways.setdefault(target, []).append(way)
                    elif target not in ways:
                        ways[target] = [among(arg, targets[columns] == target)]
            states = {target: formula.or_(*options) for target, options in ways.items()}
        if local:
            wrong = (here for state, here in states.items() if not self._accepting[state])
            return formula.and_(*conditions, *map(formula.not_, wrong))
        return formula.or_(*(here for state, here in states.items() if self._accepting[state]))

    def layers(self, domains: Domains, meter: Meter) -> list[Array]:
        def step(position: int, states: Array) -> tuple[Array, Array]:
            after = self._table[states, self._columns(domains[position])].ravel()
            last = position == len(domains) - 1
            return after[:, None], self._accepting[after] if last else after >= 0

        return explore(np.array([self._start], np.int32), step, [*map(len, domains)], meter)


def _plain(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _moves(transitions: Any) -> tuple[list[Hashable], dict[tuple[Hashable, int], Hashable]]:
    """The states and the transitions, from any form of them."""
    try:
        if not isinstance(transitions, Mapping):
            rows = [[*map(operator.index, row)] for row in _plain(transitions)]
            if wrong := [x for row in rows for x in row if not -1 <= x < len(rows)]:
                raise ValueError(f"the table has {len(rows)} states, and names state {wrong[0]}")
            transitions = {
                state: {symbol: target for symbol, target in enumerate(row) if target >= 0}
                for state, row in enumerate(rows)
            }
        states, moves = [], {}
        for key, entry in transitions.items():
            state, row = (key, entry) if isinstance(entry, Mapping) else (key[0], {key[1]: entry})
            states += [state, *row.values()]
            moves.update({(state, operator.index(symbol)): to for symbol, to in row.items()})
        if negative := [symbol for _, symbol in moves if symbol < 0]:
            raise ValueError(f"it has the symbol {negative[0]}")
        return [*dict.fromkeys(states)], moves
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            "transitions must be {(state, symbol): next}, {state: {symbol: next}} or a table of "
            f"next states with -1 for none, where symbols are integers from 0, but {error}."
        ) from None
