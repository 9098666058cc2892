"""Lining up plain values for `check`, which has no distribution to tell it what a row is."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.ragged import assign_masks, group_rows
from ..common.variables import Reals
from .flat import Flat

__all__ = ["Layout", "Layouts", "check_flat", "check_rows"]

# Takes `[rows, ...]` tensors and the names of the real random ones, and gives each row an integer.
Holds = Callable[[Mapping[str, Tensor], Reals], Tensor]

_REMEMBERED = 256


class Layout(NamedTuple):
    """What a query showed: the shape of each tensor in one row, and which are random.

    Attributes:
        real: The random arguments with real values, and their degrees.
    """

    events: tuple[tuple[str, tuple[int, ...]], ...]
    batch_dims: int
    random: tuple[str, ...] | None
    real: tuple[tuple[str, int], ...] = ()


class Layouts:
    """The layouts of a constraint's latest queries."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Layout, tuple[int, ...] | None], None] = {}

    def note(self, layout: Layout, batch_shape: tuple[int, ...] | None) -> None:
        """Remember a query. One with `index=` has no batch shape."""
        self._seen.pop((layout, batch_shape), None)
        self._seen[layout, batch_shape] = None
        if len(self._seen) > _REMEMBERED:
            self._seen = dict.fromkeys([*self._seen][1:])

    @property
    def random(self) -> tuple[str, ...] | None:
        """The random arguments of the latest."""
        return [*self._seen][-1][0].random if self._seen else None

    def of(self, tensors: Mapping[str, Tensor], batch_dims: int | None, flat: bool) -> Layout:
        """The latest that these values fit, or else one with `batch_dims` axes, by default one."""
        seen = [*self._seen][::-1]
        alike = [(layout, batch) for layout, batch in seen if (batch is None) == flat]
        # First those whose batch the values have too, as a query's own samples do.
        for layout, batch in (
            [*alike, *((layout, ()) for layout, _ in alike)] if batch_dims is None else ()
        ):
            ends = {name: (*(batch or ()), *event) for name, event in layout.events}
            if ends.keys() == tensors.keys() and all(
                x.shape[max(x.ndim - len(ends[name]), 0) :] == ends[name]
                for name, x in tensors.items()
            ):
                return layout
        dims = 1 if batch_dims is None else batch_dims
        shapes = tuple((name, tuple(x.shape[dims:])) for name, x in tensors.items())
        return (
            seen[0][0]._replace(events=shapes, batch_dims=dims)
            if seen
            else Layout(shapes, dims, None)
        )


def check_rows(holds: Holds, tensors: Mapping[str, Tensor], layout: Layout, mask: Any) -> Tensor:
    """Apply `holds` to values that may have sample axes before the batch's."""
    events = dict(layout.events)
    leads = [tuple(x.shape[: x.ndim - len(events[name])]) for name, x in tensors.items()]
    shape = max(leads, key=len)
    dims = min(layout.batch_dims, len(shape))
    if any(len(lead) < dims or lead != shape[len(shape) - len(lead) :] for lead in leads):
        found = ", ".join(f"{name!r} has shape {tuple(x.shape)}" for name, x in tensors.items())
        raise ValueError(
            f"Every tensor must start with the same batch axes, but {found}. Name a tensor that "
            "all rows share in constraint(shared=...)."
        )
    count = math.prod(shape)
    rows = {
        n: x.detach().expand((*shape, *events[n])).reshape(count, *events[n])
        for n, x in tensors.items()
    }
    masks = {}
    if mask is not None:
        masks = assign_masks(_over_samples(mask, shape, dims), torch.Size(shape), events)
    result = torch.empty(count, dtype=torch.int64, device=next(iter(rows.values())).device)
    for group in group_rows(masks, count) if count else ():
        values = {name: group.unpad(name, x) for name, x in rows.items()}
        result[group.rows] = holds(*_as_predicate_sees(values, layout)).long()
    return result.reshape(shape)


def check_flat(
    holds: Holds, tensors: Mapping[str, Tensor], layout: Layout, index: Tensor
) -> Tensor:
    """The same for flat values with a group index."""
    events = dict(layout.events)
    axes = {name: x.ndim - len(events[name]) - 1 for name, x in tensors.items()}
    lengths = {name: x.shape[axes[name]] if axes[name] >= 0 else -1 for name, x in tensors.items()}
    flat = Flat(index, lengths, layout.random or [*tensors][:1])
    results = []
    for bucket in flat.groups.buckets:
        padded = {name: flat.pad(name, x, bucket, axes[name]) for name, x in tensors.items()}
        shapes = tuple((name, tuple(x.shape[axes[name] + 1 :])) for name, x in padded.items())
        mask = dict.fromkeys(flat.by_entry, bucket.mask)
        results.append(
            check_rows(holds, padded, layout._replace(events=shapes, batch_dims=1), mask)
        )
    return flat.join_groups(results, max(axes.values()))


def _over_samples(mask: Any, shape: Sequence[int], batch_dims: int) -> Any:
    """A batch's mask, repeated for each sample."""
    if isinstance(mask, Mapping):
        return {name: _over_samples(one, shape, batch_dims) for name, one in mask.items()}
    samples, batch = shape[: len(shape) - batch_dims], shape[len(shape) - batch_dims :]
    if isinstance(mask, Tensor) and mask.shape[:batch_dims] == batch:
        return mask.expand(*samples, *mask.shape)
    return mask


def _as_predicate_sees(
    values: Mapping[str, Tensor], layout: Layout
) -> tuple[dict[str, Tensor], Reals]:
    """The values with discrete ones as int64, and the names of the real random ones."""
    for name, x in values.items():
        if x.is_floating_point() and x.isnan().any():
            raise ValueError(f"Argument {name!r} has NaN. Leave padding out with mask=.")
    random, real = layout.random, dict(layout.real)
    if random is None:
        # With no query to go by, the first tensor is random, and so are floats that look like it.
        (first, x), *others = values.items()
        floats = {name: x for name, x in others if x.is_floating_point()}
        bits = [name for name, x in floats.items() if ((x == 0) | (x == 1)).all()]
        random, real = (first, *bits), dict.fromkeys(() if _whole(x) else (first, *floats), 1)
    named = [name for name in random if name in values and name not in real]
    if fractional := [name for name in named if not _whole(values[name])]:
        raise ValueError(
            f"Argument {fractional[0]!r} stands for discrete values, but has some that are not "
            "whole. Pass a sample or a mode, not probabilities or logits."
        )
    seen = {name: x.long() if name in named else x for name, x in values.items()}
    return seen, {n: x for n, x in real.items() if n in values and values[n].is_floating_point()}


def _whole(x: Tensor) -> bool:
    return bool((x.long() == x).all())
