"""A network as flat arrays, and running rows through it.

A row has a column for each input and each unit. Every layer begins at a multiple of `BLOCK` and
reads a range of the columns before it, which is how skip connections fit. The last layer is linear,
and its first unit is the output.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ...native.lanes import fill, larger, load, multiply_add, smaller, store
from ...native.routines import allocate
from ...plan import Array

LINE = 8  # float64 values in a vector
BLOCK = 2 * LINE
ROUNDING = 1e-13  # a sum this small beside its terms counts as zero

# For routines that allocate nothing. Counting references would take most of a small network's time.
routine = register_jitable(error_model="numpy", no_cfunc_wrapper=True, _nrt=False)


class Packed(NamedTuple):
    layers: Array  # [layers, 4]: first column read, first own column, end, first line of weights
    weights: Array  # for each layer and block of its units: [columns read, BLOCK]
    sizes: Array  # the absolute weights
    biases: Array  # [columns]
    leaks: Array  # [columns]: each unit's slope below zero


@register_jitable
def new_rows(count: int, like: Array) -> Array:
    """Uninitialised rows as long as `like`, aligned to the cache."""
    return allocate(count * len(like) // LINE, like).reshape(count, len(like))


@routine
def multiply(
    layers: Array, layer: int, weights: Array, rows: Array, count: int, live: Array
) -> None:
    """Set a layer's columns in the first `count` rows to its weighted sums, without the bias.

    A row's result does not depend on the other rows, to the last bit. `live` is scratch space.
    """
    source, start, end = layers[layer, 0], layers[layer, 1], layers[layer, 2]
    lines = rows.shape[1] // LINE
    for a in range(0, count, 4):
        b, c, d = min(a + 1, count - 1), min(a + 2, count - 1), min(a + 3, count - 1)
        alive = 0
        for column in range(source, start):
            j = np.uint64(column)
            live[np.uint64(alive)] = column
            alive += (rows[a, j] != 0) | (rows[b, j] != 0) | (rows[c, j] != 0) | (rows[d, j] != 0)
        first = layers[layer, 3] - 2 * source
        for line in range(start // LINE, end // LINE, 2):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = fill(rows, 0.0)
            for n in range(alive):
                j, at = np.uint64(live[n]), first + 2 * live[n]
                w0, w1 = load(weights, at), load(weights, at + 1)
                a0, a1 = multiply_add(w0, rows[a, j], a0), multiply_add(w1, rows[a, j], a1)
                b0, b1 = multiply_add(w0, rows[b, j], b0), multiply_add(w1, rows[b, j], b1)
                c0, c1 = multiply_add(w0, rows[c, j], c0), multiply_add(w1, rows[c, j], c1)
                d0, d1 = multiply_add(w0, rows[d, j], d0), multiply_add(w1, rows[d, j], d1)
            store(rows, a * lines + line, a0)
            store(rows, a * lines + line + 1, a1)
            store(rows, b * lines + line, b0)
            store(rows, b * lines + line + 1, b1)
            store(rows, c * lines + line, c0)
            store(rows, c * lines + line + 1, c1)
            store(rows, d * lines + line, d0)
            store(rows, d * lines + line + 1, d1)
            first += 2 * (start - source)


@routine
def add_bias(net: Packed, layer: int, rows: Array, count: int) -> None:
    for row in range(count):
        for line in range(net.layers[layer, 1] // LINE, net.layers[layer, 2] // LINE):
            at = row * (rows.shape[1] // LINE) + line
            store(rows, at, load(rows, at) + load(net.biases, line))


@routine
def rectify(net: Packed, layer: int, rows: Array, count: int) -> None:
    for row in range(count):
        for line in range(net.layers[layer, 1] // LINE, net.layers[layer, 2] // LINE):
            at = row * (rows.shape[1] // LINE) + line
            z = load(rows, at)
            store(rows, at, multiply_add(smaller(0.0, z), load(net.leaks, line), larger(0.0, z)))


@routine
def evaluate(net: Packed, rows: Array, count: int, live: Array) -> None:
    """Fill in every unit of the first `count` rows from their inputs."""
    for layer in range(len(net.layers)):
        multiply(net.layers, layer, net.weights, rows, count, live)
        add_bias(net, layer, rows, count)
        rectify(net, layer, rows, count)
