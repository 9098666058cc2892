"""Driving the kernels: the best point that each row dominates, and falls along lines."""

from functools import partial

import numpy as np

from ..budget import Budget, Clock
from ..errors import TooComplexError
from ..native.threads import share
from ..plan import Array
from .kernels.branching import IMPRECISE, OUT_OF_NODES, OUT_OF_TIME, search
from .kernels.layers import Packed
from .kernels.sweep import sweep
from .network import Network
from .problem import Problem

_COLUMNS_A_NODE = 128  # a knot of a wider network counts as several nodes, of 1 kB each


def extremes(network: Network, problem: Problem, rows: Array, side: int) -> tuple[Array, Array]:
    """The score of each row's upper (`side` 1) or lower envelope, and the point that has it.

    A row that lies outside the bounds widens them for itself.
    """
    flips, low, high = problem.oriented(side)
    sign, features, budget = side * network.sign, problem.features, problem.budget
    net, x = network.pack(flips, sign), np.multiply(rows, flips, order="C")
    if not network.resolves(features, low, high):
        raise given_up(IMPRECISE, budget)
    lows = np.minimum(low[features], x[:, features], order="C")
    if len(features) == 1:
        values, places = sweep_lines(net, x, lows, features[0], high[features[0]], budget)
        x[:, features] = places[:, :1]
    else:
        values, found = np.full(len(x), np.nan), np.empty((len(x), 1, len(features)))
        options = features, 0, float(budget.seconds), most_nodes(budget)
        cost = 1000 * len(net.weights)
        if status := max(share(search, [net], [x, lows, values, found], options, cost)):
            raise given_up(status, budget)
        x[:, features] = found[:, 0]
    return sign * values + 0.0, x * flips + 0.0  # the zeros turn -0.0 into 0.0


def sweep_lines(
    net: Packed, x: Array, lows: Array, feature: int, high: float, budget: Budget
) -> tuple[Array, Array]:
    """The `values` and `places` of `sweep`."""
    values, places = np.full(len(x), np.nan), np.empty((len(x), 3))
    knots = max(2, most_nodes(budget) // -(-len(net.biases) // _COLUMNS_A_NODE))
    arrays = np.ascontiguousarray(x), lows, values, places
    share(partial(Clock.run, sweep), [net], arrays, (feature, high, knots), 20 * len(net.weights))
    if not np.isfinite(values).all():
        raise given_up(IMPRECISE if np.isinf(values).any() else OUT_OF_NODES, budget)
    return values, places


def most_nodes(budget: Budget) -> int:
    return int(min(budget.nodes, 2**62))


def given_up(status: int, budget: Budget) -> TooComplexError:
    if status == IMPRECISE:
        return TooComplexError(
            "Across these bounds, the network's values overflow or lose their precision in "
            "float64. Narrow the bounds to the range of the data, and standardise the inputs."
        )
    limit = f"{budget.seconds:g} seconds" if status == OUT_OF_TIME else f"{budget.nodes:,} nodes"
    return TooComplexError(
        f"The search needs more than its budget of {limit}. Pass a larger budget=suchthat.Budget("
        "seconds, nodes), or use fewer monotone features, narrower bounds or a smaller network."
    )
