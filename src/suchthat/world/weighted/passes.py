"""The passes over a weighted circuit, each for one block of rows.

As in `circuit.passes`, a value is a mantissa and an exponent. A layer brings its terms to one
exponent, and is then a matrix product whose weights all rows share.

A circuit is what `Weighted.arrays` gives. `leaves` is `[3, leaves]`: a centre, a precision and the
logarithm of a peak for a Gaussian, and for a category its number and zeros.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from ...native.lanes import (
    exponent_of,
    fill,
    if_equal,
    larger,
    load,
    load_column,
    mantissa_of,
    multiply_add,
    power_of_two,
    store,
)
from ...native.routines import allocate, internal, split_exp
from ...plan import Array

Arrays = tuple[Array, Array, Array, Array, Array]


class Workspace(NamedTuple):
    """One line of lanes for each node or term."""

    mantissa: Array  # and after the downward pass, the flow
    exponent: Array
    scale: Array  # `weight * term * scale` is an edge's share, and after that pass its flow
    term: Array
    spare: Array


@internal
def workspace(circuit: Arrays, copies: int) -> Workspace:
    """With room for the scales and terms of this many blocks."""
    _, layers, _, _, weights = circuit
    nodes, terms, longest = layers[-1, 0] + layers[-1, 1], layers[-1, 4] + layers[-1, 3], 0
    for layer in range(len(layers)):
        longest = max(longest, layers[layer, 3])
    return Workspace(
        allocate(nodes, weights), allocate(nodes, weights), allocate(copies * nodes, weights),
        allocate(copies * terms, weights), allocate(longest, weights),
    )  # fmt: skip


@internal
def weigh_leaves(leaf_starts: Array, leaves: Array, x: Array, work: Workspace) -> None:
    """Give each leaf its probability or density at the rows' values, and one where they are NaN."""
    mantissa, exponent = work.mantissa, work.exponent
    for variable in range(len(leaf_starts) - 1):
        value = load_column(x, variable)
        unmatched = if_equal(value, value, -np.inf, 0.0)
        for leaf in range(leaf_starts[variable], leaf_starts[variable + 1]):
            if leaves[1, leaf] == 0:
                store(mantissa, leaf, 1.0)
                store(exponent, leaf, if_equal(value, leaves[0, leaf], 0.0, unmatched))
                continue
            z = (value - leaves[0, leaf]) * leaves[1, leaf]
            log = if_equal(value, value, multiply_add(z * -0.5, z, leaves[2, leaf]), 0.0)
            factor, power = split_exp(mantissa, log)
            store(mantissa, leaf, mantissa_of(factor))
            store(exponent, leaf, power + exponent_of(factor))
    store(mantissa, leaf_starts[-1], 1.0)
    store(exponent, leaf_starts[-1], 0.0)


@njit(inline="always")
def _multiply(
    weights: Array,
    at: int,
    shape: tuple[int, int],
    strides: tuple[int, int],
    lines: Array,
    start: int,
    out: Array,
    first: int,
) -> None:
    """`out[first:] = matrix @ lines[start:]`, for a matrix that begins at `weights[at]`."""
    (rows, columns), (down, across) = shape, strides
    for row in range(0, rows - 3, 4):
        a = b = c = d = fill(out, 0.0)
        place = at + row * down
        for column in range(columns):
            line = load(lines, start + column)
            a = multiply_add(line, weights[np.uintp(place)], a)
            b = multiply_add(line, weights[np.uintp(place + down)], b)
            c = multiply_add(line, weights[np.uintp(place + 2 * down)], c)
            d = multiply_add(line, weights[np.uintp(place + 3 * down)], d)
            place += across
        store(out, first + row, a)
        store(out, first + row + 1, b)
        store(out, first + row + 2, c)
        store(out, first + row + 3, d)
    for row in range(rows & -4, rows):
        a = fill(out, 0.0)
        for column in range(columns):
            weight = weights[np.uintp(at + row * down + column * across)]
            a = multiply_add(load(lines, start + column), weight, a)
        store(out, first + row, a)


@njit(inline="always")
def layer_at(layers: Array, layer: int) -> tuple[int, int, int, int, int]:
    return layers[layer, 0], layers[layer, 1], layers[layer, 2], layers[layer, 3], layers[layer, 4]


@internal
def sum_upward(circuit: Arrays, work: Workspace) -> None:
    """Compute each node's value and scale, and each term."""
    _, layers, left, right, weights = circuit
    mantissa, exponent, scale, term, _ = work
    least = 1e-30 if weights.itemsize == 4 else 1e-300  # only a sum of zeros is smaller
    for layer in range(len(layers)):
        first, nodes, edge, terms, start = layer_at(layers, layer)
        if nodes * terms == 1:
            a, b = left[np.uintp(edge)], right[np.uintp(edge)]
            total = load(mantissa, a) * load(mantissa, b) * weights[np.uintp(edge)]
            store(mantissa, first, mantissa_of(total))
            store(exponent, first, load(exponent, a) + load(exponent, b) + exponent_of(total))
            continue
        top = fill(term, -np.inf)
        for k in range(terms):
            a, b = left[np.uintp(edge + k)], right[np.uintp(edge + k)]
            power = load(exponent, a) + load(exponent, b)
            store(term, start + k, power)
            top = larger(power, top)
        for k in range(terms):
            a, b = left[np.uintp(edge + k)], right[np.uintp(edge + k)]
            product = load(mantissa, a) * load(mantissa, b)
            store(term, start + k, product * power_of_two(load(term, start + k) - top))
        _multiply(weights, edge, (nodes, terms), (terms, 1), term, start, scale, first)
        for node in range(first, first + nodes):
            total = larger(load(scale, node), least)
            store(scale, node, 1.0 / total)
            store(mantissa, node, mantissa_of(total))
            store(exponent, node, top + exponent_of(total))


@internal
def write_logs(work: Workspace, out: Array) -> None:
    """The logarithm of the root's value in each lane."""
    for lane in range(len(out)):
        mantissa, exponent = np.float64(work.mantissa[-1, lane]), work.exponent[-1, lane]
        out[lane] = math.log(mantissa) + exponent * math.log(2)


@internal
def flow_downward(circuit: Arrays, work: Workspace, amounts: Array) -> None:
    """Compute the probability of passing through each node, times the line `amounts`."""
    _, layers, left, right, weights = circuit
    flow, exponent, scale, term, spare = work
    root = len(flow) - 1
    for node in range(root):
        store(flow, node, 0.0)
    store(flow, root, if_equal(load(exponent, root), -np.inf, 0.0, load(amounts, 0)))
    for layer in range(len(layers) - 1, -1, -1):
        first, nodes, edge, terms, start = layer_at(layers, layer)
        if nodes * terms == 1:
            a, b, amount = left[np.uintp(edge)], right[np.uintp(edge)], load(flow, first)
            store(flow, a, load(flow, a) + amount)
            store(flow, b, load(flow, b) + amount)
            continue
        for node in range(first, first + nodes):
            store(scale, node, load(scale, node) * load(flow, node))
        _multiply(weights, edge, (terms, nodes), (1, terms), scale, first, spare, 0)
        for k in range(terms):
            a, b = left[np.uintp(edge + k)], right[np.uintp(edge + k)]
            amount = load(spare, k) * load(term, start + k)
            store(flow, a, load(flow, a) + amount)
            store(flow, b, load(flow, b) + amount)
