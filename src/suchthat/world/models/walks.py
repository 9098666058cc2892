"""The compiled walks over a forest: which leaves a row can reach, and how likely each is."""

import numpy as np

from ...native.lanes import exponent_of, if_equal, larger, load, mantissa_of, store
from ...native.routines import allocate, kernel
from ...plan import Array
from ..weighted import passes
from ..weighted.kernels import write_flows
from ..weighted.passes import Arrays

# The columns of `links`, which has a row for each node. A leaf's LEFT is -1, as is a root's PARENT.
LEFT, RIGHT, PARENT, FEATURE, COLUMN, CUT, BLANK = range(7)
LISTED = 2  # in BLANK: the split lists categories. Otherwise 0 or 1 is the side for a blank value


@kernel
def reach(
    roots: Array,
    links: Array,
    thresholds: Array,
    blank: tuple[float, float],
    cuts: Array,
    features: Array,
    codes: Array,
    out: Array,
) -> int:
    """List in `out` each row, a leaf that it can reach, and whether that is in doubt.

    `codes` has each category's position, zero for a real value, and -1 for a missing one.
    """
    pending, found = np.empty((len(links), 2), np.int64), 0
    for row in range(len(features)):
        for root in roots:
            pending[0, 0], pending[0, 1], waiting = root, 0, 1
            while waiting:
                waiting -= 1
                node, doubt = pending[waiting, 0], pending[waiting, 1]
                while links[node, LEFT] >= 0:
                    code, side = codes[row, links[node, COLUMN]], links[node, BLANK]
                    value = features[row, links[node, FEATURE]]
                    if code < 0:
                        pending[waiting, 0], pending[waiting, 1] = links[node, RIGHT], 1
                        waiting, doubt, side = waiting + 1, 1, LEFT
                    elif side == LISTED:
                        side = LEFT if cuts[links[node, CUT] + code] else RIGHT
                    elif side < 0 or not blank[0] <= value <= blank[1]:
                        side = LEFT if value <= thresholds[node] else RIGHT
                    node = links[node, side]
                out[found, 0], out[found, 1], out[found, 2] = row, node, doubt
                found += 1
    return found


@kernel
def weigh(
    circuit: Arrays,
    leaves: Array,
    links: Array,
    cuts: Array,
    x: Array,
    rows: Array,
    ends: Array,
    log_prob: Array,
    flows: Array,
) -> None:
    """Write the log-probability of `x[rows[i]]` and of reaching all the leaves in `ends[i]`.

    A split leaves each category or Gaussian an interval of its quantiles.
    """
    leaf_starts = circuit[0]
    work = passes.workspace(circuit, 1)
    mantissa, exponent, width = work.mantissa, work.exponent, work.term.shape[1]
    low, high = allocate(leaves.shape[1], leaves), allocate(leaves.shape[1], leaves)
    block = np.zeros((width, x.shape[1]))
    for start in range(0, len(rows), width):
        for leaf in range(len(low)):
            store(low, leaf, 0.0)
            store(high, leaf, 1.0)
        for lane in range(min(width, len(rows) - start)):
            row = rows[start + lane]
            for column in range(x.shape[1]):
                block[lane, column] = x[row, column]
            for end in range(ends.shape[1]):
                node = ends[start + lane, end]
                while links[node, PARENT] >= 0:
                    parent = links[node, PARENT]
                    column = links[parent, COLUMN]
                    if np.isnan(block[lane, column]):
                        first, at = np.int64(leaf_starts[column]), links[parent, CUT]
                        for leaf in range(first, np.int64(leaf_starts[column + 1])):
                            if node == links[parent, LEFT]:
                                high[leaf, lane] = min(high[leaf, lane], cuts[at + leaf - first])
                            else:
                                low[leaf, lane] = max(low[leaf, lane], cuts[at + leaf - first])
                    node = parent
        passes.weigh_leaves(leaf_starts, leaves, block, work)
        for leaf in range(len(low)):
            mass = larger(load(high, leaf) - load(low, leaf), 1e-300)
            value = load(mantissa, leaf) * mass
            power = load(exponent, leaf) + exponent_of(value)
            store(mantissa, leaf, mantissa_of(value))
            store(exponent, leaf, if_equal(mass, 1e-300, -np.inf, power))
        passes.sum_upward(circuit, work)
        passes.write_logs(work, log_prob[start : start + width])
        if flows.shape[1]:
            write_flows(circuit, work, flows[start : start + width])
