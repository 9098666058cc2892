"""From a batch to its queries: one part for each shape, and for each value compiled alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..batches.arguments import Batch
from ..common.queries import Queries
from ..common.ragged import Group, group_rows
from ..common.variables import Variables
from ..count import CountPlan
from ..discrete.posterior import Posterior
from ..discrete.queries import DiscreteQueries
from ..gaussian.argument import Real
from ..gaussian.posterior import GaussianPosterior
from ..gaussian.system import Part as RealPart
from ..plan import Array, Part, Plan, SplitPlan
from .cache import Found
from .regions import region_queries

__all__ = ["make_queries"]

Resolve = Callable[[Mapping[str, Variables], Mapping[str, Tensor], int], list[Found]]


def make_queries(batch: Batch, resolve: Resolve) -> Queries:
    """Join a batch to its engine, given a way to find the forms of rows that have one shape."""
    if batch.boxed:
        return region_queries(batch, resolve)
    random = batch.random
    found = (
        []
        if batch.masks or not batch.rows
        else resolve(batch.variables, batch.observed, batch.rows)
    )
    if batch.real:
        parts = [
            RealPart(sides.system, torch.from_numpy(rows), torch.from_numpy(kept), *sides[1:])
            for sides, rows, _, kept in _parts(batch, resolve, found)
        ]
        types = [v.real for v in batch.variables.values()] + [
            x.dtype for x in batch.observed.values()
        ]
        precision = min((t for t in types if t and t.is_floating_point), key=lambda t: t.itemsize)
        reals = {name: Real.of(name, value, len(batch.shape)) for name, value in random.items()}
        return GaussianPosterior(reals, parts, precision)
    if len(found) == 1:
        return DiscreteQueries(Posterior(random, found[0].bound))
    count = sum(variables.count for variables in batch.variables.values())
    split = SplitPlan([Part(*part) for part in _parts(batch, resolve, found)], batch.rows, count)
    return DiscreteQueries(Posterior(random, _joined(split)))


def _parts(
    batch: Batch, resolve: Resolve, found: list[Found]
) -> Iterator[tuple[Any, Array, Array, Array]]:
    """Each bound form, with its rows and the columns and variables that they have."""
    for group in group_rows(batch.masks, batch.rows) if batch.rows else ():
        random = batch.variables
        if batch.masks:
            unpadded = {name: v.reshaped(group.shape(name, v.shape)) for name, v in random.items()}
            observed = {name: group.unpad(name, tensor) for name, tensor in batch.observed.items()}
            found = resolve(unpadded, observed, len(group.rows))
        variables = columns = _kept(group, ((name, v.count) for name, v in random.items()))
        if any(v.columns != v.count for v in random.values()):
            columns = _kept(group, ((name, v.columns) for name, v in random.items()))
        for rows, _, bound in found:
            own = slice(None) if rows is None else rows
            yield bound, group.rows.numpy()[own], columns[own], variables[own]


def _kept(group: Group, widths: Iterable[tuple[str, int]]) -> Array:
    """The entries that each row keeps, with the arguments side by side."""
    blocks, start = [], 0
    for name, width in widths:
        blocks.append(start + group.entries(name, width))
        start += width
    return np.concatenate(blocks, 1)


def _joined(split: SplitPlan) -> Plan:
    """Counts of any lengths run as one plan."""
    low, high = np.empty((2, split.rows), np.int64)
    for plan, rows, _, _ in split.parts:
        if not isinstance(plan, CountPlan):
            return split
        low[rows], high[rows] = plan.low, plan.high
    return CountPlan(low, high, split.variables, split.present) if split.parts else split
