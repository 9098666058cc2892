"""Layers whose outputs satisfy a constraint."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Independent

from . import constraints
from .common.values import non_negative
from .count.bags import Bags, as_bits, stackable
from .discrete.conditioned import Conditioned
from .plan import Array
from .polytope import bumps
from .polytope.spline import MAX_KNOTS, Spline, read_bounds
from .transforms import Lifting, eager_with

__all__ = ["PAL", "KSubset"]


class PAL(nn.Module):
    """A density that is exactly zero outside a region: features to a conditioned `Spline`.

    After Kurscheidt et al., arXiv:2503.19466. The region is integrated once, at the first call.
    In the plane, with up to 17 knots, a step then costs the same however complex it is. A linear
    layer gives each spline's values and slopes, and the centre and width of a bump that they
    multiply.

    Args:
        constraint: A predicate or a `Constraint` about the point, and then about any observed
            values, which follow the features in a call.
        bounds: `(low, high)`, with an entry for each coordinate.
        knots: Along each coordinate.
        components: Of the mixture.

    Example:
        >>> layer = PAL(5, lambda y: y[0] <= y[1], bounds=([0, 0], [1, 1]))
        >>> q = layer(torch.randn(3, 5))
        >>> q.log_prob(torch.tensor([[0.2, 0.7], [0.4, 0.5], [0.9, 0.1]])).isfinite()
        tensor([ True,  True, False])
    """

    def __init__(
        self,
        in_features: int,
        constraint: Callable[..., Any],
        bounds: tuple[Any, Any],
        knots: int = 14,
        components: int = 8,
    ) -> None:
        super().__init__()
        if not (2 <= knots <= MAX_KNOTS and components >= 1):
            raise ValueError(
                f"PAL needs 2 to {MAX_KNOTS} knots and at least one component, but got {knots} "
                f"and {components}."
            )
        self.constraint = constraints.constraint(constraint)
        self.bounds = read_bounds(bounds)  # not a buffer, which a cast would round
        self.knots, self.components = knots, components
        self._shape = components, len(self.bounds.low), 2 * knots + bumps.EXTRA
        self.linear = nn.Linear(in_features, math.prod(self._shape))
        self.mixing = nn.Linear(in_features, components)
        with torch.no_grad():  # broad bumps, scattered over the middle of the box
            self.linear.weight *= 0.1
            self.mixing.weight *= 0.1
            self.linear.bias.zero_().view(self._shape)[..., -2].uniform_(-1, 1)

    def extra_repr(self) -> str:
        knots, components = self.knots, self.components
        bounds = tuple(end.tolist() for end in self.bounds)
        return f"{self.constraint!r}, {bounds=}, {knots=}, {components=}"

    def spline(self, features: Tensor) -> Spline:
        """The density without the constraint, for `[*batch, in_features]`."""
        dtype = self.linear.weight.dtype  # autocast's would leave points three digits
        outputs = self.linear(features).to(dtype).unflatten(-1, self._shape)
        return Spline.joined(bumps.knots_of(outputs), self.mixing(features), self.bounds)

    def forward(self, features: Tensor, *observed: Any, **options: Any) -> Any:
        """The conditioned density, with batch shape `[*batch]`. `options` go to `condition`."""
        spline = Independent(self.spline(features), 0, validate_args=False)
        return self.constraint.condition(spline, *observed, **options)


def _by_row(call: Lifting, samples: bool = False) -> Any:
    layer, *given = call.args
    plain = given and isinstance(given[0], Tensor) and not isinstance(layer.k, Tensor)
    batch = stackable(given[0], call.kwargs) if plain else None
    return replace(call, batch=batch, random=samples and layer.training).lift()


class KSubset(nn.Module):
    """Chooses `k` of `n` items: logits `[..., n]` to k-hot values of the same shape.

    In training it is SIMPLE (Ahmed et al., 2023): an exact sample of p(y) ∝ exp(logits · y) over
    the k-hot `y`, whose Jacobian is that of the exact marginals, Cov(y). In evaluation it gives the
    top `k`, with no gradient. A logit of `-inf` is never chosen, and one of `inf` always.

    Each method takes these after the logits:
        k: In place of the layer's own.
        mask: `[..., n]` bools. False entries are absent, and come back as zeros.
        index: `[N]`, each item's group, for flat logits `[N]`. Each group is then a row.

    Args:
        k: A whole number, or a tensor of them that broadcasts to the rows, `[...]`.

    Example:
        >>> layer = KSubset(2)
        >>> layer(torch.randn(3, 5)).sum(-1)
        tensor([2., 2., 2.])
        >>> layer.eval()(torch.tensor([0.1, 3.0, -1.0, 0.5]))
        tensor([0., 1., 0., 1.])
    """

    def __init__(self, k: int | Tensor) -> None:
        super().__init__()
        self.k = k

    def extra_repr(self) -> str:
        return f"k={self.k}"

    @eager_with(partial(_by_row, samples=True))
    def forward(
        self,
        logits: Tensor,
        k: int | Tensor | None = None,
        *,
        mask: Tensor | None = None,
        index: Tensor | None = None,
    ) -> Tensor:
        bags, counts = self._rows(logits, k, mask, index)
        subsets = _subsets(bags, counts)
        return bags.join_bits(q.rsample() if self.training else q.mode for q in subsets)

    @eager_with(_by_row)
    def distribution(
        self, logits: Tensor, k: int | Tensor | None = None, *, mask: Tensor | None = None
    ) -> Conditioned:
        """The distribution that training samples, with batch `[...]` and event `[n]`."""
        bags, counts = self._rows(logits, k, mask, None)
        (posterior,) = bags.posteriors(counts, counts)
        posterior.freeze()
        return Conditioned(posterior)

    @eager_with(_by_row)
    def kl_to_uniform(
        self,
        logits: Tensor,
        k: int | Tensor | None = None,
        *,
        mask: Tensor | None = None,
        index: Tensor | None = None,
    ) -> Tensor:
        """KL to the uniform distribution over subsets, log C(n, k) - H(y), for each row: `[...]`.

        Example:
            >>> KSubset(1).kl_to_uniform(torch.tensor([[0.0, 0.0], [0.0, 50.0]]))
            tensor([0.0000, 0.6931])
        """
        given = as_bits("logits", logits).parameter
        # The two terms nearly cancel at the start of training, so they meet in float64.
        bags, counts = self._rows(given.to("cpu", torch.float64), k, mask, index)
        entropy = bags.join_bags(q.entropy() for q in _subsets(bags, counts))
        ways = _log_choose(*(torch.from_numpy(x.astype(float)) for x in (bags.sizes, counts)))
        return non_negative(ways.reshape(bags.shape) - entropy).to(given)

    def _rows(
        self, logits: Tensor, k: int | Tensor | None, mask: Tensor | None, index: Tensor | None
    ) -> tuple[Bags, Array]:
        if not isinstance(logits, Tensor):
            raise TypeError(f"KSubset takes a tensor of logits, not a {type(logits).__name__}.")
        k = self.k if k is None else k
        bags = Bags("logits", as_bits("logits", logits), mask, index, k)
        counts = bags.each("k", k)
        bags.refuse(
            ~((counts >= 0) & (counts <= bags.sizes) & (counts == np.floor(counts))),
            "k is not a whole number from 0 to the number of items",
            "Where rows differ in length, pass k=mask.sum(-1).clamp(max=k).",
        )
        return bags, counts


def _log_choose(n: Tensor, k: Tensor) -> Tensor:
    return (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()


def _subsets(bags: Bags, counts: Array) -> Iterator[Conditioned]:
    return map(Conditioned, bags.posteriors(counts, counts))
