"""The likeliest solutions under a mixture, by branch and bound.

A node allows some values of each variable. Each component lists its best k + 1 solutions there.
Those are candidates, and any other is no likelier than the sum of the lists' last entries. A node
where that could matter splits on a variable about which the lists disagree.
"""

from collections.abc import Sequence

import numpy as np

from ..budget import Budget, Meter
from ..plan import Array, Plan

__all__ = ["Search"]

_AT_ONCE = 2**21  # entries of candidates, under all components
_TIE = 1e-9


class Search:
    """Finds the best `k` of each row.

    Args:
        plan: Has a row for each component of each row.
        tables: Each argument's log-probabilities, `[rows, components, variables, values]`.
        binary: Which arguments have one logit a variable.
        offsets: `[rows, components]`, each log-weight less log P(C).
    """

    def __init__(
        self, plan: Plan, tables: Sequence[Array], binary: Sequence[bool], offsets: Array, k: int
    ) -> None:
        self.plan, self.offsets, self.k = plan, offsets, k
        ends, size = np.cumsum([x.shape[2] for x in tables]), max(x.shape[3] for x in tables)
        self.table = np.full((*offsets.shape, ends[-1], size), -np.inf)
        self.blocks = []
        for x, end, bits in zip(tables, ends, binary, strict=True):
            block = np.s_[..., end - x.shape[2] : end, : x.shape[3]]
            self.table[block] = x
            self.blocks.append((block, bits))
        # A finite stand-in for -inf keeps every row possible, so that all it lists are solutions.
        self.floor = 2 * np.nan_to_num(self.table, neginf=0).min(3).sum(2).min(initial=0) - 1
        self.values = np.zeros((len(offsets), k, ends[-1]), np.int64)
        self.scores = np.full((len(offsets), k), -np.inf)

    def run(self, budget: Budget) -> tuple[Array, Array]:
        """The values, `[rows, k, variables]`, and their scores, which are `-inf` past the last."""
        count, components, variables, size = self.table.shape
        entries = components * max(variables, 1) * max(components * (self.k + 1), size)
        step, meter = max(_AT_ONCE // entries, 1), None
        rows, allowed = np.arange(count), np.ones((count, variables, size), bool)
        while len(rows):
            children = self._open(rows[-step:], allowed[-step:])
            rows, allowed = (
                np.concatenate([old[:-step], new])
                for old, new in zip((rows, allowed), children, strict=True)
            )
            meter = meter or Meter(budget)  # the first step may have compiled a kernel
            meter.check()
        missing = self.scores[..., None] == -np.inf
        return np.where(missing, self.values[:, :1], self.values), self.scores

    def _open(self, rows: Array, allowed: Array) -> tuple[Array, Array]:
        """Take in some nodes' candidates, and return the children of those that need any."""
        table, offsets = self.table[rows], self.offsets[rows]
        nodes, _, variables, _ = table.shape
        listed, found = self._lists(rows, np.where(allowed[:, None], table, -np.inf))
        node, variable = np.arange(nodes)[:, None, None, None], np.arange(variables)
        inside = found & allowed[node, variable, listed].all(3)
        logs = np.moveaxis(table, 1, 3)[node, variable, listed].sum(3) + offsets[:, None, None]
        scores = np.where(found, np.logaddexp.reduce(logs, 3), -np.inf)
        self._keep(rows, listed.reshape(nodes, -1, variables), scores.reshape(nodes, -1))
        own = np.where(inside, np.einsum("nclc->ncl", logs), -np.inf)
        live = np.logaddexp.reduce(own[..., -1], 1) > self.scores[rows, -1] + _TIE
        if not live.any():
            return rows[live], allowed[live]
        with_, without = _split(table[live], listed[live], own[live], allowed[live])
        return np.tile(rows[live], 2), np.concatenate([without, with_])

    def _lists(self, rows: Array, table: Array) -> tuple[Array, Array]:
        """Each component's best, `[nodes, components, k + 1, variables]`, and which exist."""
        nodes, components = table.shape[:2]
        table = table.clip(min=self.floor)
        blocks = (np.diff(table[block]) if bits else table[block] for block, bits in self.blocks)
        logits = np.concatenate([x.reshape(nodes * components, -1) for x in blocks], 1)
        plan = self.plan.take((rows[:, None] * components + np.arange(components)).ravel())
        listed, count = plan.top(logits, self.k + 1)
        found = np.arange(self.k + 1) < count.reshape(nodes, components, 1)
        return listed.reshape(*found.shape, -1) * found[..., None], found

    def _keep(self, rows: Array, values: Array, scores: Array) -> None:
        for node in np.flatnonzero(scores.max(1) > self.scores[rows, -1]):
            row = rows[node]
            pool = np.concatenate([self.values[row], values[node]])
            ranks = np.concatenate([self.scores[row], scores[node]])
            firsts: dict[bytes, int] = {}
            for place in np.argsort(-ranks, kind="stable"):
                if ranks[place] > -np.inf and len(firsts) < self.k:
                    firsts.setdefault(pool[place].tobytes(), place)
            best = [*firsts.values()]
            self.values[row, : len(best)], self.scores[row, : len(best)] = pool[best], ranks[best]


def _split(table: Array, listed: Array, own: Array, allowed: Array) -> tuple[Array, Array]:
    """Each node with and without one value of its best entry: the one that costs both most."""
    nodes, _, variables, size = table.shape
    node, flat = np.arange(nodes), own.reshape(nodes, -1)
    lead = listed.reshape(nodes, -1, variables)[node, flat.argmax(1)]
    is_lead = lead[..., None] == np.arange(size)
    taken, other = (table.max(3, where=x[:, None], initial=-1e300) for x in (is_lead, ~is_lead))
    cost = 1e-6 - np.expm1(-abs(taken - other))
    shares = (np.exp(own - flat.max(1)[:, None, None]) + 1e-30) * (own > -np.inf)
    agrees = listed == lead[:, None, None]
    for_, against = (np.einsum("ncl,nclv,ncv->nv", shares, x, cost) for x in (agrees, ~agrees))
    chosen = (for_ * against).argmax(1)
    with_, without = allowed.copy(), allowed
    with_[node, chosen] = is_lead[node, chosen]
    without[node, chosen] &= ~is_lead[node, chosen]
    return with_, without
