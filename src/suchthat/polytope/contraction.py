"""A sparse multilinear form in some vectors, for many rows at once, with all its derivatives."""

from itertools import product
from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.tuple import tuple_setitem
from torch import Tensor

from ..native.lanes import fill, load, load_column, multiply_add, store, store_column
from ..native.routines import allocate, kernel
from ..native.threads import share
from ..plan import Array

_RUN = 7  # entries of the last vector that stay in registers: one cell of a squared cubic


class Blocks:
    """The sum of dense blocks, each of which multiplies a run of entries of every vector.

    Args:
        blocks: `[count, all other sizes together, *sizes[-2:]]`.
        sizes: Those of a block, for two or more vectors.
        starts: `[count, vectors]`, where each run starts in its vector.
        lengths: Those of the vectors.
    """

    def __init__(self, blocks: Array, sizes: Any, starts: Array, lengths: Any) -> None:
        count, (*outer, _, last) = len(blocks), sizes
        runs, self.ends = -(-last // _RUN), np.cumsum([0, *lengths])
        padded = np.zeros((*blocks.shape[:3], runs * _RUN))
        padded[..., :last] = blocks
        values = np.concatenate(np.split(padded, runs, 3))
        starts = np.tile(starts + self.ends[:-1], (runs, 1))
        starts[:, -1] += _RUN * np.repeat(np.arange(runs), count)
        digits = np.array([*product(*map(range, outer))], np.int64).reshape(padded.shape[1], -1)
        self.arrays = np.ascontiguousarray(values), starts, digits

    def __call__(self, vectors: Tensor) -> Tensor:
        """`[rows]`, for each row's vectors side by side."""
        return _Value.apply(vectors.cpu(), self).to(vectors.device)


class _Value(torch.autograd.Function):
    """The form is linear in its first vector, so the gradient gives the value too."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, blocks: Blocks) -> Tensor:
        gradient, first = _Gradient.apply(vectors, blocks), blocks.ends[1]
        context.save_for_backward(vectors, gradient)
        context.blocks = blocks
        return (vectors[:, :first] * gradient[:, :first]).sum(1)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        vectors, gradient = context.saved_tensors
        if torch.is_grad_enabled():
            gradient = _Gradient.apply(vectors, context.blocks)
        return upstream[:, None] * gradient, None


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor, blocks: Blocks) -> Tensor:
        context.save_for_backward(vectors)
        context.blocks, given = blocks, vectors.detach().contiguous().numpy()
        out = np.empty_like(given)
        share(_gradient, blocks.arrays, (given, out), (), blocks.arrays[0].size + 1)
        return torch.from_numpy(out)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (vectors,), blocks = context.saved_tensors, context.blocks
        owners = torch.from_numpy(np.repeat(np.arange(len(blocks.ends) - 1), np.diff(blocks.ends)))
        total = torch.zeros_like(vectors)
        for own in (owners == k for k in range(len(blocks.ends) - 1)):
            total = total + _Gradient.apply(upstream.where(own, vectors), blocks) * ~own
        return total, None


@kernel
def _gradient(values: Array, starts: Array, digits: Array, vectors: Array, out: Array) -> None:
    length, outer = vectors.shape[1], digits.shape[1]
    x, slopes = allocate(length + _RUN, vectors), allocate(length + _RUN, vectors)
    x[:], width, zero = 0.0, x.shape[1], fill(x, 0.0)
    for first in range(0, len(vectors), width):
        slopes[:] = 0.0
        for i in range(length):
            store(x, i, load_column(vectors[first : first + width], i))
        for block in range(len(values)):
            middle, last = starts[block, outer], starts[block, outer + 1]
            run = sums = (zero, zero, zero, zero, zero, zero, zero)
            for k in range(_RUN):
                run = tuple_setitem(run, k, load(x, last + k))
            for index in range(len(digits)):
                scale, total = fill(x, 1.0), zero
                for axis in range(outer):
                    scale *= load(x, starts[block, axis] + digits[index, axis])
                for j in range(values.shape[2]):
                    entry, dot = load(x, middle + j), zero
                    weight = scale * entry
                    for k in range(_RUN):
                        value = values[block, index, j, k]
                        dot = multiply_add(run[k], value, dot)
                        sums = tuple_setitem(sums, k, multiply_add(weight, value, sums[k]))
                    store(slopes, middle + j, multiply_add(dot, scale, load(slopes, middle + j)))
                    total = multiply_add(dot, entry, total)
                for axis in range(outer):
                    slope = total
                    for other in range(outer):
                        if other != axis:
                            slope *= load(x, starts[block, other] + digits[index, other])
                    at = starts[block, axis] + digits[index, axis]
                    store(slopes, at, load(slopes, at) + slope)
            for k in range(_RUN):
                store(slopes, last + k, load(slopes, last + k) + sums[k])
        for i in range(length):
            store_column(out[first : first + width], i, load(slopes, i))
