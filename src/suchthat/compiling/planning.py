"""From a batch to a plan: one part for each shape and each observed value that needs its own."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
from torch import Tensor

from ..batches.arguments import Batch
from ..batches.ragged import Group, group_rows
from ..circuit.plan import CircuitPlan
from ..plan import Array, Part, Plan, SplitPlan
from ..variables import Variables
from .cache import Found

__all__ = ["make_plan"]

Resolve = Callable[[Mapping[str, Variables], Mapping[str, Tensor], int], list[Found]]


def make_plan(batch: Batch, resolve: Resolve) -> Plan:
    """Plan a batch, given a way to find the circuits of rows that have one shape."""
    random = {name: argument.variables for name, argument in batch.random.items()}
    count = sum([variables.count for variables in random.values()])
    if not batch.rows:
        return SplitPlan([], 0, count)
    if not batch.masks:
        found = resolve(random, batch.observed, batch.rows)
        if found[0][0] is None:
            return CircuitPlan(found[0][1], found[0][2], _slots_of(batch, random))
    parts = []
    for group in group_rows(batch.masks, batch.rows):
        unpadded = {
            name: replace(v, shape=group.shape(name, v.shape)) for name, v in random.items()
        }
        if batch.masks:
            observed = {name: group.unpad(name, tensor) for name, tensor in batch.observed.items()}
            found = resolve(unpadded, observed, len(group.rows))
        columns = _kept(
            group, ((name, a.variables.count * a.width) for name, a in batch.random.items())
        )
        variables = _kept(group, ((name, v.count) for name, v in random.items()))
        for rows, circuit, evidence in found:
            own = slice(None) if rows is None else rows
            plan = CircuitPlan(circuit, evidence, _slots_of(batch, unpadded))
            parts.append(Part(plan, group.rows.numpy()[own], columns[own], variables[own]))
    return SplitPlan(parts, batch.rows, count)


def _kept(group: Group, widths: Iterable[tuple[str, int]]) -> Array:
    """The entries that each row keeps, with the arguments side by side."""
    blocks, start = [], 0
    for name, width in widths:
        blocks.append(start + group.entries(name, width))
        start += width
    return np.concatenate(blocks, 1)


def _slots_of(batch: Batch, random: Mapping[str, Variables]) -> Array:
    return _slots(
        tuple([(v.count * v.size, batch.random[name].binary) for name, v in random.items()])
    )


@lru_cache(maxsize=1024)
def _slots(layout: tuple[tuple[int, bool], ...]) -> Array:
    """Each column's leaf, given each argument's number of leaves. A bit's logit is for its 1."""
    blocks, start = [], 0
    for leaves, binary in layout:
        blocks.append(np.arange(start + binary, start + leaves, 1 + binary, dtype=np.uint32))
        start += leaves
    return np.concatenate(blocks)
