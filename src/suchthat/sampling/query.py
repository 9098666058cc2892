"""One call of a constraint, as a solver sees it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution

from ..batches.flat import flat_shape
from ..batches.general import rearranged
from ..common.values import leading_shape, unpack
from ..errors import UnsupportedError
from .density import log_density, total
from .draws import draw
from .judge import Judge

__all__ = ["Query"]


@dataclass
class Query:
    """What a solver gets. With `index=`, it gets one for each padded batch of groups.

    Attributes:
        random: The distribution of each random argument, by name and in order.
        observed: Each observed tensor, `[*batch, ...]`, on the CPU.
        masks: The mask of each padded argument, likewise.
        seconds: The constraint's budget of time.
    """

    random: Mapping[str, Distribution]
    observed: Mapping[str, Tensor]
    masks: Mapping[str, Tensor]
    batch_shape: torch.Size
    judge: Judge
    seconds: float

    def holds(self, *values: Tensor) -> Tensor:
        """Whether the predicate holds, `[..., *batch]`, of each random argument's values."""
        shape, rows = self.flattened(unpack(values, self.random))
        return self.judge.holds(rows).view(shape).to(values[0].device)

    def event_shape(self, name: str) -> torch.Size:
        """An argument's shape in one row."""
        return flat_shape(self.random[name])[len(self.batch_shape) :]

    def flattened(self, values: Mapping[str, Tensor]) -> tuple[torch.Size, dict[str, Tensor]]:
        """The leading axes of values, and the values as `[draws, rows, ...]`."""
        events = {name: self.event_shape(name) for name in values}
        leads = (leading_shape(n, x, self.batch_shape, events[n]) for n, x in values.items())
        shape = torch.broadcast_shapes(self.batch_shape, *leads)
        samples = shape[: len(shape) - len(self.batch_shape)]
        if shape[len(samples) :] != self.batch_shape:
            raise ValueError(
                f"Values must end their leading axes with the batch shape "
                f"{tuple(self.batch_shape)}, but have {tuple(shape)}."
            )
        flat = (samples.numel(), self.batch_shape.numel())
        return shape, {
            name: x.expand((*shape, *events[name])).reshape(*flat, *events[name])
            for name, x in values.items()
        }

    def draws_at_once(self) -> int:
        """How many draws of the whole batch make a step that is quick and small."""
        width = sum(self.event_shape(name).numel() for name in self.random)
        width += sum(x.shape[len(self.batch_shape) :].numel() for x in self.observed.values())
        return max(2**19 // max(self.batch_shape.numel() * width, 1), 16)

    def draw(self, count: int) -> dict[str, Tensor]:
        """`[count, rows, ...]` values from the random arguments."""
        with torch.no_grad():
            return self.flattened({n: draw(d, count).values for n, d in self.random.items()})[1]

    def log_density(self, values: Mapping[str, Tensor], masked: bool = False) -> Tensor:
        """log p, `[draws, rows]`, of `[draws, rows, ...]` values."""
        logs = []
        for name, x in values.items():
            x = x.reshape(len(x), *flat_shape(self.random[name]))
            each = log_density(self.random[name], x, self.masks.get(name) if masked else None)
            logs.append(total(each, 1 + len(self.batch_shape)).reshape(len(x), self.judge.rows))
        return sum(logs[1:], logs[0])

    def take(self, rows: Tensor) -> tuple["Query", Tensor]:
        """A query of these rows and perhaps of the others too, and which rows it has."""
        count, dims = math.prod(self.batch_shape), len(self.batch_shape)

        def pick(x: Tensor) -> Tensor:
            return x.reshape(count, *x.shape[dims:])[rows.to(x.device)]

        try:
            if len(rows) < count:
                random = {name: rearranged(d, pick) for name, d in self.random.items()}
                observed, masks = (
                    {name: pick(x) for name, x in tensors.items()}
                    for tensors in (self.observed, self.masks)
                )
                return Query(
                    random, observed, masks, rows.shape, self.judge.take(rows), self.seconds
                ), rows
        except UnsupportedError:
            pass
        return self, torch.arange(count, device="cpu")
