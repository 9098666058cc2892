"""The shape of a random argument, as a predicate sees it."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

__all__ = ["Variables"]


@dataclass(frozen=True)
class Variables:
    """The variables of one random argument: an array of them, each with `size` values."""

    shape: tuple[int, ...]
    size: int
    one_hot: bool

    @cached_property
    def count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def event_shape(self) -> tuple[int, ...]:
        return (*self.shape, self.size) if self.one_hot else self.shape

    def values(self, indices: Tensor) -> Tensor:
        """What a predicate receives, from each variable's value in `[..., variables]`."""
        values = indices.reshape((*indices.shape[:-1], *self.shape))
        if self.one_hot:
            return (values.unsqueeze(-1) == torch.arange(self.size, device=values.device)).long()
        return values
