"""A region as images of the unit cube, which a search can halve without leaving the region."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from ..budget import Meter
from ..errors import TooComplexError
from ..native.threads import share
from ..plan import Array
from ..regions.cones import Cones, Flat
from ..regions.logic import Logic
from ..regions.polyhedra import in_unit_box
from ..regions.sweep import without_outlines
from . import search
from .factors import Factors, binomials

MAX_DIMS = 8


@dataclass
class Pieces:
    """Each map is a Bézier curve in its first parameter, and linear in each of the others.

    Attributes:
        points: `[pieces, corners, dims, controls]`. Bit i of a corner is parameter i + 1.
        stretches: `[pieces, count, controls]`: polynomials whose product is the Jacobian.
        axes: The parameter of each of those.
    """

    points: Array
    stretches: Array
    axes: Array

    @staticmethod
    def of_logic(logic: Logic, dims: int, meter: Meter) -> "Pieces":
        """Simplices, as cubes with collapsed faces."""
        _check_dims(dims)
        simplices, volumes = np.empty((0, dims + 1, dims)), np.empty(0)
        if polytopes := in_unit_box(without_outlines(logic, meter), dims, meter):
            cones = Cones(polytopes, meter, Flat())
            corners, volumes = cones.simplices(meter)
            simplices = cones.rounded[corners]
        meter.check(len(volumes) * 2**dims // 4)
        leading_ones = [(corner ^ corner + 1).bit_length() - 1 for corner in range(2 ** (dims - 1))]
        points = simplices[:, [[0, 1 + ones] for ones in leading_ones]].swapaxes(2, 3)
        axes = np.repeat([0, *range(dims)], [1, *range(dims - 1, -1, -1)])
        stretches = np.tile([0.0, 1.0], (len(volumes), len(axes), 1))
        stretches[:, 0] = math.factorial(dims) * volumes[:, None]
        return Pieces(np.ascontiguousarray(points), stretches, axes)

    @property
    def curved(self) -> bool:
        return self.points.shape[3] > 2

    def times(self, other: "Pieces", meter: Meter) -> "Pieces":
        """Each pair's product, without its Jacobian."""
        if other.curved:
            raise TooComplexError("it has two independent regions with curved edges")
        (count, corners, dims, controls), (others, _, more, _) = (
            self.points.shape,
            other.points.shape,
        )
        _check_dims(dims + more)
        meter.check(count * others * corners * 2**more * controls // 4)
        theirs = other.points.swapaxes(2, 3).reshape(others, 2**more, 1, more, 1)
        points = np.empty((count, others, 2**more, corners, dims + more, controls))
        points[..., :dims, :], points[..., dims:, :] = self.points[:, None, None], theirs
        points = points.reshape(count * others, 2**more * corners, dims + more, controls)
        return Pieces(points, np.empty((len(points), 0, controls)), self.axes[:0])

    @cached_property
    def _boxes(self) -> Array:
        return np.stack([self.points.min((1, 3)), self.points.max((1, 3))], 2)

    def sample(self, factors: Factors, counts: Array, generator: np.random.Generator) -> Array:
        """Exact, by rejection under bounds that tighten wherever a point is refused."""
        coefficients, cells, _ = _for_search(factors)
        out, stops = np.empty((counts.sum(), len(cells))), counts.cumsum()
        seeds = generator.integers(2**64, size=len(counts), dtype=np.uint64)
        given = self.points, self._boxes, self.stretches, self.axes, cells, out
        cost = 16 * (len(self.points) + 200 * len(out) // len(counts))
        if not all(
            share(search.sample, given, (coefficients, stops - counts, stops, seeds), (), cost)
        ):
            raise TooComplexError("no bound on the density is tight enough to sample under")
        return out

    def climb(self, factors: Factors, log_weights: Tensor, nodes: int) -> tuple[Array, Array]:
        """Each row's greatest log-density, and a path from there inwards, `[steps, dims]`."""
        coefficients, cells, log_scales = _for_search(factors)
        logs = log_weights.detach().cpu().numpy() + log_scales
        top = logs.max(1)
        heights, paths = np.zeros(len(top)), np.empty((len(top), search.STEPS, len(cells)))
        rows = coefficients, np.exp(logs - top[:, None]), heights, paths
        given = self.points, self._boxes, cells, nodes + len(self.points)
        if len(self.points) and not all(share(search.climb, given, rows, (), 10**6)):
            raise TooComplexError(f"it needs more than {nodes:,} pieces of the region")
        with np.errstate(divide="ignore"):
            return np.log(heights) + top, paths


def _check_dims(dims: int) -> None:
    if dims > MAX_DIMS:
        raise TooComplexError(
            f"it must search {dims} coordinates at once, and the limit is {MAX_DIMS}"
        )


def _for_search(factors: Sequence[Tensor]) -> tuple[Array, Array, Array]:
    """Bernstein coefficients up to one, `[rows, components, dims, cells, 7]`, the numbers of
    cells, and the logarithms of the scales taken out."""
    cells = np.array([factor.shape[1] for factor in factors])
    padded = np.zeros((*factors[0].shape[2:], len(cells), cells.max(), search.SIZE))
    for axis, factor in enumerate(factors):
        own = factor.detach().cpu().numpy().transpose(2, 3, 1, 0)
        np.divide(own, binomials(len(factor) - 1), out=padded[:, :, axis, : cells[axis]])
    scales = padded.max((3, 4)).clip(1e-300)
    padded /= scales[..., None, None]
    return padded, cells, np.log(scales).sum(2)
