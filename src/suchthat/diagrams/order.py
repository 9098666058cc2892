"""Candidate variable orders. The order decides a diagram's size, and no one rule always wins."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..budget import Meter
from ..common.graphs import Graph, narrow_frontier, small_branches_first
from ..formula import Node, Op, Value, conjuncts, descendants, gcd
from ..plan import Array

Order = tuple[Node, ...]

_WIDE = 32
_MOST_BITS = 512  # of a guess, so that it stays finite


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
            below, support, known = 0, list[Node](), True
            for arg in node.args:
                self.parents[arg] = self.parents.get(arg, 0) + 1
                below, known = max(below, self.depth[arg]), known and arg in self.support
                support += self.support[arg] if known else ()
            self.depth[node] = 0 if node.leaf else below + 1
            if node.op is Op.VARIABLE:
                self.support[node] = (node,)
            elif node in expansions:
                self.support[node] = tuple(self.walk([node]))
            elif known and len(distinct := dict.fromkeys(support)) <= _WIDE:
                self.support[node] = tuple(distinct)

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
            elif len(node.args) < 2:
                pending += node.args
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

    def candidates(self, conjuncts: Sequence[Node], walked: Order) -> Iterable[tuple[Order, float]]:
        """Orders, the likeliest to do well first, each with a guess at its diagram's size, or 0."""
        nodes = descendants(conjuncts) if self._ruled else []
        orders = self._orders(conjuncts, walked)
        if rules := [node for node in nodes if node.op is Op.RULE and not node.data.symmetric]:
            rules.sort(key=lambda rule: -len(rule.args))
            orders = chain([tuple(self.walk([*rules, *conjuncts]))], orders)
        if rules or len(conjuncts) <= 2 or not all(part in self.support for part in conjuncts):
            return ((order, 0) for order in orders)
        sizes = {order: self._guess(conjuncts, order) for order in dict.fromkeys(orders)}
        return [(order, sizes[order][0]) for order in sorted(sizes, key=sizes.__getitem__)]

    def _guess(self, conjuncts: Sequence[Node], order: Order) -> tuple[float, float]:
        """A guess and a bound for a diagram's size.

        A level need tell apart only the values that a later conjunct reads. Often one bit for each
        open conjunct is enough.
        """
        place = {variable: position for position, variable in enumerate(order)}
        last, changes = dict(place), np.zeros((2, len(order)))
        for conjunct in conjuncts:
            places = [place[variable] for variable in self.support[conjunct]] or [0]
            stop = max(places)
            changes[0, min(places)] += 1
            changes[0, stop] -= 1
            last.update({v: stop for v in self.support[conjunct] if last[v] < stop})
        widths = np.log2([len(variable.values) for variable in order])
        changes[1] = widths - np.bincount([*last.values()], widths, len(order))
        states = np.exp2(changes.cumsum(1).round(6).clip(max=_MOST_BITS))
        return states.min(0).sum().round(), states[1].sum()

    def _orders(self, conjuncts: Sequence[Node], walked: Order) -> Iterator[Order]:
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
