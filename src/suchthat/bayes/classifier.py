"""Collapsed prediction of a class."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Categorical

from ..errors import UnsupportedError
from ..transforms import Lifting, eager_with
from .classes import FusedTally, Tally
from .ensemble import Call, Ensemble, Spread, rows
from .selection import strongest_of_each
from .snapshots import Snapshots


def _through_logits(call: Lifting) -> Categorical:
    """Under `torch.func` too, the result is a plain `Categorical`."""
    logits = replace(call, function=lambda *args, **kwargs: call.function(*args, **kwargs).logits)
    return Categorical(logits=logits.lift(), validate_args=False)


class CollapsedClassifier(Ensemble):
    """Inputs to a `Categorical`, averaged over snapshots and over one weight for each class.

    The model returns logits from its last `nn.Linear`. For each input and class, the weight that
    can move that logit most is uniform over its range while the other logits stay. The class's
    exact expected probability is then normalised across the classes.

    Args:
        snapshots: Two or more. They are copied, so later ones change nothing.
        spread: A factor on the ranges, or `(least, most)` for factors that rise geometrically from
            the newest snapshot to the oldest.

    Example:
        >>> model = torch.nn.Linear(3, 4)
        >>> snapshots = Snapshots(model)
        >>> snapshots.collect(); model.reset_parameters(); snapshots.collect()
        >>> CollapsedClassifier(snapshots)(torch.randn(5, 3)).probs.shape
        torch.Size([5, 4])
    """

    def __init__(self, snapshots: Snapshots, *, spread: Spread = 1.0) -> None:
        super().__init__(snapshots, spread)

    @eager_with(_through_logits, autocast=True)
    def forward(self, *args: Any, **kwargs: Any) -> Categorical:
        return self._predict(*self._read(args, kwargs), self.spreads * self.scale)

    def _check_outputs(self, count: int) -> None:
        if count < 2:
            raise UnsupportedError(
                f"The last layer must have a logit for each class, and has {count}. For two "
                "classes, end the model in nn.Linear(features, 2) and train with cross_entropy."
            )

    def _read(self, args: Any, kwargs: Any) -> tuple[torch.Size, Iterator[Call]]:
        calls = (call for (call,) in self._passes(args, kwargs))
        newest = next(calls)
        return newest.output.shape[:-1], chain([newest], calls)

    def _predict(self, shape: torch.Size, readings: Iterable[Call], spreads: Tensor) -> Categorical:
        tally = None
        for call, spread in zip(readings, spreads.tolist(), strict=True):
            logits, features = rows(call.output), rows(call.input)
            if tally is None:
                box = self._box(call)
                chosen = strongest_of_each(features, box.weight_range)
                tally = (FusedTally if _can_fuse(call) else Tally)(box, chosen)
            tally.add(logits, features, call.layer.weight, spread)
        assert tally is not None
        validate = None if len(logits) else False  # PyTorch's check fails on an empty batch
        return Categorical(logits=tally.result().view(call.output.shape), validate_args=validate)


def _can_fuse(call: Call) -> bool:
    plain = call.output.is_cpu and not call.output.requires_grad
    return plain and call.layer.weight.dtype == torch.float32
