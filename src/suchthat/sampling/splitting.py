"""Adaptive multilevel splitting (Au and Beck, 2001), for regions that plain draws never hit.

A population is culled to its least violating members, refilled with copies of them, and stirred by
Metropolis moves that may not violate more. P(C) is the product of the shares that survive. Islands
of the population have their own products, whose spread is the standard error.
"""

import math
import time
from itertools import cycle, islice

import torch
from torch import Tensor

from ..common.ragged import spread
from .query import Query

__all__ = ["ISLANDS", "Population"]

ISLANDS = 16
_SURVIVING = 0.4
_ACCEPTED = 0.25  # the share of moves that step sizes aim for
_LEAST_LOG = math.log(1e-100)
_PATIENCE = 12  # levels, over which the violation must fall
_LEAST_FALL = 0.01
_BUDGETS = 10  # the time that one population may take, in those of a compilation

Values = dict[str, Tensor]


class Population:
    """Particles, `[particles, rows, ...]`, that have been driven into each row's region.

    Attributes:
        reached: Whether each row got there. Otherwise its estimate is that of the last level.
        weights: `[particles, rows]`, which add up to one in each row.
    """

    @torch.no_grad()
    def __init__(self, query: Query, particles: int) -> None:
        self.query, rows = query, query.judge.rows
        self.size = -(-particles // ISLANDS)
        self.values = query.draw(self.size * ISLANDS)
        self.level = torch.full((rows,), math.inf, dtype=torch.float64, device="cpu")
        # A move changes one entry of one argument alone, or all real entries together.
        alone = [(name, True) for name in query.random if query.event_shape(name).numel()]
        self._kinds = [*alone, *alone, *[("", False)] * bool(query.judge.real)]
        self._steps = {kind: torch.full((rows,), 0.5, device="cpu") for kind in self._kinds}
        self._moves = 8 + 2 * min(sum(query.event_shape(n).numel() for n in query.random), 100)
        logs = torch.zeros(ISLANDS, rows, dtype=torch.float64, device="cpu")
        violation, levels = query.judge.violation(self.values), [self.level]
        active = torch.ones(rows, dtype=torch.bool, device="cpu")
        deadline = time.monotonic() + _BUDGETS * query.seconds
        while active.any():
            self.level = self._next_level(violation).where(active, self.level)
            alive = (violation <= self.level).view(ISLANDS, self.size, rows)
            logs += alive.double().mean(1).log()
            survivors = _select(self.values, self._survivors(alive))
            self.values, violation = self._stir(survivors, survivors, self._moves)
            levels.append(self.level)
            active &= (self.level > 0) & (logs.amax(0) > _LEAST_LOG)
            active &= time.monotonic() < deadline
            if len(levels) > _PATIENCE:
                active &= self.level < (1 - _LEAST_FALL) * levels[-_PATIENCE]
        self.reached = self.level == 0
        self.log_prob = logs.logsumexp(0) - math.log(ISLANDS)
        ratios = (logs - self.log_prob).exp()
        self.standard_error = (ratios.std(0) / ISLANDS**0.5).masked_fill(~self.reached, math.inf)
        self.weights = (ratios / (ISLANDS * self.size)).repeat_interleave(self.size, 0)

    def _next_level(self, violation: Tensor) -> Tensor:
        """A quantile, or on a plateau the next value down."""
        quantile = violation.kthvalue(int(_SURVIVING * len(violation)), 0).values
        below = violation.where(violation < self.level, -1).amax(0)
        return quantile.where((quantile < self.level) | (below < 0), below)

    def _survivors(self, alive: Tensor) -> Tensor:
        """A parent for each particle, from its own island if any lives there. All have as many."""
        rows = alive.shape[2]
        counts = alive.flatten(0, 1).T.contiguous().cumsum(1)
        ends = counts[:, self.size - 1 :: self.size]
        own = alive.sum(1).T
        before, own = (ends - own).where(own > 0, 0), own.where(own > 0, counts[:, -1:])
        places = torch.arange(self.size, device="cpu") + torch.rand(rows, ISLANDS, 1, device="cpu")
        ranks = (places / self.size * own[..., None]).long().minimum(own[..., None] - 1)
        return torch.searchsorted(counts, (before[..., None] + ranks + 1).flatten(1)).T

    @torch.no_grad()
    def sample(self, count: int) -> Values:
        """Particles by weight, each after a chain of its own."""
        chosen = _select(self.values, self.weights.T.multinomial(count, replacement=True).T)
        return self._stir(chosen, self.values, 8 * self._moves, adapt=False)[0]

    def _stir(
        self, values: Values, guides: Values, moves: int, adapt: bool = True
    ) -> tuple[Values, Tensor]:
        query, judge = self.query, self.query.judge
        density, violation = query.log_density(values).cpu(), judge.violation(values)
        for name, alone in islice(cycle(self._kinds), moves):
            if name in judge.real or not alone:
                proposal = values | self._walk(values, guides, name, alone)
            else:
                proposal = values | {name: self._jump(name, values[name])}
            new_density, new_violation = (
                query.log_density(proposal).cpu(),
                judge.violation(proposal),
            )
            accepted = new_density - density > torch.rand(density.shape, device="cpu").log()
            accepted &= new_violation <= self.level
            values = {
                name: proposal[name].where(spread(accepted, x.ndim).to(x.device), x)
                for name, x in values.items()
            }
            density = new_density.where(accepted, density)
            violation = new_violation.where(accepted, violation)
            if adapt:
                change = (accepted.float().mean(0) - _ACCEPTED).exp()
                self._steps[name, alone].mul_(change).clamp_(max=1.5)
        return values, violation

    def _walk(self, values: Values, guides: Values, name: str, alone: bool) -> Values:
        """Steps along differences of other islands' particles, which have the region's shape."""
        count, everyone = len(next(iter(values.values()))), ISLANDS * self.size
        own = torch.arange(count, device="cpu") // self.size * self.size
        pairs = (own + torch.randint(self.size, everyone, (2, count), device="cpu")) % everyone
        lengths = self._steps[name, alone] * torch.randn(count, 1, device="cpu").mul(0.7).exp()
        steps = {}
        for moved in [name] if alone else self.query.judge.real:
            x, guide = (z[moved].reshape(*z[moved].shape[:2], -1) for z in (values, guides))
            (a, b), scale = pairs.to(x.device), lengths[..., None].to(x)
            if alone:
                places = torch.randint(x.shape[2], (count,), device=x.device)
                gaps = (guide[a, :, places] - guide[b, :, places])[..., None]
                x = x.scatter_add(2, places[:, None, None].expand_as(gaps), scale * gaps)
            else:
                x = x.addcmul(guide.index_select(0, a) - guide.index_select(0, b), scale)
            steps[moved] = x.view(values[moved].shape)
        return steps

    def _jump(self, name: str, values: Tensor) -> Tensor:
        """Give one variable any of its values, or swap two variables' values."""
        variables = self.query.judge.variables[name]
        assert variables
        lead, device = values.shape[:2], values.device
        indices = (values.argmax(-1) if variables.one_hot else values.long()).reshape(*lead, -1)
        place, other, value, swap = (
            torch.randint(limit, (*lead, 1), device=device)
            for limit in (variables.count, variables.count, variables.size, 2)
        )
        own, theirs = indices.gather(2, place), indices.gather(2, other)
        moved = indices.scatter(2, other, own.where(swap == 1, theirs))
        moved.scatter_(2, place, theirs.where(swap == 1, value))
        return variables.values(moved).to(values.dtype)


def _select(values: Values, particles: Tensor) -> Values:
    rows = torch.arange(particles.shape[1], device="cpu")
    return {name: x[particles, rows] for name, x in values.items()}
