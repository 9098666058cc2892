"""Where the Gaussian engine meets a constraint's queries."""

import math

import torch
from torch import Tensor

from ..errors import name_rows, refuse_impossible
from .conditioned import ConditionedGaussian
from .product import Product
from .truncated import Truncated

__all__ = ["GaussianPosterior"]


class GaussianPosterior(Product):
    """Gaussian arguments, and the equalities and bounds of each row."""

    def log_prob(self) -> Tensor:
        """log N(k; Aμ, AΣAᵀ) + log P(bounds), `[*batch]`.

        The first term is the density of the left sides Az at their targets k, against Lebesgue
        measure on k. An equation that follows from earlier ones is checked and left out, so it
        changes nothing. An impossible row has `-inf`, with zero gradient.
        """
        return self.deliver(self.log_evidence().masked_fill(self._impossible(), -math.inf))

    def condition(self) -> ConditionedGaussian:
        refuse_impossible(torch.where(self._impossible(), -math.inf, 0).reshape(self.batch_shape))
        for factor in self.factors:
            if isinstance(factor, Truncated) and (empty := factor.least > factor.most).any():
                rows = self.where(factor.rows[empty].bincount())
                raise ValueError(
                    f"No {self.dtype} lies between the bounds in {name_rows(rows)}. Widen them, "
                    "or give the distribution float64 parameters."
                )
        return ConditionedGaussian(self)

    def _impossible(self) -> Tensor:
        return self.total(factor.impossible for factor in self.factors) > 0
