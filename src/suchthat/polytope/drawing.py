"""Exact samples and modes, as values that pass the predicate once they are rounded."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ..budget import Meter
from ..common.ragged import equal_rows
from ..common.values import new_seed
from ..errors import TooComplexError
from ..plan import Array
from .factors import beside
from .placed import Placed
from .posterior import Posterior, Values
from .search import STEPS
from .shapes import members

_ROUNDS = 200  # of drawing again where rounding took a value outside

Proposal = tuple[Array, Values]  # points, and the discrete values that go with them


@torch.no_grad()
def sample(posterior: Posterior, count: int) -> tuple[Tensor, Values]:
    """`[count, rows, ...]` points, and all arguments' values."""
    generator = np.random.default_rng(new_seed())
    rows = np.tile(np.arange(posterior.rows), count)
    found = _settle(
        posterior, rows, lambda own, _: _propose(posterior, rows[own], generator), _ROUNDS
    )
    lead = count, posterior.rows
    points = torch.from_numpy(found[0]).unflatten(0, lead).to(posterior.device)
    return points, {name: x.unflatten(0, lead) for name, x in found[1].items()}


def _settle(
    posterior: Posterior, rows: Array, propose: Callable[[Array, int], Proposal], rounds: int
) -> tuple[Array, Values]:
    """For each of some rows, the first proposal that passes."""
    pending, values = np.arange(len(rows)), dict[str, Tensor]()
    points = np.empty((len(rows), posterior.low.shape[1]))
    for attempt in range(rounds):
        points[pending], own = propose(pending, attempt)
        numbers = torch.from_numpy(rows[pending])
        own |= posterior.values_at(torch.from_numpy(points[pending].clip(0, 1)), numbers)
        for name, x in own.items():
            values[name] = values[name].index_copy(0, beside(pending, x), x) if attempt else x
        if not len(pending := pending[~posterior.contains(rows[pending], own)]):
            return points, values
    dtype = next(iter(posterior.reals.values())).like.dtype
    raise FloatingPointError(
        f"The region is so thin that rounding to {dtype} takes its points outside. Use float64, "
        "or coordinates that are nearer to zero."
    )


def _propose(posterior: Posterior, rows: Array, generator: np.random.Generator) -> Proposal:
    """A component, then discrete values, and then each block in the case that they make."""
    shares = posterior.log_weights.detach().exp().cumsum(1).cpu().numpy()[rows]
    components = (generator.random((len(rows), 1)) * shares[:, -1:] >= shares[:, :-1]).sum(1)
    masses = [torch.stack(cases, 2).cpu()[rows, components] for cases in posterior.masses]
    values, cases = posterior.choices.pick(masses, torch.from_numpy(rows))
    points = np.empty((len(rows), posterior.low.shape[1]))
    for block, placed, case in zip(posterior.blocks, posterior.placed, cases.T, strict=True):
        for number, own in members(case) if block.coordinates else ():
            found = _points(placed[number], rows[own], components[own], generator)
            points[own[:, None], block.coordinates] = found
    return points, values


def _points(
    placed: Placed, rows: Array, components: Array, generator: np.random.Generator
) -> Array:
    points = np.empty((len(rows), placed.section.dims))
    lanes = rows * placed.factors[0].shape[3] + components
    for number, own in members(placed.shapes.owners[rows]):
        own = own[lanes[own].argsort(kind="stable")]
        distinct, counts = np.unique(lanes[own], return_counts=True)
        factors = [x.detach().flatten(2)[:, :, beside(distinct, x), None] for x in placed.factors]
        points[own] = placed.shapes.shapes[number].sample(factors, counts, generator)
    return points


@torch.no_grad()
def mode(posterior: Posterior) -> Values:
    """A mixture ties all blocks together. Without one, each has a maximum of its own."""
    numbers, rows = [*range(len(posterior.blocks))], np.arange(posterior.rows)
    tied = posterior.density.log_weights.shape[1] > 1
    heights = [cases[0].new_zeros(len(rows), len(cases)) for cases in posterior.masses]
    searches = []
    for group in [numbers] if tied else [[number] for number in numbers]:
        lead, *others = sorted(group, key=lambda number: -len(posterior.placed[number]))
        if any(len(posterior.placed[number]) > 1 for number in others):
            raise TooComplexError("discrete values switch several regions of one mixture")
        coordinates = [posterior.blocks[number].coordinates for number in group]
        combinations = product(*(posterior.placed[number] for number in group))
        masses = product(*(posterior.masses[number] for number in group))
        tops, paths = zip(*map(partial(_climb, posterior), combinations, masses), strict=True)
        heights[lead] = torch.from_numpy(np.stack(tops, 1))
        searches.append((lead, [i for own in coordinates for i in own], np.stack(paths)))
    values, cases = posterior.choices.pick(heights, torch.from_numpy(rows), best=True)
    path = np.empty((STEPS, len(rows), posterior.low.shape[1]))
    for lead, order, options in searches:
        path[:, :, order] = options[cases[:, lead], rows].swapaxes(0, 1)

    def propose(own: Array, step: int) -> Proposal:
        return path[step, own], {name: x[beside(own, x)] for name, x in values.items()}

    return _settle(posterior, rows, propose, STEPS)[1]


def _climb(
    posterior: Posterior, group: Sequence[Placed], masses: Sequence[Tensor]
) -> tuple[Array, Array]:
    """The greatest log-density in some sections together, and a path inwards from its place."""
    possible = np.all([(logs > -math.inf).any(1).cpu().numpy() for logs in masses], 0)
    heights, budget = np.where(possible, 0.0, -math.inf), posterior.condition.region.budget
    group = [own for own in group if own.section.dims]
    paths = np.zeros((posterior.rows, STEPS, sum(own.section.dims for own in group)))
    rows = np.flatnonzero(possible)
    if not (group and len(rows)):
        return heights, paths
    if all(len(factor) == 1 for own in group for factor in own.factors):  # any point will do
        generator, repeated = np.random.default_rng(0), rows.repeat(STEPS)
        points = [_points(own, repeated, 0 * repeated, generator) for own in group]
        paths[rows] = np.concatenate(points, 1).reshape(len(rows), STEPS, -1)
        return heights, paths
    for alike in equal_rows(np.stack([own.shapes.owners[rows] for own in group], 1)):
        own = rows[alike]
        shapes = [placed.shapes.shapes[placed.shapes.owners[own[0]]] for placed in group]
        order = sorted(range(len(group)), key=lambda i: not shapes[i].pieces.curved)
        pieces = reduce(lambda a, b: a.times(b, Meter(budget)), (shapes[i].pieces for i in order))
        starts = np.cumsum([0, *(placed.section.dims for placed in group)])
        places = np.concatenate([np.arange(starts[i], starts[i + 1]) for i in order])
        factors = [x[:, :, beside(own, x)] for i in order for x in group[i].factors]
        log_weights = posterior.density.log_weights
        nodes = budget.nodes // max(2 ** len(factors) // 4, 8)  # a node's corners cost time
        heights[own], found = pieces.climb(factors, log_weights[beside(own, log_weights)], nodes)
        paths[own] = found[:, :, places.argsort()]
    return heights, paths
