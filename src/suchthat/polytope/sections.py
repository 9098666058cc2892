"""Logic about some linked coordinates, and its shape for each row's box and observed values."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ..budget import Budget
from ..errors import UnsupportedError
from ..plan import Array
from ..regions.logic import (
    Below,
    Inside,
    Logic,
    all_of,
    atoms,
    is_curved,
    literal,
    parts_of,
    transform,
    variables,
)
from ..regions.lowering import parameter
from ..regions.membership import Membership
from ..regions.orders import without_implied
from ..regions.polynomials import affine, constant, rational
from .plane import Plane, Planes
from .shapes import Shape, Shapes
from .solid import Solid
from .tree import Tree, forest

_REMEMBERED = 128  # shapes of each section
_LEAST_CLIPPED = 1e-6  # area, below which floats may have lost digits that exact geometry keeps
_ENDLESS = 1e300  # stands for an infinite observed value


class Section:
    """Its logic counts its own coordinates from 0 up, and its own parameters from -1 down.

    A row's *setting* is the low ends of its box, the high ends, and then its parameters.
    """

    def __init__(self, logic: Logic, dims: int, budget: Budget) -> None:
        self.logic, self.dims, self._budget = logic, dims, budget
        degree = max((atom.degree for atom in atoms(logic) if isinstance(atom, Below)), default=1)
        if degree > 2 or (dims > 2 and is_curved(logic)):
            cause = f"degree {degree}" if degree > 2 else f"{dims} coordinates linked to it"
            raise UnsupportedError(
                f"The region has a non-linear edge with {cause}. Exact edges are linear, or curves "
                'in two coordinates that nothing links to others. Use solver="sample".'
            )
        self._needed = without_implied(logic) if dims > 2 else logic
        self.parents = None if is_curved(logic) else forest(self._needed, dims)
        self._shape = lru_cache(_REMEMBERED)(self._build)

    def __reduce__(self) -> Any:
        return Section, (self.logic, self.dims, self._budget)

    @cached_property
    def membership(self) -> Membership:
        return Membership(self.logic)

    @cached_property
    def convex_tree(self) -> bool:
        literals = (literal(p) for p in parts_of(self.logic) if max(variables(p), default=-1) >= 0)
        return self.parents is not None and all(
            isinstance(atom, Below) or (holds and isinstance(atom, Inside) and atom.outline.convex)
            for atom, holds in literals
        )

    def _build(self, logic: Logic, cells: tuple[int, ...], tree: bool, *setting: float) -> Shape:
        exact, dims = [rational(min(max(x, -_ENDLESS), _ENDLESS)) for x in setting], self.dims
        images = {i: affine(i, exact[dims + i] - exact[i], exact[i]) for i in range(dims)}
        images |= {parameter(i): constant(value) for i, value in enumerate(exact[2 * dims :])}
        logic = transform(logic, images)
        # An observed value may choose between trees.
        parents = forest(logic, dims) if self.parents is None and dims > 2 else self.parents
        if parents is not None and (tree or dims > 2):
            return Tree(logic, cells, self._budget, parents)
        return (Plane if dims <= 2 else Solid)(logic, cells, self._budget)

    def shapes(self, cells: tuple[int, ...], settings: Array, tree: bool = False) -> Shapes:
        """Those of some rows. With `tree`, even a plane is made a tree."""
        distinct, owners = settings[:1], np.zeros(len(settings), np.int64)
        if (settings != distinct).any():
            distinct, owners = np.unique(settings, axis=0, return_inverse=True)
        flat = self.dims <= 2 and not tree
        quick = self._clipped(cells, distinct) if flat else []
        shapes: list[Any] = [
            plane or self._shape(self._needed, cells, tree, *setting)
            for plane, setting in zip(
                quick or [None] * len(distinct), distinct.tolist(), strict=True
            )
        ]
        owners = owners.ravel()
        return Shapes(
            shapes,
            owners,
            Planes([shapes[i] for i in owners]) if flat and len(shapes) > 1 else None,
        )

    def _clipped(self, cells: tuple[int, ...], settings: Array) -> list[Plane | None]:
        """Where rows differ by half-planes only, their shared plane clipped in floats."""
        box = settings[:, : 2 * self.dims]
        same_box = (box == box[0]).all()
        fixed, moving = self._by_parameters if same_box else (True, parts_of(self.logic))
        literals = [*map(literal, moving)]
        if not moving or not all(isinstance(x, Below) and x.degree == 1 for x, _ in literals):
            return []
        whole = self._shape(fixed, cells, False, *box[0].tolist())
        assert isinstance(whole, Plane)
        with np.errstate(all="ignore"):
            halves = np.stack([self._half(*own, settings) for own in literals], 1)
            least = _LEAST_CLIPPED * halves[..., 3].max(1)
        planes = map(whole.within, np.nan_to_num(halves[..., :3]).tolist())
        return [
            plane if plane.area() > area else None
            for plane, area in zip(planes, least, strict=True)
        ]

    @cached_property
    def _by_parameters(self) -> tuple[Logic, list[Logic]]:
        """The conjuncts without parameters, and those with."""
        moving = [part for part in parts_of(self.logic) if min(variables(part), default=0) < 0]
        return all_of(part for part in parts_of(self.logic) if part not in moving), moving

    def _half(self, atom: Any, holds: bool, settings: Array) -> Array:
        """Each row's a, b and c of ax + by + c ≤ 0 in its unit box, and the size of c's terms."""
        half, dims = np.zeros((len(settings), 4)), self.dims
        largest = max(abs(coefficient) for _, coefficient in atom.terms)
        for monomial, coefficient in atom.terms:
            value = np.full(len(half), (coefficient if holds else -coefficient) / largest)
            for variable in monomial:
                if variable < 0:
                    value = value * settings[:, 2 * dims + parameter(variable)]
                else:  # it comes last
                    half[:, variable] += value * (
                        settings[:, dims + variable] - settings[:, variable]
                    )
                    value = value * settings[:, variable]
            half[:, 2] += value
            half[:, 3] += abs(value)
        half /= np.abs(half[:, :2]).max(1, keepdims=True)
        half[:, 3] = np.maximum(half[:, 3] / 16, 1)
        return half
