"""Recognising linear equalities, and bounds on single coordinates, over real variables."""

import math
from fractions import Fraction
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import UnsupportedError
from ..formula import Node, Op, Value, conjuncts, flatten
from ..gaussian.system import System

__all__ = ["GaussianForm", "Sides", "UnfitConjunct"]

Affine = tuple[dict[int, Value], Value]  # a factor for each observed slot, and a constant


class UnfitConjunct(UnsupportedError):
    """A part of the formula that the Gaussian engine has no exact answer for."""

    def __init__(self, problem: str, node: Node | None = None) -> None:
        super().__init__(
            f"{problem}. With Normal or MultivariateNormal arguments, a predicate must be a "
            "conjunction of linear equalities, and of bounds on coordinates in no equality."
        )
        self.node = node


class Sides(NamedTuple):
    """A system, with each row's right-hand sides and bounds in float64."""

    system: System
    targets: Tensor
    low: Tensor
    high: Tensor


class GaussianForm:
    """The system of a formula, and how its right-hand sides and bounds follow from observed slots.

    Args:
        dtypes: Each coordinate's type, in which a strict bound moves to the next float.
    """

    def __init__(self, root: Node, dtypes: list[torch.dtype]) -> None:
        equations: list[dict[int, Value]] = []
        targets: list[Affine] = []
        bounds: list[tuple[int, bool, bool, Affine]] = []  # coordinate, is upper, is strict, value
        for conjunct in conjuncts(root):
            if conjunct.constant:
                equations += [{}] * (not conjunct.data)
                targets += [({}, 1)] * (not conjunct.data)
                continue
            coordinates, (weights, constant), relation = _atom(conjunct)
            if relation == "==":
                equations.append(coordinates)
                targets.append(_scaled(weights, constant, -1))
            elif len(coordinates) == 1:
                ((coordinate, factor),) = coordinates.items()
                value = _scaled(weights, constant, -1 / Fraction(factor))
                bounds.append(
                    (coordinate, (factor > 0) == (relation == "<="), relation == ">", value)
                )
            else:
                raise UnfitConjunct(
                    f"An inequality has {len(coordinates)} random coordinates", conjunct
                )
        bounded = sorted({bound[0] for bound in bounds})
        if not set(bounded).isdisjoint(c for equation in equations for c in equation):
            raise UnfitConjunct("A coordinate is both bounded and in an equality")
        self.system = System(len(dtypes), equations, bounded)
        self._shape = len(dtypes), len(equations), len(bounded)
        self.size = len(dtypes) + sum(map(len, equations))

        places = {coordinate: place for place, coordinate in enumerate(bounded)}
        self._places = _longs([places[bound[0]] for bound in bounds])
        self._signs = torch.tensor(
            [1.0 if bound[1] else -1.0 for bound in bounds], dtype=torch.float64, device="cpu"
        )
        strict = {i: dtypes[bound[0]] for i, bound in enumerate(bounds) if bound[2]}
        self._strict = {
            t: _longs([i for i in strict if strict[i] is t]) for t in set(strict.values())
        }
        affines = [*targets, *(bound[3] for bound in bounds)]
        entries = [
            (i, slot, w) for i, (weights, _) in enumerate(affines) for slot, w in weights.items()
        ]
        self.slots = [slot for _, slot, _ in entries]
        self._outputs = _longs([i for i, _, _ in entries])
        self._weights, self._constants = (
            _doubles([w for *_, w in entries]),
            _doubles([c for _, c in affines]),
        )

    def describe(self) -> list[str]:
        coordinates, equations, bounded = self._shape
        size = f"size: {equations:,} equalities, {bounded:,} bounded coordinates"
        return ["engine: gaussian", f"variables: {coordinates:,} random", size]

    def bind(self, observed: Tensor) -> Sides:
        rows, (_, equations, bounded) = len(observed), self._shape
        values = self._constants.expand(rows, -1)
        if self.slots:
            values = values.index_add(1, self._outputs, observed * self._weights)
        if not bounded:
            return Sides(self.system, values, values[:, :0], values[:, :0])
        # With lower bounds negated, each side is the least of its bounds.
        limits = values[:, equations:] * self._signs
        for dtype, columns in self._strict.items():
            limits = limits.index_add(1, columns, _step_inside(limits[:, columns].detach(), dtype))
        places = (self._places + bounded * (self._signs > 0)).expand(rows, -1)
        sides = limits.new_full((rows, 2 * bounded), math.inf).scatter_reduce(
            1, places, limits, "amin"
        )
        return Sides(self.system, values[:, :equations], -sides[:, :bounded], sides[:, bounded:])


def _atom(conjunct: Node) -> tuple[dict[int, Value], Affine, str]:
    """A conjunct as `coordinates + affine` in a relation to zero."""
    atom = conjunct.args[0] if conjunct.op is Op.NOT else conjunct
    relations = {(Op.ZERO, True): "==", (Op.NONPOSITIVE, True): "<=", (Op.NONPOSITIVE, False): ">"}
    if (atom.op, atom is conjunct) not in relations:
        raise UnfitConjunct(
            "The predicate has an 'or', a '!=' or a branch on real values", conjunct
        )
    terms, constant = flatten(atom.args[0])
    if any(term.op not in (Op.REAL, Op.PARAMETER) for term in terms):
        raise UnfitConjunct("The predicate compares a value that is not linear", conjunct)
    coordinates, weights = (
        {t.data: c for t, c in terms.items() if t.op is op} for op in (Op.REAL, Op.PARAMETER)
    )
    return coordinates, (weights, constant), relations[atom.op, atom is conjunct]


def _scaled(weights: dict[int, Value], constant: Value, factor: Value) -> Affine:
    return {slot: weight * factor for slot, weight in weights.items()}, constant * factor


def _step_inside(upper: Tensor, dtype: torch.dtype) -> Tensor:
    """How far it is from strict upper bounds to the nearest float below."""
    rounded = upper.to(dtype)
    below = torch.where(rounded < upper, rounded, rounded.nextafter(rounded.new_tensor(-math.inf)))
    return torch.where(upper.isfinite(), below - upper, 0.0)


def _longs(values: list[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int64, device="cpu")


def _doubles(values: list[Value]) -> Tensor:
    return torch.tensor([float(value) for value in values], dtype=torch.float64, device="cpu")
