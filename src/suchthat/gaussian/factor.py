"""What every independent piece of a conditioned Gaussian answers."""

import math
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor

__all__ = ["HALF_LOG_TAU", "Factor", "with_value"]

HALF_LOG_TAU = math.log(math.tau) / 2


class Factor(ABC):
    """Many independent units of one kind, from any rows of a batch. All tensors are float64.

    A unit is one coordinate, or some that equations or correlations tie together. Values have
    the shape of `index`, and probabilities have the shape of `rows`, both after any sample axes.

    Attributes:
        index: Each coordinate's place in the flat batch.
        rows: Each unit's row.
        impossible: Whether a unit's constraint has probability zero. Its answers are then finite
            and mean nothing.
    """

    index: Tensor
    rows: Tensor
    impossible: Tensor

    @abstractmethod
    def log_evidence(self) -> Tensor:
        """The log-probability, or log-density, of each unit's constraint."""

    @abstractmethod
    def mean(self) -> Tensor: ...

    @abstractmethod
    def mode(self) -> Tensor: ...

    @abstractmethod
    def variance(self) -> Tensor: ...

    @abstractmethod
    def rsample(self, shape: torch.Size) -> Tensor: ...

    @abstractmethod
    def log_prob(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        """The log-density of values that were given in `dtype`."""

    @abstractmethod
    def cross_entropy(self, other: Self) -> Tensor:
        """-E[log q], where q is another prior under the same constraint."""

    @abstractmethod
    def expected_l1(self, target: Tensor) -> Tensor: ...

    def expected_l2(self, target: Tensor) -> Tensor:
        return (self.mean() - target).square() + self.variance()


def with_value(tensor: Tensor, value: Tensor) -> Tensor:
    """A value that differs from a tensor by rounding, with the tensor's gradient."""
    return value.detach() + (tensor - tensor.detach())
