"""A formula on many plain values at once: whether it holds, and how far it is from holding."""

import math
import sys
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..formula import Node, Op, Value, descendants
from ..formula.connectives import is_branch
from ..plan import Array

__all__ = ["Evaluator", "literals_of"]

_AT_ONCE = 2**22  # values of nodes
_LARGEST_MATRIX = 2**22
_LEAVES = (Op.VARIABLE, Op.REAL, Op.OBSERVED, Op.PARAMETER)
_ATOMS = (Op.NONPOSITIVE, Op.ZERO)

Table = dict[Node, Any]


def _number(value: Value) -> int | float:
    if not -sys.float_info.max <= value <= sys.float_info.max:
        raise UnsupportedError("One of its numbers is too large for a float. Scale it down.")
    return int(value) if value.denominator == 1 and -(2**63) <= value < 2**63 else float(value)


def _numbers(values: Iterable[Value]) -> Array:
    return np.array([*map(_number, values)])


class Evaluator:
    """Evaluates some nodes, given `variables` as `[variables, n]` and `observed` as `[slots, n]`.

    Attributes:
        slots: The observed slots that it reads, in order.
        width: A good number of values for one call.
    """

    def __init__(self, roots: Sequence[Node]) -> None:
        self.nodes = descendants(roots)
        read = (node.data for node in self.nodes if node.op in (Op.OBSERVED, Op.PARAMETER))
        self.slots = sorted(set(read))
        self.width = min(max(_AT_ONCE // len(self.nodes), 2048), 2**15)
        self._rows = {slot: row for row, slot in enumerate(self.slots)}
        self._tables = {
            node: ([_numbers(arg.values) for arg in node.args], _numbers(node.data))
            for node in self.nodes
            if node.op is Op.TABLE
        }
        for node in self.nodes:
            if not (node.real or node.unbounded or node.constant):
                limit = 2**63 if node.integral else 2**53 * node.step
                if max(-node.low, node.high) >= limit:
                    raise UnsupportedError("Its values do not fit in machine numbers.")

        self._factors = {
            node: [*map(_number, (*node.data[0], node.data[1]))]
            for node in self.nodes
            if node.op is Op.SUM
        }
        self._lengths = {node: math.hypot(*x[:-1]) for node, x in self._factors.items()}

        # Sums of real leaves are one matrix product.
        sums = [
            node
            for node in self.nodes
            if node.op is Op.SUM and all(arg.real and not arg.args for arg in node.args)
        ]
        columns = {arg: None for node in sums for arg in node.args}
        self._sums = sums if len(sums) * len(columns) <= _LARGEST_MATRIX else []
        self._columns = {arg: column for column, arg in enumerate(columns)}
        self._matrix = np.zeros((len(self._sums), len(columns) + 1))
        for row, node in zip(self._matrix, self._sums, strict=True):
            row[[*(self._columns[arg] for arg in node.args), -1]] = self._factors[node]
        self._needs: dict[Node, list[tuple[Node, bool]]] = {}

    def values(self, variables: Sequence[Array], observed: Array, given: Any = ()) -> Table:
        """The value of every node but those that are `given`. Conditions are bools."""
        table: Table = dict(given)
        for node in self.nodes:
            if node.op in _LEAVES:
                random = node.op in (Op.VARIABLE, Op.REAL)
                x = variables[node.data] if random else observed[self._rows[node.data]]
                kind = float if node.real else bool if node.boolean else np.int64
                table[node] = x.astype(kind, copy=False)
        self._multiply(self._matrix, table)
        with np.errstate(all="ignore"):
            for node in self.nodes:
                if node not in table:
                    value = self._value(node, [table[arg] for arg in node.args])
                    table[node] = np.asarray(value, bool) if node.boolean else value
        return table

    def _multiply(self, matrix: Array, table: Table) -> None:
        if self._sums:
            leaves = [table[node] for node in self._columns]
            products = matrix @ np.stack([*leaves, np.ones(len(leaves[0]))])
            table.update(zip(self._sums, products, strict=True))

    def _value(self, node: Node, args: list[Any]) -> Any:
        match node.op:
            case Op.CONSTANT:
                return _number(node.data)
            case Op.NOT:
                return ~args[0]
            case Op.AND:
                return reduce(np.logical_and, args)
            case Op.IF:
                return np.where(*args)
            case Op.SUM:
                *factors, constant = self._factors[node]
                return sum(map(mul, args, factors), constant)
            case Op.WITHIN:
                low, high = self._limits(node)
                return (args[0] >= low) & (args[0] <= high)
            case Op.TABLE:
                (domains, outputs), index = self._tables[node], 0
                for x, domain, size in zip(args, domains, map(len, domains), strict=True):
                    counts = domain.dtype.kind == "i" and domain[0] == 0 == domain[-1] + 1 - size
                    place = x.astype(np.int64, copy=False) if counts else domain.searchsorted(x)
                    index = index * size + place if np.ndim(index) else place
                return outputs.take(index, mode="clip")
            case Op.LARGEST:
                return reduce(np.maximum, args)
            case Op.PRODUCT:
                return args[0] * args[1]
            case Op.ROOT:
                return np.sqrt(np.maximum(args[0], 0))
            case Op.NONPOSITIVE:
                return args[0] <= 0
            case Op.ZERO:
                return args[0] == 0
            case Op.RULE:
                return node.data.holds(_side_by_side(args))
        raise UnsupportedError(f"A formula with {node.op.name} cannot be evaluated.")

    @staticmethod
    def _limits(node: Node) -> tuple[int | float, int | float]:
        (low, high), inner = node.data, node.args[0]
        return (
            -(2**63) if low == inner.low and inner.integral else _number(low),
            2**63 - 1 if high == inner.high and inner.integral else _number(high),
        )

    def close_calls(self, table: Table, tolerance: float) -> Any:
        """Where a real comparison is so near its limit that rounding may decide it."""
        close = np.False_
        for atom, size in self.magnitudes(table).items():
            close = close | (abs(table[atom.args[0]]) < tolerance * size)
        return close

    def magnitudes(self, table: Table) -> Table:
        """For each real comparison, the total size of the terms that go into it."""
        sizes, atoms = {node: abs(table[node]) for node in self._columns}, {}
        self._multiply(abs(self._matrix), sizes)
        for node in self.nodes:
            if node in sizes or not (node.real or node.op in _ATOMS):
                continue
            args = [sizes[arg] if arg.real else abs(table[arg] * 1.0) for arg in node.args]
            if node.op in _ATOMS:
                atoms[node] = args[0]
            elif node.op is Op.SUM:
                *factors, constant = np.abs(self._factors[node])
                sizes[node] = sum(map(mul, args, factors), constant)
            elif node.op is Op.ROOT:
                sizes[node] = np.sqrt(args[0])
            elif node.op is Op.PRODUCT:
                sizes[node] = args[0] * args[1]
            else:
                sizes[node] = reduce(np.maximum, args) if args else abs(table[node])
        return atoms

    def violation(self, root: Node, table: Table) -> Any:
        """Zero where a node holds, and elsewhere the sum of the distances that must close."""
        if root not in self._needs:
            self._needs[root] = literals_of(root)
        gaps: dict[tuple[Node, bool], Any] = {}
        for node, holds in self._needs[root]:
            parts = [gaps[literal] for literal in _below(node, holds)]
            if is_branch(node):
                gap = np.minimum(parts[0] + parts[1], parts[2] + parts[3])
            elif parts:
                gap = reduce(np.add if holds else np.minimum, parts)
            elif node.op is Op.NONPOSITIVE:
                inner = node.args[0]
                length = self._lengths.get(inner, 1.0)
                gap = np.maximum(table[inner] * ((1 if holds else -1) / length), 0)
            elif node.op is Op.WITHIN and holds:
                (low, high), x = self._limits(node), table[node.args[0]] * 1.0
                gap = np.maximum(np.maximum(low - x, x - high), 0)
            elif node.op is Op.RULE and holds:
                gap = node.data.distance(_side_by_side([table[arg] for arg in node.args])) * 1.0
            else:
                gap = (table[node] != holds) * 1.0
            gaps[node, holds] = gap
        return gaps[root, True]


def _side_by_side(args: list[Any]) -> Array:
    columns = np.stack(np.broadcast_arrays(*args), 1)
    return columns.astype(np.promote_types(columns.dtype, np.int64))


def _below(node: Node, holds: bool) -> list[tuple[Node, bool]]:
    if is_branch(node):
        test, then, otherwise = node.args
        return [(test, True), (then, holds), (test, False), (otherwise, holds)]
    if node.op in (Op.AND, Op.NOT):
        return [(arg, holds == (node.op is Op.AND)) for arg in node.args]
    return []


def literals_of(root: Node) -> list[tuple[Node, bool]]:
    """The conditions, each with its sign, that a root's violation is made of. Parts come first."""
    wanted = {(root, True)}
    for node in reversed(descendants([root])):
        for holds in (False, True):
            if (node, holds) in wanted:
                wanted.update(_below(node, holds))
    return sorted(wanted, key=lambda literal: literal[0].index)
