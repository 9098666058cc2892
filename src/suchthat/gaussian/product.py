"""A batch of constrained Gaussians, as a product of independent factors."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..errors import Row, flagged, name_rows
from .argument import Real
from .dense import Correlated, Overlapping
from .factor import Factor
from .linear import Free, Sums
from .prior import Prior
from .system import Part
from .truncated import Truncated

__all__ = ["Product"]


class Product:
    """Random arguments and their constraint, split into factors that each span the whole batch.

    Args:
        precision: The coarsest float type that the targets were computed in.
    """

    def __init__(
        self, random: dict[str, Real], parts: Sequence[Part], precision: torch.dtype
    ) -> None:
        # Copies, so that a later change to a parameter in place changes no answer.
        self.random = {
            name: replace(argument, loc=argument.loc.clone(), root=argument.root.clone())
            for name, argument in random.items()
        }
        self.parts, self.precision = [part for part in parts if len(part.rows)], precision
        first, *_ = arguments = list(self.random.values())
        self.batch_shape, self.device = first.batch_shape, first.loc.device
        self.dtype = functools.reduce(torch.promote_types, (a.loc.dtype for a in arguments))
        self.sizes = [argument.size for argument in arguments]
        self.rows, self.width = self.batch_shape.numel(), sum(self.sizes)

        indices = [part.rows[:, None] * self.width + part.coordinates for part in self.parts]
        self.present = torch.zeros(self.rows, self.width, dtype=torch.bool, device=self.device)
        if indices:
            self.present.view(-1)[self._joined(indices)] = True
        self._refuse_invalid()
        self.factors = list(self._factors(Prior(arguments, self.present), indices))

    def _joined(self, tensors: Iterable[Tensor]) -> Tensor:
        return torch.cat([tensor.flatten() for tensor in tensors]).to(self.device)

    def where(self, flags: Tensor) -> list[Row]:
        """The rows that `[rows]` flags mark, as the user counts them."""
        return flagged(flags, self.batch_shape)

    def _refuse_invalid(self) -> None:
        masks = self.present.split(self.sizes, 1)
        for (name, argument), present in zip(self.random.items(), masks, strict=True):
            if rows := self.where((argument.invalid() & present).any(1)):
                raise ValueError(
                    f"Argument {name!r} has NaN, an infinity or a scale that is not positive in "
                    f"{name_rows(rows)}. Look for a diverged network, or leave padding out with "
                    "mask=."
                )
        sides = [(part.targets, part.low, part.high) for part in self.parts]
        if sides and self._joined(x.detach() for side in sides for x in side).isnan().any():
            flags = torch.zeros(self.rows, dtype=torch.bool)
            for part, side in zip(self.parts, sides, strict=True):
                flags[part.rows] = torch.cat(side, 1).isnan().any(1).cpu()
            raise ValueError(
                f"A right-hand side or a bound is NaN in {name_rows(self.where(flags))}. Look for "
                "missing data, or a division by zero in the predicate."
            )

    def _factors(self, prior: Prior, indices: list[Tensor]) -> Iterator[Factor]:
        epsilon = torch.finfo(self.precision).eps
        free, bounded, sums, equations = [], [], [], 0
        for part, index in zip(self.parts, indices, strict=True):
            blocks, count = prior.blocks(part.coordinates[0]), len(part.rows)
            pieces = part.system.pieces(blocks)
            if part.system.bounded:
                _refuse_correlated(part.system.bounded, blocks)
                bounded.append((index[:, part.system.bounded], part.low, part.high))
            if len(pieces.free):
                free.append(index[:, pieces.free])
            if each := len(pieces.sums):
                firsts = torch.arange(equations, equations := equations + count * each, each)
                terms = index[:, pieces.terms], firsts[:, None] + pieces.groups
                totals = part.rows[:, None].expand(-1, each), part.targets[:, pieces.sums]
                sums.append((*terms, pieces.coefficients.expand(count, -1), *totals))
            for clusters in pieces.clusters:
                yield (Correlated if clusters.correlated else Overlapping)(
                    prior,
                    index[:, clusters.coordinates].to(self.device),
                    clusters,
                    part.rows[:, None].expand(-1, len(clusters.matrix)).to(self.device),
                    part.targets[:, clusters.equations].to(self.device),
                    epsilon,
                )
        if free:
            yield Free(prior, self._joined(free))
        if bounded:
            index, low, high = map(self._joined, zip(*bounded, strict=True))
            yield Truncated(prior, index, low, high, self.dtype)
        if sums:
            index, groups, coefficients, rows, targets = map(self._joined, zip(*sums, strict=True))
            yield Sums(prior, index, groups, coefficients, rows, targets, epsilon)

    def total(self, terms: Iterable[Tensor], lead: Sequence[int] = ()) -> Tensor:
        """Each factor's terms added up by row, `[*lead, rows]`."""
        return self._collect(terms, lambda factor: factor.rows, (*lead, self.rows))

    def assemble(self, values: Iterable[Tensor], lead: Sequence[int] = ()) -> Tensor:
        """Each factor's values in their places, `[*lead, rows * width]`, with zero elsewhere."""
        return self._collect(values, lambda factor: factor.index, (*lead, self.rows * self.width))

    def _collect(
        self, results: Iterable[Tensor], places: Callable[[Factor], Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        whole = torch.zeros(shape, dtype=torch.float64, device=self.device)
        for factor, result in zip(self.factors, results, strict=True):
            flat = result.flatten(len(shape) - 1).double()
            whole = whole.scatter_add(-1, places(factor).flatten().expand(flat.shape), flat)
        return whole

    def log_evidence(self) -> Tensor:
        """The log-probability or log-density of each possible row's constraint, `[rows]`."""
        return self.total(factor.log_evidence() for factor in self.factors)

    def deliver(self, totals: Tensor) -> Tensor:
        """`[..., rows]` in the batch's shape and the parameters' type."""
        return totals.reshape((*totals.shape[:-1], *self.batch_shape)).to(self.dtype)

    def expand(self, batch_shape: Sequence[int]) -> "Product":
        source = torch.arange(self.rows).reshape(self.batch_shape).expand(*batch_shape).flatten()
        random = {
            name: Real(a.loc[source], a.root[source], torch.Size(batch_shape), a.shape)
            for name, a in self.random.items()
        }
        parts = []
        for system, rows, *fields in self.parts:
            places = torch.full((self.rows,), -1).index_put((rows,), torch.arange(len(rows)))
            kept = (places[source] >= 0).nonzero()[:, 0]
            parts.append(Part(system, kept, *(field[places[source[kept]]] for field in fields)))
        return Product(random, parts, self.precision)

    def same_constraint(self, other: "Product") -> bool:
        """Whether both have the same factors, but for the parameters of their priors."""
        layouts = [[(a.shape, a.block_size) for a in x.random.values()] for x in (self, other)]
        return (
            layouts[0] == layouts[1]
            and len(self.parts) == len(other.parts)
            and all(
                ours.system == theirs.system and all(map(torch.equal, ours[1:], theirs[1:]))
                for ours, theirs in zip(self.parts, other.parts, strict=True)
            )
        )


def _refuse_correlated(bounded: Sequence[int], blocks: Sequence[Sequence[int]]) -> None:
    if not {j for block in blocks for j in block}.isdisjoint(bounded):
        raise NotImplementedError(
            "Bounds on a coordinate of a MultivariateNormal have no exact answer. Give the bounded "
            "coordinates a Normal of their own, or leave the bounds out of the constraint and "
            "reject the samples that break them."
        )
