"""Bags of bits as layers and losses receive them: padded, or flat with an index."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from ..common.groups import Groups
from ..common.variables import variables
from ..discrete.argument import Discrete, declared_batch_dims
from ..discrete.posterior import Posterior
from ..errors import UnsatisfiableError, flagged, name_rows
from ..plan import Array
from .plan import CountPlan

__all__ = ["Bags", "Instances", "Piece", "as_bits", "check_mask", "stackable"]

Instances = Tensor | Distribution


def as_bits(name: str, instances: Instances, bag_dims: int = 1) -> Discrete:
    """Logits or a Bernoulli, whose last `bag_dims` axes, or `Independent`'s event, are a bag."""
    if isinstance(instances, Tensor) and instances.is_floating_point():
        parameter, is_probs = instances, False
    elif isinstance(instances, Distribution) and (given := Discrete.of(name, instances, 0)).binary:
        parameter, is_probs = given.parameter, given.is_probs
        if bag_dims and (declared := declared_batch_dims(instances)) is not None:
            bag_dims = parameter.ndim - declared
    else:
        found = instances.dtype if isinstance(instances, Tensor) else type(instances).__name__
        raise TypeError(f"{name} must be floating-point logits or a Bernoulli, not {found}.")
    if parameter.ndim < bag_dims:
        raise ValueError(f"{name} must have shape [..., n], but is a scalar. Use unsqueeze(-1).")
    return _bits(parameter, is_probs, parameter.ndim - bag_dims)


def _bits(parameter: Tensor, is_probs: bool, batch_dims: int) -> Discrete:
    layout = variables(tuple(parameter.shape[batch_dims:]), 2, False, True, None)
    return Discrete(parameter, is_probs, True, parameter.shape[:batch_dims], layout)


def stackable(instances: Any, options: Mapping[str, Any]) -> torch.Size | None:
    """The shape of a call's bags, if `vmap` may stack its examples as more bags."""
    bits, mask = as_bits("instances", instances), options.get("mask")
    whole = mask is None or getattr(mask, "shape", None) == bits.parameter.shape
    return bits.batch_shape if whole and options.get("index") is None else None


def check_mask(mask: Tensor, shape: Sequence[int]) -> Tensor:
    """The mask, broadcast to a shape."""
    if not isinstance(mask, Tensor) or mask.dtype is not torch.bool:
        found = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
        raise TypeError(f"mask= must be a bool tensor, not {found}. Use mask.bool().")
    try:
        return mask.expand(tuple(shape))
    except RuntimeError:
        raise ValueError(
            f"mask= has shape {tuple(mask.shape)}, but must broadcast to {tuple(shape)}."
        ) from None


class Piece(NamedTuple):
    """Some bags, padded to one length, and with `index=` where their entries lie."""

    bits: Discrete
    present: Array | None
    rows: Array | slice
    places: Tensor | None


class Bags:
    """Checked bags. Arrays with one entry a bag are flat, and `shape` is the user's shape for them.

    Args:
        per_bag: An argument with one value a bag. With `index=`, its length counts the bags.

    Attributes:
        sizes: How many bits each bag has.
        reach: The fewest and the most ones that each bag can have, if some bit is certain.
    """

    def __init__(
        self,
        name: str,
        bits: Discrete,
        mask: Tensor | None = None,
        index: Tensor | None = None,
        per_bag: Any = None,
    ) -> None:
        self.name, self.bits = name, bits
        present = None if mask is None else check_mask(mask, bits.parameter.shape).cpu().numpy()
        if index is None:
            self.shape = bits.batch_shape
            if present is not None:
                present = present.reshape(self.shape.numel(), bits.variables.count)
            self.pieces = [Piece(bits, present, slice(None), None)]
        else:
            groups = Groups(index, len(per_bag) if np.ndim(per_bag) == 1 else None)
            self.shape, self.pieces = torch.Size([groups.count]), self._split(groups, present)
        self.sizes = np.empty(self.shape.numel(), np.int64)
        for _, kept, rows, _ in self.pieces:
            self.sizes[rows] = bits.variables.count if kept is None else kept.sum(1)
        self.reach = self._find_reach()

    def _split(self, groups: Groups, present: Array | None) -> list[Piece]:
        parameter, is_probs = self.bits.parameter, self.bits.is_probs
        if parameter.shape != (groups.entries,):
            raise ValueError(
                f"With index=, {self.name} must be flat, with shape ({groups.entries},) like the "
                f"index, but has shape {tuple(parameter.shape)}. Use squeeze(-1) or flatten()."
            )
        if not groups.buckets:
            nothing = _bits(parameter.reshape(0, 0), is_probs, 1)
            return [Piece(nothing, None, slice(None), None)]
        pieces = []
        for rows, places, mask in groups.buckets:
            kept = mask.numpy() if present is None else mask.numpy() & present[places.numpy()]
            pieces.append(Piece(_bits(parameter[places], is_probs, 1), kept, rows.numpy(), places))
        return pieces

    def _find_reach(self) -> tuple[Array, Array] | None:
        parameter = self.bits.parameter.detach()
        never, always = (0, 1) if self.bits.is_probs else (-math.inf, math.inf)
        least, most = parameter.aminmax() if parameter.numel() else (0.5, 0.5)
        if never < float(least) <= float(most) < always:
            return None
        counts = np.zeros((3, len(self.sizes)), np.int64)
        for bits, present, rows, _ in self.pieces:
            x = bits.columns(torch.float64).detach().numpy()
            flags = np.stack([x == always, x == never, ~((never <= x) & (x <= always))])
            counts[:, rows] = (flags if present is None else flags & present).sum(2)
        self.refuse(
            counts[2] > 0,
            f"{self.name} has NaN, or a probability outside 0 to 1,",
            "Look for a diverged network, or leave padding out with mask=.",
        )
        return counts[0], self.sizes - counts[1]

    def each(self, name: str, values: Any) -> Array:
        """A number for each bag, in float64, from anything that broadcasts to the bags' shape."""
        if isinstance(values, Tensor):
            held = values.float() if values.dtype is torch.bfloat16 else values  # NumPy lacks it
            values = held.cpu().numpy(force=True)
        values = np.asarray(values, np.float64)
        if values.shape == self.shape:
            return values.reshape(-1)
        if not values.ndim:
            return values.repeat(len(self.sizes))
        try:
            if 0 < values.ndim < len(self.shape) and self.bits.variables.count == 1:
                raise ValueError  # a network's [..., n, 1] output, whose bags are an axis earlier
            return np.broadcast_to(values, self.shape).reshape(-1)
        except ValueError:
            raise ValueError(
                f"{name} has shape {values.shape}, but needs one value for each of the bags, "
                f"which have shape {tuple(self.shape)}. The last axis of {self.name} is a bag, "
                "unless index= is given."
            ) from None

    def refuse(self, bad: Array, cause: str, remedy: str) -> None:
        """Raise `ValueError` if any bag is flagged."""
        if np.count_nonzero(bad):  # several times quicker than any() on a small batch
            rows = flagged(bad.ravel(), self.shape)
            raise ValueError(f"{cause} in {name_rows(rows)}. {remedy}")

    def refuse_impossible(self, low: Array, high: Array) -> None:
        """Raise `UnsatisfiableError` if certain bits keep a bag's count out of its interval."""
        if self.reach and np.count_nonzero(bad := (low > self.reach[1]) | (high < self.reach[0])):
            rows = flagged(bad.ravel(), self.shape)
            raise UnsatisfiableError(
                f"The count has probability zero in {name_rows(rows)}, where {self.name} has too "
                "many infinite logits, or probabilities of 0 or 1. Pass finite logits: a sigmoid "
                "rounds to 1 from about 17 in float32.",
                rows,
            )

    def posteriors(self, low: Array, high: Array) -> Iterator[Posterior]:
        """Each piece, given that the counts lie in these intervals."""
        self.refuse_impossible(low, high)
        for bits, present, rows, _ in self.pieces:
            plan = CountPlan(low[rows], high[rows], bits.variables.count, present)
            yield Posterior({self.name: bits}, plan)

    def join_bags(self, results: Iterable[Tensor]) -> Tensor:
        """One value for each bag, from the pieces', with the input's type and device."""
        joined, *others = results
        if others:
            order = np.argsort(np.concatenate([piece.rows for piece in self.pieces]))
            joined = torch.cat([joined, *others])[torch.from_numpy(order)]
        joined = joined if joined.shape == self.shape else joined.reshape(self.shape)
        return joined.to(self.bits.parameter)

    def join_bits(self, results: Iterable[Tensor]) -> Tensor:
        """One value for each bit, from the pieces', in the input's shape. Absent bits get zero."""
        parameter = self.bits.parameter
        joined = None
        for (_, present, _, places), values in zip(self.pieces, results, strict=True):
            if places is None or present is None:
                return values if values.shape == parameter.shape else values.view_as(parameter)
            kept = torch.from_numpy(present)
            joined = torch.zeros_like(parameter) if joined is None else joined
            joined[places[kept]] = values[kept]
        assert joined is not None
        return joined
