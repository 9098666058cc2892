"""Piecewise polynomials on [0, 1], one for each row and mixture component.

A factor is a float64 tensor `[degree + 1, cells, rows, components]`. On each of its equal cells it
has the coefficients of tᵏ(1 - t)ⁿ⁻ᵏ: Bernstein's basis without the binomials, so that a product is
a convolution. Every moment in that basis is positive.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.polynomial.legendre import leggauss
from torch import Tensor

from ..plan import Array
from ..regions.polynomials import Monomial
from ..transforms import untraced

Factors = Sequence[Tensor]


@lru_cache(maxsize=1024)
def binomials(degree: int) -> Array:
    return np.array([float(math.comb(degree, k)) for k in range(degree + 1)])


@lru_cache(maxsize=64)
def gauss(count: int) -> Array:
    """Nodes and weights on [0, 1]."""
    nodes, weights = leggauss(count)
    return np.stack([(nodes + 1) / 2, weights / 2])


def beside(array: Array, like: Tensor, extra_axes: int = 0) -> Tensor:
    """An array on a tensor's device. Caches hold arrays, which no autograd mode can mark."""
    return torch.from_numpy(array.reshape(*array.shape, *[1] * extra_axes)).to(like.device)


def integral(factor: Tensor) -> Tensor:
    """`[rows, components]`."""
    size, cells = factor.shape[:2]
    return torch.tensordot(
        beside(1 / (size * cells * binomials(size - 1)), factor), factor.sum(1), 1
    )


def coordinate(factor: Tensor) -> Tensor:
    """The function x, on a factor's cells."""
    knots = np.linspace(0, 1, factor.shape[1] + 1)
    return beside(np.stack([knots[:-1], knots[1:]]), factor, 2)


def weighted(factors: Factors, monomial: Monomial) -> list[Tensor]:
    """The factors of a product times a monomial."""
    factors = list(factors)
    for axis in monomial:
        factors[axis] = multiply(factors[axis], coordinate(factors[axis]))
    return factors


def multiply(a: Tensor, b: Tensor) -> Tensor:
    return a * b if min(len(a), len(b)) == 1 else _Product.apply(a, b)


class _Product(torch.autograd.Function):
    """A convolution along the first axis that keeps no intermediate."""

    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        context.save_for_backward(a, b)
        context.square = a is b
        short, long = (a, b) if len(a) < len(b) else (b, a)
        product = a.new_zeros(len(a) + len(b) - 1, *map(max, a.shape[1:], b.shape[1:]))
        for i, coefficient in enumerate(short):
            product[i : i + len(long)].addcmul_(coefficient, long)
        return product

    @staticmethod
    @untraced
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        a, b = context.saved_tensors
        if context.square:
            return _correlate(upstream, a, 2), None
        pairs = zip(context.needs_input_grad, (b, a), strict=True)
        return tuple(_correlate(upstream, other, 1) if needed else None for needed, other in pairs)


def _correlate(product: Tensor, factor: Tensor, scale: int) -> Tensor:
    size = len(product) - len(factor) + 1
    if 4 * size < len(factor):
        return scale * torch.stack(
            [(product[i : i + len(factor)] * factor).sum(0) for i in range(size)]
        )
    result = product[:size] * (scale * factor[0])
    for i in range(1, len(factor)):
        result.addcmul_(product[i : i + size], factor[i], value=scale)
    return result
