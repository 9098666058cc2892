"""Tree-shaped circuits, and where their weights start. `codes` is as in `TrainingSet`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..plan import Array
from .columns import Columns
from .weighted import Builder, Weighted

_MOST_ROWS, _MOST_ENTRIES = 50_000, 2**27  # that choose a tree
_AT_ONCE = 1024  # levels
_MOST_PAIRS = 2**22  # of the categories of two columns
_REAL_LEVELS, _MOST_LEVELS = 8, 32
_STAY = 0.9  # the first probability that a hidden state is its parent's


class Tree(NamedTuple):
    """Each node's column, or -1 for none, and its parent. Children come before parents."""

    columns: list[int]
    parents: list[int]


class Indicators(NamedTuple):
    """Some `rows`, as `[rows, levels]` of 0 and 1, and each level's column."""

    rows: Array
    values: Tensor
    owners: Tensor

    @staticmethod
    def of(columns: Columns, codes: Array, random: np.random.Generator) -> "Indicators":
        """Real values fall into a few bins, and the rarest of many categories into one."""
        counts = np.minimum(columns.sizes, np.where(columns.continuous, _REAL_LEVELS, _MOST_LEVELS))
        rows, most = np.arange(len(codes)), min(_MOST_ROWS, _MOST_ENTRIES // counts.sum())
        if len(rows) > most:
            rows = random.choice(rows, most, replace=False)
        levels = codes[rows].astype(np.int64)
        for i in np.flatnonzero(counts < columns.sizes):
            own, size = levels[:, i], columns.sizes[i]
            rank = np.argsort(np.argsort(-np.bincount(own[own >= 0], minlength=size)))
            level = np.arange(size) * counts[i] // size if columns[i].continuous else rank
            levels[:, i] = np.where(own >= 0, level.clip(max=counts[i] - 1)[own], -1)
        values = np.zeros((len(rows), counts.sum()), np.float32)
        np.put_along_axis(values, counts.cumsum() - counts + levels.clip(0), levels >= 0, 1)
        owners = np.repeat(np.arange(len(columns)), counts)
        return Indicators(rows, torch.from_numpy(values), torch.from_numpy(owners))


def chow_liu(indicators: Indicators) -> Tree:
    """The tree with the most mutual information, each pair's from the rows that have both."""
    from scipy.sparse import csgraph

    _, values, owners = indicators
    count = int(owners[-1]) + 1
    pairs, single, both = torch.zeros(3, count, count, dtype=torch.float64, device="cpu")
    for part, own in zip(values.split(_AT_ONCE, 1), owners.split(_AT_ONCE), strict=True):
        joint = (values.T @ part).double()
        # The count of each of these levels where another column is present, and its sum of n log n.
        beside, logs = (
            joint.new_zeros(count, len(own)).index_add_(0, owners, x)
            for x in (joint, joint.xlogy(joint))
        )
        for total, x in (pairs, beside), (single, beside.xlogy(beside)), (both, logs):
            total.index_add_(1, own, x)
    information = ((both - single - single.T + pairs.xlogy(pairs)) / pairs.clamp(min=1)).numpy()
    spanning = csgraph.minimum_spanning_tree(np.triu(information.max() + 1 - information, 1))
    order, parents = csgraph.depth_first_order(spanning, 0, directed=False)
    order = order[::-1]
    return Tree(order.tolist(), [*np.argsort(order)[parents[order[:-1]]].tolist(), -1])


def vtree(form: Weighted) -> Tree:
    """The binary tree along which a circuit splits its variables."""
    circuit, scopes = form.circuit, form.scopes
    places = {scopes[leaf]: i for i, leaf in enumerate(circuit.leaf_starts[:-1])}
    columns, parents = list(range(len(places))), [-1] * len(places)
    for edge in circuit.edge_starts[:-1]:
        left, right = scopes[circuit.left[edge]], scopes[circuit.right[edge]]
        if left + right not in places:
            parents[places[left]] = parents[places[right]] = places[left + right] = len(columns)
            columns.append(-1)
            parents.append(-1)
    return Tree(columns, parents)


def clusters(indicators: Indicators, count: int, random: np.random.Generator) -> Array:
    """Each row's cluster, after a few rounds of k-means."""
    values = indicators.values
    centres = values[random.choice(len(values), count, replace=len(values) < count)]
    centres = centres + 0.1 * torch.from_numpy(random.random(centres.shape, np.float32))
    for _ in range(6):
        nearest = (values @ centres.T - centres.square().sum(1) / 2).argmax(1)
        sizes = nearest.bincount(minlength=count)[:, None]
        centres = (centres.index_add(0, nearest, values)) / (sizes + 1)
    return nearest.numpy()


def _normalised(counts: Array) -> Array:
    return counts / counts.sum(1, keepdims=True)


def observed_tree(
    builder: Builder, tree: Tree, columns: Columns, codes: Array, pseudocount: float
) -> int:
    """The root of a tree in which each column depends on its parent, with counted weights."""
    messages: list[list[Array]] = [[] for _ in tree.columns]
    for node, (column, parent) in enumerate(zip(*tree, strict=True)):
        leaves, own = builder.leaves(column), codes[:, column]
        above = codes[:, tree.columns[parent]] if parent >= 0 else np.zeros_like(own)
        size = len(builder.leaves(tree.columns[parent])) if parent >= 0 else 1
        if size * len(leaves) > _MOST_PAIRS:
            names = " and ".join(repr(columns[i].name) for i in (column, tree.columns[parent]))
            raise ValueError(
                f"Columns {names} have too many pairs of categories, {size * len(leaves):,}. Drop "
                "one if it is an identifier, or merge its rare categories."
            )
        pairs = (above.astype(np.int64) * len(leaves) + own)[(above >= 0) & (own >= 0)]
        counts = np.bincount(pairs, minlength=size * len(leaves)).reshape(size, -1)
        message = _send(builder, _normalised(counts + pseudocount), [leaves, *messages[node]])
        messages[parent].append(message)
    return int(message[0])


def hidden_tree(
    builder: Builder,
    tree: Tree,
    codes: Array,
    cluster: Array,
    states: int,
    random: np.random.Generator,
) -> int:
    """The root of a tree of hidden states that emit the columns. It starts near a mixture."""
    messages: list[list[Array]] = [[] for _ in tree.columns]
    for node, (column, parent) in enumerate(zip(*tree, strict=True)):
        if column >= 0:
            leaves, own = builder.leaves(column), codes[:, column]
            pairs = (cluster * len(leaves) + own)[own >= 0]
            counts = np.bincount(pairs, minlength=states * len(leaves)).reshape(states, -1)
            emission = _normalised(counts + random.uniform(0.5, 1.5, counts.shape))
            messages[node].append(builder.layer(emission, leaves))
        weights = _normalised(random.exponential(size=(states, states)) + 0.01)
        weights = (1 - _STAY) * weights + _STAY * np.eye(states)
        if parent < 0:
            weights = _normalised(np.bincount(cluster, minlength=states)[None] + 1.0)
        message = _send(builder, weights, messages[node])
        messages[parent].append(message)
    return int(message[0])


def _send(builder: Builder, weights: Array, factors: list[Array]) -> Array:
    """A layer over the product of some vectors of nodes."""
    while len(factors) > 2:
        factors = [*factors[2:], builder.products(*factors[:2])]
    return builder.layer(weights, *factors)
