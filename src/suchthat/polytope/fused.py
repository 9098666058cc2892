"""A training step's two sums, straight from a spline's knots and with no large intermediate.

These kernels give a value and its first derivative on the CPU. Each function also takes the same
thing as tensor operations, for other devices and for further derivatives.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..native.lanes import fill, if_equal, larger, load, load_column, store, store_column
from ..native.routines import allocate, jit, kernel
from ..native.threads import share
from ..plan import Array
from ..transforms import untraced
from .contraction import RUN, Form, find_gradient

_TINY = 1e-20  # a mass beside which float32's underflow might matter
_CANCELLATION = 256  # in a float32 sum, past which it is done again in float64

Pull = Callable[[Array], Array]  # from a result's gradient to that of the knots


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        knots: Tensor,
        fast: Callable[[Array], tuple[Array, Pull]],
        plain: Callable[[Tensor], Tensor],
    ) -> Tensor:
        context.save_for_backward(knots)
        own = knots if knots.dtype is torch.float64 else knots.float()
        result, context.pull = fast(own.detach().contiguous().numpy())
        context.plain = plain
        return torch.from_numpy(result)

    @staticmethod
    @untraced
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        if not torch.is_grad_enabled():
            return torch.from_numpy(context.pull(upstream.contiguous().numpy())), None, None
        (knots,) = context.saved_tensors
        (slopes,) = torch.autograd.grad(context.plain(knots), knots, upstream, create_graph=True)
        return slopes, None, None


def fuse(
    knots: Tensor, fast: Callable[[Array], tuple[Array, Pull]], plain: Callable[[Tensor], Tensor]
) -> Tensor:
    """One function of a tensor, given as a kernel and as tensor operations."""
    return _Fused.apply(knots, fast, plain) if knots.is_cpu else plain(knots)


def log_mass(knots: Tensor, form: Form, plain: Callable[[Tensor], Tensor]) -> Tensor:
    """The logarithm of a form in the factors, `[rows, components]`."""

    def fast(given: Array) -> tuple[Array, Pull]:
        lanes = given.reshape(-1, *given.shape[2:])
        logs, slopes = _masses(form, lanes)
        if len(again := np.flatnonzero(np.isnan(logs))):
            logs[again], slopes[again] = _masses(form, lanes[again].astype(float))
        shape, slopes = given.shape[:2], slopes.reshape(given.shape)
        return logs.reshape(shape), lambda x: slopes * x.astype(given.dtype)[..., None, None]

    return fuse(knots, fast, plain)


def _masses(form: Form, knots: Array) -> tuple[Array, Array]:
    """In the knots' own type. Where float32 is not enough, NaN."""
    logs, slopes = np.empty(len(knots)), np.empty_like(knots)
    arrays = form.arrays if knots.itemsize == 8 else form.single
    share(_log_mass, (arrays,), (knots, logs, slopes), (), form.cost)
    return logs, slopes


def log_heights(knots: Tensor, points: Tensor, plain: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Each component's log-density, `[samples, rows, components]`."""
    if points.requires_grad or not knots.is_cpu:
        return plain(knots, points)
    places = points.transpose(0, 1).contiguous().numpy()

    def fast(given: Array) -> tuple[Array, Pull]:
        cost = 16 * places.shape[1] * given.shape[1] * given.shape[2]

        def pull(upstream: Array) -> Array:
            slopes, by_row = np.zeros_like(given), np.ascontiguousarray(upstream.swapaxes(0, 1))
            share(_log_heights, (), (given, places, by_row, slopes), (), cost)
            return slopes

        logs = np.empty((*places.shape[:2], given.shape[1]))
        share(_log_heights, (), (given, places, logs, given[:0]), (), cost)
        return logs.swapaxes(0, 1), pull

    return fuse(knots, fast, lambda own: plain(own, points))


@kernel
def _log_mass(form: Any, knots: Array, logs: Array, out: Array) -> None:
    dims, count = knots.shape[1], knots.shape[2] // 2
    entries, size = RUN * (count - 1), 2 * count * dims
    length = dims * entries + len(form[4]) + RUN
    x, slopes = allocate(length, knots), allocate(length, knots)
    given, pulls, totals = allocate(size, knots), allocate(size, knots), allocate(3, knots)
    rows, out_rows = knots.reshape(len(knots), size), out.reshape(len(knots), size)
    x[:], width, zero = 0.0, x.shape[1], fill(x, 0.0)
    for first in range(0, len(knots), width):
        for i in range(size):
            store(given, i, load_column(rows[first : first + width], i))
        _square(given, count, x)
        find_gradient(form, x, slopes)
        _pull_back(given, count, slopes, pulls)
        mass, ceiling, cancellation = zero, zero + 1, zero + 1
        for axis in range(dims):  # each coordinate's terms add up to the mass
            mass, gross, largest = zero, zero, zero + 1
            for i in range(axis * entries, (axis + 1) * entries):
                term = load(x, i) * load(slopes, i)
                mass, gross = mass + term, gross + larger(term, 0 - term)
                largest = larger(load(x, i), largest)
            ceiling, cancellation = ceiling * largest, cancellation * (gross / mass)
        for i, total in enumerate((mass, mass / ceiling, cancellation)):
            store(totals, i, total)
        for lane in range(min(width, len(knots) - first)):
            own = float(totals[0, lane])
            logs[first + lane] = -math.inf if own <= 0 else math.log(own)
            sound = totals[1, lane] > _TINY and 0 < totals[2, lane] < _CANCELLATION
            if knots.itemsize == 4 and not sound:
                logs[first + lane] = math.nan
        scale = if_equal(larger(mass, 0.0), 0.0, 0.0, 1 / mass)
        for i in range(size):
            store_column(out_rows[first : first + width], i, load(pulls, i) * scale)


@jit
def _cubic(knots: Array, count: int, cell: int) -> tuple[int, Any, Any, Any, Any]:
    """Where a cell's first knot is, and its coefficients. Cells count on through all axes."""
    k = cell + (count + 1) * (cell // (count - 1))
    a, d = load(knots, k), load(knots, k + 1)
    return k, a, 3 * a + load(knots, k + count), 3 * d - load(knots, k + count + 1), d


@jit
def _square(knots: Array, count: int, out: Array) -> None:
    for cell in range(len(knots) // (2 * count) * (count - 1)):
        _, a, b, c, d = _cubic(knots, count, cell)
        middle = 2 * a * c + b * b, 2 * (a * d + b * c), 2 * b * d + c * c
        for i, value in enumerate((a * a, 2 * a * b, *middle, 2 * c * d, d * d)):
            store(out, RUN * cell + i, value)


@jit
def _pull_back(knots: Array, count: int, slopes: Array, out: Array) -> None:
    """From the gradient of `_square`'s result to that of its knots."""
    for i in range(len(out)):
        store(out, i, 0.0)
    for cell in range(len(knots) // (2 * count) * (count - 1)):
        k, a, b, c, d = _cubic(knots, count, cell)
        for i, (place, step) in enumerate(((k, 0), (k, 1), (k + 1, -1), (k + 1, 0))):
            at = RUN * cell + i
            pull = a * load(slopes, at) + b * load(slopes, at + 1)
            pull += c * load(slopes, at + 2) + d * load(slopes, at + 3)
            store(out, place, load(out, place) + (6 if step else 2) * pull)
            store(out, place + count, load(out, place + count) + 2 * step * pull)


@kernel
def _log_heights(knots: Array, points: Array, logs: Array, slopes: Array) -> None:
    """Fill `logs`. Or, unless `slopes` is empty, take `logs` for their gradient and add to it."""
    count = knots.shape[3] // 2
    for row in range(len(knots)):
        for sample in range(points.shape[1]):
            for axis in range(knots.shape[2]):
                x = (count - 1) * points[row, sample, axis]
                cell = min(int(x), count - 2)
                t, s = x - cell, cell + 1 - x
                basis = s * s * (1 + 2 * t), t * t * (1 + 2 * s), t * s * s, -t * t * s
                places = cell, cell + 1, cell + count, cell + count + 1
                for m in range(knots.shape[1]):
                    value = 0.0
                    for i in range(4):
                        value += basis[i] * knots[row, m, axis, places[i]]
                    if not len(slopes):
                        before = logs[row, sample, m] if axis else 0.0
                        logs[row, sample, m] = before + 2 * np.log(abs(value))
                    elif value:
                        for i in range(4):
                            slopes[row, m, axis, places[i]] += (
                                2 * logs[row, sample, m] / value * basis[i]
                            )
