"""Drawing classes and counting them, which take several passes each as tensor operations."""

import numpy as np

from ..native.routines import kernel, next_uniform
from ..plan import Array

_WORTH_HALVING = 32  # fewer sums are quicker to count, which needs no branch


@kernel
def draw_classes(sums: Array, seed: int, out: Array) -> None:
    """Fill `[draws, variables]`, from running sums of probabilities that end in exactly one."""
    state = np.uint64(seed)
    for draw in range(out.shape[0]):
        for variable in range(out.shape[1]):
            state, uniform = next_uniform(state)
            first, left = 0, sums.shape[1]
            while left > _WORTH_HALVING:
                half = left // 2
                first += half * (sums[variable, first + half - 1] <= uniform)
                left -= half
            passed = 0
            for place in range(left - 1):
                passed += sums[variable, np.uint64(first + place)] <= uniform
            out[draw, variable] = first + passed


@kernel
def tally(drawn: Array, weights: Array, out: Array) -> None:
    """Add `weights[set, draw, row]` to `out[set, row, variable, drawn[draw, row, variable]]`."""
    for one in range(len(weights)):
        for draw in range(drawn.shape[0]):
            for row in range(drawn.shape[1]):
                weight = weights[one, draw, row]
                for variable in range(drawn.shape[2]):
                    out[one, row, variable, np.uint64(drawn[draw, row, variable])] += weight
