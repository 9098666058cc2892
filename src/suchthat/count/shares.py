"""From shares of a bag to counts. These are compiled, as NumPy would slow a small loss."""

import math

import numpy as np

from ..native.routines import kernel
from ..plan import Array

_SINGLE_ROUNDING = 2.0**-23


@kernel
def outside_unit_interval(shares: Array) -> Array:
    outside = np.empty(len(shares), np.bool_)
    for row, share in enumerate(shares):
        outside[row] = not 0 <= share <= 1
    return outside


@kernel
def counts_within(
    least: Array, most: Array, sizes: Array, tolerance: Array, rounding: float
) -> tuple[Array, Array, Array]:
    """The first and last count between two shares, and whether rounding blurs the counts."""
    low, high = np.empty(len(sizes), np.int64), np.empty(len(sizes), np.int64)
    coarse = np.empty(len(sizes), np.bool_)
    for row, size in enumerate(sizes):
        # A share is known only to its type's rounding, and a float64 may have come from a float32.
        slack = max(min(size * _SINGLE_ROUNDING, 0.01), size * most[row] * rounding)
        coarse[row] = slack >= 0.5
        slack += size * tolerance[row]
        low[row], high[row] = (
            math.ceil(least[row] * size - slack),
            math.floor(most[row] * size + slack),
        )
    return low, high, coarse
