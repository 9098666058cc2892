"""The teacher as alpha → 0: uniform over the outcomes whose score is highest."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from .columns import blocks, certain, log_probs, log_probs_of
from .equation import Equation

__all__ = ["sharpened"]

_RESOLUTION = 1e-9  # the least temperature, beside the best score, at which ties keep their digits
_ROUNDING = 1e-14
_UNDERFLOW = 750  # exp(-750) is zero in float64


def sharpened(equation: Equation, scores: Tensor, alpha: float) -> Tensor:
    """Logits for `scores / alpha`, where that would divide by zero or lose its digits.

    A row with one best outcome gets just that. Where several tie, the scores are divided by a
    temperature so low that only those keep any mass.
    """
    kinds = equation.kinds
    tables = [log_probs(kind, block) for kind, block in blocks(kinds, scores)]
    tables = [table - table.amax(2, keepdim=True) for table in tables]
    values, found = map(torch.from_numpy, equation.plan.top(scores.numpy(), 2))
    equation.refuse_impossible(found == 0)
    values[:, 1] *= found[:, None] > 1
    best, second = log_probs_of(tables, values).unsqueeze(2).unbind(1)
    reach = best * (1 + _ROUNDING * values.shape[2]) - _UNDERFLOW * alpha
    alone = (found[:, None] == 1) | (second < reach)
    mode = certain(kinds[0], values[:, 0, : kinds[0].count].numpy()).to(scores)
    mode = pad(mode, (0, scores.shape[1] - mode.shape[1]))  # the soft rules' bits follow from it
    if alone.all():
        return mode
    temperature = (-best * _RESOLUTION).clamp(min=max(alpha, 1e-300))
    tables = [table.masked_fill(table < reach[..., None], -math.inf) for table in tables]
    tied = [(x.diff() if k.binary else x).flatten(1) for k, x in zip(kinds, tables, strict=True)]
    return mode.where(alone, torch.cat(tied, 1) / temperature)
