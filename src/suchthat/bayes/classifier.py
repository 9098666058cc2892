"""Collapsed prediction of a class."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical
from torch.nn.functional import logsigmoid, softplus

from ..errors import UnsupportedError
from ..native.routines import kernel
from ..native.threads import share
from ..plan import Array
from .ensemble import Call, Ensemble, Spread, rows
from .snapshots import Snapshots

_BLOCK = 1 << 17  # logits handled at once: enough to pay for a call, and few enough for the cache
_LINEAR_BELOW = -40.0  # where softplus(u) is exp(u), even in float64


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

    def forward(self, *args: Any, **kwargs: Any) -> Categorical:
        return self._predict(*self._read(args, kwargs), self.spreads * self.scale)

    def _check_outputs(self, count: int) -> None:
        if count < 2:
            raise UnsupportedError(
                f"The last layer must have a logit for each class, and has {count}. For two "
                "classes, end the model in nn.Linear(features, 2) and train with cross_entropy."
            )

    def _read(self, args: Any, kwargs: Any) -> tuple[torch.Size, Iterator[tuple[Tensor, ...]]]:
        calls = (call for (call,) in self._passes(args, kwargs))
        newest = next(calls)
        return newest.output.shape[:-1], self._groups(newest, chain([newest], calls))

    def _groups(self, newest: Call, calls: Iterator[Call]) -> Iterator[tuple[Tensor, ...]]:
        """Logits, their shifts and their widths, as `[a few snapshots, rows, classes]`."""
        box = self._box(newest)
        chosen = _strongest(newest.features, box.weight_range)
        classes, features = box.weight.shape
        places = (torch.arange(classes, device=chosen.device) * features + chosen).flatten()
        middles, ranges = (
            t.reshape(-1).index_select(0, places) for t in (box.weight, box.weight_range)
        )
        readings = (
            (
                c.output,
                c.features.gather(1, chosen),
                c.layer.weight.reshape(-1).index_select(0, places),
            )
            for c in calls
        )
        while group := list(islice(readings, _BLOCK // (len(places) + 1) + 1)):
            logits, values, own = (torch.stack(parts) for parts in zip(*group, strict=True))
            shifts = values * (middles - own).view(values.shape)
            yield rows(logits).view(values.shape), shifts, values.abs() * ranges.view(chosen.shape)

    def _predict(
        self, shape: torch.Size, readings: Iterable[tuple[Tensor, ...]], spreads: Tensor
    ) -> Categorical:
        total, done = None, 0
        for logits, shifts, widths in readings:
            widths = widths * spreads[done : (done := done + len(logits)), None, None]
            scores = _log_mean_sigmoid(_log_odds(logits) + shifts, widths)
            part = (scores - scores.logsumexp(-1, keepdim=True)).logsumexp(0)
            total = part if total is None else total.logaddexp(part)
        assert total is not None
        validate = None if total.numel() else False  # PyTorch's check fails on an empty batch
        return Categorical(logits=total.view(*shape, total.shape[-1]), validate_args=validate)


def _log_odds(logits: Tensor) -> Tensor:
    """Each logit less the logsumexp of the others. Only the largest needs a sum of its own."""
    top, place = logits.max(-1, keepdim=True)
    others = (logits - top).scatter(-1, place, -math.inf)
    rest = others.logsumexp(-1, keepdim=True)
    log_p = others - softplus(rest)
    return (log_p - (-log_p.exp()).log1p()).scatter(-1, place, -rest)


def _log_mean_sigmoid(middle: Tensor, width: Tensor) -> Tensor:
    """Over [a, b], the mean is (softplus(b) - softplus(a)) / (b - a). This form cannot cancel."""
    width = width.clamp(min=torch.finfo(width.dtype).eps)
    u = logsigmoid(middle - width / 2) + width + (-(-width).expm1()).log()
    bent = u.clamp(min=_LINEAR_BELOW)
    return (softplus(bent, threshold=-_LINEAR_BELOW) / width).log() + (u - bent)


def _strongest(features: Tensor, ranges: Tensor) -> Tensor:
    """For each row and class, the feature with the largest |feature| * range."""
    sizes, spans = (t.float().contiguous().numpy(force=True) for t in (features, ranges.T))
    chosen = np.zeros((len(features), len(ranges)), np.int32)
    share(_search, [spans], [sizes, chosen], [], spans.size)
    return torch.from_numpy(chosen).to(features.device, torch.int64)


@kernel
def _search(ranges: Array, features: Array, chosen: Array) -> None:
    best = np.empty(ranges.shape[1], np.float32)
    for row in range(len(features)):
        best[:], winners = 0, chosen[row]
        for j in range(len(ranges)):
            size, spans, feature = abs(features[row, j]), ranges[j], np.int32(j)
            for c in range(len(best) if size else 0):
                score, most, winner = size * spans[c], best[c], winners[c]
                winners[c] = feature if score > most else winner
                best[c] = score if score > most else most
