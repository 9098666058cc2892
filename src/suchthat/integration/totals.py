"""An integral as a product over independent groups of variables, and a sum over their pieces."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import torch
from flint import fmpq

from ..common.graphs import connected
from ..errors import UnsupportedError
from ..formula import Formula, Node, Op, descendants
from ..regions.logic import (
    Below,
    Logic,
    Switch,
    all_of,
    atoms,
    is_curved,
    negate,
    parts_of,
    transform,
    variables,
)
from ..regions.lowering import Lowering
from ..regions.polynomials import Monomial, Polynomial, affine, combine, compose, fraction
from .domains import Curves, Domain, Polytopes
from .weights import Varies, Weights, conditions

_WORST_CANCELLATION = 1e4  # past which floats might not keep nine digits


class _Group:
    """Linked coordinates, and their pieces. Each piece has a polynomial for each weight."""

    def __init__(self, coordinates: list[int], domain: Domain) -> None:
        self.coordinates, self.domain = coordinates, domain
        self.pieces: dict[Any, tuple[Any, list[Polynomial]]] = {}
        self._places = {coordinate: i for i, coordinate in enumerate(coordinates)}

    def own(self, monomial: Monomial) -> Monomial:
        return tuple(self._places[v] for v in monomial if v in self._places)

    def add(self, piece: Any, polynomials: list[Polynomial], share: Any) -> None:
        key = self.domain.identity(piece)
        _, before = self.pieces.get(key, (piece, [{}] * len(polynomials)))
        pairs = zip(before, polynomials, strict=True)
        self.pieces[key] = piece, [combine((a, 1), (b, share)) for a, b in pairs]


class Integral:
    """Some weights' integrals over one region. The first group has the weights' conditions."""

    def __init__(
        self, formula: Formula, root: Node, weights: list[Node], names: Sequence[str], booleans: int
    ) -> None:
        self._lowering, self._meter = Lowering(formula, whole_switches=False), formula.meter
        self._count, self._assignments = len(weights), 2**booleans
        cuts = conditions(weights)
        leaves = (n for n in descendants(cuts) if n.op in (Op.REAL, Op.VARIABLE))
        items: list[tuple[Logic, set[Any]]] = [(True, {n.data if n.real else n for n in leaves})]
        items += [(True, {coordinate}) for coordinate in range(len(names))]
        for part in parts_of(self._lowering.logic(root)):
            bits = {atom.node for atom in atoms(part) if isinstance(atom, Switch)}
            items.append((part, variables(part) | bits))
        self._groups: list[_Group] = []
        for members in connected(items, lambda item: item[1]):
            coordinates = sorted({k for _, keys in members for k in keys if isinstance(k, int)})
            logic = all_of(logic for logic, _ in members)
            own = (weights, cuts) if not self._groups else ([formula.true], [])
            self._groups.append(
                self._cut(coordinates, [names[i] for i in coordinates], logic, *own)
            )

    def _cut(
        self,
        coordinates: list[int],
        names: list[str],
        logic: Logic,
        weights: list[Node],
        cuts: list[Node],
    ) -> _Group:
        images = {coordinate: affine(i) for i, coordinate in enumerate(coordinates)}
        tests = [when for n in cuts if not n.real for when, _ in self._lowering.cases(n)]
        degrees = [a.degree for t in (logic, *tests) for a in atoms(t) if isinstance(a, Below)]
        degree = max([*degrees, *(node.degree for node in cuts), 1])
        if degree > 2:
            raise UnsupportedError(
                f"An edge has a non-linear term of degree {degree}. Edges must be linear, or "
                "quadratic in two coordinates."
            )
        local = cache(lambda logic: transform(logic, images))
        domain: Domain = Polytopes(names, self._meter)
        if degree > 1 or any(map(is_curved, (logic, *tests))):
            domain = Curves(names, local(logic), self._meter)
        group, pending = (
            _Group(coordinates, domain),
            [*domain.split(domain.whole, local(logic), {})],
        )
        while pending:
            self._meter.check(100 * len(group.pieces))
            piece, settings = pending.pop()
            simplify = cache(domain.simplifier(piece))
            values = Weights(self._lowering, lambda x, f=simplify: f(local(x)), settings)  # type: ignore[misc]
            try:
                polynomials = [*map(values.mean, weights)]
            except Varies as varies:
                for side in (varies.logic, negate(varies.logic)):
                    pending += domain.split(piece, side, settings)
            else:
                if any(polynomials):
                    group.add(piece, polynomials, fmpq(1, 2 ** len(settings)))
        return group

    def exact(self) -> list[Fraction]:
        if any(isinstance(group.domain, Curves) for group in self._groups):
            raise UnsupportedError(
                "A region with a non-linear edge has no rational integral. Use exact=False."
            )
        return [fraction(sum(terms, fmpq(0))) for terms in self._terms(range(self._count), None)]

    def rounded(self, device: torch.device) -> list[float]:
        """In floats, but for the weights whose terms cancel or leave the range of floats."""
        terms = self._terms(range(self._count), device)
        sizes, totals = [sum(map(abs, row)) for row in terms], [sum(row, 0.0) for row in terms]
        unsure = [
            k
            for k, (size, total) in enumerate(zip(sizes, totals, strict=True))
            if terms[k] and not 1e-250 < size < _WORST_CANCELLATION * abs(total) < math.inf
        ]
        if unsure:
            for k, row in zip(unsure, self._terms(unsure, None), strict=True):
                totals[k] = float(sum(row))
        return totals

    def _terms(self, which: Sequence[int], device: torch.device | None) -> list[list[Any]]:
        """For some weights, the numbers that add up to the integral: with no device, rationals."""
        terms: list[list[Any]] = [[] for _ in which]
        if not all(group.pieces for group in self._groups):
            return terms
        number = float if device else fmpq
        pieces = [[piece for piece, _ in group.pieces.values()] for group in self._groups]
        frames = [g.domain.frame(p, not device) for g, p in zip(self._groups, pieces, strict=True)]
        images = {
            coordinate: affine(coordinate, unit, origin)
            for group, frame in zip(self._groups, frames, strict=True)
            for coordinate, (origin, unit) in zip(group.coordinates, frame, strict=True)
        }
        main = self._groups[0]
        weights = [[compose(own[k], images) for k in which] for _, own in main.pieces.values()]
        factors = {m: number(self._assignments) for row in weights for p in row for m in p}
        for group, own, frame in [*zip(self._groups, pieces, frames, strict=True)][1:]:
            wanted = {(), *map(group.own, factors)}
            shares = [number(polynomials[0][()]) for _, polynomials in group.pieces.values()]
            tables = [*group.domain.moments(own, [wanted] * len(own), frame, device)]
            sums = {m: sum(s * t[m] for s, t in zip(shares, tables, strict=True)) for m in wanted}
            factors = {m: factor * sums[group.own(m)] for m, factor in factors.items()}
        needs = [{(), *(main.own(m) for p in row for m in p)} for row in weights]
        found = main.domain.moments(pieces[0], needs, frames[0], device)
        for row, table in zip(weights, found, strict=True):
            for out, polynomial in zip(terms, row, strict=True):
                out += [number(c) * factors[m] * table[main.own(m)] for m, c in polynomial.items()]
        return terms
