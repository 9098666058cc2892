"""A formula's nodes as JSON rows: `[kind, arguments, data...]`, each after its arguments.

Reading goes through the formula's own constructors, so a file cannot make a malformed node.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ..formula import Formula, Node, Op, Value
from .rules import check_arguments, encode_rule
from .values import number, rational, whole

__all__ = ["Builder", "encode_nodes"]

_MOST = 2**31  # variables, and values of one
_INT64 = 2**63, -(2**63)
_KINDS = {
    Op.CONSTANT: "constant", Op.VARIABLE: "variable", Op.REAL: "real", Op.OBSERVED: "observed",
    Op.PARAMETER: "parameter", Op.TABLE: "table", Op.SUM: "sum", Op.WITHIN: "within",
    Op.NOT: "not", Op.AND: "and", Op.IF: "if", Op.LARGEST: "largest", Op.PRODUCT: "product",
    Op.ROOT: "root", Op.ZERO: "zero", Op.NONPOSITIVE: "nonpositive", Op.RULE: "rule",
}  # fmt: skip


def encode_nodes(
    numbers: dict[Node, int], slot: Callable[[int], int]
) -> tuple[list[Any], list[Any]]:
    """The rows of some numbered nodes, and the rules that they refer to."""
    rules: dict[Any, int] = {}

    def data(node: Node) -> list[Any]:
        match node.op:
            case Op.CONSTANT:
                return [number(node.data)]
            case Op.VARIABLE:
                return [node.data, node.high + 1]
            case Op.REAL:
                return [node.data]
            case Op.OBSERVED if not node.unbounded:
                return [slot(node.data), node.low, node.high]
            case Op.OBSERVED | Op.PARAMETER:
                return [slot(node.data)]
            case Op.TABLE:
                return [[_domain(arg.values) for arg in node.args], [*map(number, node.data)]]
            case Op.SUM:
                return [[*map(number, node.data[0])], number(node.data[1])]
            case Op.WITHIN:
                ends = zip(node.data, (node.args[0].low, node.args[0].high), strict=True)
                return [None if end == extreme else number(end) for end, extreme in ends]
            case Op.RULE:
                return [rules.setdefault(node.data, len(rules))]
        return []

    rows = [[_KINDS[node.op], [numbers[x] for x in node.args], *data(node)] for node in numbers]
    return rows, [*map(encode_rule, rules)]


def _domain(values: Sequence[Value]) -> Any:
    return len(values) if values == range(len(values)) else [*map(number, values)]


@dataclass
class Builder:
    """Makes rows into nodes of a formula.

    Attributes:
        slots: How many observed slots there are.
        variables, values: What stands in for the variables and for the slots, if anything.
    """

    formula: Formula
    rules: Sequence[Any]
    slots: int
    variables: Sequence[Node] | None = None
    values: Sequence[Value] | None = None

    def build(self, rows: Sequence[Any]) -> list[Node]:
        nodes: list[Node] = []
        for kind, numbers, *data in rows:
            args = [nodes[whole(n, len(nodes))] for n in numbers]
            nodes.append(
                self._inner([kind, len(args), *data], args) if args else self._leaf([kind, *data])
            )
        return nodes

    def _leaf(self, row: list[Any]) -> Node:
        formula = self.formula
        match row:
            case "constant", value:
                return formula.constant(rational(value))
            case "variable" | "real", index, *_ if self.variables is not None:
                return self.variables[index]
            case "observed" | "parameter", slot, *_ if self.values is not None:
                return formula.constant(self.values[slot])
            case "variable", index, size:
                return formula.variable(whole(index, _MOST), whole(size, _MOST, least=2))
            case "real", index:
                return formula.real(whole(index, _MOST))
            case "observed", slot:
                return formula.observed(whole(slot, self.slots))
            case "observed", slot, low, high if whole(low, *_INT64) < whole(high, *_INT64):
                return formula.observed(whole(slot, self.slots), low, high)
            case "parameter", slot:
                return formula.parameter(whole(slot, self.slots))
        raise ValueError(f"{row!s:.60} is not a node")

    def _inner(self, row: list[Any], args: list[Node]) -> Node:
        formula, first = self.formula, args[0]
        match row:  # its kind, the number of its arguments, and its data
            case "not", 1 if first.boolean:
                return formula.not_(first)
            case "and", _ if all(arg.boolean for arg in args):
                return formula.and_(*args)
            case "if", 3 if first.boolean:
                return formula.if_(*args)
            case "table", _, domains, outputs:
                return self._table(args, domains, [*map(rational, outputs)])
            case "sum", _, factors, constant:
                terms = zip(args, map(rational, factors), strict=True)
                return formula.sum(terms, rational(constant))
            case "within", 1, low, high:
                low = first.low if low is None else rational(low)
                return formula.within(first, low, first.high if high is None else rational(high))
            case "largest", _:
                return formula.largest(*args)
            case "product", 2:
                return formula.product(*args)
            case "root", 1:
                return formula.root(first)
            case "zero", 1:
                return formula.equal(first, formula.false)
            case "nonpositive", 1:
                return formula.at_most(first, formula.false)
            case "rule", _, index:
                check_arguments(rule := self.rules[whole(index, len(self.rules))], args)
                if not all(arg.constant for arg in args):
                    return formula.rule(args, rule)
                return formula.constant(
                    int(rule.holds(np.array([[float(x.data) for x in args]]))[0])
                )
        raise ValueError(f"its {row[0]!s:.20} node has the wrong arguments")

    def _table(self, args: list[Node], saved: Any, outputs: list[Value]) -> Node:
        domains = [
            range(whole(x, len(outputs) + 1)) if type(x) is int else [*map(rational, x)]
            for x in saved
        ]
        if len(domains) != len(args) or math.prod(map(len, domains)) != len(outputs):
            raise ValueError("a table has the wrong size")
        if any(arg.values != domain for arg, domain in zip(args, domains, strict=True)):
            # An argument may list values that it never takes, and so has no output for.
            lookup = dict(zip(product(*domains), outputs, strict=True))
            outputs = [lookup.get(x, outputs[0]) for x in self.formula.combinations(args)]
        return self.formula.table(args, outputs)
