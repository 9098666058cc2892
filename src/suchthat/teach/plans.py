"""Two plans that need no compilation: no rule at all, and a bonus for one rule."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..common.variables import Variables
from ..plan import Array, Plan
from .columns import log_probs, log_probs_of

__all__ = ["BonusPlan", "FreePlan"]


def _sigmoid(x: Array) -> Array:
    return torch.from_numpy(x).sigmoid().numpy()


@dataclass
class FreePlan:
    """A `Plan` that every value satisfies."""

    kind: Variables
    rows: int
    variables: int
    present: Array | None

    def _masked(self, columns: Array) -> Array:
        if self.present is None:
            return columns
        return columns * self.present.repeat(1 if self.kind.binary else self.kind.size, 1)

    def _by_variable(self, columns: Array) -> Tensor:
        return torch.from_numpy(columns).unflatten(1, (self.variables, self.kind.size))

    def table(self, logits: Array) -> Tensor:
        """Log-probabilities, in which an absent variable is always 0."""
        table = log_probs(self.kind, torch.from_numpy(logits))
        if self.present is not None:
            absent = torch.from_numpy(~self.present)
            table[absent] = -math.inf
            table[..., 0].masked_fill_(absent, 0)
        return table

    def sweep(self, logits: Array, derivative: bool, relative: bool = False) -> tuple[Array, Array]:
        if relative or not derivative:
            return np.zeros(self.rows), np.zeros_like(logits)
        if self.kind.binary:
            return np.zeros(self.rows), self._masked(_sigmoid(logits))
        each = torch.from_numpy(logits.reshape(-1, self.kind.size))
        # PyTorch's softmax is several times slower along a last axis that is short.
        probs = each.T.softmax(0).T if self.kind.size < 16 else each.softmax(1)
        return np.zeros(self.rows), self._masked(probs.numpy().reshape(logits.shape))

    def covariance(self, logits: Array, vector: Array, relative: bool) -> Array:
        if relative:
            return np.zeros_like(logits)
        probs = self.sweep(logits, True)[1]
        product = probs * vector
        if self.kind.binary:
            return product * _sigmoid(-logits)
        means = self._by_variable(product).sum(-1, keepdim=True)
        return product - (self._by_variable(probs) * means).flatten(1).numpy()

    def sample(self, logits: Array, seeds: Array, draws: int) -> Array:
        ends = self.table(logits).double().exp().cumsum(-1)
        uniform = np.random.default_rng(seeds.view(np.uint64)).random((*ends.shape[:2], draws))
        points = torch.from_numpy(uniform) * ends[..., -1:]
        return torch.searchsorted(ends, points, right=True).mT.contiguous().numpy()

    def top(self, logits: Array, k: int) -> tuple[Array, Array]:
        scores, values = self.table(logits).topk(min(k, self.kind.size))
        gaps, rows = scores - scores[..., :1], torch.arange(self.rows, device="cpu")[:, None]
        out = values[..., 0].unsqueeze(1).repeat(1, k, 1)
        totals = gaps.new_full((self.rows, k), -math.inf)
        totals[:, 0] = 0
        # Only the k - 1 variables that cost least to change can differ from the mode.
        cheapest = gaps[..., 1:2].flatten(1).argsort(1, descending=True)[:, : k - 1]
        for variable in cheapest.T.unsqueeze(2):
            totals, picks = (totals.unsqueeze(2) + gaps[rows, variable]).flatten(1).topk(k)
            out = out[rows, picks // gaps.shape[2]]
            places = torch.arange(k, device="cpu")
            out[rows, places, variable] = values[rows, variable, picks % gaps.shape[2]]
        return out.numpy(), (totals > -math.inf).sum(1).numpy() * (scores[..., 0] <= 0).all(
            1
        ).numpy()

    def contains(self, values: Array) -> Array:
        return np.ones(self.rows, bool)

    def take(self, rows: Array) -> "FreePlan":
        present = None if self.present is None else self.present[rows]
        return FreePlan(self.kind, len(rows), self.variables, present)

    def same_as(self, other: Plan) -> bool:
        return isinstance(other, FreePlan) and np.array_equal(
            np.asarray(self.present), np.asarray(other.present)
        )


class BonusPlan:
    """The `Plan` of a rule's variables and a last bit, which says whether the rule holds.

    That bit's logit w must not be negative. Then p(y) exp(w 1[C]) = p(y) + (exp(w) - 1) p(y) 1[C]
    is a mixture of the free and the conditioned distribution, and the rule's own plan serves.
    """

    def __init__(self, rule: Plan, kind: Variables) -> None:
        self.rule, self.kind = rule, kind
        self.free = FreePlan(kind, rule.rows, rule.variables, rule.present)
        self.rows, self.variables = rule.rows, rule.variables + 1

    @cached_property
    def present(self) -> Array | None:
        present = self.rule.present
        return None if present is None else np.pad(present, ((0, 0), (0, 1)), constant_values=True)

    def _mix(self, logits: Array, derivative: bool) -> tuple[Array, Array, Array, Array]:
        """The log-normaliser, and as columns the conditioned part's share, how likely the rule
        is to hold, and the conditioned marginals."""
        log_prob, given = self.rule.sweep(logits[:, :-1], derivative)
        w, log_prob = logits[:, -1:].astype(np.float64), log_prob[:, None]
        gain = -np.expm1(-w)
        with np.errstate(divide="ignore", invalid="ignore"):
            total = np.logaddexp(-w, np.log(gain) + log_prob)
            holds = np.exp(log_prob - total)
        share = (holds * gain).astype(logits.dtype)
        return (total - np.log(2 - gain))[:, 0], share, holds.astype(logits.dtype), given

    def sweep(self, logits: Array, derivative: bool, relative: bool = False) -> tuple[Array, Array]:
        total, share, holds, given = self._mix(logits, derivative)
        if not derivative:
            return total, given
        prior = self.free.sweep(logits[:, :-1], True)[1]
        if relative:
            return total, np.hstack([share * (given - prior), holds - _sigmoid(logits[:, -1:])])
        return total, np.concatenate([share * given + (1 - share) * prior, holds], 1)

    def covariance(self, logits: Array, vector: Array, relative: bool) -> Array:
        _, share, holds, given = self._mix(logits, True)
        (own, w), (along, last) = (np.hsplit(x, [-1]) for x in (logits, vector))
        shift = given - self.free.sweep(own, True)[1]
        slope = (shift * along).sum(1, keepdims=True)
        first = share * self.rule.covariance(own, along, False)
        first += (1 - share - relative) * self.free.covariance(own, along, False)
        first += (1 - share) * (holds * last + share * slope) * shift
        second = holds * ((1 - holds) * last + (1 - share) * slope)
        return np.hstack([first, second - relative * _sigmoid(w) * _sigmoid(-w) * last])

    def _holds(self, values: Array) -> Array:
        """For `[rows, count, variables]` values."""
        rows, count, variables = values.shape
        plan = self.rule.take(np.arange(rows).repeat(count))
        return plan.contains(values.reshape(rows * count, variables)).reshape(rows, count)

    def sample(self, logits: Array, seeds: Array, draws: int) -> Array:
        own, share = logits[:, :-1], self._mix(logits, False)[1]
        values, rows = self.free.sample(own, seeds, draws), np.flatnonzero(share)
        uniform = np.random.default_rng(~seeds.view(np.uint64)).random((len(rows), draws, 1))
        valid = self.rule.take(rows).sample(own[rows], seeds[rows], draws)
        values[rows] = np.where(uniform < share[rows, None], valid, values[rows])
        return np.dstack([values, self._holds(values)])

    def top(self, logits: Array, k: int) -> tuple[Array, Array]:
        own, w = np.hsplit(logits, [-1])
        (valid, some), (free, others) = self.rule.top(own, k), self.free.top(own, k)
        values, holds = np.hstack([valid, free]), np.repeat([[1, 0]], k, 1).repeat(self.rows, 0)
        scores = log_probs_of([self.free.table(own)], torch.from_numpy(values)).numpy()
        kept = np.hstack([np.arange(k) < some[:, None], np.arange(k) < others[:, None]])
        kept[:, k:] &= ~self._holds(free)
        scores = np.where(kept, scores - np.where(holds, 0, w), -np.inf)
        order = np.argsort(-scores, 1, kind="stable")[:, :k, None]
        best = np.take_along_axis(np.dstack([values, holds]), order, 1)
        return best, np.minimum((scores > -np.inf).sum(1), k)

    def contains(self, values: Array) -> Array:
        return self.rule.contains(np.ascontiguousarray(values[:, :-1])) == values[:, -1]

    def take(self, rows: Array) -> "BonusPlan":
        return BonusPlan(self.rule.take(rows), self.kind)

    def same_as(self, other: Plan) -> bool:
        return isinstance(other, BonusPlan) and self.rule.same_as(other.rule)
