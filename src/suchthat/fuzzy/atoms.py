"""Comparisons of numbers, which fuzzy logic cannot take apart. Each pattern compiles once."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from ..budget import Meter
from ..common.variables import Variables
from ..formula import Formula, Node, Op, descendants

__all__ = ["Atom", "atom_of", "written_alone"]


class Atom(NamedTuple):
    """A Boolean node, down to the conditions, classes and observed integers that it compares.

    Attributes:
        pattern: Equal for atoms that differ in their `random` and `observed` inputs alone.
        inner: The other nodes in order, which end with its own.
    """

    pattern: Hashable
    random: list[Node]
    observed: list[Node]
    inner: list[Node]


def atom_of(root: Node) -> Atom:
    def is_inner(node: Node) -> bool:
        return node is root or node.constant or (bool(node.args) and not node.boolean)

    nodes = descendants([root], is_inner)
    numbers = {node: number for number, node in enumerate(nodes)}
    random, observed, inner, pattern = list[Node](), list[Node](), list[Node](), list[Any]()
    for node in nodes:
        if is_inner(node):
            inner.append(node)
            pattern.append((node.op, node.data, *(numbers[arg] for arg in node.args)))
        else:
            is_evidence = node.op is Op.OBSERVED and not node.boolean
            (observed if is_evidence else random).append(node)
            pattern.append((is_evidence, node.low, node.high))
    return Atom(tuple(pattern), random, observed, inner)


def written_alone(atom: Atom, meter: Meter) -> tuple[Formula, Node, list[Variables]]:
    """An atom in a formula of its own, where each input is a variable or a slot."""
    formula = Formula(meter, lambda slot: (0, 0))  # whatever needs a range has one by now
    sizes = [int(node.high) + 1 for node in atom.random]
    copies = {node: formula.variable(i, sizes[i]) for i, node in enumerate(atom.random)}
    for slot, node in enumerate(atom.observed):
        copies[node] = formula.observed(slot, int(node.low), int(node.high))
    for node in atom.inner:
        copies[node] = _copy(formula, node, [copies[arg] for arg in node.args])
    random = [Variables((), size, binary=size == 2) for size in sizes or [2]]  # forms need one
    return formula, formula.truth(copies[atom.inner[-1]]), random


def _copy(formula: Formula, node: Node, args: list[Node]) -> Node:
    if node.op is Op.SUM:
        return formula.sum(zip(args, node.data[0], strict=True), node.data[1])
    if node.op is Op.WITHIN:
        return formula.within(args[0], *node.data)
    if node.op is Op.IF:
        return formula.if_(*args)
    if node.op is Op.TABLE:
        outputs = dict(zip(formula.combinations(node.args), node.data, strict=True))
        # A combination that the original lacks cannot occur.
        return formula.table(args, [outputs.get(v, node.low) for v in formula.combinations(args)])
    return formula.constant(node.data)
