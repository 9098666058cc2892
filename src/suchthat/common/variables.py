"""The shape and kind of a random argument, as a predicate sees it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
from torch import Tensor

__all__ = ["Reals", "Variables", "in_region", "reals_in", "variables"]

Reals = Mapping[str, int]  # the degree of each real random argument


@dataclass(frozen=True)
class Variables:
    """The variables of one random argument: an array of them, each with `size` values.

    Attributes:
        binary: Whether each is a bit with one logit, rather than a class with one for each value.
        real: The float type of real variables, whose `size` is zero.
        degree: The highest degree that a polynomial in real variables may have.
    """

    shape: tuple[int, ...]
    size: int = 0
    one_hot: bool = False
    binary: bool = False
    real: torch.dtype | None = None
    degree: int = 1

    @cached_property
    def count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def columns(self) -> int:
        """The number of parameters in a row."""
        return self.count * (1 if self.binary or self.real else self.size)

    @cached_property
    def event_shape(self) -> tuple[int, ...]:
        return (*self.shape, self.size) if self.one_hot else self.shape

    def reshaped(self, shape: tuple[int, ...]) -> "Variables":
        return variables(shape, self.size, self.one_hot, self.binary, self.real, self.degree)

    def values(self, indices: Tensor) -> Tensor:
        """What a predicate receives, from each variable's value in `[..., variables]`."""
        values = indices.reshape((*indices.shape[:-1], *self.shape))
        if self.one_hot:
            return (values.unsqueeze(-1) == torch.arange(self.size, device=values.device)).long()
        return values


variables = lru_cache(maxsize=4096)(Variables)  # shared instances keep their cached properties


def in_region(real: Reals) -> bool:
    return any(degree > 1 for degree in real.values())


def reals_in(kinds: Mapping[str, Variables | None]) -> Reals:
    return {name: kind.degree for name, kind in kinds.items() if kind and kind.real}
