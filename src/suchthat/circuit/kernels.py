"""The compiled queries. Each takes a circuit, `slots`, then arrays that have one row an example.

`slots[column]` is the leaf whose logit is in that column. A leaf without a column has logit zero.
`evidence` holds the values of the circuit's last variables. The kernels that take a `room` also
run on CUDA.
"""

import heapq
import math
from typing import Any

import numpy as np

from ..native.lanes import load, store
from ..native.routines import (
    Room,
    allocate,
    allocate_integers,
    has_nan,
    internal,
    kernel,
    next_uniform,
)
from ..plan import Array
from . import passes
from .form import Circuit
from .passes import Arrays, Workspace


def needs(kernel: Any, circuit: Circuit) -> tuple[int, int]:
    """The most lines and integers that a kernel allocates."""
    nodes, leaves = circuit.nodes, int(circuit.leaf_starts[-1])
    lines = (4 if kernel is covariance else 3) * nodes + circuit.edges + leaves
    return lines, leaves + 1 + nodes if kernel is sample else 0


@internal
def _evaluate(
    circuit: Arrays, slots: Array, logits: Array, evidence: Array, work: Workspace
) -> None:
    passes.weigh_leaves(circuit, slots, logits, evidence, work)
    passes.sum_upward(circuit, work)


@kernel
def sweep(
    circuit: Arrays,
    slots: Array,
    logits: Array,
    evidence: Array,
    log_prob: Array,
    out: Array,
    relative: bool,
    room: Room,
) -> float:
    """Write log P(C), and the marginals if `out` has columns, less the priors if `relative`.

    Returns the least finite log P(C), or NaN if a logit is NaN.
    """
    work = passes.workspace(circuit, room)
    flow, width = work.mantissa, work.mantissa.shape[1]
    variables = len(circuit[0]) - 1 - evidence.shape[1]
    least = 0.0
    for start in range(0, len(logits), width):
        rows = slice(start, start + width)
        if has_nan(logits[rows]):
            return np.nan
        _evaluate(circuit, slots, logits[rows], evidence[rows], work)
        for lane in range(len(logits[rows])):
            mantissa, exponent = np.float64(work.mantissa[-1, lane]), work.exponent[-1, lane]
            value = min(math.log(mantissa) + exponent * math.log(2), 0.0)
            log_prob[start + lane] = value
            if value > -np.inf:
                least = min(least, value)
        if out.shape[1]:
            passes.flow_downward(circuit, work, flow)
            if relative:
                passes.subtract_priors(circuit[0], variables, work.prior, flow)
            else:
                passes.normalise_flows(circuit[0], variables, flow)
            passes.scatter(flow, slots, out[rows])
    return least


@kernel
def covariance(
    circuit: Arrays,
    slots: Array,
    logits: Array,
    evidence: Array,
    vector: Array,
    out: Array,
    relative: bool,
    room: Room,
) -> None:
    """Write Cov(y | C) times a vector, less the same for the prior if `relative`."""
    leaf_starts = circuit[0]
    work = passes.workspace(circuit, room)
    flow, score, width = work.mantissa, work.exponent, work.mantissa.shape[1]
    result = allocate(len(flow), room)
    variables = len(leaf_starts) - 1 - evidence.shape[1]
    for start in range(0, len(logits), width):
        rows = slice(start, start + width)
        _evaluate(circuit, slots, logits[rows], evidence[rows], work)
        passes.flow_downward(circuit, work, flow)
        passes.gather(score, leaf_starts[-1] + 1, slots, vector[rows])
        passes.centre(leaf_starts, variables, flow, score)  # or long sums lose their digits
        passes.average_upward(circuit, work, score)
        passes.covary_downward(circuit, work, flow, score, result)
        passes.balance(leaf_starts, variables, flow, result)
        if relative:
            passes.centre(leaf_starts, variables, work.prior, score)
            possible = load(flow, len(flow) - 1)
            for leaf in range(leaf_starts[variables]):
                before = load(work.prior, leaf) * load(score, leaf)
                store(result, leaf, load(result, leaf) - possible * before)
        passes.scatter(result, slots, out[rows])


@internal
def _find_owners(leaf_starts: Array, owner: Array) -> None:
    """The variable of each leaf. The constant one belongs to a variable past the last."""
    for variable in range(len(leaf_starts) - 1):
        for leaf in range(leaf_starts[variable], leaf_starts[variable + 1]):
            owner[leaf] = variable
    owner[-1] = len(leaf_starts) - 1


@kernel
def sample(
    circuit: Arrays,
    slots: Array,
    logits: Array,
    evidence: Array,
    seeds: Array,
    out: Array,
    room: Room,
) -> None:
    """Write exact samples to `out[row, draw, variable]`. Every row must be possible."""
    leaf_starts, edge_starts, left, right = circuit
    work = passes.workspace(circuit, room)
    term, scale, width = work.term, work.scale, work.term.shape[1]
    owner = allocate_integers(leaf_starts[-1] + 1, np.uint32, room)
    _find_owners(leaf_starts, owner)
    first = len(owner)
    pending = allocate_integers(len(scale), np.uint32, room)
    for start in range(0, len(logits), width):
        rows = slice(start, start + width)
        _evaluate(circuit, slots, logits[rows], evidence[rows], work)
        for lane in range(len(logits[rows])):
            state = np.uint64(seeds[start + lane])
            for draw in range(out.shape[1]):
                pending[0], count = len(scale) - 1, 1
                while count:
                    count -= 1
                    node = pending[count]
                    if node < first:
                        if owner[node] < out.shape[2]:
                            out[start + lane, draw, owner[node]] = node - leaf_starts[owner[node]]
                        continue
                    chosen, stop = edge_starts[node - first], edge_starts[node - first + 1]
                    if stop - chosen > 1:
                        state, uniform = next_uniform(state)
                        remaining = uniform / scale[node, lane]
                        for edge in range(chosen, stop):
                            if term[edge, lane] > 0:  # rounding never picks an impossible edge
                                chosen = edge
                                remaining -= term[edge, lane]
                                if remaining < 0:
                                    break
                    pending[count], pending[count + 1] = left[chosen], right[chosen]
                    count += 2


@kernel
def top(
    circuit: Arrays, slots: Array, logits: Array, evidence: Array, out: Array, found: Array
) -> None:
    """Write the likeliest solutions to `out[row, rank, variable]`, and their number to `found`.

    A solution is the list of edges that a depth-first walk takes.
    Each one after the first follows an earlier solution for some steps, takes another edge, and
    then takes the best edges. A queue holds those departures by how much they lose.
    """
    leaf_starts, edge_starts, left, right = circuit
    owner = np.empty(leaf_starts[-1] + 1, np.uint32)
    _find_owners(leaf_starts, owner)
    first, wanted = len(owner), out.shape[1]
    best = allocate(first + len(edge_starts) - 1, logits)
    pending = np.empty(len(best), np.uint32)
    walks = np.empty((wanted, _longest_walk(circuit)), np.uint32)
    for start in range(0, len(logits), best.shape[1]):
        rows = slice(start, start + best.shape[1])
        passes.gather(best, leaf_starts[-1], slots, logits[rows])
        passes.shift_down(leaf_starts, out.shape[2], best)
        passes.observe(leaf_starts, evidence[rows], best)
        passes.maximise_upward(circuit, best)
        for lane in range(len(logits[rows])):
            queue: list[tuple[Any, int, int, Any]] = [(0.0, 0, -1, 0)]
            rank = 0
            while rank < wanted and len(queue):
                lost, parent, departure, detour = heapq.heappop(queue)
                pending[0], count, step = len(best) - 1, 1, 0
                while count:
                    count -= 1
                    node = pending[count]
                    if node < first:
                        if owner[node] < out.shape[2]:
                            out[start + lane, rank, owner[node]] = node - leaf_starts[owner[node]]
                        continue
                    chosen = detour if step == departure else -1
                    if step < departure:
                        chosen = np.int64(walks[parent, step])
                    elif step > departure:
                        for edge in range(edge_starts[node - first], edge_starts[node - first + 1]):
                            total = best[left[edge], lane] + best[right[edge], lane]
                            if chosen < 0 and total == best[node, lane]:
                                chosen = np.int64(edge)
                            elif total > -np.inf and rank + 1 < wanted:
                                gap = best[node, lane] - total
                                heapq.heappush(queue, (lost + gap, rank, step, np.int64(edge)))
                    walks[rank, step] = chosen
                    pending[count], pending[count + 1] = left[chosen], right[chosen]
                    count, step = count + 2, step + 1
                rank += 1
            found[start + lane] = rank


@internal
def _longest_walk(circuit: Arrays) -> int:
    """The most inner nodes that one solution passes through."""
    leaf_starts, edge_starts, left, right = circuit
    first = leaf_starts[-1] + 1
    steps = np.zeros(first + len(edge_starts) - 1, np.int64)
    for inner in range(len(edge_starts) - 1):
        for edge in range(edge_starts[inner], edge_starts[inner + 1]):
            below = steps[left[edge]] + steps[right[edge]]
            steps[first + inner] = max(steps[first + inner], below + 1)
    return int(steps[-1])
