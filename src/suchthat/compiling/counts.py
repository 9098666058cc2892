"""Recognising a formula that only bounds how many bits are one."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from ..count import CountPlan
from ..formula import Node, Op, Value, conjuncts, flatten
from ..plan import Array

__all__ = ["CountForm", "recognise_count"]

_LARGEST_FACTOR = 2**20
_LARGEST_OBSERVED = 2**40  # larger values are as good as infinite, and products stay within int64

Linear = tuple[
    Value, dict[int, Value], Value
]  # a factor for the count, one for each slot, and a constant


class _NotACount(Exception):
    pass


@dataclass(frozen=True)
class CountForm:
    """Conditions `factor * count + weights @ slots + constant >= 0`, one in each array row."""

    size: int
    slots: list[int]
    factors: Array
    weights: Array
    constants: Array

    def describe(self) -> list[str]:
        return ["engine: count", f"variables: {self.size:,} random, {len(self.slots):,} evidence"]

    def bind(self, observed: Array) -> CountPlan:
        rest = (
            observed.clip(-_LARGEST_OBSERVED, _LARGEST_OBSERVED) @ self.weights.T + self.constants
        )
        limits = rest // np.abs(self.factors)
        low = np.max(-limits, 1, initial=0, where=self.factors > 0)
        high = np.min(limits, 1, initial=self.size, where=self.factors < 0)
        return CountPlan(low, high, self.size)


def recognise_count(root: Node, size: int) -> CountForm | None:
    """The form of a formula over this many bits, if it is an interval for their sum."""
    try:
        conditions = [
            condition for part in _parts(root, size) for condition in _conditions(part, size)
        ]
    except _NotACount:
        return None
    slots = sorted({slot for _, weights, _ in conditions for slot in weights})
    table = []
    for factor, weights, constant in conditions:
        row = [factor, *(weights.get(slot, 0) for slot in slots)]
        scale = math.lcm(*(number.denominator for number in row))
        if not factor or sum(abs(int(number * scale)) for number in row) > _LARGEST_FACTOR:
            return None
        if abs(whole := math.floor(constant * scale)) > _LARGEST_OBSERVED // 4:
            return None
        table.append([*(int(number * scale) for number in row), whole])
    array = np.array(table, np.int64).reshape(len(table), len(slots) + 2)
    return CountForm(size, slots, array[:, 0], array[:, 1:-1], array[:, -1])


def _parts(root: Node, size: int) -> list[Node]:
    return [root] if _all_equal(root, size) is not None else conjuncts(root)


def _all_equal(node: Node, size: int) -> int | None:
    """The count, if the node says that every bit is one or that every bit is zero."""
    literals = conjuncts(node)
    if len(literals) == size and all(x.leaf and x.leaf.op is Op.VARIABLE for x in literals):
        ones = sum(literal is literal.leaf for literal in literals)
        if ones in (0, size) and len({literal.leaf for literal in literals}) == size:
            return ones
    return None


def _conditions(node: Node, size: int) -> list[Linear]:
    """Expressions that are all at least zero just when a Boolean node holds."""
    negated = node.op is Op.NOT
    node = node.args[0] if negated else node
    if node.constant:
        return [] if node.data else [(-1, {}, -1)]
    linear: Linear = (1, {}, 0)
    limits: tuple[Value, ...]
    if (ones := _all_equal(node, size)) is not None:
        limits = ones, ones, 0, size, 1
    else:
        limits, argument = _range(node), node.args[0]
        linear, limits = (
            _linear(argument, size),
            (*limits, argument.low, argument.high, argument.step),
        )
    low, high, least, most, step = limits
    if negated:
        if low != least and high != most:
            raise _NotACount
        low, high = (high + step, most) if low == least else (least, low - step)
    factor, weights, constant = linear
    opposite = {slot: -weight for slot, weight in weights.items()}
    sides = [(factor, weights, constant - low), (-factor, opposite, high - constant)]
    return [
        side
        for side, trivial in zip(sides, (low == least, high == most), strict=True)
        if not trivial
    ]


def _range(node: Node) -> tuple[Value, Value]:
    """The range of its one argument in which a Boolean node holds."""
    if node.op is Op.WITHIN:
        return node.data
    if node.op is Op.TABLE and len(node.args) == 1:
        first, count = node.data.index(1), sum(node.data)
        if all(node.data[first : first + count]):
            return node.args[0].values[first], node.args[0].values[first + count - 1]
    raise _NotACount


def _linear(node: Node, size: int) -> Linear:
    terms, constant = flatten(node)
    factor: Value = 0
    weights: dict[int, Value] = {}
    bits: dict[Node, Value] = {}
    for term, coefficient in terms.items():
        if term.op is Op.TABLE and len(term.args) == 1:
            slope, offset = _line(term)
            term, coefficient, constant = (
                term.args[0],
                coefficient * slope,
                constant + coefficient * offset,
            )
        if term.op is Op.VARIABLE:
            bits[term] = bits.get(term, 0) + coefficient
        elif term.op is Op.OBSERVED:
            weights[term.data] = weights.get(term.data, 0) + coefficient
        elif term.op is Op.SUM and not term.unbounded:
            inner = _linear(term, size)
            factor, constant = factor + coefficient * inner[0], constant + coefficient * inner[2]
            for slot, weight in inner[1].items():
                weights[slot] = weights.get(slot, 0) + coefficient * weight
        else:
            raise _NotACount
    if bits and (len(bits) != size or len(set(bits.values())) > 1):
        raise _NotACount
    return factor + next(iter(bits.values()), 0), weights, constant


def _line(table: Node) -> tuple[Value, Value]:
    """The slope and offset of a table that is a straight line."""
    points = list(zip(table.args[0].values, table.data, strict=True))
    slopes = {Fraction(y1 - y0, x1 - x0) for (x0, y0), (x1, y1) in pairwise(points)}
    if len(slopes) > 1:
        raise _NotACount
    slope = slopes.pop()
    return slope, points[0][1] - slope * points[0][0]
