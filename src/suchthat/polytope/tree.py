"""A region whose conditions each link two coordinates of a tree. Messages pass up to its roots."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from flint import fmpq
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ..budget import Budget, Meter
from ..common.values import divided, safe_log
from ..errors import TooComplexError
from ..native.bernstein import restrict, restriction, solve
from ..native.routines import kernel
from ..plan import Array
from ..regions.logic import Logic, all_of, parts_of, transform, variables
from ..regions.polynomials import ONE, ZERO, Monomial, Rational, affine
from ..regions.sweep import trapezoids
from ..transforms import probe
from .edges import Edge
from .factors import Factors, beside, binomials, coordinate, multiply, weighted
from .shapes import Shape

MAX_DEGREE = 1000  # past which binomials leave the range of floats
_AT_ONCE = 2**24  # coefficients of all messages, over the rows that pass together
_FEW_PASSES = 10
_ROOT = -1

Parents = dict[int, int]  # each coordinate's, with parents listed first


def forest(logic: Logic, dims: int) -> Parents | None:
    """The tree, if each conjunct is about at most two coordinates and they make no cycle."""
    links = {frozenset(v for v in variables(part) if v >= 0) for part in parts_of(logic)}
    neighbours: list[list[int]] = [[] for _ in range(dims)]
    for a, b in (sorted(link) for link in links if len(link) == 2):
        neighbours[a].append(b)
        neighbours[b].append(a)
    # Peeling leaves ends at the centre, from where the messages' degrees are least.
    peeled = [node for node in range(dims) if len(neighbours[node]) < 2]
    parents: Parents = {}
    for node in peeled:
        parents[node] = parent = neighbours[node][0] if neighbours[node] else _ROOT
        if parent != _ROOT:
            neighbours[parent].remove(node)
            peeled += [parent] * (len(neighbours[parent]) == 1)
    is_forest = len(parents) == dims and all(len(link) <= 2 for link in links)
    return dict(reversed(parents.items())) if is_forest else None


class Tree(Shape):
    def __init__(
        self, logic: Logic, cells: Sequence[int], budget: Budget, parents: Parents
    ) -> None:
        super().__init__(logic, cells, budget)
        self.parents, meter = parents, Meter(budget)
        places, own = {node: i for i, node in enumerate(parents)}, [list[Logic]() for _ in cells]
        for part in parts_of(logic):
            own[max(variables(part), key=places.__getitem__, default=0)].append(part)
        needed = [[fmpq(i, count) for i in range(count + 1)] for count in cells]
        self._edges: dict[int, Edge] = {}
        for node, parent in reversed(parents.items()):
            pair = transform(all_of(own[node]), {parent: affine(0), node: affine(1)})
            self._edges[node] = edge = Edge(trapezoids(pair, meter), needed[node], meter)
            if parent != _ROOT:
                needed[parent] += edge.kinks()
        for node, parent in parents.items():
            cuts = [ZERO, ONE] if parent == _ROOT else self._edges[parent].cuts
            self._edges[node].join(cuts, meter)
        self._spans = [_spans(self._edges[node].cuts, count) for node, count in enumerate(cells)]
        self._restrictions: dict[tuple[int, int], Array] = {}

    def _in_chunks(
        self, function: Callable[..., Tensor], factors: Factors, extra: int = 0
    ) -> Tensor:
        """A function of a few rows at a time. The backward pass computes each chunk's anew."""
        sizes, entries, work = [len(factor) + extra for factor in factors], 0, 0
        for node, parent in reversed(self.parents.items()):
            edge = self._edges[node]
            entries += sizes[node] * len(edge.widths)
            work += sizes[node] ** 2 * len(edge.terms)
            if parent != _ROOT:
                sizes[parent] += sizes[node]
        if max(sizes) > MAX_DEGREE:
            raise TooComplexError(f"its polynomials pass degree {MAX_DEGREE}")
        Meter(self.budget).check(work // 8)
        step = max(_AT_ONCE // (entries * factors[0].shape[3]), 1)
        if step >= factors[0].shape[2]:
            return function(*factors)
        chunks = zip(*(factor.split(step, 2) for factor in factors), strict=True)
        return torch.cat([checkpoint(function, *x, use_reentrant=False) for x in chunks], -2)

    def _pass_up(self, factors: Factors) -> tuple[Tensor, dict[int, Tensor]]:
        """The log-mass, and for each coordinate its factor times its children's messages.

        Those are scaled, and given by the integral of each term: `[size, pieces, lanes]`.
        """
        products = [self._on_pieces(node, factor.flatten(2)) for node, factor in enumerate(factors)]
        logs, shares = [], {}
        for node, parent in reversed(self.parents.items()):
            edge, size = self._edges[node], len(products[node])
            integrals = np.outer(1 / (size * binomials(size - 1)), edge.widths)
            shares[node] = products[node] * beside(integrals, products[node], 1)
            message = edge.send(shares[node])
            if parent == _ROOT:
                logs.append(safe_log(message[0, 0]))
            else:
                scale = message.detach().amax((0, 1)).clamp(min=1e-300)
                logs.append(scale.log())
                message = message * (beside(binomials(size), message, 2) / scale)
                products[parent] = multiply(products[parent], message)
        return torch.stack(logs).sum(0).reshape(factors[0].shape[2:]), shares

    def _on_pieces(self, node: int, factor: Tensor) -> Tensor:
        """A factor's coefficients between a coordinate's cuts."""
        cells, sides = self._spans[node]
        if len(cells) == factor.shape[1]:
            return factor
        if (key := (node, len(factor))) not in self._restrictions:
            counts = binomials(len(factor) - 1)
            matrices = np.stack([restriction(len(factor) - 1, *side) for side in sides])
            self._restrictions[key] = counts[:, None] * matrices / counts
        own = factor.transpose(0, 1)[beside(cells, factor)]
        return torch.bmm(beside(self._restrictions[key], factor), own).transpose(0, 1)

    def log_mass(self, factors: Factors) -> Tensor:
        return self._in_chunks(lambda *own: self._pass_up(own)[0], factors)

    def expectations(self, factors: Factors, monomials: Sequence[Monomial]) -> Tensor:
        """Those of single coordinates all come from one backward pass."""
        powers = self._in_chunks(self._powers, factors, extra=2)
        mixed = [m for m in monomials if len(set(m)) > 1]
        others = dict(zip(mixed, self._mixed(factors, mixed) if mixed else (), strict=True))
        return torch.stack(
            [others[m] if m in others else powers[m[0], len(m) - 1] for m in monomials]
        )

    def _mixed(self, factors: Factors, monomials: Sequence[Monomial]) -> Tensor:
        """Each is a pass of its own. Of many, the backward pass holds one at a time."""
        if len(monomials) <= _FEW_PASSES:
            return super().expectations(factors, monomials)

        def log_mass(monomial: Monomial, *own: Tensor) -> Tensor:
            return self.log_mass(weighted(own, monomial))

        masses = [checkpoint(log_mass, m, *factors, use_reentrant=False) for m in monomials]
        return divided(torch.stack(masses), self.log_mass(factors))

    def _powers(self, *factors: Tensor) -> Tensor:
        """E[x] and E[x²]: the log-mass's slopes in a and b, with each factor times 1 + ax + bx²."""
        differentiable = torch.is_grad_enabled() and any(x.requires_grad for x in factors)
        with torch.inference_mode(False), torch.enable_grad():
            probes = probe(factors[0].new_zeros(len(factors), 2, *factors[0].shape[2:]))
            tilted = []
            for factor, (a, b) in zip(factors, probes, strict=True):
                x = coordinate(factor)
                one = torch.ones_like(x)
                tilt = multiply(one, one) + a * multiply(one, x) + b * multiply(x, x)
                tilted.append(
                    multiply(factor.clone() if differentiable else factor.detach().clone(), tilt)
                )
            total = self._pass_up(tilted)[0].sum()
            return torch.autograd.grad(total, probes, create_graph=differentiable)[0]

    @cached_property
    def _bands(self) -> dict[int, Array]:
        return {node: edge.bands() for node, edge in self._edges.items()}

    def sample(self, factors: Factors, counts: Array, generator: np.random.Generator) -> Array:
        remaining = iter(counts)

        def draw(*own: Tensor) -> Tensor:
            lanes = np.repeat(
                np.arange(own[0].shape[2]), [next(remaining) for _ in range(own[0].shape[2])]
            )
            points, shares = np.full((len(own) + 1, len(lanes)), 0.5), self._pass_up(own)[1]
            for node, parent in self.parents.items():
                edge, uniforms = self._edges[node], generator.random((2, len(lanes)))
                given = shares[node].permute(2, 1, 0).contiguous().cpu().numpy()
                _draw(
                    given,
                    edge.ends,
                    self._bands[node],
                    lanes,
                    points[parent],
                    uniforms,
                    points[node],
                )
            return torch.from_numpy(points[:-1].T)

        with torch.no_grad():
            return self._in_chunks(draw, factors).numpy()

    def conditionals(self, factors: Factors, points: Tensor) -> Tensor:
        """Each coordinate's distribution function and log-density given its parent's value.

        The region must be convex.

        Args:
            points: `[dims, samples, rows, 1]`.

        Returns:
            `[2, dims, samples, rows, components]`, in the order of `parents`.
        """
        shares, results = self._pass_up(factors)[1], []
        for node, parent in self.parents.items():
            if not len(self._bands[node]):
                return points.new_zeros(2, *points.shape[:3], factors[0].shape[3])
            x = torch.zeros_like(points[0]) if parent == _ROOT else points[parent]
            bands = beside(self._bands[node], x)
            band = bands[torch.searchsorted(bands[1:, 0, 0].contiguous(), x.detach().contiguous())]
            (start, *first), (stop, *last) = (end.unbind(-1) for end in band.unbind(-2))
            low, height = (
                a + (b - a) * (x - start) / (stop - start) for a, b in zip(first, last, strict=True)
            )
            own = shares[node].unflatten(2, factors[0].shape[2:])
            results.append(
                _between(own, self._edges[node], torch.stack([low, points[node], low + height]))
            )
        return torch.stack(results, 1)


def _spans(cuts: Sequence[Rational], cells: int) -> tuple[Array, list[tuple[float, ...]]]:
    """The cell of each piece, and t and 1 - t in that cell at the piece's ends."""
    owners = [int((start * cells).floor()) for start in cuts[:-1]]
    return np.array(owners), [
        tuple(float(part) for x in ends for part in (x * cells - cell, cell + 1 - x * cells))
        for cell, ends in zip(owners, pairwise(cuts), strict=True)
    ]


def _between(shares: Tensor, edge: Edge, places: Tensor) -> Tensor:
    """The distribution function and log-density at a place, given that before and after it."""
    ends, widths, size = beside(edge.ends, shares), beside(edge.widths, shares), len(shares)
    pieces = torch.searchsorted(ends[1:-1], places.detach())
    t = ((places - ends[pieces]) / widths[pieces].clamp(min=1e-15)).unsqueeze(-1)
    own = shares.permute(1, 2, 3, 0)[pieces[..., 0], torch.arange(shares.shape[2], device=t.device)]

    def value(coefficients: Tensor, t: Tensor) -> Tensor:
        degree = coefficients.shape[-1] - 1
        powers = torch.arange(degree + 1, device=t.device)
        basis = beside(binomials(degree), t) * t**powers * (1 - t) ** (degree - powers)
        return (coefficients * basis).sum(-1)

    heads = value(torch.nn.functional.pad(own.cumsum(-1), (1, 0)), t)
    numbers = torch.arange(len(widths), device=t.device)
    passed = ((pieces[0] <= numbers) & (numbers < pieces[1:])).to(shares)
    below, mass = torch.einsum("esrp,prm->esrm", passed, shares.sum(0)) + heads[1:] - heads[0]
    mass = mass.where(mass > 0, 1)
    density = value(own[1], t[1]) * size / widths[pieces[1]]
    return torch.stack([below / mass, safe_log(density / mass)])


@kernel
def _draw(
    shares: Array,
    ends: Array,
    bands: Array,
    lanes: Array,
    given: Array,
    uniforms: Array,
    out: Array,
) -> None:
    """One coordinate of each point, given its parent. Where rounding leaves it no room, NaN."""
    size = shares.shape[2]
    part, sums = np.empty(size), np.zeros(size + 1)
    options = np.empty((len(ends) + 2 * len(bands), 4))  # a piece, from and to, and a running mass
    for i, x in enumerate(given):
        count, total = 0, 0.0
        for band in bands:
            if band[0, 0] <= x < band[1, 0]:
                along = (x - band[0, 0]) / (band[1, 0] - band[0, 0])
                low = (1 - along) * band[0, 1] + along * band[1, 1]
                height = (1 - along) * band[0, 2] + along * band[1, 2]
                for piece in range(max(np.searchsorted(ends, low, "right") - 1, 0), len(ends) - 1):
                    width, before = ends[piece + 1] - ends[piece], max(ends[piece] - low, 0.0)
                    if before >= height:
                        break
                    if width > 0:
                        start = max(low - ends[piece], 0.0) / width
                        length = min((height - before) / width, 1 - start)
                        total += length * _part(shares[lanes[i], piece], start, length, part, sums)
                        options[count, 0], options[count, 1] = piece, start
                        options[count, 2], options[count, 3] = length, total
                        count += 1
        out[i] = np.nan
        for option in options[:count]:
            if uniforms[0, i] * total < option[3]:
                piece, start, length = int(option[0]), option[1], option[2]
                mass = _part(shares[lanes[i], piece], start, length, part, sums)
                t = start + length * solve(sums, uniforms[1, i] * mass)
                out[i] = ends[piece] + t * (ends[piece + 1] - ends[piece])
                break


@kernel
def _part(shares: Array, start: float, length: float, part: Array, sums: Array) -> float:
    """The antiderivative on part of a piece, for a unit length, and its last value."""
    for k in range(len(part)):
        part[k] = shares[k]
    restrict(part, start, start + length)
    for k in range(len(part)):
        sums[k + 1] = sums[k] + part[k]
    return max(sums[-1], 0.0)
