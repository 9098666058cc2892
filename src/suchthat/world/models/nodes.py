"""Decision trees as every library's reader gives them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...plan import Array


@dataclass(frozen=True)
class Nodes:
    """One tree, with its root first. Each array has an entry for each node.

    Attributes:
        left, right: The children, and -1 at a leaf.
        thresholds: A feature goes left if its float64 value is at most this.
        values: `[nodes, outputs]`, which count at the leaves.
        otherwise: Whether a feature that is NaN goes left.
        blanks: Whether a split takes the forest's blank values for NaN.
        categories: For a split on categories, by node, the numbers that go left.
    """

    left: Array
    right: Array
    features: Array
    thresholds: Array
    values: Array
    otherwise: Array | bool = False
    blanks: Array | bool = False
    categories: Mapping[int, Collection[int]] = field(default_factory=dict)


def at_most_in_float32(thresholds: Array) -> Array:
    """The thresholds in float64 for a library that rounds a feature to float32, then tests `<=`."""
    with np.errstate(over="ignore"):
        low = thresholds.astype(np.float32)
        low = np.where(low > thresholds, np.nextafter(low, np.float32(-np.inf)), low)
        middle = (low.astype(np.float64) + np.nextafter(low, np.float32(np.inf))) / 2
        return np.where(middle.astype(np.float32) == low, middle, np.nextafter(middle, -np.inf))


def below_in_float32(thresholds: Sequence[float] | Array) -> Array:
    """The same for one that tests `<` against a threshold in float32."""
    below = np.nextafter(np.asarray(thresholds, np.float32), np.float32(-np.inf))
    return at_most_in_float32(below.astype(np.float64))


def as_output(values: Sequence[float] | Array, output: int, outputs: int) -> Array:
    """A tree's values, where it adds to one of the outputs."""
    return np.outer(values, np.arange(outputs) == output)
