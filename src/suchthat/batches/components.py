"""A call with mixtures, as a call whose batch has one more axis, for their components."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.distributions import Independent, MixtureSameFamily

from ..common.values import base_of
from ..errors import flagged, name_rows
from .arguments import Arguments, Batch
from .general import log_weights, random_in, rearranged

__all__ = ["Components", "has_mixture"]


def has_mixture(arguments: Arguments) -> bool:
    return any(isinstance(base_of(x), MixtureSameFamily) for x in arguments.values.values())


@dataclass(frozen=True)
class Components:
    """Several mixtures have a component for each combination of theirs.

    Attributes:
        log_weights: `[*batch, components]`, in float64.
    """

    arguments: Arguments
    masks: Mapping[str, Tensor]
    log_weights: Tensor

    @staticmethod
    def of(arguments: Arguments, batch: Batch) -> "Components":
        """Split a call, given the batch of its outline."""
        shape, dims = batch.shape, len(batch.shape)
        random = {name: base_of(x) for name, x in random_in(arguments.values).items()}
        mixtures = {name: x for name, x in random.items() if isinstance(x, MixtureSameFamily)}
        weights = {name: _weights(name, x, shape) for name, x in mixtures.items()}
        sizes = [x.shape[-1] for x in weights.values()]
        count = math.prod(sizes)
        grid = torch.unravel_index(torch.arange(count, device="cpu"), sizes)
        picks = dict(zip(mixtures, grid, strict=True))

        def repeat(x: Tensor) -> Tensor:
            return x.unsqueeze(dims).expand(*shape, count, *x.shape[dims:])

        def pick(name: str, x: Tensor) -> Tensor:
            return x.index_select(dims, picks[name].to(x.device))

        values = dict(arguments.values)
        for name, distribution in random.items():
            if name not in mixtures:
                distribution = rearranged(distribution, repeat)
            else:
                distribution = distribution.component_distribution
                if len(mixtures) > 1:
                    distribution = rearranged(distribution, partial(pick, name))
            extra = len(distribution.batch_shape) - dims - 1
            values[name] = Independent(distribution, extra, validate_args=False)
        observed, masks = (
            {name: repeat(x.reshape((*shape, *x.shape[1:]))) for name, x in tensors.items()}
            for tensors in (batch.observed, batch.masks)
        )
        first, *others = (pick(name, x) for name, x in weights.items())
        arguments = Arguments(values | observed, arguments.positional)
        return Components(arguments, masks, sum(others, first))

    def with_stand_ins(self, possible: Tensor) -> "Components":
        """The same, with a possible component of its row in the place of each impossible one."""
        own = torch.arange(possible.shape[-1], device=possible.device)
        places = own.where(possible, possible.byte().argmax(-1, keepdim=True))
        axis = possible.ndim - 1

        def swap(x: Tensor) -> Tensor:
            index = places.view(*places.shape, *[1] * (x.ndim - places.ndim))
            return x.take_along_dim(index.to(x.device), axis)

        random = {name: rearranged(x, swap) for name, x in random_in(self.arguments.values).items()}
        arguments = Arguments(self.arguments.values | random, self.arguments.positional)
        return replace(self, arguments=arguments)


def _weights(name: str, mixture: MixtureSameFamily, shape: torch.Size) -> Tensor:
    logs = log_weights(mixture)
    if logs.shape[:-1] != shape:
        raise ValueError(
            f"Argument {name!r} has batch shape {tuple(logs.shape[:-1])}, so each row holds "
            "several independent mixtures, which only solver='sample' can take. For one mixture "
            "a row, wrap its components in Independent. If all those axes are the batch, pass "
            "Independent(mixture, 0)."
        )
    if (bad := logs.isnan().any(-1)).any():
        raise ValueError(
            f"Argument {name!r} has NaN or negative weights in "
            f"{name_rows(flagged(bad.flatten(), shape))}. Look for a diverged network."
        )
    return logs
