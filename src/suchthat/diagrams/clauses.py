"""Conjuncts as clauses, for the search. A variable with over two values has a bit for each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, combinations, islice

from ..budget import Meter
from ..circuit import CircuitBuilder
from ..formula import Formula, Node, Op, conjuncts, flatten
from ..search import search
from .machine import transitions
from .order import Order, Structure

Clause = list[int]

_MOST_VALUES = 32
_MOST_CLAUSES = 1024  # for one conjunct
_MOST_CELLS = 20_000  # of its state machine


def as_search(
    formula: Formula,
    structure: Structure,
    parts: Sequence[Node],
    variables: Order,
    builder: CircuitBuilder,
    plain: bool,
) -> Callable[[Meter], int] | None:
    """The search for a conjunction, if each part is a few clauses.

    Args:
        plain: Give up at a part over more than two variables that is not clauses as it stands.
    """
    if any(variable.high >= _MOST_VALUES for variable in variables):
        return None
    encoder = _Encoder(formula, structure, variables, builder, plain)
    try:
        clauses = [clause for part in parts for clause in encoder.clauses(part)]
    except MemoryError:
        return None
    clauses = [*encoder.one_hot, *clauses, *_pigeonholes(clauses, encoder.owners)]
    return partial(search, clauses, encoder.factors, builder)


def _pigeonholes(clauses: Iterable[Clause], owners: Mapping[int, Node]) -> Iterator[Clause]:
    """Where n variables must show n values, none shows twice. A search would find that late."""
    groups: dict[frozenset[Node | None], list[Clause]] = {}
    for clause in clauses:
        if len(clause) > 2:
            variables = frozenset(map(owners.get, clause))
            if None not in variables and len(variables) == len(clause):
                groups.setdefault(variables, []).append(clause)
    for variables, group in groups.items():
        if len(group) == len(variables) and len({*chain(*group)}) == len(group) ** 2:
            yield from ([a ^ 1, b ^ 1] for clause in group for a, b in combinations(clause, 2))


def _is_simple(node: Node) -> bool:
    return node.constant or (node.leaf is not None and node.leaf.op is Op.VARIABLE)


def _is_test(node: Node) -> bool:
    """Whether a node is a condition on one variable."""
    return node.leaf is not None and node.leaf.op is Op.VARIABLE and node.boolean


class _Encoder:
    def __init__(
        self,
        formula: Formula,
        structure: Structure,
        variables: Order,
        builder: CircuitBuilder,
        plain: bool,
    ) -> None:
        self._formula, self._structure, self._plain = formula, structure, plain
        self._literals: dict[Node, list[int]] = {}  # for each value of each variable
        self._fails: dict[Node, Clause] = {}
        self.factors: list[tuple[int, int]] = []
        self.one_hot: list[Clause] = []
        self.owners: dict[int, Node] = {}  # of the literals that give a variable one of many values
        for variable in variables:
            leaves = [builder.value(variable.data, i) for i in range(int(variable.high) + 1)]
            first = 2 * len(self.factors)
            if len(leaves) == 2:
                self._literals[variable] = [first, first + 1]
                self.factors.append((leaves[0], leaves[1]))
            else:
                literals = [*range(first + 1, first + 2 * len(leaves), 2)]
                self._literals[variable] = literals
                self.owners.update(dict.fromkeys(literals, variable))
                self.factors += [(builder.one, leaf) for leaf in leaves]
                self.one_hot += [literals, *([a ^ 1, b ^ 1] for a, b in combinations(literals, 2))]

    def clauses(self, node: Node) -> Iterable[Clause]:
        """Raises `MemoryError` if there is no short way to write them."""
        formula = self._formula
        if node.op is Op.NOT and all(map(_is_test, tests := conjuncts(node.args[0]))):
            return [self._not_all(tests)]
        formula.meter.check()
        if _is_test(node):
            assert node.leaf
            holds = node.values if node is node.leaf else node.data
            return [
                self._outside(node.leaf, [value]) for value, true in enumerate(holds) if not true
            ]
        simple_rule = node.op is Op.RULE and all(map(_is_simple, node.args))
        if simple_rule and (bounds := node.data.as_clauses(formula, node.args)):
            return [clause for part in conjuncts(bounds) for clause in self.clauses(part)]
        if node.constant:
            return [] if node.data else [[]]
        if node.op is Op.WITHIN:
            terms, constant = flatten(node.args[0])
            counts = not constant and all(_is_test(term) and terms[term] == 1 for term in terms)
            low, high = node.data
            if counts and low <= 1 and (high == len(terms) or (high == 1 and len(terms) <= 64)):
                pairs = map(self._not_all, combinations(terms, 2)) if high == 1 else ()
                return [*pairs, *([self._not_all(map(formula.not_, terms))] if low else ())]
        support = self._structure.support.get(node)
        if not support or (self._plain and len(support) > 2):
            raise MemoryError
        clauses = [*islice(self._failures(node, support), _MOST_CLAUSES + 1)]
        if len(clauses) > _MOST_CLAUSES:
            raise MemoryError
        return clauses

    def _outside(self, variable: Node, values: Sequence[int]) -> Clause:
        """That a variable has none of some values."""
        literals = self._literals[variable]
        if len(values) == 1:
            return [literals[values[0]] ^ 1]
        return [literal for value, literal in enumerate(literals) if value not in values]

    def _not_all(self, tests: Iterable[Node]) -> Clause:
        clause = []
        for test in tests:
            if test not in self._fails:
                assert test.leaf
                holds = test.values if test is test.leaf else test.data
                self._fails[test] = self._outside(test.leaf, [i for i, x in enumerate(holds) if x])
            clause += self._fails[test]
        return clause

    def _failures(self, node: Node, support: Order) -> Iterator[Clause]:
        """A clause against each way in which a conjunct's state machine rejects."""
        tables = transitions(self._structure, [node], support, _MOST_CELLS, self._formula.meter)
        pending: list[tuple[int, int, Clause]] = [(0, 0, [])]
        for _ in range(_MOST_CELLS):
            if not pending:
                return
            position, state, clause = pending.pop()
            if state < 0:
                yield clause
            elif position < len(tables):
                row = tables[position][state].tolist()
                for target in dict.fromkeys(row):
                    values = [value for value, other in enumerate(row) if other == target]
                    outside = self._outside(support[position], values)
                    pending.append((position + 1, target, clause + outside))
        raise MemoryError
