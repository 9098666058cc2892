"""Which bits to decide first, so that clauses fall apart soon: the last to be eliminated."""

import heapq
from collections.abc import Sequence

import numpy as np

from ..budget import Meter
from ..plan import Array

Clauses = Sequence[Sequence[int]]

_WIDEST = 48  # a clause or a neighbourhood beyond this says nothing about where to cut
_TALLEST = 64  # a longer chain is cut in the middle, or searching it would take quadratic time
_ROUNDS = 8  # of dropping what the clauses of one literal settle


def plan_decisions(bits: int, clauses: Clauses, meter: Meter) -> tuple[Array, Array]:
    """Each bit's priority, and its place in a depth-first walk of the elimination tree.

    The narrower the tree, the more it counts beside how often a bit occurs.
    """
    near = _neighbours(bits, _unsettled(clauses))
    linked = sum(map(bool, near))
    order = _eliminate(near, meter)
    depths, children = np.zeros(bits), [list[int]() for _ in range(bits)]
    pending = [bit for bit in reversed(range(bits)) if bit not in order]
    for bit in reversed(order):
        if near[bit]:
            parent = min(near[bit], key=lambda other: order.get(other, bits))
            depths[bit] = depths[parent] + 1
            children[parent].append(bit)
        else:
            pending.append(bit)
    places = np.empty(bits, np.int64)
    for place in range(bits):
        bit = pending.pop()
        places[bit] = place
        pending += children[bit]
    pull = 0.3 * np.clip(linked / (4 * max(map(len, near)) + 1), 1, 256) ** 2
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


def _neighbours(bits: int, clauses: Clauses) -> list[set[int]]:
    near: list[set[int]] = [set() for _ in range(bits)]
    for clause in clauses:
        if len(clause) <= _WIDEST:
            members = [literal >> 1 for literal in clause]
            for bit in members:
                near[bit].update(members)
    return [others - {bit} for bit, others in enumerate(near)]


def _eliminate(near: list[set[int]], meter: Meter) -> dict[int, int]:
    """Remove the bit that adds the fewest links for each neighbour, and link those, while it pays.

    Returns each removed bit's turn. It keeps the neighbours that it had then.
    """
    heights, order = [0] * len(near), dict[int, int]()

    def cost(bit: int) -> tuple[float, int, int, int]:
        others, degree = near[bit], len(near[bit])
        if degree > _WIDEST:
            return np.inf, degree, 0, bit
        fill = degree - 1 - sum(len(near[x] & others) for x in others) / degree if degree > 2 else 0
        return fill, max(degree, 2 * (heights[bit] > _TALLEST)), heights[bit], bit

    latest = [*map(cost, range(len(near)))]
    queue = sorted(latest)
    while queue and queue[0][0] < np.inf:
        *_, bit = item = heapq.heappop(queue)
        if item is latest[bit]:
            meter.check()
            order[bit] = len(order)
            for other in near[bit]:
                near[other] |= near[bit]
                near[other] -= {bit, other}
                heights[other] = max(heights[other], heights[bit] + 1)
            for other in near[bit]:
                latest[other] = cost(other)
                heapq.heappush(queue, latest[other])
    return order
