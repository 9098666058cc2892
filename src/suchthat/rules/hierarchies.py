"""Labels that need their parents."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..budget import Meter
from ..circuit import CircuitBuilder
from ..circuit.layers import explore
from ..formula import Formula, Node
from ..plan import Array
from ..tracing.values import Traced
from .inputs import as_pairs, as_tensor
from .rule import Domains, Rule, Tests

__all__ = ["hierarchy"]


def hierarchy(y: Any, edges: Any) -> Any:
    """Whether each label that is on has all of its parents on.

    Args:
        y: `[labels]` bits.
        edges: Pairs of child and parent, which may form a tree, a forest or a DAG.

    Example:
        >>> hierarchy(torch.tensor([1, 0, 1]), [(1, 0), (2, 1)])  # 2 is on without 1
        tensor(False)
    """
    y, pairs = as_tensor(y), as_pairs(edges, "(child, parent)")
    if y.ndim != 1 or pairs.max(initial=-1) >= len(y):
        raise ValueError(
            f"hierarchy() needs a vector with one bit for each label, and edges names labels up to "
            f"{pairs.max(initial=0)}, but y has shape {tuple(y.shape)}."
        )
    if not isinstance(y, Traced) or y.source:
        children, parents = y.bool()[torch.from_numpy(pairs.T)].unbind()
        return (children <= parents).all()
    run, links = y.run, pairs.tolist()
    on = [*map(run.formula.truth, y.nodes())]
    if places := _depth_first(links):
        above = dict(links)
        forest = Forest(tuple(places.get(above.get(label, -1), -1) for label in places))
        return forest(Traced.of(run, [on[label] for label in places], [len(places)], torch.bool))
    return Traced.of(run, [_no_orphans(run.formula, on, links)], (), torch.bool)


def _no_orphans(formula: Formula, on: Sequence[Node], links: Iterable[Sequence[int]]) -> Node:
    orphans = (formula.and_(on[child], formula.not_(on[parent])) for child, parent in links)
    return formula.and_(*map(formula.not_, orphans))


def _depth_first(links: Sequence[Sequence[int]]) -> dict[int, int] | None:
    """Each label's place, if they form a forest. Small branches go first, so few labels wait."""
    children: dict[int, list[int]] = {label: [] for link in links for label in link}
    below = {child for child, _ in links}
    if len(below) < len(links):
        return None
    for child, parent in links:
        children[parent].append(child)
    pending = [label for label in children if label not in below]
    reached, sizes = [*pending], dict[int, int]()
    for label in reached:
        reached += children[label]
    for label in reversed(reached):
        sizes[label] = 1 + sum(map(sizes.__getitem__, children[label]))
    places: dict[int, int] = {}
    while pending:
        label = pending.pop()
        places[label] = len(places)
        pending += sorted(children[label], key=sizes.__getitem__, reverse=True)
    return places if len(places) == len(children) else None  # a cycle has no root


@dataclass(frozen=True)
class Forest(Rule):
    """A hierarchy of labels in depth-first order, each with its parent's place, or else -1."""

    parents: tuple[int, ...]

    def holds(self, values: Array) -> Array:
        return self.distance(values) == 0

    def distance(self, values: Array) -> Array:
        parents = np.array(self.parents)
        return ((values > values[:, parents]) & (parents >= 0)).sum(1)

    def written_out(self, formula: Formula, args: Sequence[Node]) -> Node:
        return _no_orphans(
            formula, args, (link for link in enumerate(self.parents) if link[1] >= 0)
        )

    as_clauses = written_out

    def layers(self, domains: Domains, meter: Meter) -> list[Array]:
        """Of the labels that wait for a child, the top ones are on. A state says how many."""
        last_child = {parent: child for child, parent in enumerate(self.parents) if parent >= 0}
        closes = np.isin(np.arange(len(domains)), [*last_child.values()])
        opens = np.isin(np.arange(len(domains)), [*last_child])
        waiting = np.append(0, opens.cumsum() - closes.cumsum())

        def step(label: int, states: Array) -> tuple[Array, Array]:
            on = np.array(domains[label], bool)
            after = np.minimum(states, waiting[label] - closes[label]) + (on & opens[label])
            return after.reshape(-1, 1), ((states == waiting[label]) | ~on).ravel()

        return explore(np.zeros(1, np.int64), step, [*map(len, domains)], meter)

    def build(self, tests: Tests, builder: CircuitBuilder, meter: Meter) -> int:
        """A subtree has one node for all of its ways, and one for being all off."""
        ways: list[list[int]] = [[] for _ in range(len(tests) + 1)]  # the last is for the roots
        offs: list[list[int]] = [[] for _ in ways]
        for label in reversed(range(len(tests))):
            test, parent = tests[label], self.parents[label]
            off = builder.sum([(test.get(0, builder.zero), builder.product(offs[label]))])
            on = test.get(1, builder.zero), builder.product(ways[label])
            ways[parent].append(builder.sum([on, (off, builder.one)]))
            offs[parent].append(off)
        return builder.product(ways[-1])
