"""The tensors and graphs that rules take, in the forms that users have them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..plan import Array
from ..tracing.tensors import lift
from ..tracing.values import Masked, Number, Traced

_NUMBER = "Number the vertices from 0, and list each edge as two numbers."


def as_tensor(values: Any) -> Any:
    """A plain or traced tensor, from a tensor, an array, a number or a list of those."""
    if isinstance(values, Tensor | Traced):
        return values
    if isinstance(values, Masked):
        return values[:]  # one case for each length
    if isinstance(values, Number):
        return lift(values.run, values)
    if isinstance(values, np.ndarray | str) or not isinstance(values, Iterable):
        return torch.tensor(values)
    items = [as_tensor(item) for item in values]
    device = next((item.device for item in items if item.device.type != "cpu"), "cpu")
    return torch.stack([item.to(device) for item in items]) if items else torch.empty(0).long()


def as_pairs(edges: Any, meaning: str) -> Array:
    """`[edges, 2]` numbers from 0 up. Observed edges make the predicate compile for each value."""
    if isinstance(edges, Traced):
        edges = np.reshape([int(end) for end in edges.flatten()], edges.shape)
    elif isinstance(edges, Tensor):
        edges = edges.numpy(force=True)
    elif not isinstance(edges, np.ndarray):
        edges = list(edges.items() if isinstance(edges, Mapping) else edges)
    if not len(edges):
        return np.empty((0, 2), np.int64)
    try:
        pairs = np.asarray(edges)
    except ValueError:
        raise ValueError(f"edges must be {meaning} pairs, but their lengths differ.") from None
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        advice = "Transpose it." if pairs.ndim == 2 == len(pairs) != pairs.shape[1] else _NUMBER
        raise ValueError(
            f"edges must be {meaning} pairs of integers, but it has shape {pairs.shape} and type "
            f"{pairs.dtype}. {advice}"
        )
    if pairs.min() < 0:
        pair = tuple(pairs[pairs.min(1).argmin()].tolist())
        raise ValueError(f"edges has the pair {pair}. Leave it out: numbers start at 0.")
    return pairs.astype(np.int64)
