"""From a formula's nodes to the logic of a region, and to piecewise polynomials."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import product

from ..errors import UnsupportedError
from ..formula import Formula, Node, Op, Value, conjuncts, descendants, flatten
from .logic import Logic, Switch, all_of, any_of, below, inside, negate
from .outlines import Outline
from .polynomials import ONE, Polynomial, affine, combine, constant, fraction, multiply, rational

Cases = list[tuple[Logic, Polynomial]]  # of which exactly one holds

_CONDITIONS = (Op.NOT, Op.AND, Op.WITHIN, Op.ZERO, Op.NONPOSITIVE, Op.RULE)
_FIRST_ROOT = 2**62  # square roots stand as variables from here on, until they are compared
_FEW_VALUES = 64


def parameter(slot: int) -> int:
    """The variable of an observed slot, and the slot of such a variable."""
    return -1 - slot


class Lowering:
    """Reads the nodes of one formula.

    Args:
        whole_switches: Whether an expression in several discrete variables stays one switch.
    """

    def __init__(self, formula: Formula, whole_switches: bool) -> None:
        self._formula, self._whole_switches = formula, whole_switches
        self._logic: dict[Node, Logic] = {}
        self._cases: dict[Node, Cases] = {}
        self._leaves: list[frozenset[Op]] = []
        self._squares: list[Polynomial] = []

    def leaves(self, node: Node) -> frozenset[Op]:
        """The kinds of leaf below a node."""
        for new in self._formula.nodes[len(self._leaves) : node.index + 1]:
            kinds = {self._leaves[arg.index] for arg in new.args} or {frozenset([new.op])}
            self._leaves.append(reduce(frozenset.union, kinds))
        return self._leaves[node.index]

    def bits(self, node: Node) -> frozenset[Node]:
        """The discrete variables below a node."""
        if Op.VARIABLE not in self.leaves(node):
            return frozenset()
        return frozenset(below for below in descendants([node]) if below.op is Op.VARIABLE)

    def _is_switch(self, node: Node) -> bool:
        if not self._whole_switches or node.leaf is not None:
            return node.op is Op.VARIABLE
        leaves = self.leaves(node)
        # Tests of one count share that count as their switch.
        opens = node.op is Op.NOT or (
            node.op is Op.WITHIN and node.args[0].high - node.args[0].low < _FEW_VALUES
        )
        return Op.VARIABLE in leaves and not (leaves & {Op.REAL, Op.PARAMETER} or opens)

    def logic(self, node: Node) -> Logic:
        """Where a Boolean node is one."""
        if node not in self._logic:
            self._logic[node] = self._lower_condition(node)
        return self._logic[node]

    def _lower_condition(self, node: Node) -> Logic:
        if self._is_switch(node) or node.op not in _CONDITIONS:
            return self._between(node, 1, 1)
        if node.op is Op.NOT:
            return negate(self.logic(node.args[0]))
        if node.op is Op.AND:
            return all_of(map(self.logic, conjuncts(node, lambda n: not self._is_switch(n))))
        if node.op is Op.RULE:
            return self._rule(node)
        if node.op is Op.NONPOSITIVE:
            return self._nonpositive(node.args[0])
        return self._between(node.args[0], *(node.data or (0, 0)))

    def _between(self, node: Node, low: Value, high: Value) -> Logic:
        least, most = constant(rational(low)), constant(rational(high))
        return any_of(
            all_of([when, self.at_most(least, value), self.at_most(value, most)])
            for when, value in self.cases(node)
        )

    def _nonpositive(self, node: Node) -> Logic:
        terms, offset = flatten(node)
        largest = next((term for term in terms if term.op is Op.LARGEST), None)
        if largest is None:
            return any_of(all_of([when, self._below(value)]) for when, value in self.cases(node))
        # This keeps a sum of absolute values convex, where its cases would cut it up.
        count = math.prod(len(term.args) for term in terms if term.op is Op.LARGEST)
        self._formula.meter.check(16 * len(terms) * count)
        factor = terms.pop(largest)
        options = (self._formula.sum([*terms.items(), (x, factor)], offset) for x in largest.args)
        return (all_of if factor > 0 else any_of)(map(self._nonpositive, options))

    def _rule(self, node: Node) -> Logic:
        if not isinstance(node.data, Outline):
            raise UnsupportedError(
                "Beside real values, a structured rule must be about discrete arguments alone."
            )
        points = list(product(*map(self.cases, node.args)))
        monomials = (m for point in points for _, value in point for m in value)
        if any(sum(v >= 0 for v in m) > 1 or max(m, default=0) >= _FIRST_ROOT for m in monomials):
            raise UnsupportedError("The point given to inside() is not linear in the variables.")
        return any_of(all_of([a, b, inside(node.data, x, y)]) for (a, x), (b, y) in points)

    def at_most(self, a: Polynomial, b: Polynomial) -> Logic:
        return self._below(combine((a, ONE), (b, -ONE)))

    def _below(self, value: Polynomial) -> Logic:
        root = max((variable for monomial in value for variable in monomial), default=0)
        if root < _FIRST_ROOT:
            return below(value)
        square, halves = self._squares[root - _FIRST_ROOT], list[Polynomial]([{}, {}])
        for monomial, coefficient in value.items():
            pairs, odd = divmod(monomial.count(root), 2)
            term = {tuple(variable for variable in monomial if variable != root): coefficient}
            halves[odd] = combine((halves[odd], 1), (reduce(multiply, [square] * pairs, term), 1))
        a, b = halves  # the value is a + b * root
        if not b:
            return self._below(a)
        a_squared, b_squared = multiply(a, a), multiply(multiply(b, b), square)
        if (falls := self._below(b)) is False:
            return all_of([self._below(a), self.at_most(b_squared, a_squared)])
        return any_of(
            [
                all_of([falls, any_of([self._below(a), self.at_most(a_squared, b_squared)])]),
                all_of([negate(falls), self._below(a), self.at_most(b_squared, a_squared)]),
            ]
        )

    def cases(self, node: Node) -> Cases:
        """A node's value as a polynomial for each case."""
        if node not in self._cases:
            self._cases[node] = self._merged(self._lower_value(node))
        return self._cases[node]

    def _lower_value(self, node: Node) -> Iterable[tuple[Logic, Polynomial]]:
        if node.constant:
            return [(True, constant(rational(node.data)))]
        if node.op in (Op.REAL, Op.PARAMETER, Op.OBSERVED):
            return [(True, affine(node.data if node.op is Op.REAL else parameter(node.data)))]
        if self._is_switch(node):
            return [(Switch(node, value), constant(rational(value))) for value in node.values]
        if node.op in _CONDITIONS:
            return [(self.logic(node), constant(ONE)), (negate(self.logic(node)), {})]
        if node.op is Op.SUM:
            terms, offset = flatten(node)
            total: Cases = [(True, constant(rational(offset)))]
            if self._whole_switches and len(own := [*filter(self._is_switch, terms)]) > 1:
                terms[self._formula.sum([(term, terms.pop(term)) for term in own])] = 1
            for term, factor in terms.items():
                scaled = [(when, combine((v, rational(factor)))) for when, v in self.cases(term)]
                total = self._pairs(total, scaled, lambda a, b: [(True, combine((a, 1), (b, 1)))])
            return total
        if node.op is Op.TABLE:
            return self._table(node)
        if node.op is Op.IF:
            test = self.logic(node.args[0])
            branches = zip((test, negate(test)), map(self.cases, node.args[1:]), strict=True)
            return [(all_of([t, when]), value) for t, cases in branches for when, value in cases]
        if node.op is Op.ROOT:
            return [(when, self._root(value)) for when, value in self.cases(node.args[0])]
        join = self._larger if node.op is Op.LARGEST else self._product
        total, *others = map(self.cases, node.args)
        for other in others:
            total = self._pairs(total, other, join)
        return total

    @staticmethod
    def _product(a: Polynomial, b: Polynomial) -> Cases:
        return [(True, multiply(a, b))]

    def _root(self, square: Polynomial) -> Polynomial:
        self._squares.append(square)
        return affine(_FIRST_ROOT + len(self._squares) - 1)

    def _larger(self, a: Polynomial, b: Polynomial) -> Cases:
        test = self.at_most(b, a)
        return [(test, a), (negate(test), b)]

    def _table(self, node: Node) -> Iterable[tuple[Logic, Polynomial]]:
        tests = [{value: self._equals(arg, value) for value in arg.values} for arg in node.args]
        for values, output in zip(self._formula.combinations(node.args), node.data, strict=True):
            yield all_of(map(dict.__getitem__, tests, values)), constant(rational(output))

    def _equals(self, node: Node, value: Value) -> Logic:
        return Switch(node, value) if self._is_switch(node) else self._between(node, value, value)

    def _pairs(self, a: Cases, b: Cases, join: Callable[[Polynomial, Polynomial], Cases]) -> Cases:
        self._formula.meter.check(8 * len(a) * len(b))
        return self._merged(
            (all_of([first, second, third]), value)
            for (first, x), (second, y) in product(a, b)
            for third, value in join(x, y)
        )

    @staticmethod
    def _merged(cases: Iterable[tuple[Logic, Polynomial]]) -> Cases:
        """Without impossible cases, and with one case for each constant."""
        merged: Cases = []
        constants: dict[Value, list[Logic]] = {}
        for when, value in cases:
            if when is not False and value.keys() - {()}:
                merged.append((when, value))
            elif when is not False:
                constants.setdefault(fraction(value[()]) if value else 0, []).append(when)
        return merged + [(any_of(whens), constant(rational(c))) for c, whens in constants.items()]
