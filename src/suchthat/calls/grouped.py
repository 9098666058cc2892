"""Queries on flat values with a group index, answered bucket by bucket."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints, kl_divergence, register_kl

from ..batches.flat import Flat, flat_shape
from ..common.queries import Queries
from ..common.values import Solutions, pack, unpack
from ..discrete.conditioned import TopK
from ..errors import UnsatisfiableError, refuse_impossible
from ..sampling.estimation import Estimate
from ..transforms import eager, eager_queries

__all__ = ["Grouped", "GroupedQueries"]


class GroupedQueries:
    """The queries of each bucket, joined.

    Args:
        dims: For each random argument, the number of axes that one entry's value has.
    """

    def __init__(self, flat: Flat, buckets: Sequence[Queries], dims: dict[str, int]) -> None:
        self.flat, self.buckets, self.dims = flat, buckets, dims

    def log_prob(self) -> Tensor:
        return self.flat.join_groups([bucket.log_prob() for bucket in self.buckets], 0)

    def estimate(self) -> Estimate:
        parts: list[Any] = list(self.buckets)
        return _joined(self.flat, [part.estimate() for part in parts])

    def condition(self) -> "Grouped":
        try:
            return Grouped(self.flat, [bucket.condition() for bucket in self.buckets], self.dims)
        except UnsatisfiableError:
            refuse_impossible(self.log_prob())  # with the groups' own numbers
            raise


def _joined(flat: Flat, estimates: Sequence[Estimate]) -> Estimate:
    return Estimate(*(flat.join_groups(blocks, 0) for blocks in zip(*estimates, strict=True)))


def _by_entry(name: str) -> Any:
    return property(lambda self: self._join([getattr(part, name) for part in self._parts], 0))


@eager_queries
class Grouped(Distribution):
    """A conditioned distribution over flat values, for a query with `index=`.

    Its batch is the groups: `log_prob`, `entropy` and KL have one value for each. Samples, modes
    and moments are flat, as the arguments were.

    Example:
        >>> from suchthat import constraint
        >>> p = torch.distributions.Bernoulli(logits=torch.zeros(5))  # [entries]
        >>> q = constraint(lambda y: y.sum() == 1).condition(p, index=torch.tensor([0, 0, 0, 0, 1]))
        >>> q.marginals, q.entropy().exp()  # [entries] and [groups]
        (tensor([0.2500, 0.2500, 0.2500, 0.2500, 1.0000]), tensor([4., 1.]))
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    marginals = _by_entry("marginals")
    mean = _by_entry("mean")
    mode = _by_entry("mode")
    stddev = _by_entry("stddev")
    variance = _by_entry("variance")

    def __init__(self, flat: Flat, parts: Sequence[Any], dims: dict[str, int]) -> None:
        self._flat, self._parts, self._dims = flat, parts, dims
        self.has_rsample = parts[0].has_rsample
        super().__init__(torch.Size([flat.groups.count]), validate_args=False)

    def __repr__(self) -> str:
        return f"Grouped({self._flat.groups.entries} entries in {self._flat.groups.count} groups)"

    @property
    def support(self) -> constraints.Constraint:
        return Solutions(self, self._parts[0].support.is_discrete)

    @property
    def estimate(self) -> Estimate:
        """log P(C) and its standard error for each group, with `solver="sample"`."""
        return _joined(self._flat, [part.estimate for part in self._parts])

    @property
    def exact(self) -> Tensor:
        """Which groups have exact samples, likewise."""
        return self._flat.join_groups([part.exact for part in self._parts], 0)

    def _join(self, results: Sequence[Any], axis: int) -> Any:
        """Flat values from each bucket's padded ones."""
        columns = zip(*(unpack(result, self._dims).values() for result in results), strict=True)
        return pack(
            self._flat.join(name, blocks, axis)
            for name, blocks in zip(self._dims, columns, strict=True)
        )

    def _apply(self, method: str, values: Any) -> tuple[list[Any], int]:
        """A method's result in each bucket for flat values, and how many sample axes they have."""
        values = unpack(values, self._dims).values()
        groups, axes = self._flat.groups, []
        for (name, dims), value in zip(self._dims.items(), values, strict=True):
            axes.append(value.ndim - dims - 1)
            length = groups.entries if name in self._flat.by_entry else groups.count
            if axes[-1] < 0 or value.shape[axes[-1]] != length:
                raise ValueError(
                    f"A value of {name!r} must have a flat axis of {length} with {dims} more after "
                    f"it, but this one has shape {tuple(value.shape)}."
                )
        results = []
        for part, bucket in zip(self._parts, groups.buckets, strict=True):
            padded = [
                self._flat.pad(n, x, bucket, a)
                for n, x, a in zip(self._dims, values, axes, strict=True)
            ]
            results.append(getattr(part, method)(pack(padded)))
        return results, max(axes)

    def sample(self, sample_shape: Sequence[int] = ()) -> Any:
        return self._join([part.sample(sample_shape) for part in self._parts], len(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Any:
        return self._join([part.rsample(sample_shape) for part in self._parts], len(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        return self._flat.join_groups(*self._apply("log_prob", value))

    def entropy(self) -> Tensor:
        return self._flat.join_groups([part.entropy() for part in self._parts], 0)

    def topk(self, k: int) -> TopK:
        """Each group's `k` likeliest values, for discrete arguments."""
        values, log_probs = zip(*(part.topk(k) for part in self._parts), strict=True)
        return TopK(self._join(values, 1), self._flat.join_groups(log_probs, 1))

    def expected_l1(self, target: Any) -> Any:
        """E|z - target| for each entry, for real arguments."""
        return self._join(*self._apply("expected_l1", target))

    def expected_l2(self, target: Any) -> Any:
        """E(z - target)² for each entry, for real arguments."""
        return self._join(*self._apply("expected_l2", target))


@register_kl(Grouped, Distribution)
@eager
def _kl_grouped(p: Grouped, q: Distribution) -> Tensor:
    flat = p._flat
    if isinstance(q, Grouped):
        if not torch.equal(flat.index, q._flat.index) or p.batch_shape != q.batch_shape:
            raise ValueError("KL needs both distributions to have the same index.")
        others = q._parts
    else:
        name = next(iter(p._dims))
        if flat_shape(q)[:1] != (flat.groups.entries,):
            raise ValueError(
                f"KL needs a distribution over the same {flat.groups.entries} entries."
            )
        others = [flat.pad(name, q, bucket) for bucket in flat.groups.buckets]
    return flat.join_groups(list(map(kl_divergence, p._parts, others)), 0)
