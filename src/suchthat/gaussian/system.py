"""Linear equations and bounds, split into the pieces that can be conditioned one at a time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..common.graphs import leader
from .dependence import Dependence, find_dependence

__all__ = ["Clusters", "Part", "Pieces", "System"]


class Clusters(NamedTuple):
    """c sets of n coordinates, each tied together by e equations, of which d are redundant.

    Attributes:
        coordinates: `[c, n]`.
        equations: `[c, e]`, the redundant ones last.
        matrix: `[c, e, n]`, the coefficients.
        relations: `[c, d, e]`, combinations of the equations whose left sides cancel.
        epsilon: The relative rounding error of the coefficients.
        correlated: Whether the prior correlates some of the coordinates.
    """

    coordinates: Tensor
    equations: Tensor
    matrix: Tensor
    relations: Tensor
    epsilon: float
    correlated: bool


class Pieces(NamedTuple):
    """The unbounded coordinates of a system.

    Attributes:
        free: The independent coordinates that no equation has.
        sums: The equations over independent coordinates that no other equation has.
        terms: The coordinates of those equations.
        groups: Each term's equation, as a position in `sums`.
        coefficients: Each term's coefficient.
        clusters: All that remains.
    """

    free: Tensor
    sums: Tensor
    terms: Tensor
    groups: Tensor
    coefficients: Tensor
    clusters: list[Clusters]


class System:
    """One example's constraint, without its right-hand sides and the values of its bounds.

    Args:
        size: The number of coordinates.
        equations: Each left side, from coordinate to coefficient. It may be empty or redundant.
        bounded: The coordinates that have bounds. No equation may have one of them.
    """

    def __init__(
        self, size: int, equations: Sequence[Mapping[int, int | Fraction]], bounded: Sequence[int]
    ) -> None:
        self.size = size
        self.equations = [{j: float(a) for j, a in sorted(one.items()) if a} for one in equations]
        self.bounded = list(bounded)
        self._pieces: dict[tuple[tuple[int, ...], ...], Pieces] = {}

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, System)
            and (self.size, self.bounded) == (other.size, other.bounded)
            and self.equations == other.equations
        )

    def __hash__(self) -> int:
        return hash((self.size, len(self.equations), len(self.bounded)))

    def pieces(self, blocks: tuple[tuple[int, ...], ...] = ()) -> Pieces:
        """The independent pieces, if the prior correlates the coordinates within each block."""
        if blocks not in self._pieces:
            with torch.inference_mode(False):  # a later query may need gradients
                self._pieces[blocks] = self._split(blocks)
        return self._pieces[blocks]

    def _split(self, blocks: Sequence[Sequence[int]]) -> Pieces:
        leaders = _leaders(self.size, [*self.equations, *blocks])
        members, equations = defaultdict(list), defaultdict(list)
        for coordinate in sorted(set(range(self.size)).difference(self.bounded)):
            members[leaders[coordinate]].append(coordinate)
        for number, equation in enumerate(self.equations):
            equations[leaders[min(equation)] if equation else ~number].append(number)
        correlated = {leaders[block[0]] for block in blocks}

        free, sums, alike = [], [], defaultdict(list)
        for head in members | equations:
            coordinates, numbers = members[head], equations[head]
            if head in correlated or len(numbers) > 1 or not coordinates:
                matrix = self._matrix(numbers, coordinates)
                found = find_dependence(matrix)
                kind = matrix.shape, len(found.relations), found.epsilon, head in correlated
                alike[kind].append((coordinates, numbers, matrix, found))
            elif numbers:
                sums += numbers
            else:
                free += coordinates
        return Pieces(
            _tensor(free),
            _tensor(sums),
            _tensor([j for number in sums for j in self.equations[number]]),
            _tensor([group for group, number in enumerate(sums) for _ in self.equations[number]]),
            _tensor([a for number in sums for a in self.equations[number].values()], np.float64),
            [_stack(clusters, *kind[2:]) for kind, clusters in alike.items()],
        )

    def _matrix(self, numbers: list[int], coordinates: list[int]) -> np.ndarray:
        matrix = np.zeros((len(numbers), len(coordinates)))
        for row, number in zip(matrix, numbers, strict=True):
            equation = self.equations[number]
            row[np.searchsorted(coordinates, list(equation))] = list(equation.values())
        return matrix


class Part(NamedTuple):
    """The r rows of a batch that share a system.

    Attributes:
        rows: `[r]`, flat row numbers.
        coordinates: `[r, size]`, where each of the system's coordinates lies in its row, which
            has all random arguments flat and side by side. Those that no part names are absent.
        targets: `[r, equations]` in float64, the right-hand sides.
        low: `[r, bounded]` in float64, closed bounds that may be infinite. So is `high`.
    """

    system: System
    rows: Tensor
    coordinates: Tensor
    targets: Tensor
    low: Tensor
    high: Tensor


def _leaders(size: int, links: Iterable[Iterable[int]]) -> list[int]:
    """For each coordinate, one that stands for all that a chain of links joins it to."""
    leaders: dict[int, int] = {}
    for link in links:
        roots = [leader(leaders, j) for j in link]
        for root in roots:
            leaders[root] = roots[0]
    return [leader(leaders, j) if j in leaders else j for j in range(size)]


def _stack(
    clusters: list[tuple[list[int], list[int], np.ndarray, Dependence]],
    epsilon: float,
    correlated: bool,
) -> Clusters:
    return Clusters(
        _tensor([coordinates for coordinates, *_ in clusters]),
        _tensor([np.take(numbers, found.order) for _, numbers, _, found in clusters]),
        _tensor([matrix[found.order] for *_, matrix, found in clusters], np.float64),
        _tensor([found.relations[:, found.order] for *_, found in clusters], np.float64),
        epsilon,
        correlated,
    )


def _tensor(values: Sequence[object], dtype: type = np.int64) -> Tensor:
    return torch.from_numpy(np.array(values, dtype))
