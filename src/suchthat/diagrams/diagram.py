"""Building the binary decision diagram of a formula, under one variable order."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable, Sequence
from fractions import Fraction
from itertools import accumulate, groupby

from oxidd.bdd import BDDFunction, BDDManager

from ..budget import Clock, Meter
from ..formula import Formula, Node, Op, Value, descendants, flatten, gcd
from ..plan import Array
from .order import Order, Structure

Question = tuple[Node, Value, Value]  # whether a node lies in a closed range
Answer = Generator[Question, BDDFunction, BDDFunction]

_NO_LEVEL = 2**32
_SLOWEST_STEP = 5e-6  # seconds. A step can walk a huge diagram without making a node.


class _Link(Node):
    """A sum of one term and the link below it. Equal tails of different sums are one link."""

    __slots__ = ("level",)
    level: int


def bits(variable: Node) -> int:
    """A variable is stored as this many bits, highest first. Spare codes mean its last value."""
    return int(variable.high).bit_length()


class Diagram:
    """Answers range questions about nodes with diagrams, asking only what the root needs.

    Running out of nodes or of `steps` raises `MemoryError`, so that a caller can try another order.
    So does taking longer than `steps` should. `most_steps` limits their number alone.
    """

    def __init__(
        self,
        formula: Formula,
        structure: Structure,
        order: Order,
        manager: BDDManager,
        meter: Meter,
        steps: int,
        most_steps: float = math.inf,
    ) -> None:
        self._formula, self._structure, self._manager = formula, structure, manager
        self._order, self._meter = order, meter
        self._steps = self._allowed = int(min(steps, most_steps))
        self._deadline = Clock.now() + steps * _SLOWEST_STEP
        starts = [0, *accumulate(map(bits, order))]
        manager.add_vars(max(starts[-1] - manager.num_vars(), 0))
        self._levels = dict(zip(order, starts, strict=False))
        self._true, self._false = manager.true(), manager.false()
        self._answers: dict[Question, BDDFunction] = {}
        self._sorted: dict[Node, list[int]] = {}  # each table's cells, by output
        self._chains: dict[Node, tuple[_Link | None, Value]] = {}
        self._links: dict[tuple[Node, Value, _Link | None], _Link] = {}

    @property
    def steps_taken(self) -> int:
        return self._allowed - self._steps

    def build(self, conjuncts: Sequence[Node]) -> BDDFunction:
        """The diagram of a conjunction."""
        return self._run(self._all(conjuncts))

    def cases(self, node: Node, conjuncts: Sequence[Node]) -> list[BDDFunction]:
        """For each value of a node, the diagram of its having that value and of a conjunction."""

        def equals(value: Value) -> Answer:
            return (yield node, value, value)

        given = self.build(conjuncts)
        return [given & self._run(equals(value)) for value in node.values]

    def _run(self, routine: Answer) -> BDDFunction:
        """Answer a routine's questions. They wait on a list, since formulas can be deep."""
        waiting: list[tuple[Question, Answer]] = []
        question: Question = (self._formula.true, 1, 1)
        answers, answer = self._answers, None
        while True:
            try:
                node, low, high = routine.send(answer)  # type: ignore[arg-type]
            except StopIteration as stop:
                answer = answers[question] = stop.value
                if not waiting:
                    return stop.value
                question, routine = waiting.pop()
                continue
            self._steps -= 1
            if self._steps < 0 or not self._steps % 32:
                self._check()
            low, high = node.snap(low, high)
            if low > high:
                answer = self._false
            elif low == node.low and high == node.high:
                answer = self._true
            elif (answer := answers.get((node, low, high))) is None:
                waiting.append((question, routine))
                question, routine = (node, low, high), self._answer(node, low, high)

    def _check(self) -> None:
        self._meter.check(max(len(self._answers), len(self._links)))
        if self._steps < 0 or Clock.now() > self._deadline:
            raise MemoryError

    def _answer(self, node: Node, low: Value, high: Value) -> Answer:
        if isinstance(node, _Link):
            return self._link_within(node, low, high)
        if node.op is Op.TABLE:
            return self._table(node, low, high)
        return self._within(node, low, high)

    def _within(self, node: Node, low: Value, high: Value) -> Answer:
        match node.op:
            case Op.VARIABLE:
                inside = self._at_most(node, int(high))
                return inside & ~self._at_most(node, int(low) - 1) if low else inside
            case Op.OBSERVED:
                return (yield self._structure.expansions[node], low, high)
            case Op.NOT:
                return (yield node.args[0], 1 - high, 1 - low)
            case Op.IF:
                condition = yield node.args[0], 1, 1
                then = (yield node.args[1], low, high) if condition.satisfiable() else condition
                otherwise = condition if condition.valid() else (yield node.args[2], low, high)
                return condition.ite(then, otherwise)
            case Op.SUM:
                link, constant = self._chain(node)
                if link is None:
                    return self._true if low <= constant <= high else self._false
                return (yield link, low - constant, high - constant)
        if not low:
            return ~(yield node, 1, 1)
        if node.op is Op.WITHIN:
            return (yield node.args[0], node.data[0], node.data[1])
        if node.op is Op.RULE:
            rule = node.data
            args = rule.reading_order(node.args)
            args = sorted(args, key=self._level) if rule.symmetric else args
            return (yield from self._follow(args, self._structure.layers(rule, args, self._meter)))
        return (yield from self._all(self._structure.conjuncts(node, shared=False)))

    def _at_most(self, variable: Node, value: int) -> BDDFunction:
        result = self._true
        if value < variable.high:
            last = self._levels[variable] + bits(variable) - 1
            for bit in range(bits(variable)):
                clear = self._manager.not_var(last - bit)
                result = clear | result if value >> bit & 1 else clear & result
        return result

    def _all(self, conjuncts: Sequence[Node]) -> Answer:
        parts = []
        for conjunct in conjuncts:
            parts.append((yield conjunct, 1, 1))
        result = self._true
        # From the bottom up, each conjunction touches only the top of what is built.
        for part in sorted(parts, key=lambda part: -(part.node_level() or 0)):
            self._check()
            result = part & result
        return result

    def _cases(self, node: Node, results: Iterable[tuple[int, BDDFunction]]) -> Answer:
        """A diagram with these results at ascending positions in a node's values, else false."""
        runs: list[tuple[int, int, BDDFunction]] = []
        for position, result in results:
            if runs and runs[-1][1:] == (position - 1, result):
                runs[-1] = (runs[-1][0], position, result)
            elif result != self._false:
                runs.append((position, position, result))
        merged, values = self._false, node.values
        for first, last, result in runs:
            merged = (yield node, values[first], values[last]).ite(result, merged)
        return merged

    def _table(self, table: Node, low: Value, high: Value) -> Answer:
        if table not in self._sorted:
            self._sorted[table] = sorted(range(len(table.data)), key=table.data.__getitem__)
        cells, output = self._sorted[table], table.data.__getitem__
        inside = cells[bisect_left(cells, low, key=output) : bisect_right(cells, high, key=output)]
        self._steps -= len(inside) // 4
        results = [(cell, self._true) for cell in sorted(inside)]
        for arg in reversed(table.args):
            size, merged, built = len(arg.values), [], {}
            for prefix, group in groupby(results, lambda pair: pair[0] // size):  # noqa: B023
                row = tuple((cell % size, result) for cell, result in group)
                if row not in built:
                    built[row] = yield from self._cases(arg, row)
                merged.append((prefix, built[row]))
            results = merged
        return results[0][1] if results else self._false

    def follow(self, tables: Sequence[Array]) -> BDDFunction:
        """The diagram of a state machine's transitions, one table for each variable in order."""
        return self._run(self._follow(self._order, tables))

    def _follow(self, args: Sequence[Node], tables: Sequence[Array]) -> Answer:
        if sum(map(len, tables)) > self._steps:
            raise MemoryError
        below = [self._true]
        for arg, table in zip(reversed(args), reversed(tables), strict=True):
            below, targets = [], [*below, self._false]
            for row in table.tolist():
                below.append((yield from self._cases(arg, enumerate(targets[i] for i in row))))
        return below[0] if below else self._false

    def _link_within(self, link: _Link, low: Value, high: Value) -> Answer:
        term, factor = link.args[0], link.data
        if len(link.args) == 1:
            low, high = (low, high) if factor > 0 else (high, low)
            return (yield term, _quotient(low, factor), _quotient(high, factor))
        if term.boolean:
            without = yield link.args[1], low, high
            with_it = yield link.args[1], low - factor, high - factor
            return (yield term, 1, 1).ite(with_it, without)
        results = []
        for value in term.values:
            results.append((yield link.args[1], low - factor * value, high - factor * value))
        return (yield from self._cases(term, enumerate(results)))

    def _chain(self, total: Node) -> tuple[_Link | None, Value]:
        """A sum as a chain of terms from the top level down, and a constant."""
        if total not in self._chains:
            self._chains[total] = self._extend_chain(total) or self._new_chain(total)
        return self._chains[total]

    def _extend_chain(self, total: Node) -> tuple[_Link | None, Value] | None:
        """Reuse the chain of the running total that this sum adds to, if the rest lies above it."""
        terms = dict(zip(total.args, total.data[0], strict=True))
        inner = [term for term in terms if term.op in (Op.SUM, Op.OBSERVED)]
        if len(inner) != 1 or inner[0] not in self._chains or terms.pop(inner[0]) != 1:
            return None
        link, constant = self._chains[inner[0]]
        if link is None or any(self._level(term) >= link.level for term in terms):
            return None
        return self._stack(terms, link), constant + total.data[1]

    def _new_chain(self, total: Node) -> tuple[_Link | None, Value]:
        terms, constant = flatten(total)
        self._steps -= len(terms)
        expansions = self._structure.expansions
        expanded = [(expansions.get(term, term), factor) for term, factor in terms.items()]
        terms, constant = flatten(self._formula.sum(expanded, constant))
        return self._stack(terms, None), constant

    def _stack(self, terms: dict[Node, Value], link: _Link | None) -> _Link | None:
        for term in sorted(terms, key=self._level, reverse=True):
            factor = terms[term]
            if (term, factor, link) not in self._links:
                low, high = sorted((factor * term.low, factor * term.high))
                if link is None:
                    new = _Link(-1, Op.SUM, (term,), factor, low, high, gcd([factor * term.step]))
                else:
                    step = gcd((factor * term.step, link.step))
                    new = _Link(
                        -1, Op.SUM, (term, link), factor, low + link.low, high + link.high, step
                    )
                new.level = self._level(term)
                self._links[term, factor, link] = new
            link = self._links[term, factor, link]
        return link

    def _level(self, node: Node) -> int:
        """The highest level that a node depends on."""
        if node not in self._levels:
            for below in descendants([node], lambda other: other not in self._levels):
                if below not in self._levels:
                    expansion = self._structure.expansions.get(below)
                    args = (expansion,) if expansion else below.args
                    self._levels[below] = min(map(self._level, args), default=_NO_LEVEL)
        return self._levels[node]


def _quotient(value: Value, factor: Value) -> Value:
    return value // factor if value % factor == 0 else Fraction(value, factor)
