"""Arguments that come with `index=`: padding them into buckets, and undoing that for results."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, MultivariateNormal, Normal, Uniform

from ..common.groups import Bucket, Groups
from ..common.values import base_of
from ..discrete.argument import Discrete
from ..errors import name_rows
from ..polytope.argument import Boxed, is_boxed
from .arguments import Arguments, Batch, require_random

__all__ = ["Flat", "flat_batches", "flat_shape"]


def flat_shape(value: Tensor | Distribution) -> torch.Size:
    """The shape of a tensor, or of a distribution's values."""
    return value.shape if isinstance(value, Tensor) else value.batch_shape + value.event_shape


def flat_batches(
    arguments: Arguments, values: Mapping[str, Any], shared: Collection[str], index: Tensor
) -> tuple["Flat", list[Batch]]:
    """A masked batch for each bucket, given the arguments that have a flat axis."""
    random = [name for name, value in values.items() if isinstance(value, Distribution)]
    require_random(random)
    flat = Flat(index, {name: (*flat_shape(x), -1)[0] for name, x in values.items()}, random)
    for name, value in values.items():
        _refuse_nan(name, value)
    batches = []
    for bucket in flat.groups.buckets:
        padded = arguments.values | {name: flat.pad(name, x, bucket) for name, x in values.items()}
        mask = dict.fromkeys(flat.by_entry, bucket.mask)
        batches.append(Batch(Arguments(padded, arguments.positional), shared, mask))
    return flat, batches


def _refuse_nan(name: str, value: Any) -> None:
    """Buckets would name their own rows, so NaN is reported here, by position."""
    base = base_of(value)
    if isinstance(base, Normal | MultivariateNormal):
        base = 0 * (base.loc + base.stddev.log())  # NaN unless finite, with a positive scale
    if is_boxed(base):
        if (invalid := Boxed.of(name, base, 1).invalid()) is None:
            return
        base = torch.where(invalid, math.nan, 0.0)
    tensor = base if isinstance(base, Tensor) else Discrete.of(name, base, 1).parameter
    if len(bad := tensor.isnan().reshape(len(tensor), tensor.shape[1:].numel()).any(1).nonzero()):
        raise ValueError(
            f"Argument {name!r} has NaN or an invalid parameter in "
            f"{name_rows(bad[:, 0].tolist())} of its flat axis. Look for a diverged network or "
            "missing data."
        )


class Flat:
    """An index, and which arguments have a value for each entry rather than for each group.

    Args:
        lengths: The length of each argument's first axis.
        random: The random arguments. The first must have a value for each entry.
    """

    def __init__(self, index: Tensor, lengths: Mapping[str, int], random: Sequence[str]) -> None:
        entries = index.numel() if isinstance(index, Tensor) else -1
        counts = {length for length in lengths.values() if length != entries}
        fits = len(counts) < 2 and lengths.get(random[0]) == entries and -1 not in counts
        self.index, self.groups = index, Groups(index, min(counts) if fits and counts else None)
        if not fits:
            found = ", ".join(f"{name!r} has {max(n, 0)}" for name, n in lengths.items())
            raise ValueError(
                f"With index=, each argument's first axis must count the {entries} entries or the "
                f"groups, and the first random argument's the entries. But {found}."
            )
        self.by_entry = [name for name, length in lengths.items() if length == entries]
        observed = [name for name in self.by_entry if name not in random]
        if observed and self.groups.count == entries:
            if not torch.equal(index.cpu().long(), torch.arange(entries, device="cpu")):
                raise ValueError(
                    f"There are as many groups as entries, so {observed[0]!r} could belong to "
                    "either. Sort the entries by group and drop empty groups, or use mask=."
                )
            self.by_entry = [name for name in self.by_entry if name in random]

    def pad(self, name: str, value: Any, bucket: Bucket, axis: int = 0) -> Any:
        """A tensor or distribution for a bucket, with `[groups, longest]` or `[groups]` axes."""
        picked = bucket.positions if name in self.by_entry else bucket.groups

        def take(tensor: Tensor) -> Tensor:
            return tensor.index_select(axis, picked.flatten().to(tensor.device)).unflatten(
                axis, picked.shape
            )

        if isinstance(value, Tensor):
            return take(value)
        base = base_of(value)
        if isinstance(base, Normal):
            return Normal(take(base.loc), take(base.scale), validate_args=False)
        if isinstance(base, Uniform):
            return Uniform(take(base.low), take(base.high), validate_args=False)
        if hasattr(base, "rearranged"):
            return base.rearranged(take)
        if isinstance(base, MultivariateNormal):
            if not base.batch_shape:
                raise ValueError(
                    f"With index=, the entries of {name!r} must be independent. Use mask=."
                )
            return MultivariateNormal(
                take(base.loc), scale_tril=take(base.scale_tril), validate_args=False
            )
        argument = Discrete.of(name, base, 1)
        return argument.distribution(take(argument.parameter))

    def join(self, name: str, blocks: Sequence[Tensor], axis: int) -> Tensor:
        """The inverse of `pad`, given a result for each bucket."""
        if name not in self.by_entry:
            return self.join_groups(blocks, axis)
        joined = torch.cat([block.flatten(axis, axis + 1) for block in blocks], axis)
        return joined.index_select(axis, self._entry_places.to(joined.device))

    def join_groups(self, blocks: Sequence[Tensor], axis: int) -> Tensor:
        """One result for each group, from those of the buckets."""
        if len(blocks) == 1:
            return blocks[0]
        joined = torch.cat(list(blocks), axis)
        order = torch.cat([bucket.groups for bucket in self.groups.buckets])
        return joined.index_select(axis, order.argsort().to(joined.device))

    @cached_property
    def _entry_places(self) -> Tensor:
        """Where each entry lies among the buckets' padded entries."""
        buckets = self.groups.buckets
        places = torch.cat([bucket.mask.flatten() for bucket in buckets]).nonzero()[:, 0]
        entries = torch.cat([bucket.positions[bucket.mask] for bucket in buckets])
        return torch.empty_like(places).index_copy_(0, entries, places)
