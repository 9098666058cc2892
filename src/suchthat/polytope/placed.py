"""A section in a batch, and the gradient for the numbers that shape it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..plan import Array
from ..transforms import differentiable_once, untraced
from . import fused
from .density import Density, squares
from .factors import Factors
from .sections import Section
from .shapes import Shape, Shapes
from .units import units

_STEP = 2**-17  # of a central difference, as a share of the box, and the change that it aims for
_ONCE = (
    "A region that moves with bounds or observed values has one derivative only. Detach them, or "
    "leave out create_graph=True."
)

Measure = Callable[[Any, Sequence[Tensor]], Tensor]  # takes a shape, and the tensors of its rows


class Placed:
    """A section, with the density and each row's setting.

    Args:
        numbers: `[rows, ...]`, which `columns` picks the settings from.
        moves: Which of its columns need a gradient.
    """

    def __init__(
        self,
        section: Section,
        density: Density,
        coordinates: list[int],
        numbers: Tensor,
        columns: list[int],
        moves: Array,
    ) -> None:
        self.section, self._density, self._coordinates = section, density, coordinates
        self._numbers, self._columns, self._moves = numbers, columns, moves[columns]
        self.settings = numbers.detach().numpy()[:, columns]
        self._cells = tuple(density.cells[i] for i in coordinates)
        self.shapes = section.shapes(self._cells, self.settings)
        self._nearby: dict[tuple[bytes, bool], Shapes] = {}

    def _shapes(self, settings: Array, tree: bool = False) -> Shapes:
        if (key := (settings.tobytes(), tree)) not in self._nearby:
            self._nearby[key] = self.section.shapes(self._cells, settings, tree)
        return self._nearby[key]

    @property
    def factors(self) -> Factors:
        return self._density.factors(self._coordinates)

    def measure(self, function: Measure, tensors: Sequence[Tensor], tree: bool = False) -> Tensor:
        """A function of each row's shape, with a gradient for the tensors and the settings."""

        def at(settings: Array) -> Tensor:
            return self._shapes(settings, tree).apply(function, tensors)

        result = at(self.settings) if tree else self.shapes.apply(function, tensors)
        if self._moves.any() and torch.is_grad_enabled():
            moved = _Moved.apply(self._numbers[:, self._columns], result.detach(), at, self)
            return differentiable_once(result + moved, _ONCE)
        return result

    def log_mass(self) -> Tensor:
        (shape, *others), knots = self.shapes.shapes, self._density.knots(self._coordinates)
        fixed = not (others or self._moves.any())
        if knots is not None and fixed and (form := shape.form((6,) * self.section.dims)):
            return fused.log_mass(knots, form, lambda own: shape.log_mass(squares(own)))
        return self.measure(_log_mass, self.factors)

    @cached_property
    def steps(self) -> Array:
        """For each number in each setting, a step that changes the mass only slightly."""
        settings = self.settings
        steps = units(self.section.logic, self.section.dims, settings)
        steps = np.where(self._moves & np.isfinite(settings), _STEP * steps, 0)
        base = self.shapes.apply(_log_mass, self.factors)
        for column in np.flatnonzero(self._moves).tolist():
            floor = 2 * np.nan_to_num(np.spacing(np.abs(settings[:, column])))
            for _ in range(6):
                steps[:, column] = np.maximum(steps[:, column], floor)
                shapes = map(self._shapes, _around(settings, steps, column))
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
        context.saved = placed.settings, at, placed
        return torch.zeros_like(result)

    @staticmethod
    @untraced
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        settings, at, placed = context.saved
        gradient = torch.zeros(settings.shape, dtype=torch.float64, device="cpu")
        with torch.no_grad():
            steps = placed.steps
        for column in np.flatnonzero(steps.any(0)).tolist():
            before, after = _around(settings, steps, column)
            with torch.no_grad():
                change = (at(after) - at(before)).nan_to_num(0, 0, 0)
            total = (change * upstream).movedim(-2, 0).flatten(1).sum(1).cpu()
            own = np.flatnonzero(steps[:, column] > 0)
            width = torch.from_numpy(after[own, column] - before[own, column])
            gradient[own, column] = total[own] / width
        return gradient, None, None, None
