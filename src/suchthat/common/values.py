"""What every engine does with the distributions and values that it takes and returns."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, constraints

Values = Any  # a tensor, or with several random arguments a tuple of them


class Solutions(constraints.Constraint):
    """The `support` of a conditioned distribution."""

    def __init__(self, distribution: Distribution, is_discrete: bool) -> None:
        self.distribution, self.is_discrete = distribution, is_discrete
        self.event_dim = len(distribution.event_shape)

    def check(self, value: Values) -> Tensor:
        with torch.no_grad():
            return self.distribution.log_prob(value) > -math.inf


def base_of(distribution: Any) -> Any:
    """A distribution without the `Independent` around it."""
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    return distribution


def non_negative(value: Tensor) -> Tensor:
    """Remove a rounding error below zero, and keep the gradient."""
    return value - value.detach().clamp(max=0)


def safe_log(x: Tensor) -> Tensor:
    """A logarithm that is `-inf` from zero down, with zero gradient there."""
    none = x <= 0
    return x.masked_fill(none, 1).log().masked_fill(none, -math.inf)


def safe_sqrt(variance: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero."""
    zero = variance == 0
    return variance.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def log_sum(logs: Tensor) -> Tensor:
    """`logsumexp` over the last axis, with zero gradient where it is `-inf`."""
    total = logs.logsumexp(-1)
    if not (total.requires_grad and (none := total == -math.inf).any()):
        return total
    return logs.masked_fill(none[..., None], 0).logsumexp(-1).masked_fill(none, -math.inf)


def divided(log_part: Tensor, log_whole: Tensor) -> Tensor:
    """A share, from logarithms. That of nothing is zero."""
    return (log_part - log_whole.masked_fill(log_whole == -math.inf, 0)).exp()


def pack(values: Iterable[Tensor]) -> Values:
    first, *rest = values
    return (first, *rest) if rest else first


def unpack(value: Values, names: Collection[str]) -> dict[str, Tensor]:
    """Each random argument's value."""
    values = [value] if isinstance(value, Tensor) else list(value)
    if len(values) != len(names):
        raise ValueError(
            f"Expected one tensor for each of ({', '.join(names)}), but got {len(values)}."
        )
    return dict(zip(names, values, strict=True))


def leading_shape(
    name: str, value: Tensor, batch: Sequence[int], event: tuple[int, ...]
) -> torch.Size:
    """A value's sample and batch axes, which must broadcast with the batch."""
    lead = value.shape[: max(value.ndim - len(event), 0)]
    pairs = zip(reversed(lead), reversed(batch), strict=False)
    if value.shape[len(lead) :] != event or any(a != b and 1 not in (a, b) for a, b in pairs):
        raise ValueError(
            f"A value of {name!r} must have shape {(*batch, *event)}, after any sample axes, but "
            f"this one has shape {tuple(value.shape)}."
        )
    return lead


def require_batch(name: str, shape: Sequence[int], batch_dims: int) -> None:
    if len(shape) < batch_dims:
        raise ValueError(
            f"Argument {name!r} has batch shape {tuple(shape)}, but needs {batch_dims} or more "
            "axes there, the first for the batch. For one example, use unsqueeze(0)."
        )


def describe(kind: str, batch: Sequence[int], events: Mapping[str, Sequence[int]]) -> str:
    """The `repr` of a conditioned distribution."""
    shapes = ", ".join(f"{name}: {tuple(shape)}" for name, shape in events.items())
    return f"{kind}(batch_shape: {tuple(batch)}, {shapes})"


def new_seed() -> int:
    """A seed for another generator, which follows `torch.manual_seed`."""
    return int(torch.randint(2**62, (), device="cpu"))
