"""Lining up plain values for `check`, which has no distribution to tell it what a row is."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from .arguments import Arguments
from .ragged import Mask, assign_masks, group_rows

__all__ = ["Layout", "check_rows"]


class Layout(NamedTuple):
    """What an earlier query showed: the shape of each tensor in one row, and which are random."""

    events: tuple[tuple[str, tuple[int, ...]], ...]
    random: tuple[str, ...]
    batch_dims: int

    def fits(self, tensors: Mapping[str, Tensor]) -> bool:
        events = dict(self.events)
        return events.keys() == tensors.keys() and all(
            x.ndim >= len(events[name]) and x.shape[x.ndim - len(events[name]) :] == events[name]
            for name, x in tensors.items()
        )


def check_rows(
    holds: Callable[[Mapping[str, Tensor]], Tensor],
    arguments: Arguments,
    shared: Collection[str],
    layouts: Iterable[Layout],
    mask: Mask,
    batch_dims: int | None,
) -> Tensor:
    """Apply `holds`, which takes `[rows, ...]` tensors, to values with any leading axes."""
    tensors = {
        n: x for n, x in arguments.values.items() if isinstance(x, Tensor) and n not in shared
    }
    if not tensors or any(isinstance(x, Distribution) for x in arguments.values.values()):
        raise TypeError(
            "check() takes tensors of plain values, with a batch axis. For a distribution, "
            "use log_prob() or condition()."
        )
    layouts = list(layouts)
    layout = (
        None
        if batch_dims is not None
        else next((one for one in layouts if one.fits(tensors)), None)
    )
    dims = 1 if batch_dims is None else batch_dims
    events = (
        dict(layout.events) if layout else {n: tuple(x.shape[dims:]) for n, x in tensors.items()}
    )
    leads = {name: tuple(x.shape[: x.ndim - len(events[name])]) for name, x in tensors.items()}
    shape = max(leads.values(), key=len)
    least = min(layout.batch_dims, len(shape)) if layout else dims
    if any(len(lead) < least or lead != shape[len(shape) - len(lead) :] for lead in leads.values()):
        found = ", ".join(f"{name!r} has shape {tuple(x.shape)}" for name, x in tensors.items())
        raise ValueError(
            f"Every tensor must start with the same batch axes, but {found}. Name a tensor that all "
            "rows share in constraint(shared=...)."
        )
    count = int(np.prod(shape))
    rows = {
        n: x.detach().expand((*shape, *events[n])).reshape(count, *events[n])
        for n, x in tensors.items()
    }
    random = (layout or layouts[0]).random if layouts else None
    device = next(iter(rows.values())).device
    masks = (
        {}
        if mask is None
        else assign_masks(_over_samples(mask, shape, least), torch.Size(shape), events)
    )
    result = torch.empty(count, dtype=torch.bool, device=device)
    for group in group_rows(masks, count) if count else ():
        values = {name: group.unpad(name, x) for name, x in rows.items()}
        result[group.rows] = holds(_as_predicate_sees(values, random))
    return result.reshape(shape)


def _over_samples(
    mask: Tensor | Mapping[str, Tensor], shape: tuple[int, ...], batch_dims: int
) -> Any:
    """A batch's mask, repeated for each sample."""
    if isinstance(mask, Mapping):
        return {name: _over_samples(one, shape, batch_dims) for name, one in mask.items()}
    samples, batch = shape[: len(shape) - batch_dims], shape[len(shape) - batch_dims :]
    if isinstance(mask, Tensor) and mask.shape[:batch_dims] == batch:
        return mask.expand(*samples, *mask.shape)
    return mask


def _as_predicate_sees(
    values: Mapping[str, Tensor], random: Collection[str] | None
) -> dict[str, Tensor]:
    """Discrete values as int64. Until a query has shown which are random, the first tensor and
    any floats that are all 0 or 1 count as such."""
    seen = {}
    for position, (name, x) in enumerate(values.items()):
        if x.is_floating_point() and x.isnan().any():
            raise ValueError(f"Argument {name!r} has NaN. Leave padding out with mask=.")
        if random is None:
            bits = x.is_floating_point() and bool(((x == 0) | (x == 1)).all())
            discrete = bits or (position == 0 and bool((x.long() == x).all()))
        elif (discrete := name in random) and (x.long() != x).any():
            raise ValueError(
                f"Argument {name!r} stands for discrete values, but has some that are not whole. "
                "Pass a sample or a mode, not probabilities or logits."
            )
        seen[name] = x.long() if discrete else x
    return seen
