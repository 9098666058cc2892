"""The kernels on NumPy arrays, shared among threads. `x` is `[rows, variables]`, NaN if missing."""

import numpy as np

from ...native.threads import share
from ...plan import Array
from . import kernels
from .form import Weighted


def sweep(form: Weighted, leaves: Array, x: Array, flows: bool = False) -> tuple[Array, Array]:
    """log P(x) in float64, and if asked each leaf's probability given x. It works in x's type."""
    x = np.ascontiguousarray(x, None if form.fits_float32 else np.float64)
    log_prob, out = np.empty(len(x)), np.empty((len(x), form.one * flows), x.dtype)
    before = form.arrays(x.dtype), leaves.astype(x.dtype, copy=False)
    share(kernels.sweep, before, [x, log_prob, out], (), form.cost)
    return log_prob, out


def sample(form: Weighted, leaves: Array, x: Array, seeds: Array, draws: int) -> Array:
    """`[rows, draws, variables]` leaves."""
    out = np.zeros((len(x), draws, x.shape[1]), np.int32)
    cost = form.cost + 16 * draws * x.shape[1]
    share(kernels.sample, (form.arrays(), leaves), [_doubles(x), seeds, out], (), cost)
    return out


def moments(form: Weighted, leaves: Array, x: Array, of_leaves: Array, of_edges: Array) -> Array:
    """`[rows, 2]`: the mean and the variance of a sum of scores. See `kernels.moments`."""
    out = np.empty((len(x), 2))
    before = form.arrays(), leaves, _doubles(of_leaves), _doubles(of_edges)
    share(kernels.moments, before, [_doubles(x), out], (), form.circuit.edges)
    return out


def _doubles(x: Array) -> Array:
    return np.ascontiguousarray(x, np.float64)
