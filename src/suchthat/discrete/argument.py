"""Bernoulli, Categorical and one-hot arguments, as the columns and variables of a circuit."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution, Independent, OneHotCategorical
from torch.distributions.utils import probs_to_logits
from torch.nn.functional import logsigmoid

from ..common.values import base_of, require_batch, safe_log
from ..common.variables import Variables, variables

__all__ = ["Discrete", "declared_batch_dims"]


def declared_batch_dims(distribution: Distribution) -> int | None:
    """The number of batch axes, if `Independent` declares it."""
    return len(distribution.batch_shape) if isinstance(distribution, Independent) else None


@dataclass(slots=True)
class Discrete:
    """One random argument.

    Attributes:
        parameter: Whichever of `probs` and `logits` the user gave, with the batch's axes first.
        binary: Whether it is a Bernoulli, whose parameter has no axis for the values.
    """

    parameter: Tensor
    is_probs: bool
    binary: bool
    batch_shape: torch.Size
    variables: Variables

    @staticmethod
    def of(name: str, distribution: Distribution, batch_dims: int) -> "Discrete":
        base = base_of(distribution)
        binary, one_hot = isinstance(base, Bernoulli), isinstance(base, OneHotCategorical)
        if not (binary or one_hot or isinstance(base, Categorical)):
            raise TypeError(
                f"Argument {name!r} is a {type(base).__name__}, but a random argument must be a "
                "Bernoulli, Categorical, OneHotCategorical, Normal, MultivariateNormal, Uniform or "
                "Spline, alone or inside Independent or MixtureSameFamily. solver='sample' takes "
                "any other."
            )
        parameter, is_probs = _given(base._categorical if one_hot else base, binary)
        if not parameter.is_floating_point():
            raise TypeError(f"Argument {name!r} has {parameter.dtype} parameters. Use .float().")
        shape = parameter.shape if binary else parameter.shape[:-1]
        require_batch(name, shape, batch_dims)
        size = 2 if binary else parameter.shape[-1]
        layout = variables(tuple(shape[batch_dims:]), size, one_hot, binary, None)
        return Discrete(parameter, is_probs, binary, shape[:batch_dims], layout)

    @property
    def width(self) -> int:
        """The number of columns that each variable has."""
        return 1 if self.binary else self.variables.size

    def with_parameter(self, parameter: Tensor) -> "Discrete":
        event_dims = self.parameter.ndim - len(self.batch_shape)
        return replace(
            self, parameter=parameter, batch_shape=parameter.shape[: parameter.ndim - event_dims]
        )

    def distribution(self, parameter: Tensor) -> Distribution:
        """A distribution of the same kind with another parameter."""
        kind = (
            OneHotCategorical
            if self.variables.one_hot
            else Bernoulli
            if self.binary
            else Categorical
        )
        return kind(**{"probs" if self.is_probs else "logits": parameter}, validate_args=False)

    def columns(self, dtype: torch.dtype, gpu: torch.device | None = None) -> Tensor:
        """The parameter as `[rows, columns]`, on the CPU unless a GPU is named."""
        columns = self.parameter
        if columns.dtype is not dtype or not columns.is_cpu or gpu:
            columns = columns.to(gpu or "cpu", dtype)
        if columns.ndim != 2 or len(self.batch_shape) != 1:
            columns = columns.reshape(self.batch_shape.numel(), self.variables.count * self.width)
        return columns

    def logits(self, dtype: torch.dtype, gpu: torch.device | None = None) -> Tensor:
        """`[rows, columns]`. A probability of 0 or 1 gives an infinite logit with no gradient."""
        columns = self.columns(dtype, gpu)
        if not self.is_probs:
            return columns
        transform = torch.logit if self.binary else torch.log
        if self.margin(columns) > 0:
            return transform(columns)
        certain = self.certain(columns)
        return torch.where(
            certain, transform(columns.detach()), transform(columns.masked_fill(certain, 0.5))
        )

    def margin(self, probs: Tensor) -> float:
        """How near a probability comes to having an infinite logit."""
        least, most = probs.detach().aminmax() if probs.numel() else (1, 0)
        return min(float(least), 1 - float(most)) if self.binary else float(least)

    def certain(self, probs: Tensor) -> Tensor:
        return (probs == 0) | (probs == 1) if self.binary else probs == 0

    def log_probs(self) -> Tensor:
        """`[rows, variables, values]` in float64, normalised."""
        columns = self.columns(torch.float64)
        columns = columns.reshape(len(columns), self.variables.count, self.width)
        if self.binary and self.is_probs:
            return safe_log(torch.cat([1 - columns, columns], -1))
        if self.binary:
            return logsigmoid(torch.cat([-columns, columns], -1))
        return (safe_log(columns) if self.is_probs else columns).log_softmax(-1)

    def log_probs_of(self, indices: Tensor) -> Tensor:
        """Those of the values in `[draws, rows, variables]`, in that shape."""
        if self.binary and not self.is_probs and len(indices) == 1:
            return logsigmoid(self.columns(torch.float64) * (2 * indices - 1))
        return self.log_probs().gather(2, indices.permute(1, 2, 0)).permute(2, 0, 1)

    def moments(self, probs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of values with these marginals."""
        if self.binary or self.variables.one_hot:
            return probs, probs * (1 - probs)
        classes = torch.arange(self.width, dtype=probs.dtype, device=probs.device)
        mean = probs @ classes
        return mean, (probs * (classes - mean.unsqueeze(-1)) ** 2).sum(-1)

    def encode(self, indices: Tensor) -> Tensor:
        """Values as the distribution's own `sample` gives them, from `[..., variables]`."""
        values = self.variables.values(indices.to(self.parameter.device))
        return values.to(self.parameter.dtype) if self.binary or self.variables.one_hot else values

    def decode(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of `encode`, and whether each variable had a value that it can take."""
        values = values.detach().cpu()
        if self.variables.one_hot:
            valid = ((values == 0) | (values == 1)).all(-1) & (values.sum(-1) == 1)
            indices = (values == 1).byte().argmax(-1)
        else:
            indices = values.long()
            valid = (indices == values) & (indices >= 0) & (indices < self.variables.size)
        shape = (*valid.shape[: valid.ndim - len(self.variables.shape)], self.variables.count)
        return (indices * valid).reshape(shape), valid.reshape(shape)


def _given(base: Any, binary: bool) -> tuple[Tensor, bool]:
    """The parameter that the user gave, and whether it is `probs`. PyTorch clamps the other."""
    known = vars(base)
    if "probs" not in known:
        return base._param, False
    if base._param is known["probs"]:
        return base._param, True
    # expand() copies both, probs first, and forgets which came from which.
    expanded = next(name for name in known if name in ("probs", "logits")) == "probs"
    if expanded and torch.equal(probs_to_logits(base.probs, binary), base.logits):
        return base.probs, True
    return base._param, False
