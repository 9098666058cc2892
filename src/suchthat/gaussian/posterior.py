"""Where the Gaussian engine meets a constraint's queries."""

import math

from torch import Tensor

from ..errors import UnsatisfiableError, name_rows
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
        total = self.total(factor.log_evidence() for factor in self.factors)
        return self.deliver(total.masked_fill(self._impossible(), -math.inf))

    def condition(self) -> ConditionedGaussian:
        if rows := self.where(self._impossible()):
            raise UnsatisfiableError(
                f"The constraint cannot hold in {name_rows(rows)}: its equalities contradict each "
                "other there, or its bounds leave no interval. Leave such rows out: log_prob() is "
                "-inf for them.",
                rows,
            )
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
