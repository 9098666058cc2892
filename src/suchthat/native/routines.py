"""Decorators and small routines that every engine's kernels use."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit

from ..plan import Array
from .lanes import LINE_BYTES, fill, larger, multiply_add, nearest, smaller

_INVERSE_FACTORIALS = tuple(1 / math.factorial(n) for n in range(14))
# Three parts of log(2). The first two are short, so their products with an exponent are exact.
_LOG2_PARTS = (
    0.693359375,
    -2.1219253540039062e-4,
    math.log(2) - 0.693359375 + 2.1219253540039062e-4,
)

jit = njit(nogil=True, error_model="numpy")
# For a function that only kernels may call. Without wrappers for Python, it compiles sooner.
internal = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


# Where a kernel allocates. On the CPU that is the heap, and any array of its float type stands for
# it. A CUDA thread has no heap, and gets its share of one tensor: see `scalars.py`.
Room = Any


def kernel(function: Any) -> Any:
    """An entry point, cached on disk unless neither the package nor the home can be written."""
    dispatcher = jit(function)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


@jit
def allocate(count: int, room: Room) -> Array:
    """Uninitialised lines, aligned to the cache."""
    width = LINE_BYTES // room.itemsize
    memory = np.empty((count + 1) * width, room.dtype)
    skip = -np.int64(memory.ctypes.data) % LINE_BYTES // room.itemsize
    return memory[skip : skip + count * width].reshape(count, width)


@njit(inline="always")
def allocate_integers(count: int, kind: Any, room: Room) -> Array:
    """`[count]`, uninitialised, of a type at least as wide as `kind`."""
    return np.empty(count, kind)


@njit(inline="always")
def allocate_triples(count: int, room: Room) -> Array:
    """`[count, 3]` int64, uninitialised."""
    return np.empty((count, 3), np.int64)


@internal
def has_nan(rows: Array) -> bool:
    found = False
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            found |= np.isnan(rows[row, column])
    return found


@njit(inline="always")
def split_exp(like: Array, x: Any) -> tuple[Any, Any]:
    """`exp(x)` as a factor near one and a whole power of two."""
    power = nearest(x * (1 / math.log(2)))
    rest = multiply_add(power, -_LOG2_PARTS[0], x)
    rest = multiply_add(power, -_LOG2_PARTS[1], rest)
    rest = multiply_add(power, -_LOG2_PARTS[2], rest)
    rest = smaller(larger(rest, -0.5), 0.5)  # it is noise or NaN when x is vast or infinite
    factor = fill(like, 0.0)
    if like.itemsize == 8:
        for n in range(13, 7, -1):
            factor = multiply_add(factor, rest, _INVERSE_FACTORIALS[n])
    for n in range(7, -1, -1):
        factor = multiply_add(factor, rest, _INVERSE_FACTORIALS[n])
    return factor, power


@njit(inline="always")
def next_uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """One step of the SplitMix64 generator: its new state and a number in [0, 1)."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return state, np.int64(bits >> np.uint64(11)) * 2.0**-53
