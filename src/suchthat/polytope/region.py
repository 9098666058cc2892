"""A region as independent blocks of coordinates, and a batch's condition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..budget import Budget
from ..common.graphs import connected
from ..plan import Array, Plan
from ..regions.logic import Logic, all_of, parts_of, transform, variables
from ..regions.lowering import parameter
from ..regions.membership import TRUE
from ..regions.polynomials import affine
from .sections import Section


class Block(NamedTuple):
    """Linked coordinates, with a section for each case that the discrete values can make."""

    coordinates: list[int]
    parameters: list[int]
    sections: list[Section]


def independent(logic: Logic, dims: int) -> list[tuple[list[int], Logic]]:
    """The coordinates in groups that no conjunct links, each with its conjuncts."""
    items: list[tuple[set[int], Logic]] = [({coordinate}, True) for coordinate in range(dims)]
    items += [({v for v in variables(part) if v >= 0}, part) for part in parts_of(logic)]
    return [
        (sorted({v for own, _ in group for v in own}), all_of(part for _, part in group))
        for group in connected(items, lambda item: item[0])
    ]


class Region:
    """Blocks of coordinates that no condition links to each other.

    Args:
        groups: Each block's coordinates, and its logic in each case.
    """

    def __init__(self, groups: Sequence[tuple[list[int], list[Logic]]], budget: Budget) -> None:
        self._groups, self.budget, self.blocks = groups, budget, list[Block]()
        self.verified, self.joined = False, lru_cache(maxsize=16)(self._joined)
        section = cache(Section)
        for coordinates, cases in groups:
            columns = sorted({parameter(v) for case in cases for v in variables(case) if v < 0})
            images = {coordinate: affine(i) for i, coordinate in enumerate(coordinates)}
            images |= {parameter(column): affine(parameter(i)) for i, column in enumerate(columns)}
            sections = [
                section(transform(case, images), len(coordinates), budget) for case in cases
            ]
            self.blocks.append(Block(coordinates, columns, sections))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Region, (self._groups, self.budget)

    @staticmethod
    def of(logic: Logic, dims: int, budget: Budget) -> "Region":
        return Region([(own, [part]) for own, part in independent(logic, dims)], budget)

    def _joined(self, other: "Region", shift: int) -> "Region":
        """Its part within another region, whose parameters follow `shift` of its own."""
        ours, theirs = (all_of(cases[0] for _, cases in x._groups) for x in (self, other))
        images = {v: affine(v if v >= 0 else v - shift) for v in variables(theirs)}
        dims = sum(len(block.coordinates) for block in self.blocks)
        return Region.of(all_of([ours, transform(theirs, images)]), dims, other.budget)

    def states(self, points: Array, parameters: Array, cases: Array, epsilon: float) -> Array:
        """Whether each point is inside, outside, or so near the edge that rounding decides.

        Args:
            points, parameters, cases: `[points, ...]`, the last with a column for each block.
        """
        states = np.full(len(points), TRUE, np.int8)
        for (coordinates, columns, sections), case in zip(self.blocks, cases.T, strict=True):
            for number, section in enumerate(sections):
                if section.logic is not True:
                    own = slice(None) if len(sections) == 1 else case == number
                    values = np.concatenate(
                        [points[own].T[coordinates], parameters[own].T[columns[::-1]]]
                    )
                    states[own] = np.minimum(states[own], section.membership(values, epsilon))
        return states


@lru_cache(maxsize=64)
def everything(dims: int) -> Region:
    region = Region.of(True, dims, Budget())
    region.verified = True
    return region


@dataclass
class Condition:
    """A region, bound to some rows.

    Attributes:
        parameters: `[rows, columns]` in float64.
        plan: For the discrete arguments, and then for the case of each block that has several.
        holds: Runs the predicate, given row numbers and each argument's values for them.
        epsilon: That of the coarsest observed floats.
    """

    region: Region
    parameters: Tensor
    plan: Plan | None = None
    holds: Callable[[Tensor, Sequence[Tensor]], Tensor] = lambda rows, _: rows >= 0
    epsilon: float = 0.0

    def within(self, other: "Condition", rows: Tensor) -> "Condition":
        """Some of its rows, under another condition that has just those."""
        return Condition(
            self.region.joined(other.region, self.parameters.shape[1]),
            torch.cat([self.parameters[rows], other.parameters], 1),
            holds=partial(self._both_hold, other, rows),
            epsilon=max(self.epsilon, other.epsilon),
        )

    def _both_hold(
        self, other: "Condition", rows: Tensor, own: Tensor, values: Sequence[Tensor]
    ) -> Tensor:
        return self.holds(rows[own], values) & other.holds(own, values)
