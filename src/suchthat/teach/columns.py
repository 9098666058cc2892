"""Arithmetic on logits as the engines take them: `[rows, columns]`, for arguments side by side."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..common.variables import Variables
from ..plan import Array

__all__ = ["Kinds", "blocks", "certain", "log_probs", "log_probs_of", "lowered"]

Kinds = Sequence[Variables]

_BITS = np.array([0, -math.inf, math.inf], np.float32)  # the logit of an unknown bit, a 0 and a 1


def blocks(kinds: Kinds, columns: Tensor) -> Iterator[tuple[Variables, Tensor]]:
    return zip(kinds, columns.split([kind.columns for kind in kinds], 1), strict=True)


def lowered(kind: Variables, logits: Tensor) -> Tensor:
    """The same law, with each class variable's largest logit at 0, as the engines need it."""
    if kind.binary:
        return logits
    each = logits.reshape(-1, kind.size)
    return (each - each.detach().amax(1, keepdim=True)).view(logits.shape)


def log_probs(kind: Variables, logits: Tensor) -> Tensor:
    """`[rows, variables, values]`, normalised."""
    if kind.binary:
        return logsigmoid(torch.stack([-logits, logits], -1))
    return logits.unflatten(1, (kind.count, kind.size)).log_softmax(-1)


def log_probs_of(tables: Sequence[Tensor], values: Tensor) -> Tensor:
    """`[rows, k]`, the sums of the tables' entries at `[rows, k, variables]` values."""
    chosen = values.mT.split([table.shape[1] for table in tables], 1)
    picked = [table.gather(2, index) for table, index in zip(tables, chosen, strict=True)]
    return torch.cat(picked, 1).sum(1)


def certain(kind: Variables, values: Array, known: Array | bool = True) -> Tensor:
    """The logits that allow only these `[rows, variables]` values, where they are known."""
    if kind.binary:
        return torch.from_numpy(_BITS.take((values.astype(np.uint8) + 1) * known))
    logits = _BITS.take(np.broadcast_to(known, values.shape).ravel()).repeat(kind.size)
    logits[np.arange(values.size) * kind.size + values.ravel()] = 0
    return torch.from_numpy(logits.reshape(len(values), kind.columns))
