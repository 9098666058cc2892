"""One hash-consed expression graph for logic, bounded arithmetic and linear reals.

Every node has an exact rational value, and logic is arithmetic on 0 and 1. The constructors fold
constants, and collapse any function of a single variable to a table of its values.
"""

import heapq
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import IntEnum, auto
from fractions import Fraction
from itertools import product
from typing import Any

from ..budget import Meter
from ..errors import TooComplexError, UnsupportedError

Value = int | Fraction

MAX_TABLE = 2**20
_ENDLESS = 2**1200  # a real node's nominal range, past that of any float
_INT64 = (-(2**63), 2**63 - 1)


class Op(IntEnum):
    """The kinds of node, with what each keeps in `data`."""

    CONSTANT = auto()
    VARIABLE = auto()  # its index. It takes the values 0 to `high`.
    OBSERVED = auto()  # its slot among the integers that come with each row
    TABLE = auto()  # an output for each combination of the arguments' values, in row-major order
    SUM = auto()  # a coefficient for each argument, and a constant
    WITHIN = auto()  # the closed range that the argument must lie in
    NOT = auto()
    AND = auto()
    IF = auto()
    REAL = auto()  # a real variable's index
    PARAMETER = auto()  # an observed real number's slot
    LARGEST = auto()  # of real arguments
    ZERO = auto()  # whether a real argument is
    NONPOSITIVE = auto()  # likewise
    PRODUCT = auto()  # of two real arguments
    ROOT = auto()  # the square root of a real argument that is never negative
    RULE = auto()  # a condition on its arguments that an engine builds directly


class Node:
    """An expression. Its values are among `low, low + step, ..., high`.

    Attributes:
        index: Its place in the formula, after all of its arguments.
        leaf: The variable or observed value that alone decides it through a table, if any.
        unbounded: Whether it is, or sums, an observed value that may be any integer.
        real: Whether its values are a continuum instead. Then its range and step mean nothing.
        degree: As a polynomial in the real variables.
    """

    __slots__ = (
        "_values",
        "args",
        "data",
        "degree",
        "high",
        "index",
        "leaf",
        "low",
        "op",
        "real",
        "step",
        "unbounded",
    )

    def __init__(
        self,
        index: int,
        op: Op,
        args: tuple["Node", ...],
        data: Any,
        low: Value,
        high: Value,
        step: Value,
    ) -> None:
        self.index, self.op, self.args, self.data = index, op, args, data
        self.low, self.high, self.step = low, high, step
        self.leaf: Node | None = None
        self.unbounded = self.real = False
        self.degree = 0
        self._values: Sequence[Value] | None = None

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.index}>"

    @property
    def constant(self) -> bool:
        return self.op is Op.CONSTANT

    @property
    def boolean(self) -> bool:
        return self.low in (0, 1) and self.high in (0, 1) and self.step in (0, 1)

    @property
    def integral(self) -> bool:
        return self.low.denominator == 1 and self.step.denominator == 1 and not self.real

    def snap(self, low: Value, high: Value) -> tuple[Value, Value]:
        """Narrow a range to this node's possible values. It is empty when `low > high`."""
        if not self.step:
            return max(low, self.low), min(high, self.high)
        return (
            self.low if low <= self.low else low + (self.low - low) % self.step,
            self.high if high >= self.high else high - (high - self.low) % self.step,
        )

    @property
    def values(self) -> Sequence[Value]:
        """In ascending order, every value that it takes, and perhaps some that it does not."""
        if self.real:
            raise UnsupportedError(
                'This operation is not supported on real random values. solver="sample" takes '
                "any predicate."
            )
        if self._values is None:
            for node in descendants([self], lambda node: node._values is None and node._sparse()):
                if node._values is None:
                    node._values = node._list_values()
        assert self._values is not None
        return self._values

    def _sparse(self) -> bool:
        return self.op in (Op.SUM, Op.IF) and self.high - self.low > 64 * self.step

    def _list_values(self) -> Sequence[Value]:
        count = (self.high - self.low) // self.step + 1 if self.step else 1
        if self.op is Op.TABLE:
            return sorted(set(self.data))
        if self._sparse() and self.op is Op.IF:
            return sorted({*self.args[1].values, *self.args[2].values})
        if self._sparse() and math.prod(len(arg.values) for arg in self.args) < min(
            count, MAX_TABLE
        ):
            sums = {self.data[1]}
            for arg, coefficient in zip(self.args, self.data[0], strict=True):
                sums = {total + coefficient * value for total in sums for value in arg.values}
            return sorted(sums)
        if count > MAX_TABLE:
            raise TooComplexError(f"it must list the {count:,} values of one expression")
        if self.integral:
            return range(int(self.low), int(self.high) + 1, int(self.step) or 1)
        return [_simplest(self.low + self.step * i) for i in range(count)]


def _simplest(value: Value) -> Value:
    return value.numerator if value.denominator == 1 else value


def gcd(values: Iterable[Value]) -> Value:
    """The largest rational of which every value is a whole multiple."""
    values = list(values)
    if all(type(value) is int for value in values):
        return math.gcd(*values)  # type: ignore[arg-type]
    numerator = math.gcd(*(value.numerator for value in values))
    return _simplest(Fraction(numerator, math.lcm(*(value.denominator for value in values))))


def descendants(
    roots: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True
) -> list[Node]:
    """The roots and the nodes below them, arguments first, looking only into those to `enter`."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if enter(node):
            fresh = [arg for arg in node.args if arg not in seen]
            seen.update(fresh)
            pending += fresh
    return sorted(seen, key=lambda node: node.index)


def is_random(node: Node) -> bool:
    return any(below.op in (Op.VARIABLE, Op.REAL) for below in descendants([node]))


def conjuncts(root: Node, enter: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The parts of nested conjunctions in order, opening only those to `enter`."""
    seen, parts, pending = set(), [], [root]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if node.op is Op.AND and enter(node):
                pending += reversed(node.args)
            else:
                parts.append(node)
    return parts


def _expansions(terms: dict[Node, Value], constant: Value) -> Iterator[Value]:
    """Open the sums in `terms`, outermost first, yielding the constant after each."""
    sums = [(-node.index, node) for node in terms if node.op is Op.SUM]
    heapq.heapify(sums)
    while sums:
        _, node = heapq.heappop(sums)
        if factor := terms.pop(node):
            for arg, coefficient in zip(node.args, node.data[0], strict=True):
                if arg.op is Op.SUM and arg not in terms:
                    heapq.heappush(sums, (-arg.index, arg))
                terms[arg] = terms.get(arg, 0) + factor * coefficient
            constant += factor * node.data[1]
            yield constant


def flatten(node: Node) -> tuple[dict[Node, Value], Value]:
    """A node as a constant plus multiples of nodes that are not sums."""
    terms: dict[Node, Value] = {node: 1}
    *_, constant = 0, *_expansions(terms, 0)
    return {term: factor for term, factor in terms.items() if factor}, constant


class Formula:
    """Makes and shares nodes.

    Args:
        meter: The budget that nodes count against.
        range_of: Gives a small range to an observed slot, for uses that must list its values.

    Attributes:
        degree: The highest degree that a polynomial in its real variables may have.
        circuits: What some nodes have compiled to, by the node and its variables' sizes.
    """

    def __init__(self, meter: Meter, range_of: Callable[[int], tuple[int, int]]) -> None:
        self.meter, self.degree = meter, 1
        self.circuits: dict[tuple[Node, tuple[int, ...]], Any] = {}
        self.nodes: list[Node] = []
        self._range_of = range_of
        self._known: dict[Hashable, Node] = {}
        self._magnitudes: dict[Node, Node] = {}  # what each absolute value is of
        self._opposites: dict[Node, Node] = {}
        self._size = self._next_check = 0
        self.false = self.constant(0)
        self.true = self.constant(1)

    def _make(
        self,
        op: Op,
        args: tuple[Node, ...],
        data: Any,
        low: Value = 0,
        high: Value = 1,
        step: Value = 1,
    ) -> Node:
        fresh = Node(len(self.nodes), op, args, data, low, high, step)
        node = self._known.setdefault((op, args, data, low, high), fresh)
        if node is fresh:
            self.nodes.append(node)
            self._size += 1 + (len(args) + (len(data) if op is Op.TABLE else 0)) // 32
            if self._size > self._next_check:
                self._next_check = self._size + 256
                self.meter.check(self._size)
        return node

    # Leaves

    def constant(self, value: Value) -> Node:
        value = _simplest(value)
        return self._make(Op.CONSTANT, (), value, value, value, 0)

    def variable(self, index: int, size: int) -> Node:
        if size == 1:
            return self.false
        node = self._make(Op.VARIABLE, (), index, 0, size - 1)
        node.leaf = node
        node._values = range(size) if size <= MAX_TABLE else None
        return node

    def observed(self, slot: int, low: int = _INT64[0], high: int = _INT64[1]) -> Node:
        node = self._make(Op.OBSERVED, (), slot, low, high)
        node.unbounded = (low, high) == _INT64
        node.leaf = node if high - low <= 256 else None
        return node

    def real(self, index: int) -> Node:
        return self._make_real(Op.REAL, (), index)

    def parameter(self, slot: int) -> Node:
        return self._make_real(Op.PARAMETER, (), slot)

    def _make_real(self, op: Op, args: tuple[Node, ...], data: Any = None) -> Node:
        node = self._make(op, args, data, -_ENDLESS, _ENDLESS)
        node.real, degrees = True, [arg.degree for arg in args] or [int(op is Op.REAL)]
        node.degree = sum(degrees) if op is Op.PRODUCT else max(degrees)
        if op is Op.ROOT:
            node.degree = (node.degree + 1) // 2
        return node

    def bounded(self, node: Node) -> Node:
        """The same expression with a range for each observed value in it."""
        if not node.unbounded:
            return node
        terms, constant = flatten(node)
        pairs = [
            (
                self.observed(term.data, *self._range_of(term.data)) if term.unbounded else term,
                factor,
            )
            for term, factor in terms.items()
        ]
        return self.sum(pairs, constant)

    # Functions of few values

    def table(self, args: Sequence[Node], outputs: Sequence[Value]) -> Node:
        """The function with one output for each of the `combinations` of the arguments."""
        leaf = self._common_leaf(args)
        if leaf is not None and tuple(args) != (leaf,):
            lookup = dict(zip(self.combinations(args), outputs, strict=True))
            return self._fold(leaf, args, lambda *values: lookup[values])
        if len(args) == 1 and args[0].op is Op.TABLE:
            after = dict(zip(args[0].values, outputs, strict=True))
            return self.table(args[0].args, [after[value] for value in args[0].data])
        distinct = set(outputs)
        low, high = min(distinct), max(distinct)
        if low == high:
            return self.constant(low)
        if len(args) == 1 and len(distinct) == len(outputs) and [*args[0].values] == [*outputs]:
            return args[0]
        step = gcd(value - low for value in distinct)
        node = self._make(Op.TABLE, tuple(args), tuple(outputs), low, high, step)
        node.leaf = leaf
        return node

    def combinations(self, args: Sequence[Node]) -> Iterator[tuple[Value, ...]]:
        """Every combination of the arguments' values."""
        count = math.prod(len(arg.values) for arg in args)
        if count > MAX_TABLE:
            raise TooComplexError(f"one operation in it has {count:,} combinations of inputs")
        return product(*(arg.values for arg in args))

    @staticmethod
    def _common_leaf(args: Iterable[Node]) -> Node | None:
        leaves = {arg.leaf for arg in args if arg.op is not Op.CONSTANT}
        return leaves.pop() if len(leaves) == 1 else None

    def _fold(self, leaf: Node, args: Sequence[Node], function: Callable[..., Value]) -> Node:
        """Tabulate a function of nodes that one leaf decides."""
        columns = [
            leaf.values
            if arg is leaf
            else [arg.data] * len(leaf.values)
            if arg.constant
            else arg.data
            for arg in args
        ]
        return self.table((leaf,), list(map(function, *columns)))

    # Arithmetic

    def sum(self, pairs: Iterable[tuple[Node, Value]], constant: Value = 0) -> Node:
        """A constant plus multiples of nodes. Sums nest, so that a running total stays small."""
        terms: dict[Node, Value] = {}
        for node, factor in pairs:
            if node.op is Op.SUM and len(node.args) == 1:
                constant += factor * node.data[1]
                node, factor = node.args[0], factor * node.data[0][0]
            if node.constant:
                constant += factor * node.data
            else:
                terms[node] = terms.get(node, 0) + factor
        by_leaf: dict[Node, list[Node]] = {}
        for node in terms:
            if node.leaf is not None:
                by_leaf.setdefault(node.leaf, []).append(node)
        if len(by_leaf) == 1 and all(node.leaf for node in terms):
            return self._fold_sum(next(iter(by_leaf)), terms, constant)
        for leaf, group in by_leaf.items():
            if len(group) > 1:
                folded = self._fold_sum(leaf, {node: terms.pop(node) for node in group}, 0)
                if folded.constant:
                    constant += folded.data
                else:
                    terms[folded] = 1
        return self._plain_sum(terms, constant)

    def _fold_sum(self, leaf: Node, terms: dict[Node, Value], constant: Value) -> Node:
        totals = [constant] * len(leaf.values)
        for node, factor in terms.items():
            column = leaf.values if node is leaf else node.data
            totals = [total + factor * value for total, value in zip(totals, column, strict=True)]
        return self.table((leaf,), list(map(_simplest, totals)))

    def _plain_sum(self, terms: dict[Node, Value], constant: Value) -> Node:
        args = tuple(sorted((node for node in terms if terms[node]), key=lambda node: node.index))
        factors = tuple(_simplest(terms[node]) for node in args)
        if not args:
            return self.constant(constant)
        if factors == (1,) and not constant:
            return args[0]
        if factors == (-1,) and constant == 1 and args[0].boolean:
            return self.not_(args[0])
        if any(arg.real for arg in args):
            return self._make_real(Op.SUM, args, (factors, constant))
        low = high = constant
        for node, factor in zip(args, factors, strict=True):
            low += factor * (node.low if factor > 0 else node.high)
            high += factor * (node.high if factor > 0 else node.low)
        step = gcd(factor * node.step for node, factor in zip(args, factors, strict=True))
        node = self._make(Op.SUM, args, (factors, constant), _simplest(low), _simplest(high), step)
        node.unbounded = any(arg.unbounded for arg in args)
        return node

    def add(self, *nodes: Node) -> Node:
        return self.sum((node, 1) for node in nodes)

    def subtract(self, a: Node, b: Node) -> Node:
        return self.sum([(a, 1), (b, -1)])

    def absolute(self, node: Node) -> Node:
        node = self.bounded(node)
        negative = self.less(node, self.false)
        result = self.if_(negative, self.sum([(node, -1)]), node)
        if result.op is Op.IF and not negative.constant:
            self._magnitudes[result] = node
        return result

    def largest(self, *nodes: Node) -> Node:
        """The maximum of real nodes."""
        args = (arg for node in nodes for arg in (node.args if node.op is Op.LARGEST else [node]))
        return self._make_real(Op.LARGEST, tuple(dict.fromkeys(args)))

    def product(self, a: Node, b: Node) -> Node:
        """The product of real nodes."""
        return self._make_real(Op.PRODUCT, (a, b) if a.index <= b.index else (b, a))

    def root(self, node: Node) -> Node:
        return self._make_real(Op.ROOT, (node,))

    def rule(self, args: Sequence[Node], rule: Hashable) -> Node:
        return self._make(Op.RULE, tuple(args), rule)

    # Comparisons

    def _real_sign(self, op: Op, node: Node) -> Node:
        """Whether a real node is zero, or at most zero. A lone maximum opens into its cases."""
        if node.constant:
            return self.constant(int(node.data == 0 if op is Op.ZERO else node.data <= 0))
        terms, constant = flatten(node)
        maxima = [term for term in terms if term.op is Op.LARGEST]
        if op is Op.ZERO or len(maxima) != 1:
            flat = self.sum(terms.items(), constant)
            return self._real_sign(op, flat) if flat.constant else self._make(op, (flat,), None)
        factor = terms.pop(maxima[0])
        cases = (self.sum([*terms.items(), (arg, factor)], constant) for arg in maxima[0].args)
        return (self.and_ if factor > 0 else self.or_)(
            *(self._real_sign(op, case) for case in cases)
        )

    def within(self, node: Node, low: Value, high: Value) -> Node:
        """Whether `low <= node <= high`."""
        if node.real:
            ends = self.constant(low), self.constant(high)
            if low == high:
                return self.equal(node, ends[0])
            return self.and_(self.at_most(ends[0], node), self.at_most(node, ends[1]))
        if node in self._magnitudes and low <= 0:
            return self.within(self._magnitudes[node], -high, high)
        low, high = node.snap(low, high)
        if low > high or (low, high) == (node.low, node.high):
            return self.false if low > high else self.true
        if node.op is Op.TABLE:
            return self.table(node.args, [int(low <= value <= high) for value in node.data])
        if node.leaf is not None:
            below, inside = int(low - node.low), int(high - low) + 1
            return self.table((node,), (0,) * below + (1,) * inside + (0,) * int(node.high - high))
        if node.boolean and node.op is not Op.SUM:
            return node if low else self.not_(node)
        if node.unbounded and sum(term.unbounded for term in flatten(node)[0]) > 1:
            return self.within(self.bounded(node), low, high)
        if node.op is Op.SUM and (high == node.low or low == node.high):
            # A sum is at its extreme when every term is, and conjuncts may compile separately.
            extremes = (
                (arg, arg.high if (factor > 0) == (low == node.high) else arg.low)
                for arg, factor in zip(node.args, node.data[0], strict=True)
            )
            return self.and_(*(self._at(arg, end) for arg, end in extremes))
        return self._make(Op.WITHIN, (node,), (low, high))

    def _at(self, node: Node, value: Value) -> Node:
        if node.op is Op.SUM and any(arg.op is Op.SUM for arg in node.args):
            terms, constant = flatten(node)  # a long chain of sums would recurse too deeply
            node = self.sum(terms.items(), constant)
        return self.within(node, value, value)

    def equal(self, a: Node, b: Node) -> Node:
        if a.real or b.real:
            return self._real_sign(Op.ZERO, self.subtract(a, b))
        if b.constant:
            return self.within(a, b.data, b.data)
        return self.within(self.subtract(a, b), 0, 0)

    def at_most(self, a: Node, b: Node) -> Node:
        if a.real or b.real:
            return self._real_sign(Op.NONPOSITIVE, self.subtract(a, b))
        if a.constant:
            return self.within(b, a.data, b.high)
        if b.constant:
            return self.within(a, a.low, b.data)
        difference = self.subtract(a, b)
        return self.within(difference, difference.low, 0)

    def less(self, a: Node, b: Node) -> Node:
        return self.not_(self.at_most(b, a))

    def truth(self, node: Node) -> Node:
        return node if node.boolean else self.not_(self.within(node, 0, 0))

    # Logic, on Boolean nodes

    def not_(self, node: Node) -> Node:
        if node.op is Op.NOT:
            return node.args[0]
        if node.constant:
            return self.false if node.data else self.true
        if node not in self._opposites:
            if node.leaf is None:
                self._opposites[node] = self._make(Op.NOT, (node,), None)
            else:
                self._opposites[node] = self._fold(node.leaf, (node,), lambda value: 1 - value)
        return self._opposites[node]

    def and_(self, *nodes: Node) -> Node:
        args = dict.fromkeys(nodes)
        args.pop(self.true, None)
        if self.false in args or any(arg.op is Op.NOT and arg.args[0] in args for arg in args):
            return self.false
        if len(args) < 2:
            return next(iter(args), self.true)
        if leaf := self._common_leaf(args):
            return self._fold(leaf, list(args), min)
        return self._make(Op.AND, tuple(args), None)

    def or_(self, *nodes: Node) -> Node:
        nodes = tuple(node for node in nodes if node is not self.false)
        return nodes[0] if len(nodes) == 1 else self.not_(self.and_(*map(self.not_, nodes)))

    def if_(self, condition: Node, a: Node, b: Node) -> Node:
        """`a` where the condition holds, and `b` elsewhere."""
        if condition.constant or a is b:
            return b if condition is self.false else a
        if leaf := self._common_leaf((condition, a, b)):
            return self._fold(leaf, (condition, a, b), lambda c, x, y: x if c else y)
        if a.real or b.real:
            return self._make_real(Op.IF, (condition, a, b))
        if a.boolean and b.boolean:
            if a is self.true or a is condition:
                return self.or_(condition, b)
            if b is self.false or b is condition:
                return self.and_(condition, a)
            opposite = self.not_(condition)
            if a is self.false or a is opposite:
                return self.and_(opposite, b)
            if b is self.true or b is opposite:
                return self.or_(opposite, a)
        elif (gain := self._small_difference(a, b)) is not None:
            # A counter that one branch advances stays a sum.
            return self.add(b, self.if_(condition, gain, self.false))
        a, b = self.bounded(a), self.bounded(b)
        low, high = min(a.low, b.low), max(a.high, b.high)
        return self._make(
            Op.IF, (condition, a, b), None, low, high, gcd([a.step, b.step, a.low - b.low])
        )

    def _small_difference(self, a: Node, b: Node) -> Node | None:
        """`a - b`, if the two share a running total and differ by its last few terms."""
        if a.constant or b.constant:
            return None
        terms: dict[Node, Value] = {a: 1, b: -1}
        constant: Value = 0
        shared = a.leaf is not None and a.leaf is b.leaf
        for count, constant in enumerate(_expansions(terms, 0)):  # noqa: B007
            if count > 8:
                return None
            shared |= not all(terms.values())
        if not shared:
            return None
        gain = self.sum(terms.items(), constant)
        return gain if gain.constant or a.leaf is None or b.leaf is None else None

    def choose(self, options: Sequence[tuple[Node, Node]]) -> Node:
        """The value whose condition holds, given pairs of which exactly one does."""
        result = options[-1][1]
        for condition, value in reversed(options[:-1]):
            result = self.if_(condition, value, result)
        return result


COMPARISONS: dict[str, Callable[[Formula, Node, Node], Node]] = {
    "eq": lambda f, a, b: f.equal(a, b),
    "ne": lambda f, a, b: f.not_(f.equal(a, b)),
    "lt": lambda f, a, b: f.less(a, b),
    "le": lambda f, a, b: f.at_most(a, b),
    "gt": lambda f, a, b: f.less(b, a),
    "ge": lambda f, a, b: f.at_most(b, a),
}
