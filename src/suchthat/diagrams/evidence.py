"""Observed integers as evidence variables, so that one circuit serves all of their values."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from ..formula import Formula, Node, Op, Value, flatten

_ONE_DIGIT = 32  # a range this small is never split
_LARGEST_RADIX = 2048


@dataclass(frozen=True)
class Evidence:
    """Each evidence variable is one digit of an observed slot that is clamped to a range."""

    slots: NDArray[np.int64]
    lows: NDArray[np.int64]
    highs: NDArray[np.int64]
    places: NDArray[np.uint64]
    radices: NDArray[np.uint64]

    def digits(self, observed: NDArray[np.int64]) -> NDArray[np.int64]:
        """The variables' values, `[rows, variables]`, from their slots' values, of that shape."""
        clamped = np.minimum(np.maximum(observed, self.lows), self.highs)
        offsets = (clamped - self.lows).view(np.uint64)
        return np.ascontiguousarray(offsets // self.places % self.radices).view(np.int64)


def expand_observed(
    formula: Formula, nodes: Iterable[Node], first_variable: int
) -> tuple[dict[Node, Node], Evidence]:
    """Write each observed node as a place-value sum of new variables."""
    expansions, table = {}, list[tuple[int, ...]]()
    for node, (low, high, steps) in _uses(nodes).items():
        places = _places(steps, high - low)
        terms = []
        for place, following in zip(places, [*places[1:], None], strict=True):
            radix = following // place if following else (high - low) // place + 1
            terms.append((formula.variable(first_variable + len(table), radix), place))
            table.append((node.data, low, high, place, radix))
        expansions[node] = formula.sum(terms, low)
    slots, lows, highs, *digit = zip(*table, strict=True) if table else [()] * 5
    signed = (np.array(column, np.int64) for column in (slots, lows, highs))
    return expansions, Evidence(*signed, *(np.array(column, np.uint64) for column in digit))  # type: ignore[arg-type]


def _uses(nodes: Iterable[Node]) -> dict[Node, tuple[int, int, set[Value]]]:
    """For each observed node: the range worth telling apart, and the steps set against it."""
    uses: dict[Node, tuple[int, int, set[Value]]] = {}
    for node in nodes:
        if node.op is Op.OBSERVED and not node.unbounded:
            uses[node] = (int(node.low), int(node.high), set())
        elif node.op is Op.WITHIN and node.args[0].unbounded:
            total = node.args[0]
            terms, constant = flatten(total)
            for observed in [term for term in terms if term.unbounded]:
                factor = Fraction(terms.pop(observed))
                spans = [sorted((f * term.low, f * term.high)) for term, f in terms.items()]
                rests = [constant + sum(span[end] for span in spans) for end in (0, 1)]
                limits = [limit for limit in node.data if limit not in (total.low, total.high)]
                turns = [(limit - rest) / factor for limit in limits for rest in rests]
                low, high = math.ceil(min(turns)) - 1, math.floor(max(turns)) + 1
                known_low, known_high, steps = uses.get(observed, (low, high, set()))
                steps.update(abs(f * term.step / factor) for term, f in terms.items())
                low = min(max(min(low, known_low), int(observed.low)), int(observed.high) - 1)
                high = max(min(max(high, known_high), int(observed.high)), low + 1)
                uses[observed] = (low, high, steps)
    return uses


def _places(steps: set[Value], span: int) -> list[int]:
    """Place values that follow those of the sums, so that only carries pass between digits."""
    places = [1]
    if span <= _ONE_DIGIT:
        return places
    for step in [*sorted(step for step in steps if step <= span), None]:
        if step is not None and (step <= places[-1] or step % places[-1]):
            continue
        while (step or span) // places[-1] > _LARGEST_RADIX:
            places.append(places[-1] * _ONE_DIGIT)
        if step is not None and step % places[-1] == 0:
            places.append(int(step))
    return places
