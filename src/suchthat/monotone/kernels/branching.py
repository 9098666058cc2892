"""Branch and bound, for the maximum over several features and for a region where the output falls.

Boxes are halved, the most promising first, until few units are unsettled in one. That box is then
cut along those units' own hyperplanes, depth first, down to cells where the network is linear and
a linear program is exact. Halving alone would never finish along a ridge.
"""

import heapq
import time

import numpy as np
from numba import njit, objmode

from ...native.routines import kernel
from ...plan import Array
from .cell import FROM_INPUTS, FROM_UNITS, SCALE, SLACK, Cell, enter, new_cell, relax
from .layers import ROUNDING, Packed, evaluate, new_rows, routine
from .simplex import Polytope, highest, new_polytope
from .slopes import SCRATCH_ROWS, least_slope

DONE, OUT_OF_TIME, OUT_OF_NODES, IMPRECISE = range(4)
_CLOSE = 1e-9  # how far a linear program's bound may pass its vertex, as a share of their terms
_LEAST_BLAME = 1e-100  # so that units still count where the output does not depend on them
_WORK_BETWEEN_CLOCKS = 1_000_000  # multiplications of a vector: some milliseconds


@kernel
def search(
    net: Packed,
    x: Array,
    low: Array,
    values: Array,
    found: Array,
    free: Array,
    features: int,
    seconds: float,
    nodes: int,
) -> int:
    """Search each row's box, in which the `free` inputs run from `low` up to their values in `x`.

    With `features` zero, `values[row]` receives the maximum and `found[row, 0]` where it is.
    Otherwise `found[row]` fills with points at which the output falls along one of the first
    `features` free inputs, and `values[row]` receives their number. The result says why a row
    was given up, leaving it and the rows after it without a value.
    """
    d, columns, output = len(free), len(net.biases), net.layers[-1, 1]
    cell, polytope = new_cell(net, free), new_polytope(d, columns)
    boxes, path = np.empty((64, 2, d)), np.empty(columns, np.int64)
    scratch, work = new_rows(SCRATCH_ROWS, net.biases), 0
    # Halving gains less for slopes, and in more dimensions. It gains nothing where many hyperplanes
    # meet, so the threshold also grows as a box shrinks.
    few = 2 * d * d if features else 3 * (d - 1)
    for row in range(len(x)):
        for i in range(d):
            boxes[0, 0, i], boxes[0, 1, i] = low[row, i], x[row, free[i]]
        _copy(boxes[0], cell.box)
        enter(net, cell, x[row])
        slack = cell.radii[SLACK, output]
        if not np.isfinite(slack):
            return IMPRECISE
        best = -np.inf if features else _keep_best(net, cell, 2, -np.inf, found[row, 0])
        heap, used, visited, falls = [(-np.inf, 0, 0)], 1, 0, 0
        deadline, doubt = np.inf, -np.inf

        while heap and -heap[0][0] > best + slack and falls < found.shape[1]:
            _, halvings, index = heapq.heappop(heap)
            _copy(boxes[index], cell.box)
            cell.signs[:] = 0
            cuts = 0
            while falls < found.shape[1]:
                count = relax(net, cell, polytope, cuts)
                if features:
                    bound = _total_fall(net, cell, features, count, scratch)
                    promising = bound > 0
                    if promising and count == 0:
                        _interior(cell, polytope, cuts, found[row, falls])
                        falls += 1
                else:
                    bound = _highest_output(net, cell, polytope, cuts, count, scratch[0])
                    if bound > best + slack:
                        best = _try_vertex(net, cell, polytope, best, found[row, 0])
                    promising = bound > best + slack
                    if promising and count == 0:
                        doubt = max(doubt, bound - _CLOSE * cell.radii[FROM_INPUTS, output])

                if not np.isfinite(bound):
                    return IMPRECISE
                visited += 1
                if visited > nodes:
                    return OUT_OF_NODES
                work += (d + count) * (len(net.weights) + count * cuts)
                if work > _WORK_BETWEEN_CLOCKS:
                    work, now = 0, _clock()
                    deadline = min(deadline, now + seconds)
                    if now > deadline:
                        return OUT_OF_TIME

                if not (promising and count):
                    cuts = _backtrack(cell, polytope, path, cuts)
                    if cuts == 0:
                        break
                elif cuts or count <= few + 2.0 ** (halvings / d - 1):
                    _cut(cell, polytope, path, cuts, count)
                    cuts += 1
                else:
                    if used == len(boxes):
                        boxes = np.concatenate((boxes, boxes))
                    _halve(cell, count, boxes[index], boxes[used])
                    heapq.heappush(heap, (-bound, halvings + 1, index))
                    heapq.heappush(heap, (-bound, halvings + 1, used))
                    used += 1
                    break

        # A linear cell's bound is attained, unless its program was too ill-conditioned to solve.
        if doubt > best + _CLOSE * (slack / ROUNDING + abs(best)):
            return IMPRECISE
        values[row] = falls if features else best
    return DONE


@njit
def _clock() -> float:
    """The time. Python also gets its chance to raise `KeyboardInterrupt` here."""
    with objmode(now="float64"):
        now = time.monotonic()
    return now


@routine
def _copy(box: Array, target: Array) -> None:
    for i in range(box.shape[1]):
        target[0, i], target[1, i] = box[0, i], box[1, i]


@routine
def _place(cell: Cell, i: int, position: float) -> float:
    """A free input's value at a position in [-1, 1]. The ends are exact."""
    low, high = cell.box[0, i], cell.box[1, i]
    return high if position >= 1 else min(low + max(position + 1, 0) * (high / 2 - low / 2), high)


@routine
def _highest_output(
    net: Packed, cell: Cell, polytope: Polytope, cuts: int, count: int, form: Array
) -> float:
    output, d = net.layers[-1, 1], len(cell.free)
    for row in range(1 + d):
        form[row] = cell.forms[row, output]
    for n in range(count):
        cell.blame[n] = _LEAST_BLAME + abs(cell.forms[1 + d + n, output])
    return highest(polytope, cuts, form, 1.0) + cell.radii[FROM_UNITS, output]


@routine
def _try_vertex(net: Packed, cell: Cell, polytope: Polytope, best: float, place: Array) -> float:
    """Evaluate the point at which the bound is highest, and the centre of the box."""
    for i in range(len(cell.free)):
        cell.points[0, cell.free[i]] = _place(cell, i, 0.0)
        cell.points[1, cell.free[i]] = _place(cell, i, polytope.vertex[i])
    evaluate(net, cell.points, 2, cell.live)
    return _keep_best(net, cell, 2, best, place)


@routine
def _keep_best(net: Packed, cell: Cell, count: int, best: float, place: Array) -> float:
    """The best value so far, given some evaluated points. Of equals, the later stays."""
    for row in range(count):
        if cell.points[row, net.layers[-1, 1]] >= best:
            best = cell.points[row, net.layers[-1, 1]]
            for i in range(len(cell.free)):
                place[i] = cell.points[row, cell.free[i]]
    return best


@routine
def _total_fall(net: Packed, cell: Cell, features: int, count: int, scratch: Array) -> float:
    for n in range(count):
        cell.blame[n] = _LEAST_BLAME
    total = 0.0
    for i in range(features):
        total -= np.minimum(least_slope(net, cell, cell.free[i], count, scratch), 0.0)
    if total > 0:
        _pass_blame_back(cell, count)
    return total


@routine
def _pass_blame_back(cell: Cell, count: int) -> None:
    """Blame units for the later ones that they keep unsettled, even if the slope ignores them."""
    first = 1 + len(cell.free)
    for later in range(count - 1, 0, -1):
        j = cell.unsettled[later]
        radius = abs(cell.radii[SCALE, j]) * (
            cell.radii[FROM_INPUTS, j] + cell.radii[FROM_UNITS, j]
        )
        if radius > 0 and cell.radii[FROM_UNITS, j] > 0:
            for n in range(later):
                cell.blame[n] += cell.blame[later] / radius * abs(cell.forms[first + n, j])


@routine
def _interior(cell: Cell, polytope: Polytope, cuts: int, place: Array) -> None:
    """A point that is on no cut: the mean of the vertices that are furthest from each."""
    for i in range(len(place)):
        place[i] = 0.0
    for cut in range(cuts):
        highest(polytope, cuts, polytope.cuts[cut], 1.0)
        for i in range(len(place)):
            place[i] += polytope.vertex[i] / cuts
    for i in range(len(place)):
        place[i] = _place(cell, i, place[i])


@routine
def _halve(cell: Cell, count: int, first: Array, second: Array) -> None:
    """Split the box along the input that does most to unsettle the units that matter."""
    chosen, most = 0, 0.0
    for i in range(len(cell.free)):
        score = 0.0
        for n in range(count):
            j = cell.unsettled[n]
            radius = cell.radii[FROM_INPUTS, j] + cell.radii[FROM_UNITS, j]
            score += cell.blame[n] * abs(cell.sums[n, 1 + i]) / radius
        if score > most:
            chosen, most = i, score
    _copy(cell.box, first)
    _copy(cell.box, second)
    first[1, chosen] = second[0, chosen] = _place(cell, chosen, 0.0)


@routine
def _cut(cell: Cell, polytope: Polytope, path: Array, cuts: int, count: int) -> None:
    """Add the positive side of a unit whose sum is exactly linear, as the first one's always is."""
    chosen = 0
    for n in range(count):
        linear = cell.radii[FROM_UNITS, cell.unsettled[n]] == 0
        if linear and cell.blame[n] > cell.blame[chosen]:
            chosen = n
    path[cuts] = unit = cell.unsettled[chosen]
    cell.signs[unit] = cuts + 2
    for i in range(polytope.cuts.shape[1]):
        polytope.cuts[cuts, i] = cell.sums[chosen, i] / cell.radii[FROM_INPUTS, unit]


@routine
def _backtrack(cell: Cell, polytope: Polytope, path: Array, cuts: int) -> int:
    """Turn to the negative side of the last cut that has one left. The cuts that remain, or 0."""
    while cuts and cell.signs[path[cuts - 1]] < 0:
        cuts -= 1
    if cuts:
        for j in range(len(cell.signs)):
            if abs(cell.signs[j]) > cuts:
                cell.signs[j] = 0
        cell.signs[path[cuts - 1]] = -1 - cuts
        for i in range(polytope.cuts.shape[1]):
            polytope.cuts[cuts - 1, i] *= -1
    return cuts
