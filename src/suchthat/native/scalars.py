"""The primitives of `lanes.py` and the allocators of `routines.py`, for one CUDA thread.

A thread has one row, so a vector is a plain number and lines have shape `[count, 1]`. They are a
column of an array that all threads share, so neighbouring threads touch neighbouring addresses.

`porting.py` compiles these once for each float type, and sets the four names below to suit it.
"""

from typing import Any

import numpy as np

from ..plan import Array

WIDTH = 1

real: Any = np.float64
whole: Any = np.int64
FRACTION_BITS, BIAS = 52, 1023

# A thread's lines and its `[count, 3]` integers. The first two say how many of each are taken.
Room = tuple[Array, Array]


def empty_room(floats: Array, integers: Array, thread: int) -> Room:
    """A thread's share of `[count, threads]` floats and `[count, 3, threads]` integers."""
    own = integers[:, :, thread]
    own[0, 0], own[0, 1] = 0, 1
    return floats[:, thread : thread + 1], own


def _take(count: int, side: int, room: Room) -> slice:
    start = room[1][0, side]
    room[1][0, side] = start + count
    return slice(start, start + count)


def allocate(count: int, room: Room) -> Array:
    return room[0][_take(count, 0, room)]


def allocate_integers(count: int, kind: Any, room: Room) -> Array:
    return room[1][_take(count, 1, room), 0]


def allocate_triples(count: int, room: Room) -> Array:
    return room[1][_take(count, 1, room)]


def load(lines: Array, index: int) -> float:
    if lines.ndim == 1:
        return lines[index]
    return lines[index, 0]


def store(lines: Array, index: int, value: float) -> None:
    if lines.ndim == 1:
        lines[index] = value
    else:
        lines[index, 0] = value


def load_column(rows: Array, column: int) -> float:
    return rows[0, column]


def store_column(rows: Array, column: int, value: float) -> None:
    rows[0, column] = value


def fill(lines: Array, value: float) -> float:
    return real(value)


def larger(a: float, b: float) -> float:
    return real(a) if real(a) > real(b) else real(b)


def smaller(a: float, b: float) -> float:
    return real(a) if real(a) < real(b) else real(b)


def if_equal(a: float, b: float, then: float, otherwise: float) -> float:
    return real(then) if real(a) == real(b) else real(otherwise)


def multiply_add(a: float, b: float, c: float) -> float:
    return real(a) * real(b) + real(c)


def nearest(a: float) -> float:
    """Numbers from `vast` upwards have no fraction, so adding it rounds. CUDA lacks `np.rint`."""
    x, vast = real(a), real(1 << FRACTION_BITS)
    shift = vast if x > 0 else -vast
    return x + shift - shift if abs(x) < vast else x


def power_of_two(exponent: float) -> float:
    biased = whole(larger(exponent, -BIAS)) + BIAS
    return whole(biased << FRACTION_BITS).view(real)


def mantissa_of(a: float) -> float:
    fraction = real(a).view(whole) & ((1 << FRACTION_BITS) - 1)
    return whole(fraction | (BIAS << FRACTION_BITS)).view(real)


def exponent_of(a: float) -> float:
    return real((real(a).view(whole) >> FRACTION_BITS) - BIAS)
