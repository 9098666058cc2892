"""A sparse multilinear form in some vectors, for many rows at once, with all its derivatives."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.tuple import tuple_setitem
from torch import Tensor

from ..native.lanes import fill, load, load_column, multiply_add, store, store_column
from ..native.routines import allocate, jit, kernel
from ..native.threads import share
from ..plan import Array
from ..transforms import untraced

RUN = 7  # entries of the last vector that stay in registers: one cell of a squared cubic

Sums = Sequence[tuple[Sequence[int], Sequence[float]]]


class Form:
    """A sum of dense blocks and of single products. Each has one run or entry of every vector.

    The vectors lie side by side, and after them some sums of earlier entries.

    Args:
        blocks: `[count, all other sizes together, *sizes[-2:]]`.
        sizes: Those of a block, for two or more vectors.
        starts: `[count, vectors]`, where each run starts in its vector.
        lengths: Those of the vectors.
        sums: For each, its entries and their factors.
        products: `[count, vectors]` entries.
    """

    def __init__(
        self,
        blocks: Array,
        sizes: Any,
        starts: Array,
        lengths: Any,
        sums: Sums = (),
        products: Any = (),
    ) -> None:
        count, (*outer, _, last) = len(blocks), sizes
        runs, self.ends = -(-last // RUN), np.cumsum([0, *lengths])
        padded = np.zeros((*blocks.shape[:3], runs * RUN))
        padded[..., :last] = blocks
        starts = np.tile(starts + self.ends[:-1], (runs, 1))
        starts[:, -1] += RUN * np.repeat(np.arange(runs), count)
        self.arrays = (
            np.concatenate(np.split(padded, runs, 3)),
            starts,
            np.array([*product(*map(range, outer))], np.int64).reshape(padded.shape[1], -1),
            np.array(products, np.int64).reshape(-1, len(sizes)),
            np.cumsum([0, *(len(entries) for entries, _ in sums)]),
            np.array([i for entries, _ in sums for i in entries], np.int64),
            np.array([x for _, factors in sums for x in factors], float),
        )
        self.cost = sum(array.size for array in self.arrays)

    @cached_property
    def single(self) -> tuple[Array, ...]:
        """`arrays`, for rows in float32."""
        return tuple(x.astype(np.float32) if x.dtype.kind == "f" else x for x in self.arrays)

    def __call__(self, vectors: Tensor) -> Tensor:
        """`[rows]`, for each row's vectors side by side."""
        return _Value.apply(vectors.cpu(), self).to(vectors.device)


class _Value(torch.autograd.Function):
    """The form is linear in its first vector, so the gradient gives the value too."""

    @staticmethod
    def forward(context: Any, vectors: Tensor, form: Form) -> Tensor:
        gradient, first = _Gradient.apply(vectors, form), form.ends[1]
        context.save_for_backward(vectors, gradient)
        context.form = form
        return (vectors[:, :first] * gradient[:, :first]).sum(1)

    @staticmethod
    @untraced
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        vectors, gradient = context.saved_tensors
        if torch.is_grad_enabled():
            gradient = _Gradient.apply(vectors, context.form)
        return upstream[:, None] * gradient, None


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor, form: Form) -> Tensor:
        context.save_for_backward(vectors)
        context.form, given = form, vectors.detach().contiguous().numpy()
        out = np.empty_like(given)
        share(_gradient, (form.arrays,), (given, out), (), form.cost)
        return torch.from_numpy(out)

    @staticmethod
    @untraced
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (vectors,), form = context.saved_tensors, context.form
        owners = torch.from_numpy(np.repeat(np.arange(len(form.ends) - 1), np.diff(form.ends)))
        total = torch.zeros_like(vectors)
        for own in (owners == k for k in range(len(form.ends) - 1)):
            total = total + _Gradient.apply(upstream.where(own, vectors), form) * ~own
        return total, None


@kernel
def _gradient(form: Any, vectors: Array, out: Array) -> None:
    length = vectors.shape[1] + len(form[4]) + RUN
    x, slopes = allocate(length, vectors), allocate(length, vectors)
    x[:], width = 0.0, x.shape[1]
    for first in range(0, len(vectors), width):
        for i in range(vectors.shape[1]):
            store(x, i, load_column(vectors[first : first + width], i))
        find_gradient(form, x, slopes)
        for i in range(vectors.shape[1]):
            store_column(out[first : first + width], i, load(slopes, i))


@jit
def find_gradient(form: Any, x: Array, slopes: Array) -> None:
    """For one row in each lane. After the vectors, the lines have room for `form[4]` and a run."""
    values, starts, digits, products, sum_starts, entries, factors = form
    outer, first_sum, zero = digits.shape[1], len(x) - len(sum_starts) - RUN, fill(x, 0.0)
    for i in range(len(slopes)):
        store(slopes, i, zero)
    for i in range(len(sum_starts) - 1):
        total = zero
        for term in range(sum_starts[i], sum_starts[i + 1]):
            total = multiply_add(load(x, entries[term]), factors[term], total)
        store(x, first_sum + i, total)
    for block in range(len(values)):
        middle, last = starts[block, outer], starts[block, outer + 1]
        run = sums = (zero, zero, zero, zero, zero, zero, zero)
        for k in range(RUN):
            run = tuple_setitem(run, k, load(x, last + k))
        for index in range(len(digits)):
            scale, total = fill(x, 1.0), zero
            for axis in range(outer):
                scale *= load(x, starts[block, axis] + digits[index, axis])
            for j in range(values.shape[2]):
                entry, dot = load(x, middle + j), zero
                weight = scale * entry
                for k in range(RUN):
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
        for k in range(RUN):
            store(slopes, last + k, load(slopes, last + k) + sums[k])
    for i in range(len(products)):
        for axis in range(products.shape[1]):
            slope = fill(x, 1.0)
            for other in range(products.shape[1]):
                if other != axis:
                    slope *= load(x, products[i, other])
            store(slopes, products[i, axis], load(slopes, products[i, axis]) + slope)
    for i in range(len(sum_starts) - 2, -1, -1):
        slope = load(slopes, first_sum + i)
        for term in range(sum_starts[i], sum_starts[i + 1]):
            at = entries[term]
            store(slopes, at, multiply_add(slope, factors[term], load(slopes, at)))
