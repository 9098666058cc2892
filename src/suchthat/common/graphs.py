"""A graph's connected parts, and orders in which few vertices wait for a neighbour at a time."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import count
from typing import TypeVar

__all__ = ["Graph", "connected", "leader", "narrow_frontier", "small_branches_first"]

Item = TypeVar("Item")
V = TypeVar("V", bound=Hashable)
Graph = dict[V, dict[V, None]]  # dictionaries as ordered sets, so that results repeat


def leader(leaders: dict[V, V], vertex: V) -> V:
    """The vertex that stands for this one's set. To join two, make one leader lead the other.

    SciPy has disjoint sets too, in a module that is slow to import.
    """
    while (above := leaders.setdefault(vertex, vertex)) != vertex:
        leaders[vertex] = leaders[above]
        vertex = leaders[above]
    return vertex


def connected(
    items: Sequence[Item], keys: Callable[[Item], Iterable[Hashable]]
) -> list[list[Item]]:
    """The items in groups that share no key, each in the items' order."""
    leaders: dict[int, int] = {}
    owners: dict[Hashable, int] = {}
    for i, item in enumerate(items):
        for key in keys(item):
            leaders[leader(leaders, i)] = leader(leaders, owners.setdefault(key, i))
    groups: dict[int, list[Item]] = {}
    for i, item in enumerate(items):
        groups.setdefault(leader(leaders, i), []).append(item)
    return list(groups.values())


def _spanning_tree(neighbours: Graph[V], root: V) -> dict[V, V]:
    """Each vertex's parent, in the order in which a breadth-first search reaches them."""
    parents, reached = {root: root}, [root]
    for vertex in reached:
        fresh = [other for other in neighbours[vertex] if other not in parents]
        parents.update(dict.fromkeys(fresh, vertex))
        reached += fresh
    return parents


def small_branches_first(neighbours: Graph[V]) -> tuple[V, ...]:
    """Walk a spanning tree depth first. On a tree, at most log n vertices then wait at once."""
    placed: dict[V, None] = {}
    for root in sorted(neighbours, key=lambda vertex: -len(neighbours[vertex])):
        if root in placed:
            continue
        parents = _spanning_tree(neighbours, root)
        sizes, children = (
            dict.fromkeys(parents, 1),
            {vertex: list[V]() for vertex in parents},
        )
        for vertex in [*parents][:0:-1]:
            sizes[parents[vertex]] += sizes[vertex]
            children[parents[vertex]].append(vertex)
        pending = [root]
        while pending:
            vertex = pending.pop()
            placed[vertex] = None
            pending += sorted(children[vertex], key=lambda child: -sizes[child])
    return tuple(placed)


def narrow_frontier(neighbours: Graph[V]) -> tuple[V, ...]:
    """Greedily keep down the number of placed vertices that still have unplaced neighbours."""
    placed: dict[V, None] = {}
    waiting = {vertex: len(others) for vertex, others in neighbours.items()}
    closes = dict.fromkeys(neighbours, 0)  # placed vertices that wait for this one alone
    queue: list[tuple[int, int, int, V]] = []
    clock = count()

    def offer(vertex: V) -> None:
        growth = (waiting[vertex] > 0) - closes[vertex]
        links = waiting[vertex] - len(neighbours[vertex])
        heapq.heappush(queue, (growth, links, next(clock), vertex))

    for start in neighbours:
        if start not in placed:
            offer(next(reversed(_spanning_tree(neighbours, start))))  # one at the rim
        while queue:
            vertex = heapq.heappop(queue)[-1]
            if vertex in placed:
                continue
            placed[vertex] = None
            for other in neighbours[vertex]:
                waiting[other] -= 1
            for other in (*neighbours[vertex], vertex):
                if other not in placed:
                    offer(other)
                elif waiting[other] == 1:
                    last = next(v for v in neighbours[other] if v not in placed)
                    closes[last] += 1
                    offer(last)
    return tuple(placed)
