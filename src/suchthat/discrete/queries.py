"""The answers of a discrete engine, once a constraint has met a batch."""

import math

import numpy as np
import torch
from torch import Tensor

from ..errors import refuse_impossible
from ..plan import Array
from .components import ConditionedComponents
from .conditioned import Conditioned
from .posterior import Posterior

__all__ = ["DiscreteQueries"]


class DiscreteQueries:
    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior

    def log_prob(self) -> Tensor:
        return self.posterior.deliver(self.posterior.log_prob(), self.posterior.batch_shape)

    def components(self) -> ConditionedComponents:
        """`condition`, for a mixture. It leaves impossible rows to the caller."""
        self.posterior.freeze()
        return ConditionedComponents(self.posterior)

    def condition(self) -> Conditioned:
        self.posterior.freeze()
        with torch.no_grad():
            log_prob = self.posterior.log_prob().reshape(self.posterior.batch_shape)
        if not (log_prob > -1e12).all():
            with torch.no_grad():  # float32 may have overflowed
                log_prob = self.posterior.log_prob(dtype=torch.float64).reshape(log_prob.shape)
            refuse_impossible(log_prob)
            self.posterior.refuse_vast(log_prob)
        return Conditioned(self.posterior)

    def total(self, mean: bool) -> Tensor | None:
        """The sum or mean of -log P(C) as one autograd node, or `None` if a row is impossible."""
        posterior, finite = self.posterior, []
        weight = -1 / max(posterior.plan.rows, 1) if mean else -1.0

        def finish(log_prob: Array) -> tuple[float, float]:
            total = float(np.add.reduce(log_prob))
            finite.append(total > -math.inf)
            return total * weight + 0.0, weight

        loss = posterior.log_prob(finish)
        return posterior.deliver(loss, ()) if finite[0] else None
