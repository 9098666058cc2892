"""A region in three or more coordinates: boxes, whose integrals factor, and cut cells."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
import torch
from flint import fmpq
from torch import Tensor

from ..budget import Budget, Meter
from ..common.values import safe_log
from ..errors import TooComplexError
from ..plan import Array
from ..regions.cones import Cones, Flat
from ..regions.logic import Logic, atoms, negate, substitute
from ..regions.polyhedra import Polyhedron, in_unit_box, split
from ..regions.sweep import without_outlines
from .boxes import Interval, form_of
from .contraction import Form
from .factors import Factors
from .shapes import Shape

_BATCH = 256  # polytopes whose moments are taken together
_MOMENTS_AT_ONCE = 2**18  # of all those polytopes
_ENTRIES_A_NODE = 8  # how table entries count against a budget's nodes


class Solid(Shape):
    def __init__(self, logic: Logic, cells: Sequence[int], budget: Budget) -> None:
        super().__init__(logic, cells, budget)
        self._meter = meter = Meter(budget)
        self._block = math.prod(7 if count > 1 else 1 for count in cells)
        if self._block * math.prod(cells) // max(cells) > _ENTRIES_A_NODE * budget.nodes:
            raise TooComplexError(f"it links {len(cells)} coordinates of a spline densely")
        self._boxes: list[list[Interval]] = []
        self._cut: list[tuple[list[int], Polyhedron]] = []
        self._flat, self._forms = Flat(), dict[tuple[int, ...], Form]()
        logic = without_outlines(logic, meter)
        if math.prod(cells) == 1:
            self._cut = [
                ([0] * len(cells), piece) for piece in in_unit_box(logic, len(cells), meter)
            ]
        else:
            (whole,) = in_unit_box(True, len(cells), meter)
            self._divide(whole, logic, [(0, n) for n in cells])
        self._batch = step = min(max(_MOMENTS_AT_ONCE // self._block, 1), _BATCH)
        batches = (self._cut[i : i + step] for i in range(0, len(self._cut), step))
        self._cones = [Cones([piece for _, piece in own], meter, self._flat) for own in batches]

    def _divide(self, box: Polyhedron, logic: Logic, ranges: list[tuple[int, int]]) -> None:
        """Halve a box of whole cells until it is one cell, or no slanted face passes through it."""
        logic, meter = substitute(logic, box.decide), self._meter
        axis = max(range(len(ranges)), key=lambda i: ranges[i][1] - ranges[i][0])
        start, stop = ranges[axis]
        if stop - start > 1 and any(len(atom.variables) > 1 for atom in atoms(logic)):  # type: ignore[union-attr]
            middle = (start + stop) // 2
            for sign, own in ((1, (start, middle)), (-1, (middle, stop))):
                normal = (sign * self.cells[axis] * (i == axis) for i in range(len(ranges)))
                half = box.clip((-sign * middle, *normal), meter)
                assert half is not None
                self._divide(half, logic, [*ranges[:axis], own, *ranges[axis + 1 :]])
            return
        if next(split(box, negate(logic), meter), None) is None:  # faces passed, but cut nothing
            logic = True
        for piece, _ in split(box, logic, meter):
            if (sides := _sides(piece)) is not None:
                self._boxes.append(sides)
            else:
                self._cut.append(([start for start, _ in ranges], piece))
        meter.check(len(self._cut) * self._block // _ENTRIES_A_NODE)

    def form(self, degrees: tuple[int, ...]) -> Form:
        if degrees not in self._forms:
            sizes, meter = np.add(degrees, 1), Meter(self.budget)
            meter.check(16 * math.prod(sizes.tolist()))
            places = np.array([cell for cell, _ in self._cut], np.int64).reshape(-1, len(sizes))
            cells, owners = np.unique(places, axis=0, return_inverse=True)
            blocks = np.zeros((len(cells), sizes.prod()))
            for i, cones in enumerate(self._cones):
                meter.check(cones.size * int(sizes.prod()) // _ENTRIES_A_NODE**2)
                own = slice(i * self._batch, (i + 1) * self._batch)
                np.add.at(
                    blocks, owners.ravel()[own], _moments(cones, places[own], self.cells, degrees)
                )
            self._forms[degrees] = form_of(blocks, cells, self._boxes, self.cells, degrees)
        return self._forms[degrees]

    def log_mass(self, factors: Factors) -> Tensor:
        form = self.form(tuple(len(factor) - 1 for factor in factors))
        vectors = [factor.permute(2, 3, 1, 0).flatten(0, 1).flatten(1) for factor in factors]
        return safe_log(form(torch.cat(vectors, 1))).reshape(factors[0].shape[2:])

    def sample(self, factors: Factors, counts: Array, generator: np.random.Generator) -> Array:
        if any(len(factor) > 1 for factor in factors):
            return super().sample(factors, counts, generator)
        dims, count = len(factors), counts.sum()
        cones = self._whole
        corners = cones.rounded[cones.random_simplices(generator.random((dims + 1, count)))]
        return np.einsum("nc,ncd->nd", generator.dirichlet(np.ones(dims + 1), count), corners)

    @cached_property
    def _whole(self) -> Cones:
        if len(self._cones) == 1:
            return self._cones[0]
        return Cones([piece for _, piece in self._cut], Meter(self.budget), self._flat)


def _sides(piece: Polyhedron) -> list[Interval] | None:
    """The sides of a piece that is a box."""
    if len(piece.rays) != 2**piece.dims:
        return None
    sides = []
    for axis in range(1, piece.dims + 1):
        values = [fmpq(ray[axis], ray[0]) for ray in piece.rays]
        low, high = min(values), max(values)
        if any(low != value != high for value in values):
            return None
        sides.append((low, high))
    return sides


def _moments(cones: Cones, places: Array, cells: Sequence[int], degrees: Sequence[int]) -> Array:
    """Each piece's integrals of its cell's basis, from those of powers about its own middle."""
    owners = np.array(cones.owners)
    points = cones.rounded * cells - places[owners]
    middles = np.add.reduceat(points, np.flatnonzero(np.diff(owners, prepend=-1)))
    middles /= np.bincount(owners)[:, None]
    axes = [axis for axis, degree in enumerate(degrees) if degree]
    powers = product(*(range(degrees[axis] + 1) for axis in axes))
    monomials = [tuple(np.repeat(axes, own).tolist()) for own in powers] if axes else [()]
    moments = cones.moments(torch.from_numpy(points - middles[owners]), monomials).numpy().T
    for axis in axes:
        moments = moments.reshape(len(places), degrees[axis] + 1, -1).swapaxes(1, 2)
        moments = moments @ _basis_about(middles[:, axis], degrees[axis])
    return moments.reshape(len(places), -1)


def _basis_about(middles: Array, degree: int) -> Array:
    """`[pieces, power, k]`: tᵏ(1 - t)ⁿ⁻ᵏ in powers of t less a middle."""
    basis = np.zeros((len(middles), degree + 1, degree + 1))
    basis[:, 0] = 1
    for step in range(degree):
        rises = step < np.arange(degree + 1)
        constants = np.where(rises, middles[:, None], 1 - middles[:, None])[:, None]
        basis = basis * constants + np.roll(basis, 1, 1) * np.where(rises, 1, -1)
    return basis
