"""Estimating P(C), with a score-function gradient."""

import math
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from ..batches.general import dtype_of
from ..transforms import differentiable_once, final
from .density import moving_bounds
from .draws import Draws, draw
from .query import Query
from .splitting import Population

__all__ = ["Estimate", "Estimation"]

_ENOUGH_HITS = 10
_RARE = 0.005
_ENTRIES_A_POPULATION = 2**19
_ONCE = "solver='sample' has one derivative. The exact solver has two."
_NO_SLOPE = (  # which no score shows
    "solver='sample' has no gradient for a boundary: an observed value, or an end of a support "
    "such as a Uniform's. Detach it, or use solver='exact'."
)


class Estimate(NamedTuple):
    """log P(C) and its standard error, which is also the relative error of P(C). Both `[*batch]`.

    The error is infinite where no valid value was found, and `log_prob` is then only a guess.
    """

    log_prob: Tensor
    standard_error: Tensor


class Estimation:
    """The work behind an estimate.

    Attributes:
        log_prob, standard_error: `[rows]`, in float64 on the CPU.
        populations: Those of the rows that needed splitting, each with its rows.
    """

    def __init__(self, query: Query, draws: int, particles: int) -> None:
        self.query = query
        hits, scores = self._count(draws)
        seen = hits.clamp(min=0.5)
        self.log_prob = (seen / draws).log()
        self.standard_error = ((1 - hits / draws) / hits).sqrt()
        # Each draw's baseline is the share of the others that hold.
        score = (scores[0] / seen - scores[1] / draws * (hits > 0)) * draws / (draws - 1)

        self.populations: list[tuple[Population, Tensor]] = []
        rare = (hits < min(_ENOUGH_HITS, _RARE * draws)).nonzero()[:, 0]
        if particles and len(rare) and query.judge.measures:
            width = sum(query.event_shape(name).numel() for name in query.random)
            for rows in rare.split(max(_ENTRIES_A_POPULATION // (particles * width), 1)):
                part, taken = query.take(rows)
                population = Population(part, particles)
                self.populations.append((population, taken))
                # A population that never got there gives only an upper bound, as the draws do.
                bound = population.log_prob.minimum(self.log_prob[taken])
                self.log_prob[taken] = population.log_prob.where(population.reached, bound)
                self.standard_error[taken] = population.standard_error
                if score.requires_grad:  # the slope of log P(C) is the mean score inside C
                    inside = part.log_density(population.values).cpu() * population.weights
                    score = score.index_copy(0, taken, inside.sum(0))
                if len(taken) == len(hits):
                    break
        self._score = score

    def _count(self, draws: int) -> tuple[Tensor, Tensor]:
        """How many draws hold in each row, and the total scores of those and of all."""
        query, rows = self.query, self.query.judge.rows
        hits, scores = torch.zeros(3, rows, dtype=torch.float64, device="cpu").split([1, 2])
        hits, step, learning = hits[0].clone(), query.draws_at_once(), set(query.random)
        for start in range(0, draws, step):
            count = min(step, draws - start)
            drawn = {name: _draw(name, law, count) for name, law in query.random.items()}
            values = {name: one.values for name, one in drawn.items()}
            self._device = next(iter(values.values())).device
            holds = query.holds(*values.values())
            hits += holds.reshape(count, rows).sum(0).cpu()
            for name in drawn if torch.is_grad_enabled() and rows else ():
                if name in learning:
                    score = drawn[name].score(torch.stack([holds, torch.ones_like(holds)]))
                    scores = scores + score.reshape(2, rows).cpu()
                    learning -= set() if score.requires_grad else {name}
        return hits, scores

    def estimate(self) -> Estimate:
        log_prob = self.log_prob + differentiable_once(self._score - self._score.detach(), _ONCE)
        ends = [end for law in self.query.random.values() for end in moving_bounds(law)]
        if self.query.judge.real:
            ends += [x for x in self.query.observed.values() if x.requires_grad]
        if ends:
            log_prob = log_prob + final(torch.zeros((), device="cpu"), *ends, message=_NO_SLOPE)
        dtype = reduce(torch.promote_types, map(dtype_of, self.query.random.values()))
        results = (log_prob, self.standard_error)
        return Estimate(*(x.view(self.query.batch_shape).to(self._device, dtype) for x in results))


def _draw(name: str, distribution: Distribution, count: int) -> Draws:
    with suppress(FloatingPointError):
        drawn = draw(distribution, count)
        if not (math.isnan(drawn.values.sum()) and drawn.values.isnan().any()):
            return drawn
    raise ValueError(
        f"Argument {name!r} has NaN or an invalid parameter. Look for a diverged network, or leave "
        "padding out with mask=."
    )
