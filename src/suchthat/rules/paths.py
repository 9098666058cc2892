"""Edges that form one simple path.

Joined to one more vertex, outside the graph, at both of its ends, a path is a cycle. So whether a
vertex is an end is just one more edge, be that fixed, observed or random.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..budget import Meter
from ..formula import Formula, Node
from ..plan import Array
from ..tracing.values import Symbolic
from .frontier import OUTSIDE, Edges, cycle_layers, edge_order
from .inputs import as_pairs, as_tensor
from .rule import Domains, Rule

__all__ = ["simple_path"]


def simple_path(y: Any, edges: Any, source: Any, target: Any, directed: bool = False) -> Any:
    """Whether the edges that are on form one path from source to target, with no vertex twice.

    From a vertex to itself, that is the path with no edge.

    Args:
        y: `[edges]` bits.
        edges: Pairs of vertices, which are numbered from 0.
        source: A vertex: a number, or an observed or random tensor. So is `target`.
        directed: Whether an edge leads only from its first vertex to its second.

    Example:
        >>> square = [(0, 1), (1, 3), (0, 2), (2, 3)]
        >>> simple_path([1, 1, 0, 0], square, 0, 3), simple_path([1, 0, 0, 1], square, 0, 3)
        (tensor(True), tensor(False))
    """
    y, pairs = as_tensor(y), as_pairs(edges, "(vertex, vertex)")
    if y.shape != (len(pairs),):
        raise ValueError(
            f"simple_path() needs one bit for each of the {len(pairs)} edges, but y has shape "
            f"{tuple(y.shape)}."
        )
    vertices = torch.arange(pairs.max(initial=0) + 1, device=y.device)
    source, target = _end("source", source, vertices), _end("target", target, vertices)
    if isinstance(y, Symbolic) and not any(isinstance(end, Symbolic) for end in (source, target)):
        vertices = torch.cat([source, target]).unique()
    starts, stops = vertices == source, vertices == target
    names = vertices.tolist()
    links, ends = [(OUTSIDE, vertex) for vertex in names], [starts != stops]
    if directed:
        links += [(vertex, OUTSIDE) for vertex in names]
        ends = [starts & ~stops, stops & ~starts]
    rule = Cycle((*map(tuple, pairs.tolist()), *links), bool(directed))
    return rule(torch.cat([y != 0, *ends]))


def _end(name: str, end: Any, vertices: torch.Tensor) -> Any:
    """An end as a tensor of one vertex."""
    end = as_tensor(end)
    if end.numel() != 1 or end.dtype.is_floating_point or end.dtype is torch.bool:
        raise ValueError(
            f"{name} must be one vertex, as an integer, but it has shape {tuple(end.shape)} and "
            f"type {end.dtype}."
        )
    end = end.reshape(1).to(vertices.device, torch.int64)
    try:
        return vertices.index_select(0, end)
    except (IndexError, RuntimeError):
        raise ValueError(
            f"{name} must be a vertex of the edges, from 0 to {len(vertices) - 1}, but it is "
            f"{int(end)}."
        ) from None


@dataclass(frozen=True)
class Cycle(Rule):
    """The edges that are on form one cycle through `OUTSIDE`, or there are none."""

    edges: Edges
    directed: bool
    exact = False

    def holds(self, values: Array) -> Array:
        return self.distance(values) == 0

    def distance(self, values: Array) -> Array:
        """How many vertices have an edge on, and are not part of a proper cycle."""
        from scipy.sparse import coo_array, csgraph

        pairs = np.array(self.edges) - OUTSIDE
        count, (rows, chosen) = pairs.max() + 1, values.nonzero()
        size = len(values) * count  # the rows' graphs lie side by side
        tails, heads = pairs[chosen].T + rows * count
        out, into = np.bincount(tails, minlength=size), np.bincount(heads, minlength=size)
        graph = coo_array((np.ones(len(rows)), (tails, heads)), shape=(size, size))
        parts = csgraph.connected_components(graph, directed=False)[1]
        on_cycle = (out + into == 2) & (parts == parts[::count].repeat(count))
        if self.directed:
            on_cycle &= out == into
        return (~on_cycle & (out + into > 0)).reshape(-1, count).sum(1)

    def written_out(self, formula: Formula, args: Sequence[Node]) -> Node:
        """Each vertex's degree. That is necessary only, since it allows cycles beside the path."""
        sides: dict[int, tuple[list[Node], list[Node]]] = {}
        conditions = []
        for (tail, head), arg in zip(self.edges, args, strict=True):
            sides.setdefault(tail, ([], []))[0].append(arg)
            sides.setdefault(head, ([], []))[1].append(arg)
            if tail == head:
                conditions.append(formula.not_(arg))
        for vertex, (leaving, entering) in sides.items():
            if vertex != OUTSIDE:
                totals = [formula.add(*leaving), formula.add(*entering)]
                totals, full = (totals, 1) if self.directed else ([formula.add(*totals)], 2)
                cases = ([formula.within(total, n, n) for total in totals] for n in (0, full))
                conditions.append(formula.or_(*(formula.and_(*case) for case in cases)))
        return formula.and_(*conditions)

    @cached_property
    def _order(self) -> list[int]:
        return edge_order(self.edges, self.directed)

    def reading_order(self, args: Sequence[Node]) -> Sequence[Node]:
        return [args[edge] for edge in self._order]

    def layers(self, domains: Domains, meter: Meter) -> list[Array]:
        edges = tuple(self.edges[edge] for edge in self._order)
        return cycle_layers(edges, self.directed, domains, meter)
