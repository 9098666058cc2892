"""Logic about some linked coordinates, and its shape for each row's box and observed values."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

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
from ..regions.polynomials import affine, constant, rational
from .factors import Factors
from .plane import Plane, Planes
from .shapes import Shape, Shapes
from .solid import Solid
from .tree import Tree, forest

_REMEMBERED = 128  # shapes of each section
_LEAST_CLIPPED = 1e-6  # area, below which floats may have lost digits that exact geometry keeps
_ENDLESS = 1e300  # stands for an infinite observed value
_STEP = 2**-17  # of a central difference, as a share of the box, and the change that it aims for

Measure = Callable[[Any, Sequence[Tensor]], Tensor]  # takes a shape, and the tensors of its rows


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
        self.parents = None if is_curved(logic) else forest(logic, dims)
        self._shape = lru_cache(_REMEMBERED)(self._build)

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
        if self.parents is not None and (tree or dims > 2):
            return Tree(logic, cells, self._budget, self.parents)
        return (Plane if dims <= 2 else Solid)(logic, cells, self._budget)

    def shapes(self, cells: tuple[int, ...], settings: Array, tree: bool = False) -> Shapes:
        """Args:
        tree: Whether even a plane is to be a tree.
        """
        distinct, owners = settings[:1], np.zeros(len(settings), np.int64)
        if (settings != distinct).any():
            distinct, owners = np.unique(settings, axis=0, return_inverse=True)
        flat = self.dims <= 2 and not tree
        quick = self._clipped(cells, distinct) if flat else []
        shapes: list[Any] = [
            plane or self._shape(self.logic, cells, tree, *setting)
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


class Placed:
    """A section in a batch.

    Args:
        settings: Three tensors `[rows, ...]` that make up each row's setting.
    """

    def __init__(self, section: Section, factors: Factors, settings: Sequence[Tensor]) -> None:
        self.section, self._cells = (
            section,
            tuple(factor.shape[1] for factor in factors[: section.dims]),
        )
        self.factors, self._settings = factors, torch.cat(list(settings), 1)
        self._moves = np.repeat([x.requires_grad for x in settings], [x.shape[1] for x in settings])
        self.shapes = section.shapes(self._cells, self._settings.detach().numpy())

    def measure(self, function: Measure, tensors: Sequence[Tensor], tree: bool = False) -> Tensor:
        """A function of each row's shape, with a gradient for the tensors and the settings."""

        def at(settings: Array) -> Tensor:
            return self.section.shapes(self._cells, settings, tree).apply(function, tensors)

        settings = self._settings
        result = at(settings.detach().numpy()) if tree else self.shapes.apply(function, tensors)
        if settings.requires_grad and torch.is_grad_enabled():
            return result + _Moved.apply(settings, result.detach(), at, self)
        return result

    def log_mass(self) -> Tensor:
        return self.measure(_log_mass, self.factors)

    @cached_property
    def steps(self) -> Array:
        """For each number in each setting, a step that changes the mass only slightly."""
        settings, dims = self._settings.detach().numpy(), self.section.dims
        widths = settings[:, dims : 2 * dims] - settings[:, :dims]
        steps = np.minimum(widths.min(1, keepdims=True, initial=np.inf), np.abs(settings).clip(1))
        steps[:, : 2 * dims] = np.tile(widths, 2)
        steps = np.where(self._moves & np.isfinite(settings), _STEP * steps, 0)
        base = self.shapes.apply(_log_mass, self.factors)
        for column in np.flatnonzero(self._moves).tolist():
            floor = 2 * np.nan_to_num(np.spacing(np.abs(settings[:, column])))
            for _ in range(6):
                steps[:, column] = np.maximum(steps[:, column], floor)
                shapes = (
                    self.section.shapes(self._cells, x) for x in _around(settings, steps, column)
                )
                changes = torch.cat(
                    [own.apply(_log_mass, self.factors) - base for own in shapes], 1
                )
                change = changes.where(base.repeat(1, 2).isfinite(), 0).abs().amax(1).cpu().numpy()
                if not (large := (change > 32 * _STEP) & (steps[:, column] > floor)).any():
                    break
                steps[large, column] *= 2 ** np.round(np.log2(_STEP / change[large].clip(max=1)))
        return steps


def _log_mass(shape: Shape, factors: Factors) -> Tensor:
    return shape.log_mass(factors)


def _around(settings: Array, steps: Array, column: int) -> tuple[Array, Array]:
    step = steps * (np.arange(steps.shape[1]) == column)
    return settings - step, settings + step


class _Moved(torch.autograd.Function):
    """Zeros that carry a result's derivative for the settings, by central differences."""

    @staticmethod
    def forward(context: Any, settings: Tensor, result: Tensor, at: Any, placed: Placed) -> Tensor:
        context.saved = settings.detach().numpy(), at, placed
        return torch.zeros_like(result)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "Bounds and observed values that shape a region have one derivative only. Detach "
                "them, or leave out create_graph=True."
            )
        settings, at, placed = context.saved
        gradient = np.zeros_like(settings)
        for column in np.flatnonzero(placed.steps.any(0)).tolist():
            before, after = _around(settings, placed.steps, column)
            change = (at(after) - at(before)).nan_to_num(0, 0, 0) * upstream
            total = change.movedim(-2, 0).flatten(1).sum(1).cpu().numpy()
            own = placed.steps[:, column] > 0
            gradient[own, column] = total[own] / (after[own, column] - before[own, column])
        return torch.from_numpy(gradient), None, None, None
