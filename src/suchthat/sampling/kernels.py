"""Drawing classes and counting them, which take several passes each as tensor operations."""

import numpy as np

from ..native.routines import kernel, next_uniform
from ..plan import Array


@kernel
def draw_classes(sums: Array, seed: int, out: Array) -> None:
    """Fill `[draws, variables]`, from running sums of probabilities that end in exactly one."""
    state = np.uint64(seed)
    for draw in range(out.shape[0]):
        for variable in range(out.shape[1]):
            state, uniform = next_uniform(state)
            first, left = 0, sums.shape[1]
            while left > 1:  # a bisection without branches
                half = left // 2
                first += half * (sums[variable, first + half - 1] <= uniform)
                left -= half
            out[draw, variable] = first


@kernel
def tally(drawn: Array, weights: Array, out: Array) -> None:
    """Add `weights[set, draw, row]` to `out[set, row, variable, drawn[draw, row, variable]]`."""
    for row in range(drawn.shape[1]):
        for draw in range(drawn.shape[0]):
            for one in range(len(weights)):
                weight = weights[one, draw, row]
                if weight != 0:
                    for variable in range(drawn.shape[2]):
                        out[one, row, variable, np.uint64(drawn[draw, row, variable])] += weight
