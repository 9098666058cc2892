"""Which bits to decide first, so that clauses fall apart soon: the last to be eliminated."""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np

from ..budget import Meter
from ..plan import Array

Clauses = Sequence[Sequence[int]]
Graph = dict[int, set[int]]

_NARROW = 3  # a bit with so few neighbours can go first in any order
_WIDEST = 48  # a clause or a neighbourhood beyond this says nothing about where to cut
_TALLEST = 64  # a longer chain is cut in the middle, or searching it would take quadratic time
_LARGEST_CORE = 2048  # in which implications are followed
_FARTHEST = 512  # literals that are followed from one
_TRIES = 12
_ROUNDS = 8  # of dropping what the clauses of one literal settle


def plans(bits: int, clauses: Clauses, meter: Meter) -> Iterator[tuple[Array, Array]]:
    """A quick plan, and then a thorough one if there is a core small enough for that.

    One greedy tree can cost a hundred times another, so a thorough plan takes the best of several.
    """
    clauses = _unsettled(clauses)
    core = _neighbours(clauses)
    linked, rim = len(core), _eliminate(core, {}, 1, _NARROW, meter)

    def tree(tied: Graph, power: float) -> Graph:
        copy = {bit: {*others} for bit, others in core.items()}
        return rim | _eliminate(copy, tied, power, _WIDEST, meter)

    yield _plan(bits, linked, tree({}, 1))
    if 0 < len(core) <= _LARGEST_CORE:
        tied = _tied(core, clauses)
        trees = (tree(tied, power) for power in np.linspace(1, 1.55, _TRIES))
        yield _plan(bits, linked, min(trees, key=lambda bags: (-len(bags), _work(bags, tied))))


def _plan(bits: int, linked: int, bags: Graph) -> tuple[Array, Array]:
    """Each bit's priority, and its place in a depth-first walk of an elimination tree.

    The narrower the tree, the more it counts beside how often a bit occurs.
    """
    parents = _parents(bags)
    depths, children = np.zeros(bits), [list[int]() for _ in range(bits)]
    for bit, parent in reversed(parents.items()):
        depths[bit] = depths[parent] + 1
        children[parent].append(bit)
    pending, places = [bit for bit in reversed(range(bits)) if bit not in parents], np.arange(bits)
    for place in range(bits):
        bit = pending.pop()
        places[bit] = place
        pending += children[bit]
    width = max(map(len, bags.values()), default=0) + linked - len(bags)
    pull = 0.3 * np.clip(linked / (4 * width + 1), 1, 256) ** 2
    return pull * (depths.max() - depths), places


def _unsettled(clauses: Clauses) -> Clauses:
    for _ in range(_ROUNDS):
        true = {clause[0] for clause in clauses if len(clause) == 1}
        if not true:
            break
        clauses = [
            [literal for literal in clause if literal ^ 1 not in true]
            for clause in clauses
            if true.isdisjoint(clause)
        ]
    return clauses


def _neighbours(clauses: Clauses) -> Graph:
    near = Graph()
    for clause in clauses:
        if len(clause) <= _WIDEST:
            members = [literal >> 1 for literal in clause]
            for bit in members:
                near.setdefault(bit, set()).update(members)
    return {bit: others - {bit} for bit, others in near.items()}


def _eliminate(near: Graph, tied: Graph, power: float, widest: int, meter: Meter) -> Graph:
    """Remove the bit whose neighbours lack the fewest links, for their number, and link them.

    Returns each removed bit in turn, with its bag: the neighbours that it had then.
    """
    heights, bags = dict.fromkeys(near, 0), Graph()
    close = {bit: near[bit] | tied[bit] for bit in near} if tied else near

    def cost(bit: int) -> tuple[float, int, int, int]:
        others, degree = near[bit], len(near[bit])
        if degree > widest:
            return math.inf, degree, 0, bit
        if degree <= 2:
            return 0, 2 if heights[bit] > _TALLEST else degree, heights[bit], bit
        lacking = sum([len(others - close[x]) - 1 for x in others])
        return lacking / degree**power, degree, heights[bit], bit

    latest = {bit: cost(bit) for bit in near}
    queue = sorted(latest.values())
    while queue and queue[0][0] < math.inf:
        *_, bit = item = heapq.heappop(queue)
        if item is latest[bit]:
            if not len(bags) % 32:
                meter.check()
            bag = bags[bit] = near.pop(bit)
            for other in bag:
                for graph in (near, close) if tied else (near,):
                    graph[other] |= bag
                    graph[other] -= {bit, other}
                heights[other] = max(heights[other], heights[bit] + 1)
            for other in bag:
                latest[other] = cost(other)
                heapq.heappush(queue, latest[other])
    return bags


def _tied(bits: Collection[int], clauses: Clauses) -> Graph:
    """The pairs of some bits in which a value of one implies a value of the other."""
    implied: dict[int, list[int]] = {}
    for a, b in (clause for clause in clauses if len(clause) == 2):
        implied.setdefault(a ^ 1, []).append(b)
        implied.setdefault(b ^ 1, []).append(a)
    tied = Graph()
    for bit in bits:
        reached = {2 * bit, 2 * bit + 1}
        queue = [*reached]
        for literal in islice(queue, _FARTHEST):
            fresh = [other for other in implied.get(literal, ()) if other not in reached]
            reached.update(fresh)
            queue += fresh
        tied[bit] = {literal >> 1 for literal in reached if literal >> 1 in bits} - {bit}
    return tied


def _parents(bags: Graph) -> dict[int, int]:
    turns = {bit: turn for turn, bit in enumerate(bags)}
    return {bit: min(bag, key=lambda x: turns.get(x, math.inf)) for bit, bag in bags.items() if bag}


def _work(bags: Graph, tied: Graph) -> float:
    """A search goes through a bit's subtree for each setting of its bag. Tied bits have fewer."""
    sizes, work = Counter(bags.keys()), 0.0
    for bit, parent in _parents(bags).items():
        sizes[parent] += sizes[bit]
        ties = (len(bags[bit].intersection(tied.get(other, ()))) for other in bags[bit])
        work += sizes[bit] * math.prod((count + 2) ** (1 / (count + 1)) for count in ties)
    return work
