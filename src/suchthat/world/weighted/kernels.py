"""The compiled queries. Each takes a circuit and its leaves, then arrays with a row an example."""

import numpy as np

from ...native.lanes import (
    fill,
    if_equal,
    lane_sum,
    load,
    load_column,
    multiply_add,
    store,
    store_column,
)
from ...native.routines import allocate, internal, kernel, next_uniform
from ...plan import Array
from . import passes
from .passes import Arrays, Workspace, layer_at

_BLOCKS = 8  # whose flows are summed in registers, before a count in memory is touched


@internal
def write_flows(circuit: Arrays, work: Workspace, out: Array) -> None:
    """Each leaf's probability given the evidence."""
    store(work.spare, 0, 1.0)
    passes.flow_downward(circuit, work, work.spare)
    for leaf in range(out.shape[1]):
        store_column(out, leaf, load(work.mantissa, leaf))


@kernel
def sweep(circuit: Arrays, leaves: Array, x: Array, log_prob: Array, flows: Array) -> None:
    """Write log P(x), and the leaves' probabilities given x if `flows` has columns."""
    work = passes.workspace(circuit, 1)
    width = work.term.shape[1]
    for start in range(0, len(x), width):
        rows = slice(start, start + width)
        passes.weigh_leaves(circuit[0], leaves, x[rows], work)
        passes.sum_upward(circuit, work)
        passes.write_logs(work, log_prob[rows])
        if flows.shape[1]:
            write_flows(circuit, work, flows[rows])


@kernel
def count(
    circuit: Arrays, leaves: Array, x: Array, amounts: Array, log_prob: Array
) -> tuple[Array, Array]:
    """The expectation step of EM, for rows that each count for some amount.

    Returns each edge's expected count over its weight, and `[leaves, 3]`: each Gaussian's count,
    and the sums of its values' distances from its centre and of their squares.
    """
    leaf_starts, layers, _, _, weights = circuit
    whole = passes.workspace(circuit, _BLOCKS)
    flow, exponent, scales, terms, spare = whole
    width, nodes, all_terms = flow.shape[1], len(flow), len(terms) // _BLOCKS
    counts, sums = np.zeros(len(weights), weights.dtype), np.zeros((leaves.shape[1], 3))
    for start in range(0, len(x), width):
        rows, block = slice(start, start + width), start // width % _BLOCKS
        work = Workspace(flow, exponent, scales[block * nodes :], terms[block * all_terms :], spare)
        passes.weigh_leaves(leaf_starts, leaves, x[rows], work)
        passes.sum_upward(circuit, work)
        passes.write_logs(work, log_prob[rows])
        for lane in range(width):
            spare[0, lane] = amounts[start + lane] if start + lane < len(x) else 0
        passes.flow_downward(circuit, work, spare)
        _count_gaussians(leaf_starts, leaves, x[rows], flow, sums)
        if block == _BLOCKS - 1 or start + width >= len(x):
            _count_edges(layers, whole, block + 1, counts)
    return counts, sums


@internal
def _count_gaussians(leaf_starts: Array, leaves: Array, x: Array, flow: Array, sums: Array) -> None:
    for variable in range(len(leaf_starts) - 1):
        if leaves[1, leaf_starts[variable]] > 0:
            value = load_column(x, variable)
            for leaf in range(leaf_starts[variable], leaf_starts[variable + 1]):
                amount = if_equal(value, value, load(flow, leaf), 0.0)
                distance = if_equal(value, value, value - leaves[0, leaf], 0.0)
                sums[leaf, 0] += lane_sum(amount)
                sums[leaf, 1] += lane_sum(amount * distance)
                sums[leaf, 2] += lane_sum(amount * distance * distance)


@internal
def _count_edges(layers: Array, work: Workspace, blocks: int, counts: Array) -> None:
    scale, term = work.scale, work.term
    all_nodes, all_terms = len(scale) // _BLOCKS, len(term) // _BLOCKS
    for layer in range(len(layers)):
        first, nodes, edge, terms, start = layer_at(layers, layer)
        for j in range(nodes if terms > 1 else 0):
            for k in range(0, terms, 2):
                other = min(k + 1, terms - 1)
                a = b = fill(term, 0.0)
                for block in range(blocks):
                    flow, at = load(scale, block * all_nodes + first + j), block * all_terms + start
                    a = multiply_add(flow, load(term, at + k), a)
                    b = multiply_add(flow, load(term, at + other), b)
                counts[np.uintp(edge + j * terms + k)] += lane_sum(a)
                if other > k:
                    counts[np.uintp(edge + j * terms + other)] += lane_sum(b)


@kernel
def sample(circuit: Arrays, leaves: Array, x: Array, seeds: Array, out: Array) -> None:
    """Write a leaf for each variable to `out[row, draw]`. Every row must be possible."""
    leaf_starts, layers, left, right, weights = circuit
    work = passes.workspace(circuit, 1)
    term, scale, width, one = work.term, work.scale, work.term.shape[1], leaf_starts[-1]
    owner = np.empty(len(scale), np.int64)  # a leaf's variable, or an inner node's layer
    for variable in range(len(leaf_starts) - 1):
        for leaf in range(leaf_starts[variable], leaf_starts[variable + 1]):
            owner[leaf] = variable
    for layer in range(len(layers)):
        for node in range(layers[layer, 0], layers[layer, 0] + layers[layer, 1]):
            owner[node] = layer
    pending = np.empty(len(scale), np.uint32)
    for row in range(len(x)):
        lane = row % width
        if lane == 0:
            passes.weigh_leaves(leaf_starts, leaves, x[row : row + width], work)
            passes.sum_upward(circuit, work)
        state = np.uint64(seeds[row])
        for draw in range(out.shape[1]):
            pending[0], waiting = len(scale) - 1, 1
            while waiting:
                waiting -= 1
                node = pending[waiting]
                if node <= one:
                    if node < one:
                        out[row, draw, owner[node]] = node
                    continue
                first, _, edge, terms, start = layer_at(layers, owner[node])
                chosen = 0
                if terms > 1:
                    state, uniform = next_uniform(state)
                    remaining, at = uniform / scale[node, lane], edge + (node - first) * terms
                    for k in range(terms):
                        if term[start + k, lane] > 0:  # rounding never picks an impossible term
                            chosen = k
                            remaining -= term[start + k, lane] * weights[at + k]
                            if remaining < 0:
                                break
                pending[waiting], pending[waiting + 1] = left[edge + chosen], right[edge + chosen]
                waiting += 2


@kernel
def moments(
    circuit: Arrays, leaves: Array, of_leaves: Array, of_edges: Array, x: Array, out: Array
) -> None:
    """Write to `out[row]` the mean and the variance of the total score, given x.

    `of_leaves` is `[2, leaves]`, each score's mean and variance, and counts where x is missing.
    """
    leaf_starts, layers, left, right, weights = circuit
    work = passes.workspace(circuit, 1)
    mean, variance, scale, term, _ = work
    below, width = allocate(2 * len(work.spare), weights), term.shape[1]
    for row in range(0, len(x), width):
        rows = slice(row, row + width)
        passes.weigh_leaves(leaf_starts, leaves, x[rows], work)
        passes.sum_upward(circuit, work)
        for variable in range(len(leaf_starts) - 1):
            value = load_column(x[rows], variable)
            for leaf in range(leaf_starts[variable], leaf_starts[variable + 1]):
                store(mean, leaf, if_equal(value, value, 0.0, of_leaves[0, leaf]))
                store(variance, leaf, if_equal(value, value, 0.0, of_leaves[1, leaf]))
        store(mean, leaf_starts[-1], 0.0)
        for layer in range(len(layers)):
            first, nodes, edge, terms, start = layer_at(layers, layer)
            for k in range(terms):
                a, b = left[edge + k], right[edge + k]
                store(below, 2 * k, load(mean, a) + load(mean, b))
                store(below, 2 * k + 1, load(variance, a) + load(variance, b))
            for node in range(first, first + nodes):
                at = edge + (node - first) * terms
                centre, spread = load(below, 0) + of_edges[at], load(below, 1)
                if terms > 1:
                    centre = spread = fill(term, 0.0)
                    for k in range(terms):
                        share = load(term, start + k) * weights[at + k] * load(scale, node)
                        centre += share * (load(below, 2 * k) + of_edges[at + k])
                    for k in range(terms):
                        share = load(term, start + k) * weights[at + k] * load(scale, node)
                        excess = load(below, 2 * k) + of_edges[at + k] - centre
                        spread += share * multiply_add(excess, excess, load(below, 2 * k + 1))
                store(mean, node, centre)
                store(variance, node, spread)
        store_column(out[rows], 0, load(mean, len(mean) - 1))
        store_column(out[rows], 1, load(variance, len(mean) - 1))
