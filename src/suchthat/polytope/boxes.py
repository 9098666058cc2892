"""A region's integral as a form: a dense block for each cut cell, and a product for each box."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from flint import fmpq

from ..plan import Array
from ..regions.polynomials import Rational, distinct
from .contraction import Form, Sums
from .factors import gauss

Interval = tuple[Rational, Rational]


def form_of(
    blocks: Array,
    places: Array,
    boxes: Sequence[Sequence[Interval]],
    cells: Sequence[int],
    degrees: Sequence[int],
) -> Form:
    """`blocks` has each cut cell's moments, and `places` its number along each axis."""
    sizes = np.add(degrees, 1)
    blocks = blocks.reshape(len(blocks), sizes[:-2].prod(), *sizes[-2:])
    return Form(blocks, sizes, places * sizes, sizes * cells, *_factored(boxes, cells, degrees))


def _factored(
    boxes: Sequence[Sequence[Interval]], cells: Sequence[int], degrees: Sequence[int]
) -> tuple[Sums, Array]:
    """The integrals between all ends and knots, then those over the sides, and each box's sides."""
    starts, sums = np.cumsum([0, *np.add(degrees, 1) * cells]), list[Any]()
    products = np.empty((len(boxes), len(cells)), np.int64)
    for axis, (count, degree) in enumerate(zip(cells, degrees, strict=True) if boxes else ()):
        knots = (fmpq(i, count) for i in range(count + 1))
        cuts, first = distinct([*knots, *(x for box in boxes for x in box[axis])]), len(sums)
        (nodes, weights), powers = gauss(degree // 2 + 1), np.arange(degree + 1)
        for low, high in pairwise(cuts):
            cell = int((low * count).floor())
            t = float(low * count - cell) + float((high - low) * count) * nodes[:, None]
            integrals = float(high - low) * weights @ (t**powers * (1 - t) ** powers[::-1])
            sums.append((starts[axis] + cell * (degree + 1) + powers, integrals))
        sides: dict[range, int] = {}
        for row, box in zip(products, boxes, strict=True):
            side = range(*(starts[-1] + first + bisect_left(cuts, end) for end in box[axis]))
            row[axis] = starts[-1] + len(sums) + sides.setdefault(side, len(sides))
        sums += [(side, [1.0] * len(side)) for side in sides]
    return sums, products
