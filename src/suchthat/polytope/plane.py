"""A region in at most two coordinates. However complex, an integral is one matrix product."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from flint import fmpq
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..budget import Budget, Meter
from ..common.values import safe_log
from ..plan import Array
from ..regions.logic import Logic
from ..regions.sweep import trapezoids
from .boxes import form_of
from .contraction import Form
from .factors import Factors, beside, binomials, gauss
from .patches import HEIGHT, LOWER, SPEED, X, add_moments, clipped, patches_of
from .pieces import Pieces
from .shapes import Shape

_DENSE_CELLS = 256  # up to which a step treats all cells alike, so the region cannot slow it
_CURVED_NODES = 16  # beyond those that straight sides need
_AT_ONCE = 2**24  # entries of all rows' tables, past which the backward pass makes them anew


class Plane(Shape):
    """With fewer than two coordinates, the others are free and unseen."""

    def __init__(
        self, logic: Logic, cells: Sequence[int], budget: Budget, patches: Array | None = None
    ) -> None:
        super().__init__(logic, cells, budget)
        if patches is None:
            meter = Meter(budget)
            patches = patches_of(trapezoids(logic, meter), meter)
        self.patches = patches
        self._tables: dict[tuple[int, ...], Array] = {}
        self._forms: dict[tuple[int, ...], Form] = {}

    def within(self, halves: Sequence[Sequence[float]]) -> "Plane":
        """The part where each ax + by + c ≤ 0, in floats. Its `logic` is still the whole's."""
        patches = self.patches
        for a, b, c in halves:
            patches = clipped(patches, a, b, c)
        return Plane(self.logic, self.cells, self.budget, patches)

    def extent(self) -> Array:
        """Points whose hull holds the region, `[points, 2]`."""
        return _outline(self.patches).swapaxes(2, 3).reshape(-1, 2)

    def area(self) -> float:
        """Roughly."""
        return float(
            np.vdot(self.patches[:, HEIGHT], self.patches[:, SPEED]) / self.patches.shape[2]
        )

    def table(self, degrees: tuple[int, ...]) -> Array:
        """The integral of each basis function in x times each in y."""
        if degrees not in self._tables:
            self._tables[degrees] = self.fresh_table(degrees)
        return self._tables[degrees]

    def fresh_table(self, degrees: tuple[int, ...]) -> Array:
        """The same, without keeping it."""
        (x, y), (columns, rows) = (*degrees, 0, 0)[:2], (*self.cells, 1, 1)[:2]
        table = np.zeros((x + 1, columns, y + 1, rows))
        add_moments(table, self.patches, self._along(x + y), gauss(y // 2 + 1))
        return table.reshape((x + 1) * columns, -1)

    def _along(self, degree: int) -> Array:
        count = (degree + 3) // 2
        return gauss(count if self.patches.shape[2] == 2 else 2 * count + _CURVED_NODES)

    def strips(self, degree: int) -> Array:
        """Upright segments whose weighted sum integrates polynomials of a total degree.

        Returns:
            `[4, segments]`: x, the lower end, the height and the weight.
        """
        (nodes, weights), powers = self._along(degree), np.arange(self.patches.shape[2])[:, None]
        basis = binomials(len(powers) - 1)[:, None] * nodes**powers * (1 - nodes) ** powers[::-1]
        strips = self.patches.swapaxes(0, 1) @ basis
        strips[SPEED] *= weights
        return strips.reshape(4, -1)

    def form(self, degrees: tuple[int, ...]) -> Form:
        if degrees not in self._forms:
            table, (columns, rows) = self.table(degrees), self.cells
            cells = table.reshape(degrees[0] + 1, columns, degrees[1] + 1, rows)
            if columns * rows > _DENSE_CELLS:
                self._forms[degrees] = self._sparse(cells.transpose(1, 3, 0, 2), degrees)
            else:
                block = cells.transpose(1, 0, 3, 2).reshape(1, 1, *table.shape)
                self._forms[degrees] = Form(
                    block, table.shape, np.zeros((1, 2), np.int64), table.shape
                )
        return self._forms[degrees]

    def _sparse(self, cells: Array, degrees: tuple[int, ...]) -> Form:
        """With each upright run of whole cells as one box."""
        (columns, rows), (x, y) = self.cells, (1 / ((n + 1) * binomials(n)) for n in degrees)
        whole = np.isclose(cells, np.outer(x, y) / (columns * rows), 1e-12, 0).all((2, 3))
        cut = ~whole & cells.any((2, 3))
        ends = np.argwhere(np.diff(whole, prepend=False, append=False)).reshape(-1, 4).tolist()
        boxes = [
            [(fmpq(i, columns), fmpq(i + 1, columns)), (fmpq(low, rows), fmpq(high, rows))]
            for i, low, _, high in ends
        ]
        return form_of(cells[cut], np.argwhere(cut), boxes, self.cells, degrees)

    def log_mass(self, factors: Factors) -> Tensor:
        x, y = _pair(factors)
        table = beside(self.table((len(x) - 1, len(y) - 1)), x)
        return safe_log((x.flatten(0, 1) * torch.tensordot(table, y.flatten(0, 1), 1)).sum(0))

    @cached_property
    def pieces(self) -> Pieces:
        dims = len(self.cells)
        points = np.ascontiguousarray(_outline(self.patches)[:, :dims, :dims])
        return Pieces(points, self.patches[:, HEIGHT:].copy(), np.zeros(2, np.int64))


class Planes(Shape):
    """A plane for each row."""

    def __init__(self, planes: Sequence[Plane]) -> None:
        self._planes = planes

    def log_mass(self, factors: Factors) -> Tensor:
        degrees = tuple(len(factor) - 1 for factor in factors)
        x, y = (factor.flatten(0, 1).transpose(0, 1) for factor in _pair(factors))
        step = max(_AT_ONCE // (x.shape[1] * y.shape[1]), 1)
        table = Plane.table if step >= len(x) else Plane.fresh_table

        def masses(start: int, x: Tensor, y: Tensor) -> Tensor:
            tables = np.stack([table(own, degrees) for own in self._planes[start : start + step]])
            return safe_log((x * torch.bmm(beside(tables, x), y)).sum(1))

        if step >= len(x):
            return masses(0, x, y)
        chunks = zip(range(0, len(x), step), x.split(step), y.split(step), strict=True)
        return torch.cat([checkpoint(masses, *chunk, use_reentrant=False) for chunk in chunks])


def _pair(factors: Factors) -> Factors:
    return factors if len(factors) == 2 else (factors[0], torch.ones_like(factors[0][:1, :1]))


def _outline(patches: Array) -> Array:
    """`[patches, lower and upper side, x and y, controls]`."""
    x, lower = patches[:, X], patches[:, LOWER]
    return np.stack([x, lower, x, lower + patches[:, HEIGHT]], 1).reshape(len(x), 2, 2, x.shape[1])
