"""The distribution of Gaussian outputs, given that a constraint holds."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal, constraints, register_kl

from ..common.values import (
    Solutions,
    Values,
    describe,
    leading_shape,
    non_negative,
    pack,
    safe_sqrt,
    unpack,
)
from ..transforms import eager, eager_queries
from .argument import Real
from .product import Product

__all__ = ["ConditionedGaussian"]


@eager_queries
class ConditionedGaussian(Distribution):
    """A Gaussian given linear equalities Az = k and bounds. `Constraint.condition` makes it.

    With G = ΣAᵀ(AΣAᵀ)⁻¹ its mean is μ + G(k - Aμ) and its covariance Σ - GAΣ. A coordinate with
    bounds is a truncated normal. Densities are against the surface measure of the plane Az = k,
    so they do not depend on how the equations are written.

    With several random arguments, values are tuples in argument order, and `event_shape` is
    empty. Entries that a mask leaves out are zero in results and ignored in values.

    Example:
        >>> from suchthat import constraint
        >>> p = Normal(torch.tensor([[1.0, 3.0]]), 1.0)  # [*batch, *event], as its values are
        >>> q = constraint(lambda z: z.sum() == 0).condition(p)
        >>> q.mean, q.variance
        (tensor([[-1.,  1.]]), tensor([[0.5000, 0.5000]]))
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    has_rsample = True

    def __init__(self, product: Product) -> None:
        self._product, self._factors = product, product.factors
        self._shapes = {name: argument.shape for name, argument in product.random.items()}
        first, *others = self._shapes.values()
        event_shape = torch.Size(() if others else first)
        super().__init__(product.batch_shape, event_shape, validate_args=False)

    def __repr__(self) -> str:
        return describe("ConditionedGaussian", self.batch_shape, self._shapes)

    @property
    def support(self) -> constraints.Constraint:
        return Solutions(self, is_discrete=False)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "ConditionedGaussian":
        if tuple(batch_shape) == self.batch_shape:
            return self
        return ConditionedGaussian(self._product.expand(batch_shape))

    @property
    def mean(self) -> Values:
        return self._values(factor.mean() for factor in self._factors)

    @property
    def mode(self) -> Values:
        return self._values(factor.mode() for factor in self._factors)

    @property
    def variance(self) -> Values:
        return self._values(factor.variance() for factor in self._factors)

    @property
    def stddev(self) -> Values:
        return self._values(safe_sqrt(factor.variance()) for factor in self._factors)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Values:
        """Exact, reparameterised samples, `[*sample_shape, *batch, *event]`."""
        shape = torch.Size(sample_shape)
        return self._values((factor.rsample(shape) for factor in self._factors), shape)

    def log_prob(self, value: Values) -> Tensor:
        """The log-density, `[..., *batch]`. It is `-inf` outside the bounds, and off the plane by
        more than rounding."""
        q, flat, dtype = self._read(value)
        product, lead, infinite = q._product, flat.shape[:-1], flat.isinf()
        flat = flat.masked_fill(infinite, 0)
        total = product.total((f.log_prob(flat[..., f.index], dtype) for f in q._factors), lead)
        infinite = (infinite.reshape(*lead, *product.present.shape) & product.present).any(-1)
        return product.deliver(total.masked_fill(infinite | (total == -math.inf), -math.inf))

    def entropy(self) -> Tensor:
        """-E[log_prob], `[*batch]`, in nats."""
        return self._product.deliver(self._cross_entropy(self))

    def _cross_entropy(self, other: "ConditionedGaussian") -> Tensor:
        pairs = zip(self._factors, other._factors, strict=True)
        return self._product.total(ours.cross_entropy(theirs) for ours, theirs in pairs)

    def expected_l1(self, target: Values) -> Values:
        """E|z - target| for each coordinate, in the shape of the values.

        With d = mean - target and standard deviation s, a coordinate without bounds has
        s√(2/π)·exp(-d²/2s²) + d·erf(d/s√2) (Li et al., arXiv:2502.05416), or |d| if s = 0.
        """
        q, flat, _ = self._read(target)
        return q._values((f.expected_l1(flat[..., f.index]) for f in q._factors), flat.shape[:-1])

    def expected_l2(self, target: Values) -> Values:
        """E(z - target)² = (mean - target)² + variance for each coordinate."""
        q, flat, _ = self._read(target)
        return q._values((f.expected_l2(flat[..., f.index]) for f in q._factors), flat.shape[:-1])

    def _values(self, results: Iterable[Tensor], lead: Sequence[int] = ()) -> Values:
        product, axes = self._product, (*lead, *self.batch_shape)
        whole = product.assemble(results, lead).to(product.dtype).reshape(*axes, product.width)
        pairs = zip(whole.split(product.sizes, -1), self._shapes.values(), strict=True)
        return pack(block.reshape((*axes, *shape)).contiguous() for block, shape in pairs)

    def _read(self, value: Values) -> tuple["ConditionedGaussian", Tensor, torch.dtype]:
        """This distribution broadcast against values, those as `[..., rows * width]` in float64,
        and the coarsest type that they may have been rounded to."""
        named = unpack(value, self._shapes).items()
        leads = (leading_shape(name, x, self.batch_shape, self._shapes[name]) for name, x in named)
        axes = np.broadcast_shapes(self.batch_shape, *leads)
        samples = len(axes) - len(self.batch_shape)
        blocks = [
            x.double().expand((*axes, *self._shapes[name])).reshape(*axes, size)
            for (name, x), size in zip(named, self._product.sizes, strict=True)
        ]
        dtypes = [self._product.dtype, *(x.dtype for _, x in named if x.is_floating_point())]
        coarsest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        return self.expand(axes[samples:]), torch.cat(blocks, -1).flatten(samples), coarsest


@register_kl(ConditionedGaussian, ConditionedGaussian)
@eager
def _kl_conditioned(p: ConditionedGaussian, q: ConditionedGaussian) -> Tensor:
    shape = np.broadcast_shapes(p.batch_shape, q.batch_shape)
    p, q = p.expand(shape), q.expand(shape)
    if not p._product.same_constraint(q._product):
        raise NotImplementedError(
            "Exact KL needs both distributions to have the same kind of base, constraint, observed "
            "values and mask. Otherwise estimate it: "
            "z = p.rsample((n,)); (p.log_prob(z) - q.log_prob(z)).mean(0)."
        )
    return p._product.deliver(non_negative(p._cross_entropy(q) - p._cross_entropy(p)))


@register_kl(ConditionedGaussian, Normal)
@register_kl(ConditionedGaussian, Independent)
@eager
def _kl_unconstrained(p: ConditionedGaussian, q: Distribution) -> Tensor:
    product = p._product
    if len(product.random) > 1 or any(any(part.system.equations) for part in product.parts):
        raise NotImplementedError(
            "KL to an unconstrained distribution needs one random argument, and is infinite under "
            "an equality. Condition that distribution on the same constraint first."
        )
    shape = (*p.batch_shape, *p.event_shape)
    whole = q.expand(torch.Size(shape[: len(shape) - len(q.event_shape)]))
    other = Product(
        {"q": Real.of("q", whole, len(p.batch_shape))}, product.parts, product.precision
    )
    return _kl_conditioned(p, ConditionedGaussian(other)) - product.deliver(other.log_evidence())
