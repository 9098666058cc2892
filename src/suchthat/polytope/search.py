"""Kernels that halve the pieces of a region where a density's bound is loose.

A node is a box in the parameters of one piece. Both searches start from each whole piece under a
crude bound, assess a node when they first come to it, and halve it the next time.
"""

import heapq

import numpy as np

from ..native.bernstein import cell_of, evaluate, restrict
from ..native.routines import jit, kernel, next_uniform
from ..plan import Array

SIZE = 7  # coefficients in a cell
STEPS = 24  # on the path from a maximum to the middle of its piece
TOLERANCE = 1e-6  # of a maximum, as a share of the density
_AIM = 1e-9  # what it is refined to while that is cheap
_CHEAP = 4096  # halvings
_MOST_TRIALS = 1_000_000
_CRUDE = -1  # in the place of a node's axis


@jit
def _controls(points: Array, box: Array, out: Array) -> None:
    """The control points of a node."""
    corners, dims, size = points.shape
    for corner in range(corners):
        for j in range(dims):
            for k in range(size):
                out[corner, j, k] = points[corner, j, k]
            restrict(out[corner, j], box[0, 0], box[0, 1])
    for axis in range(1, dims):
        bit = 1 << (axis - 1)
        for corner in range(corners):
            if not corner & bit:
                for j in range(dims):
                    for k in range(size):
                        start, step = out[corner, j, k], out[corner + bit, j, k] - out[corner, j, k]
                        out[corner, j, k] = start + box[axis, 0] * step
                        out[corner + bit, j, k] = start + box[axis, 1] * step


@jit
def _locate(points: Array, parameters: Array, out: Array) -> None:
    out[:] = 0.0
    for corner in range(len(points)):
        weight = 1.0
        for axis in range(1, len(out)):
            weight *= parameters[axis] if corner >> (axis - 1) & 1 else 1 - parameters[axis]
        for j in range(len(out)):
            out[j] += weight * evaluate(points[corner, j], parameters[0])


@jit
def _density(factors: Array, weights: Array, cells: Array, point: Array) -> float:
    total = 0.0
    for m in range(len(weights)):
        value = weights[m]
        for j in range(len(point)):
            cell = cell_of(point[j], cells[j])
            value *= evaluate(factors[m, j, cell], point[j] * cells[j] - cell)
        total += value
    return total


@jit
def _range(
    polynomials: Array, cells: int, low: float, high: float, scratch: Array
) -> tuple[float, float]:
    """Bounds on a piecewise polynomial between two points."""
    least, most = np.inf, -np.inf
    for cell in range(cell_of(low, cells), cell_of(high, cells) + 1):
        for k in range(len(scratch)):
            scratch[k] = polynomials[cell, k]
        stop = min(max(high * cells - cell, 0.0), 1.0)
        restrict(scratch, min(max(low * cells - cell, 0.0), stop), stop)
        for value in scratch:
            least, most = min(least, value), max(most, value)
    return least, most


@jit
def _crude(factors: Array, weights: Array, cells: Array, boxes: Array, out: Array) -> None:
    """For each piece, a bound from the whole cells that it touches."""
    tops = np.zeros(factors.shape[1:3])
    out[: len(boxes)] = 0.0
    for m in range(len(weights)):
        for j in range(len(cells)):
            for cell in range(cells[j]):
                tops[j, cell] = 0.0
                for k in range(SIZE):
                    tops[j, cell] = max(tops[j, cell], factors[m, j, cell, k])
        for piece in range(len(boxes)):
            value = weights[m]
            for j in range(len(cells)):
                top = 0.0
                for cell in range(
                    cell_of(boxes[piece, j, 0], cells[j]), cell_of(boxes[piece, j, 1], cells[j]) + 1
                ):
                    top = max(top, tops[j, cell])
                value *= top
            out[piece] += value


@jit
def _assess(
    factors: Array, weights: Array, cells: Array, controls: Array, work: Array
) -> tuple[float, int]:
    """A bound on the density in a node, and the parameter along which it varies most.

    It leaves each coordinate's least and greatest value in the first two rows of `work`.
    """
    corners, dims, size = controls.shape
    low, high, tops, spreads, pulls = work[0], work[1], work[2], work[3], work[4]
    for j in range(dims):
        low[j], high[j], pulls[j] = np.inf, -np.inf, 0.0
        for corner in range(corners):
            for k in range(size):
                low[j], high[j] = (
                    min(low[j], controls[corner, j, k]),
                    max(high[j], controls[corner, j, k]),
                )
    bound = 0.0
    for m in range(len(weights)):
        value = weights[m]
        for j in range(dims):
            least, most = _range(factors[m, j], cells[j], low[j], high[j], work[5, :SIZE])
            tops[j], spreads[j] = most, most - max(least, 0.0)
            value *= max(most, 0.0)
        bound += value
        for j in range(dims):
            if value > 0 and high[j] > low[j]:
                pulls[j] += value * spreads[j] / tops[j] / (high[j] - low[j])
    best, widest = 0, 0.0
    for axis in range(dims):
        variation = 0.0
        for j in range(dims):
            extent = 0.0
            for corner in range(corners):
                for k in range(size):
                    other = (
                        controls[corner ^ (1 << (axis - 1)), j, k]
                        if axis
                        else controls[corner, j, 0]
                    )
                    extent = max(extent, abs(controls[corner, j, k] - other))
            variation += pulls[j] * extent
        if variation > widest:
            best, widest = axis, variation
    return bound, best


@jit
def _start(pieces: Array, axes: Array, boxes: Array, count: int) -> None:
    for node in range(count):
        pieces[node], axes[node] = node, _CRUDE
        for axis in range(boxes.shape[1]):
            boxes[node, axis, 0], boxes[node, axis, 1] = 0.0, 1.0


@jit
def _halve(pieces: Array, axes: Array, boxes: Array, node: int, new: int) -> None:
    axis, pieces[new] = axes[node], pieces[node]
    for j in range(boxes.shape[1]):
        boxes[new, j, 0], boxes[new, j, 1] = boxes[node, j, 0], boxes[node, j, 1]
    boxes[node, axis, 1] = boxes[new, axis, 0] = (boxes[node, axis, 0] + boxes[node, axis, 1]) / 2


@kernel
def sample(
    points: Array,
    extents: Array,
    stretches: Array,
    stretch_axes: Array,
    cells: Array,
    out: Array,
    factors: Array,
    starts: Array,
    stops: Array,
    seeds: Array,
) -> bool:
    """Fill each row's range of `out`. Returns whether it could."""
    count, dims, room = len(points), len(cells), 2
    while room < count + 128 * dims * dims:
        room *= 2
    pieces, axes, boxes = (
        np.empty(room, np.int64),
        np.empty(room, np.int64),
        np.empty((room, dims, 2)),
    )
    bounds, sums = np.empty(room), np.empty(2 * room)  # a tree of the masses under the bounds
    controls, work = np.empty(points.shape[1:]), np.empty((6, max(dims, SIZE)))
    parameters, one, scratch = np.empty(dims), np.ones(1), np.empty(points.shape[3])
    largest = np.ones(count)
    for piece in range(count):
        for i in range(len(stretch_axes)):
            largest[piece] *= _range(stretches[piece, i : i + 1], 1, 0.0, 1.0, scratch)[1]
    for row in range(len(factors)):
        own, state, used = factors[row], seeds[row], count
        _start(pieces, axes, boxes, count)
        _crude(own, one, cells, extents, bounds)
        sums[:] = 0.0
        for node in range(count):
            sums[room + node] = bounds[node] = bounds[node] * largest[node]
        for place in range(room - 1, 0, -1):
            sums[place] = sums[2 * place] + sums[2 * place + 1]
        at, trials = starts[row], 0
        while at < stops[row]:
            trials += 1
            if trials > _MOST_TRIALS or not sums[1] > 0:
                return False
            state, u = next_uniform(state)
            place, u = 1, u * sums[1]
            while place < room:
                place *= 2
                if u >= sums[place] and sums[place + 1] > 0:
                    u, place = u - sums[place], place + 1
            node = place - room
            piece = pieces[node]
            for axis in range(dims):
                state, u = next_uniform(state)
                parameters[axis] = (1 - u) * boxes[node, axis, 0] + u * boxes[node, axis, 1]
            _locate(points[piece], parameters, out[at])
            value = _density(own, one, cells, out[at])
            for i in range(len(stretch_axes)):
                value *= evaluate(stretches[piece, i], parameters[stretch_axes[i]])
            state, u = next_uniform(state)
            if u * bounds[node] < value:
                at, trials = at + 1, 0
            elif used < room:
                halved = axes[node] != _CRUDE
                if halved:
                    _halve(pieces, axes, boxes, node, used)
                for part in (node, used):
                    box = boxes[part]
                    _controls(points[piece], box, controls)
                    bound, axes[part] = _assess(own, one, cells, controls, work)
                    for i in range(len(stretch_axes)):
                        ends = box[stretch_axes[i]]
                        bound *= max(
                            _range(stretches[piece, i : i + 1], 1, ends[0], ends[1], scratch)[1],
                            0.0,
                        )
                    bounds[part], place = bound, room + part
                    for axis in range(dims):
                        bound *= box[axis, 1] - box[axis, 0]
                    sums[place] = bound
                    while place > 1:
                        place //= 2
                        sums[place] = sums[2 * place] + sums[2 * place + 1]
                    if not halved:
                        break
                used += halved
    return True


@jit
def _tangent_bound(
    factors: Array, bends: Array, weights: Array, cells: Array, controls: Array, work: Array
) -> tuple[float, int]:
    """A bound that tightens with the square of a node's size, and the corner that looks highest.

    It is the tangent plane at the middle, plus what the factors' second derivatives can add.
    """
    corners, dims, size = controls.shape
    low, high, values, slopes, gradient = work[0], work[1], work[2], work[3], work[4]
    gradient[:], bound = 0.0, 0.0
    for m in range(len(weights)):
        loose = weights[m]
        for j in range(dims):
            middle, radius = (low[j] + high[j]) / 2, (high[j] - low[j]) / 2
            cell = cell_of(middle, cells[j])
            own, t, differences = factors[m, j, cell], middle * cells[j] - cell, work[5, : SIZE - 1]
            for k in range(SIZE - 1):
                differences[k] = (own[k + 1] - own[k]) * (SIZE - 1) * cells[j]
            values[j], slopes[j] = max(evaluate(own, t), 0.0), evaluate(differences, t)
            bend = max(_range(bends[m, j], cells[j], low[j], high[j], work[5, : SIZE - 2])[1], 0.0)
            loose *= values[j] + abs(slopes[j]) * radius + bend * radius * radius / 2
        for j in range(dims):
            slope = weights[m] * slopes[j]
            for i in range(dims):
                slope *= values[i] if i != j else 1.0
            gradient[j] += slope
            loose -= abs(slope) * (high[j] - low[j]) / 2
        bound += loose
    rise, corner_rise, best = -np.inf, -np.inf, 0
    for corner in range(corners):
        for k in range(size):
            own_rise = 0.0
            for j in range(dims):
                own_rise += gradient[j] * (controls[corner, j, k] - (low[j] + high[j]) / 2)
            rise = max(rise, own_rise)
            if (k == 0 or k == size - 1) and own_rise > corner_rise:
                corner_rise, best = own_rise, 2 * corner + (k > 0)
    return bound + rise, best


@kernel
def climb(
    points: Array,
    extents: Array,
    cells: Array,
    room: int,
    factors: Array,
    weights: Array,
    heights: Array,
    paths: Array,
) -> bool:
    """Find each row's maximum, best bound first. Returns whether it could."""
    count, dims = len(points), len(cells)
    pieces, axes, boxes = (
        np.empty(room, np.int64),
        np.empty(room, np.int64),
        np.empty((room, dims, 2)),
    )
    controls, work = np.empty(points.shape[1:]), np.empty((6, max(dims, SIZE)))
    parameters, point, place, crude = (
        np.empty(dims),
        np.empty(dims),
        np.full(dims, 0.5),
        np.empty(count),
    )
    bends = np.zeros(factors.shape[1:])
    for row in range(len(factors)):
        own, shares, used, best, winner = factors[row], weights[row], count, 0.0, 0
        for m, j, cell, k in np.ndindex((len(shares), dims, factors.shape[3], SIZE - 2)):
            second = own[m, j, cell, k] - 2 * own[m, j, cell, k + 1] + own[m, j, cell, k + 2]
            bends[m, j, cell, k] = second * (SIZE - 1) * (SIZE - 2) * cells[j] ** 2
        _start(pieces, axes, boxes, count)
        _crude(own, shares, cells, extents, crude)
        heap = [(-crude[0], 0)]
        for node in range(1, count):
            heapq.heappush(heap, (-crude[node], node))
        while heap and used < room:
            if -heap[0][0] <= best * (1 + (_AIM if used < count + _CHEAP else TOLERANCE)):
                break
            node = heapq.heappop(heap)[1]
            halved, piece = axes[node] != _CRUDE, pieces[node]
            if halved:
                _halve(pieces, axes, boxes, node, used)
            for part in (node, used):
                _controls(points[piece], boxes[part], controls)
                bound, axes[part] = _assess(own, shares, cells, controls, work)
                if bound > best:
                    tangent, corner = _tangent_bound(own, bends, shares, cells, controls, work)
                    bound = min(bound, tangent)
                    for axis in range(dims):
                        parameters[axis] = boxes[part, axis, corner >> axis & 1]
                    _locate(points[piece], parameters, point)
                    value = _density(own, shares, cells, point)
                    if value > best:
                        best, winner, place, parameters = value, piece, parameters, place
                    if bound > best:
                        heapq.heappush(heap, (-bound, part))
                if not halved:
                    break
            used += halved
        if heap and -heap[0][0] > best * (1 + TOLERANCE):
            return False
        heights[row] = best
        for step in range(STEPS):
            for axis in range(dims):
                parameters[axis] = place[axis] + (0.5 - place[axis]) * 4.0 ** (step + 1 - STEPS)
            _locate(points[winner], parameters, paths[row, step])
    return True
