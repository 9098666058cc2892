"""Arithmetic on logits as the engines take them: `[rows, columns]`, for arguments side by side."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..variables import Variables

__all__ = ["Kinds", "blocks", "certain", "log_probs", "log_probs_of"]

Kinds = Sequence[Variables]


def blocks(kinds: Kinds, columns: Tensor) -> Iterator[tuple[Variables, Tensor]]:
    return zip(kinds, columns.split([kind.columns for kind in kinds], 1), strict=True)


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


def certain(kind: Variables, values: Tensor) -> Tensor:
    """The logits that allow only these `[rows, variables]` values."""
    if kind.binary:
        return (values - 0.5) * math.inf
    return (
        torch.full((*values.shape, kind.size), -math.inf, device="cpu")
        .scatter(2, values.unsqueeze(2), 0.0)
        .flatten(1)
    )
