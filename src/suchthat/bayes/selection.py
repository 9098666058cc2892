"""Choosing for each input the weights that can move an output most: by |feature| * range."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..native.routines import kernel
from ..native.threads import share
from ..plan import Array


def strongest_of_one(features: Tensor, ranges: Tensor, count: int) -> Tensor:
    """For an output whose ranges are a vector, its `count` strongest features: `[rows, count]`."""
    return _choose(_for_one, features, ranges, min(count, len(ranges)))


def strongest_of_each(features: Tensor, ranges: Tensor) -> Tensor:
    """For outputs with a row of ranges each, each one's strongest feature: `[rows, outputs]`."""
    return _choose(_for_each, features, ranges.T, len(ranges))


def _choose(search: Any, features: Tensor, ranges: Tensor, count: int) -> Tensor:
    sizes, spans = (t.detach().cpu().float().contiguous().numpy() for t in (features, ranges))
    chosen = np.zeros((len(features), count), np.int32)
    if count:
        share(search, [spans], [sizes, chosen], [], spans.size)
    return torch.from_numpy(chosen).to(features.device, torch.int64)


@kernel
def _for_one(ranges: Array, features: Array, chosen: Array) -> None:
    """A score's bits sort as it does, so with its index below them, one integer holds both."""
    scores = np.empty(len(ranges), np.float32)
    bits = scores.view(np.int32)
    for row in range(len(features)):
        for j in range(len(ranges)):
            scores[j] = abs(features[row, j] * ranges[j])
        for place in range(chosen.shape[1]):
            best = -1
            for j in range(len(ranges)):
                best = max(best, np.int64(bits[j]) << 32 | j)  # type: ignore[assignment]
            chosen[row, place] = best & 0xFFFFFFFF
            bits[best & 0xFFFFFFFF] = -1


@kernel
def _for_each(ranges: Array, features: Array, chosen: Array) -> None:
    best = np.empty(ranges.shape[1], np.float32)
    for row in range(len(features)):
        best[:], winners = 0, chosen[row]
        for j in range(len(ranges)):
            size, spans, feature = abs(features[row, j]), ranges[j], np.int32(j)
            for c in range(len(best) if size else 0):
                score, most, winner = size * spans[c], best[c], winners[c]
                winners[c] = feature if score > most else winner
                best[c] = score if score > most else most
