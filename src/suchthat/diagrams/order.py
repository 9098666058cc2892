"""Candidate variable orders. The order decides a diagram's size, and no one rule always wins."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from ..formula import Node, Op, Value, conjuncts, gcd

Order = tuple[Node, ...]
Graph = dict[Node, dict[Node, None]]  # dictionaries as ordered sets, so that results repeat

_WIDE = 32


class Structure:
    """How a formula's nodes depend on its variables, with observed nodes expanded into digits."""

    def __init__(self, nodes: Sequence[Node], expansions: Mapping[Node, Node], random: int) -> None:
        self.expansions = expansions
        self.random = random
        self.depth: dict[Node, int] = {}
        self.parents: dict[Node, int] = {}
        self.support: dict[Node, Order] = {}  # the variables of each node that has few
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
        walked = tuple(self.walk(conjuncts))
        # With the latest input on top, each step of a loop adds nodes above those that exist.
        yield walked[::-1]
        yield walked
        if sum(conjunct in self.support for conjunct in conjuncts) > 2:
            neighbours = self._neighbours(conjuncts, walked)
            yield _narrow_frontier(neighbours)
            yield _small_branches_first(neighbours)
        yield self._as_given(walked)

    def _neighbours(self, conjuncts: Sequence[Node], variables: Order) -> Graph:
        """Which variables share a conjunct. A wide one says little about who belongs together."""
        neighbours: Graph = {variable: {} for variable in variables}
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


def _spanning_tree(neighbours: Graph, root: Node) -> dict[Node, Node]:
    """Each variable's parent, in the order in which a breadth-first search reaches them."""
    parents, reached = {root: root}, [root]
    for variable in reached:
        fresh = [other for other in neighbours[variable] if other not in parents]
        parents.update(dict.fromkeys(fresh, variable))
        reached += fresh
    return parents


def _small_branches_first(neighbours: Graph) -> Order:
    """Walk a spanning tree depth first. On a tree, at most log n variables then wait at once."""
    placed: dict[Node, None] = {}
    for root in sorted(neighbours, key=lambda variable: -len(neighbours[variable])):
        if root in placed:
            continue
        parents = _spanning_tree(neighbours, root)
        sizes, children = (
            dict.fromkeys(parents, 1),
            {variable: list[Node]() for variable in parents},
        )
        for variable in [*parents][:0:-1]:
            sizes[parents[variable]] += sizes[variable]
            children[parents[variable]].append(variable)
        pending = [root]
        while pending:
            variable = pending.pop()
            placed[variable] = None
            pending += sorted(children[variable], key=lambda child: -sizes[child])
    return tuple(placed)


def _narrow_frontier(neighbours: Graph) -> Order:
    """Greedily keep down the number of placed variables that still have unplaced neighbours."""
    placed: dict[Node, None] = {}
    waiting = {variable: len(others) for variable, others in neighbours.items()}
    closes = dict.fromkeys(neighbours, 0)  # placed variables that wait for this one alone
    queue: list[tuple[int, int, int, Node]] = []
    clock = count()

    def offer(variable: Node) -> None:
        growth = (waiting[variable] > 0) - closes[variable]
        links = waiting[variable] - len(neighbours[variable])
        heapq.heappush(queue, (growth, links, next(clock), variable))

    for start in neighbours:
        if start not in placed:
            offer(next(reversed(_spanning_tree(neighbours, start))))  # one at the rim
        while queue:
            variable = heapq.heappop(queue)[-1]
            if variable in placed:
                continue
            placed[variable] = None
            for other in neighbours[variable]:
                waiting[other] -= 1
            for other in (*neighbours[variable], variable):
                if other not in placed:
                    offer(other)
                elif waiting[other] == 1:
                    last = next(v for v in neighbours[other] if v not in placed)
                    closes[last] += 1
                    offer(last)
    return tuple(placed)
