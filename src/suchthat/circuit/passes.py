"""The passes over a circuit, each for one block of rows.

A value is a mantissa in [1, 2) and a whole exponent of two, so nothing underflows, and an exponent
of minus infinity is an exact zero. The upward pass leaves each edge's share of its node's sum.
Those shares define the conditioned distribution, and every later pass reads only them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ..native.lanes import (
    exponent_of,
    fill,
    if_equal,
    larger,
    load,
    load_column,
    mantissa_of,
    multiply_add,
    power_of_two,
    smaller,
    store,
    store_column,
)
from ..native.routines import Room, allocate, internal, split_exp
from ..plan import Array

Arrays = tuple[Array, Array, Array, Array]


class Workspace(NamedTuple):
    """One line of lanes for each node, edge or leaf."""

    mantissa: Array
    exponent: Array
    scale: Array  # for each node with several edges: `term * scale` is an edge's share
    term: Array
    prior: Array  # each leaf's probability before conditioning


@internal
def workspace(circuit: Arrays, room: Room) -> Workspace:
    leaf_starts, edge_starts, left, _ = circuit
    leaves = np.int64(leaf_starts[-1])
    nodes = leaves + len(edge_starts)
    lines = allocate(3 * nodes + len(left) + leaves, room)
    rest = lines[3 * nodes :]
    return Workspace(
        lines[:nodes], lines[nodes : 2 * nodes], lines[2 * nodes : 3 * nodes],
        rest[: len(left)], rest[len(left) :],
    )  # fmt: skip


@internal
def gather(lines: Array, leaves: int, slots: Array, rows: Array) -> None:
    """Put each row in a lane and each column at its leaf. Other leaves get zero."""
    for leaf in range(leaves):
        store(lines, leaf, 0.0)
    for column in range(len(slots)):
        store(lines, slots[column], load_column(rows, column))


@internal
def scatter(lines: Array, slots: Array, rows: Array) -> None:
    """The inverse of `gather`."""
    for column in range(len(slots)):
        store_column(rows, column, load(lines, slots[column]))


@internal
def observe(leaf_starts: Array, evidence: Array, lines: Array) -> None:
    """Give the last variables' leaves zero at their observed values, and -inf elsewhere."""
    first = len(leaf_starts) - 1 - evidence.shape[1]
    for leaf in range(leaf_starts[first], leaf_starts[-1]):
        store(lines, leaf, -np.inf)
    for lane in range(len(evidence)):
        for column in range(evidence.shape[1]):
            lines[leaf_starts[first + column] + evidence[lane, column], lane] = 0.0


@internal
def shift_down(leaf_starts: Array, variables: int, logits: Array) -> None:
    """Make each variable's logits at most zero. They come normalised, or paired with a zero."""
    for variable in range(variables):
        start, stop = leaf_starts[variable], leaf_starts[variable + 1]
        shift = fill(logits, 0.0)
        for leaf in range(start, stop):
            shift = larger(load(logits, leaf), shift)
        for leaf in range(start, stop):
            logit = load(logits, leaf)
            store(logits, leaf, if_equal(logit, shift, 0.0, logit - shift))


@internal
def weigh_leaves(
    circuit: Arrays, slots: Array, logits: Array, evidence: Array, work: Workspace
) -> None:
    """Take the softmax over each random variable's leaves, and set the evidence.

    Three or more logits come normalised up to rounding, so they need no shift.
    """
    leaf_starts = circuit[0]
    mantissa, exponent, prior = work.mantissa, work.exponent, work.prior
    random_variables = len(leaf_starts) - 1 - evidence.shape[1]
    gather(exponent, leaf_starts[random_variables], slots, logits)
    for variable in range(random_variables):
        start, stop = leaf_starts[variable], leaf_starts[variable + 1]
        if stop - start == 2:
            _weigh_pair(mantissa, exponent, prior, start)
            continue
        total = fill(prior, 0.0)
        for leaf in range(start, stop):
            factor, power = split_exp(prior, load(exponent, leaf))
            store(mantissa, leaf, factor)
            store(exponent, leaf, power)
            total += factor * power_of_two(power)
        for leaf in range(start, stop):
            factor = load(mantissa, leaf) / total
            power = load(exponent, leaf) + exponent_of(factor)
            store(mantissa, leaf, mantissa_of(factor))
            store(exponent, leaf, power)
            store(prior, leaf, mantissa_of(factor) * power_of_two(power))
    observe(leaf_starts, evidence, exponent)
    one = leaf_starts[-1]
    for leaf in range(leaf_starts[random_variables], one + 1):
        store(mantissa, leaf, 1.0)
    store(exponent, one, 0.0)


@njit(inline="always")
def _weigh_pair(mantissa: Array, exponent: Array, prior: Array, start: int) -> None:
    """The softmax of two logits, which needs only one exponential."""
    lead = load(exponent, start + 1) - load(exponent, start)
    loss = smaller(0.0 - lead, lead)
    factor, power = split_exp(prior, loss)
    odds = factor * power_of_two(power)
    major = 1.0 / (1.0 + odds)
    minor = factor * major
    for leaf in range(start, start + 2):
        lead = 0.0 - lead
        factor = if_equal(lead, loss, minor, major)
        store(mantissa, leaf, mantissa_of(factor))
        store(exponent, leaf, exponent_of(factor) + if_equal(lead, loss, power, 0.0))
        store(prior, leaf, if_equal(lead, loss, odds * major, major))


@internal
def sum_upward(circuit: Arrays, work: Workspace) -> None:
    """Compute each node's value and each edge's share."""
    leaf_starts, edge_starts, left, right = circuit
    mantissa, exponent, scale, term, _ = work
    first = leaf_starts[-1] + 1
    for inner in range(len(edge_starts) - 1):
        start, stop = edge_starts[inner], edge_starts[inner + 1]
        if stop - start == 1:
            top = load(exponent, left[start]) + load(exponent, right[start])
            total = load(mantissa, left[start]) * load(mantissa, right[start])
        else:
            top = fill(term, -np.inf)
            for edge in range(start, stop):
                power = load(exponent, left[edge]) + load(exponent, right[edge])
                store(term, edge, power)
                top = larger(power, top)
            total = fill(term, 0.0)
            for edge in range(start, stop):
                product = load(mantissa, left[edge]) * load(mantissa, right[edge])
                product *= power_of_two(load(term, edge) - top)
                store(term, edge, product)
                total += product
            total = larger(total, 1.0)  # only a sum of zeros is smaller
            store(scale, first + inner, 1.0 / total)
        store(mantissa, first + inner, mantissa_of(total))
        store(exponent, first + inner, top + exponent_of(total))


@internal
def flow_downward(circuit: Arrays, work: Workspace, flow: Array) -> None:
    """Compute the probability, given the constraint, that a solution passes through each node."""
    leaf_starts, edge_starts, left, right = circuit
    scale, term = work.scale, work.term
    first, root = leaf_starts[-1] + 1, len(flow) - 1
    for node in range(root):
        store(flow, node, 0.0)
    store(flow, root, if_equal(load(work.exponent, root), -np.inf, 0.0, 1.0))
    for inner in range(len(edge_starts) - 2, -1, -1):
        start, stop = edge_starts[inner], edge_starts[inner + 1]
        incoming = load(flow, first + inner)
        if stop - start == 1:
            _pass_down(flow, left[start], right[start], incoming)
        else:
            incoming *= load(scale, first + inner)
            for edge in range(start, stop):
                _pass_down(flow, left[edge], right[edge], incoming * load(term, edge))


@njit(inline="always")
def _pass_down(lines: Array, left: int, right: int, amount: Any) -> None:
    store(lines, left, load(lines, left) + amount)
    store(lines, right, load(lines, right) + amount)


@internal
def normalise_flows(leaf_starts: Array, variables: int, flow: Array) -> None:
    """Make each variable's marginals sum to one, so that rounding leaves none above it."""
    for variable in range(variables):
        start, stop = leaf_starts[variable], leaf_starts[variable + 1]
        total = fill(flow, 0.0)
        for leaf in range(start, stop):
            total += load(flow, leaf)
        for leaf in range(start, stop):
            store(flow, leaf, load(flow, leaf) / larger(total, 0.5))


@internal
def subtract_priors(leaf_starts: Array, variables: int, prior: Array, flow: Array) -> None:
    """Turn marginals into the gradient of log P(C). An impossible row keeps its zeros."""
    for variable in range(variables):
        start, stop = leaf_starts[variable], leaf_starts[variable + 1]
        if stop - start == 2:
            _cross(flow, prior, start)
        else:
            possible = load(flow, len(flow) - 1)
            for leaf in range(start, stop):
                store(flow, leaf, load(flow, leaf) - possible * load(prior, leaf))


@njit(inline="always")
def _cross(lines: Array, weight: Array, start: int) -> None:
    """For a binary variable: each line less its share of their sum, without cancellation."""
    gain = load(lines, start + 1) * load(weight, start)
    loss = load(lines, start) * load(weight, start + 1)
    store(lines, start, loss - gain)
    store(lines, start + 1, gain - loss)


@internal
def balance(leaf_starts: Array, variables: int, flow: Array, covariance: Array) -> None:
    """A binary variable's two covariances are opposite. Trust that of its rarer value."""
    for variable in range(variables):
        if leaf_starts[variable + 1] - leaf_starts[variable] == 2:
            _cross(covariance, flow, leaf_starts[variable])


@internal
def centre(leaf_starts: Array, variables: int, weight: Array, score: Array) -> None:
    """Subtract from each variable's scores their weighted mean."""
    for variable in range(variables):
        start, stop = leaf_starts[variable], leaf_starts[variable + 1]
        mean = fill(score, 0.0)
        for leaf in range(start, stop):
            mean = multiply_add(load(weight, leaf), load(score, leaf), mean)
        for leaf in range(start, stop):
            store(score, leaf, load(score, leaf) - mean)


@internal
def average_upward(circuit: Arrays, work: Workspace, score: Array) -> None:
    """From the leaves' scores, compute the expected total score below each node."""
    leaf_starts, edge_starts, left, right = circuit
    first = leaf_starts[-1] + 1
    for inner in range(len(edge_starts) - 1):
        start, stop = edge_starts[inner], edge_starts[inner + 1]
        if stop - start == 1:
            mean = load(score, left[start]) + load(score, right[start])
        else:
            mean = fill(score, 0.0)
            for edge in range(start, stop):
                below = load(score, left[edge]) + load(score, right[edge])
                mean = multiply_add(load(work.term, edge), below, mean)
            mean *= load(work.scale, first + inner)
        store(score, first + inner, mean)


@internal
def covary_downward(
    circuit: Arrays, work: Workspace, flow: Array, score: Array, out: Array
) -> None:
    """Compute the covariance of passing through each node with the total score."""
    leaf_starts, edge_starts, left, right = circuit
    first = leaf_starts[-1] + 1
    for node in range(len(out)):
        store(out, node, 0.0)
    for inner in range(len(edge_starts) - 2, -1, -1):
        node, start, stop = first + inner, edge_starts[inner], edge_starts[inner + 1]
        if stop - start == 1:
            _pass_down(out, left[start], right[start], load(out, node))
        else:
            scale, mean = load(work.scale, node), load(score, node)
            incoming, weight = load(out, node) * scale, load(flow, node) * scale
            for edge in range(start, stop):
                excess = load(score, left[edge]) + load(score, right[edge]) - mean
                amount = load(work.term, edge) * multiply_add(weight, excess, incoming)
                _pass_down(out, left[edge], right[edge], amount)


@internal
def maximise_upward(circuit: Arrays, best: Array) -> None:
    """From the leaves' logits, compute the largest total logit below each node."""
    leaf_starts, edge_starts, left, right = circuit
    first = leaf_starts[-1] + 1
    store(best, first - 1, 0.0)
    for inner in range(len(edge_starts) - 1):
        top = fill(best, -np.inf)
        for edge in range(edge_starts[inner], edge_starts[inner + 1]):
            top = larger(load(best, left[edge]) + load(best, right[edge]), top)
        store(best, first + inner, top)
