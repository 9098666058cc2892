"""Flat values with a group index, as a few padded batches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

__all__ = ["Bucket", "Groups"]

_FREE_PADDING = 1024  # entries that cost less than another bucket
_SPARE_GROUPS = 1_000_000


class Bucket(NamedTuple):
    """Groups of similar size, padded to the longest.

    Attributes:
        groups: `[groups]`, their numbers in ascending order.
        positions: `[groups, longest]`, where their entries lie on the flat axis, in order.
        mask: `[groups, longest]`, False for padding.
    """

    groups: Tensor
    positions: Tensor
    mask: Tensor


class Groups:
    """The groups of an index, in buckets that hold at most about twice its entries. All on the CPU.

    Args:
        index: `[entries]`, each entry's group, in any order.
        count: The number of groups, if the last ones may be empty.
    """

    def __init__(self, index: Tensor, count: int | None = None) -> None:
        flat = _checked(index, count)
        sizes = np.bincount(flat, minlength=count or 0)
        self.count, self.entries, self.sizes = len(sizes), len(flat), torch.from_numpy(sizes)
        order, starts = np.argsort(flat, kind="stable"), sizes.cumsum() - sizes
        self.buckets = []
        left = np.argsort(-sizes, kind="stable")
        while len(left):
            longest = max(sizes[left[0]], min(len(flat), 1))
            wasteful = (longest - 2 * sizes[left]).cumsum() > _FREE_PADDING
            stop = wasteful.argmax() if wasteful.any() else len(left)
            groups, left = np.sort(left[:stop]), left[stop:]
            mask = np.arange(longest) < sizes[groups, None]
            positions = order[(starts[groups, None] + np.arange(longest)) * mask]
            self.buckets.append(Bucket(*map(torch.from_numpy, (groups, positions, mask))))


def _checked(index: Tensor, count: int | None) -> np.ndarray:
    if not isinstance(index, Tensor) or index.is_floating_point() or index.dtype is torch.bool:
        found = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"index= must be a tensor of group numbers, not {found}.")
    if index.ndim != 1:
        raise ValueError(f"index= must have one axis, but has shape {tuple(index.shape)}.")
    flat = index.cpu().numpy().astype(np.int64, copy=False)
    limit = len(flat) + _SPARE_GROUPS if count is None else count
    if len(flat) and not 0 <= flat.min() <= flat.max() < limit:
        raise ValueError(
            f"index= must number the groups from 0 to at most {limit - 1:,}, but runs from "
            f"{flat.min()} to {flat.max()}. index.unique(return_inverse=True) renumbers them."
        )
    return flat
