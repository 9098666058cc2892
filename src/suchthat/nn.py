"""Layers whose outputs satisfy a constraint."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from .count.bags import Bags, as_bits
from .discrete.conditioned import Conditioned
from .plan import Array
from .values import non_negative

__all__ = ["KSubset"]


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

    def distribution(
        self, logits: Tensor, k: int | Tensor | None = None, *, mask: Tensor | None = None
    ) -> Conditioned:
        """The distribution that training samples, with batch `[...]` and event `[n]`."""
        bags, counts = self._rows(logits, k, mask, None)
        (posterior,) = bags.posteriors(counts, counts)
        posterior.freeze()
        return Conditioned(posterior)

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
