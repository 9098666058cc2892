"""Candidate variable orders. The order decides a diagram's size, and no one rule always wins."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from ..budget import Meter
from ..formula import Node, Op, Value, conjuncts, descendants, gcd
from ..graphs import Graph, narrow_frontier, small_branches_first
from ..plan import Array

Order = tuple[Node, ...]

_WIDE = 32


class Structure:
    """How a formula's nodes depend on its variables, with observed nodes expanded into digits."""

    def __init__(self, nodes: Sequence[Node], expansions: Mapping[Node, Node], random: int) -> None:
        self.expansions = expansions
        self.random = random
        self.depth: dict[Node, int] = {}
        self.parents: dict[Node, int] = {}
        self.support: dict[Node, Order] = {}  # the variables of each node that has few
        self._layers: dict[Hashable, list[Array]] = {}
        self._ruled = any(node.op is Op.RULE for node in nodes)
        for node in nodes:
            below = max((self.depth[arg] for arg in node.args), default=0)
            self.depth[node] = 0 if node.leaf else below + 1
            for arg in node.args:
                self.parents[arg] = self.parents.get(arg, 0) + 1
            if not node.args:
                self.support[node] = tuple(
                    self.walk([node] if node.op is not Op.OBSERVED or node in expansions else [])
                )
            elif all(arg in self.support for arg in node.args):
                support = {variable: None for arg in node.args for variable in self.support[arg]}
                if len(support) <= _WIDE:
                    self.support[node] = tuple(support)

    def conjuncts(self, root: Node, shared: bool) -> list[Node]:
        """The parts of nested conjunctions, opening those used elsewhere only if `shared`."""
        return conjuncts(root, lambda node: shared or node is root or self.parents[node] == 1)

    def layers(self, rule: Any, args: Sequence[Node], meter: Meter) -> list[Array]:
        """A rule's layered automaton, which every attempt at a diagram shares."""
        domains = tuple(tuple(arg.values) for arg in args)
        if (rule, domains) not in self._layers:
            self._layers[rule, domains] = rule.layers(domains, meter)
        return self._layers[rule, domains]

    def walk(self, roots: Sequence[Node]) -> Iterator[Node]:
        """Variables as a depth-first walk meets them.

        Deep arguments go first, which puts a loop's inputs in the order of its iterations. A sum's
        terms go from the largest place value down, which interleaves the digits of numbers.
        """
        seen, pending = set[Node](), list(reversed(roots))
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            if node.op is Op.SUM:
                pending += reversed(self._terms(node, seen))
                continue
            seen.add(node)
            if node.op is Op.VARIABLE:
                yield node
            elif node.op is Op.OBSERVED:
                pending.append(self.expansions[node])
            elif node.op is Op.RULE:
                pending += reversed(node.data.reading_order(node.args))
            else:
                pending += sorted(node.args, key=lambda arg: -self.depth.get(arg, 0))[::-1]

    def _terms(self, total: Node, seen: set[Node]) -> list[Node]:
        weights: dict[Node, Value] = {}
        pending: list[tuple[Node, Value]] = [(total, 1)]
        while pending:
            node, factor = pending.pop()
            if node.op is Op.OBSERVED:
                if node in self.expansions:
                    pending.append((self.expansions[node], factor))
            elif node.op is not Op.SUM:
                weights[node] = gcd([factor * node.step])
            elif node not in seen:
                seen.add(node)
                pending += ((a, factor * f) for a, f in zip(node.args, node.data[0], strict=True))
        return sorted(weights, key=lambda node: (-weights[node], node.index))

    def candidates(self, conjuncts: Sequence[Node]) -> Iterator[Order]:
        """Orders from top to bottom, the likeliest to do well first."""
        nodes = descendants(conjuncts) if self._ruled else []
        if rules := [node for node in nodes if node.op is Op.RULE and not node.data.symmetric]:
            rules.sort(key=lambda rule: -len(rule.args))
            yield tuple(self.walk([*rules, *conjuncts]))
        walked = tuple(self.walk(conjuncts))
        # With the latest input on top, each step of a loop adds nodes above those that exist.
        yield walked[::-1]
        yield walked
        if sum(conjunct in self.support for conjunct in conjuncts) > 2:
            neighbours = self._neighbours(conjuncts, walked)
            yield narrow_frontier(neighbours)
            yield small_branches_first(neighbours)
        yield self._as_given(walked)

    def _neighbours(self, conjuncts: Sequence[Node], variables: Order) -> Graph[Node]:
        """Which variables share a conjunct. A wide one says little about who belongs together."""
        neighbours: Graph[Node] = {variable: {} for variable in variables}
        for conjunct in conjuncts:
            support = self.support.get(conjunct, ())
            for variable in support:
                neighbours[variable].update(
                    (other, None) for other in support if other is not variable
                )
        return neighbours

    def _as_given(self, walked: Order) -> Order:
        """The user's own numbering, with evidence beside the variable that it was met with."""
        keys, last = {}, -1
        for variable in walked:
            last = variable.data if variable.data < self.random else last
            keys[variable] = last
        return tuple(sorted(walked, key=keys.__getitem__))
