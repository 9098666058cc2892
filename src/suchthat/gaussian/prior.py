"""The parameters of all random arguments, side by side in float64."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .argument import Real

__all__ = ["Prior"]


class Prior:
    """The Gaussian before conditioning. An index counts coordinates through all rows.

    Args:
        present: `[rows, width]`, which coordinates are not absent.
    """

    def __init__(self, arguments: Sequence[Real], present: Tensor) -> None:
        self.width = present.shape[1]
        self.correlated = any(argument.block_size > 1 for argument in arguments)
        masks = present.split([argument.size for argument in arguments], 1)
        roots = [a.marginal_root(mask).flatten(1) for a, mask in zip(arguments, masks, strict=True)]
        self._loc = torch.cat([argument.loc.double() for argument in arguments], 1).flatten()
        self._roots, self._stride = torch.cat(roots, 1).flatten(), sum(x.shape[1] for x in roots)
        self._arguments = arguments

    @functools.cached_property
    def _layout(self) -> tuple[Tensor, Tensor]:
        """For each coordinate: its place in its block, and where its row of the root starts."""
        places, starts, start = [], [], 0
        for argument in self._arguments:
            coordinates = torch.arange(argument.size, device=self._loc.device)
            places.append(coordinates % argument.block_size)
            starts.append(start + coordinates * argument.block_size)
            start += argument.size * argument.block_size
        return torch.cat(places), torch.cat(starts)

    def blocks(self, coordinates: Tensor) -> tuple[tuple[int, ...], ...]:
        """The sets of correlated coordinates, as positions among these of one row."""
        if not self.correlated:
            return ()
        coordinates = coordinates.to(self._loc.device)
        blocks: dict[int, list[int]] = {}
        for position, first in enumerate((coordinates - self._layout[0][coordinates]).tolist()):
            blocks.setdefault(first, []).append(position)
        return tuple(tuple(block) for block in blocks.values() if len(block) > 1)

    def loc(self, index: Tensor) -> Tensor:
        return self._loc[index]

    def scale(self, index: Tensor) -> Tensor:
        """The standard deviations of independent coordinates."""
        if not self.correlated:
            return self._roots[index]
        return self.root(index[..., None])[..., 0, 0].abs()

    def root(self, index: Tensor) -> Tensor:
        """L with covariance LLᵀ, `[..., n, n]`, for `[..., n]` coordinates in whole blocks."""
        places, starts = (table[index % self.width] for table in self._layout)
        firsts = index - places
        together = firsts[..., None] == firsts[..., None, :]
        starts = starts + index // self.width * self._stride
        entries = starts[..., None] + places[..., None, :] * together
        return self._roots[entries].where(together, 0)
