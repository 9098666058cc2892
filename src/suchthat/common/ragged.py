"""Padded batches: which entries a mask keeps, and which rows then have the same shapes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..errors import name_rows

__all__ = ["Group", "Mask", "assign_masks", "group_rows", "spread"]

Mask = Tensor | Mapping[str, Tensor] | None


def assign_masks(
    mask: Tensor | Mapping[str, Tensor],
    batch_shape: torch.Size,
    shapes: Mapping[str, tuple[int, ...]],
) -> dict[str, Tensor]:
    """Each padded argument's mask as `[rows, ...]`, given the arguments' shapes in one row.

    One tensor masks every argument whose shape starts like its own.
    """
    masks = {}
    for name, given in mask.items() if isinstance(mask, Mapping) else [(None, mask)]:
        if not isinstance(given, Tensor) or given.dtype is not torch.bool:
            found = given.dtype if isinstance(given, Tensor) else type(given).__name__
            raise TypeError(f"A mask must be a bool tensor, not {found}. Use mask.bool().")
        covered = tuple(given.shape[len(batch_shape) :])
        names = [
            n
            for n, shape in shapes.items()
            if shape[: len(covered)] == covered and name in (None, n)
        ]
        if given.shape[: len(batch_shape)] != batch_shape or not covered or not names:
            options = ", ".join(f"{n!r} {(*batch_shape, *shape)}" for n, shape in shapes.items())
            raise ValueError(
                f"The mask{f' for {name!r}' if name else ''} has shape {tuple(given.shape)}, but "
                f"must match the batch and at least one more axis of an argument: {options}."
            )
        masks.update(dict.fromkeys(names, given.cpu().reshape(batch_shape.numel(), *covered)))
    return masks


def spread(mask: Tensor, ndim: int) -> Tensor:
    """A mask with axes of size one appended, to broadcast over a tensor of `ndim` axes."""
    return mask.reshape(*mask.shape, *[1] * (ndim - mask.ndim))


@dataclass(frozen=True)
class Group:
    """Rows whose masks leave the same extent along each axis."""

    rows: Tensor
    masks: dict[str, Tensor]
    extents: dict[str, tuple[int, ...]]

    def shape(self, name: str, padded: tuple[int, ...]) -> tuple[int, ...]:
        """An argument's shape in one of these rows."""
        extent = self.extents.get(name, ())
        return (*extent, *padded[len(extent) :])

    def unpad(self, name: str, batch: Tensor) -> Tensor:
        """These rows of an argument, without their absent entries."""
        kept = batch[self.rows][self.masks[name]] if name in self.masks else batch[self.rows]
        return kept.reshape(len(self.rows), *self.shape(name, batch.shape[1:]))

    def pad(self, name: str, kept: Tensor, shape: Sequence[int]) -> Tensor:
        """The inverse, for these rows alone, with zeros in the absent entries."""
        if name not in self.masks:
            return kept
        whole = kept.new_zeros(len(kept), *shape)
        return whole.masked_scatter(spread(self.masks[name], whole.ndim).to(kept.device), kept)

    def take(self, rows: np.ndarray) -> "Group":
        return Group(self.rows[rows], {n: x[rows] for n, x in self.masks.items()}, self.extents)

    def entries(self, name: str, count: int) -> np.ndarray:
        """Which of an argument's `count` entries each row keeps, `[rows, kept]`."""
        if name not in self.masks:
            return np.broadcast_to(np.arange(count), (len(self.rows), count))
        flat = self.masks[name].numpy().reshape(len(self.rows), -1)
        inner, kept = count // max(flat.shape[1], 1), math.prod(self.extents[name])
        outer = flat.nonzero()[1].reshape(len(flat), kept, 1)
        return (outer * inner + np.arange(inner)).reshape(len(flat), kept * inner)


def group_rows(masks: Mapping[str, Tensor], rows: int) -> Iterator[Group]:
    """Split a batch by the shapes that its masks leave."""
    if not masks:
        yield Group(torch.arange(rows, device="cpu"), {}, {})
        return
    extents = {name: _extents(mask.numpy()) for name, mask in masks.items()}
    for members in equal_rows(np.concatenate(list(extents.values()), 1)):
        index = torch.from_numpy(members)
        shapes = {name: tuple(extent[members[0]].tolist()) for name, extent in extents.items()}
        yield Group(index, {name: mask[index] for name, mask in masks.items()}, shapes)


def raw_rows(tensors: Sequence[Tensor]) -> np.ndarray:
    """The bytes of each row of some tensors on the CPU, side by side."""
    flat = (x.detach().reshape(len(x), x.shape[1:].numel()) for x in tensors)
    blocks = [x.clone(memory_format=torch.contiguous_format).view(torch.uint8) for x in flat]
    return torch.cat(blocks, 1).numpy()


def equal_rows(table: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct row."""
    groups: dict[bytes, list[int]] = {}
    for position, row in enumerate(table):
        groups.setdefault(row.tobytes(), []).append(position)
    return [np.array(members) for members in groups.values()]


def _extents(mask: np.ndarray) -> np.ndarray:
    """How many positions each row keeps along each axis."""
    axes = range(1, mask.ndim)
    extents = np.stack([mask.any(tuple(a for a in axes if a != axis)).sum(1) for axis in axes], 1)
    irregular = np.flatnonzero(extents.prod(1) != mask.sum(tuple(axes)))
    if len(irregular):
        raise ValueError(
            f"A mask over several axes must keep a whole grid, but does not in "
            f"{name_rows(irregular.tolist())}. Flatten the argument and its mask to one axis."
        )
    return extents
