"""The semantic loss, -log P(C)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
from torch import Tensor, nn

from .batches.ragged import Mask
from .constraints import Constraint, check_solver, constraint
from .discrete.posterior import Posterior
from .plan import Array

__all__ = ["ConstraintLoss", "constraint_loss"]

Reduction = Literal["mean", "sum", "none"]


class ConstraintLoss(nn.Module):
    """-log P(C), as a module that takes the constraint's arguments. `constraint_loss` makes it."""

    def __init__(self, rule: Constraint, reduction: Reduction, skip_impossible: bool) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
        self.constraint, self.reduction, self.skip_impossible = rule, reduction, skip_impossible

    def extra_repr(self) -> str:
        return f"{self.constraint!r}, reduction={self.reduction!r}"

    def forward(self, /, *args: Any, mask: Mask = None, **kwargs: Any) -> Tensor:
        posterior = self.constraint._posterior(args, kwargs, mask)
        loss = posterior.log_prob(partial(self._reduce, posterior))
        return posterior.deliver(loss, posterior.batch_shape if self.reduction == "none" else ())

    def _reduce(self, posterior: Posterior, log_prob: Array) -> tuple[Array | float, float]:
        """The loss, and its derivative by each row. An impossible row has no gradient anyway."""
        total, count = float(np.add.reduce(log_prob)), len(log_prob)
        if total == -np.inf:
            if not self.skip_impossible:
                remedy = "Correct the data, or use constraint_loss(..., skip_impossible=True)."
                posterior.refuse_impossible(log_prob, remedy)
            possible = log_prob > -np.inf
            log_prob = np.where(possible, log_prob, 0.0)
            total, count = log_prob.sum(), int(possible.sum())
        if self.reduction == "none":
            return 0.0 - log_prob, -1.0
        weight = -1 / max(count, 1) if self.reduction == "mean" else -1.0
        return total * weight + 0.0, weight


def constraint_loss(
    predicate_or_constraint: Callable[..., Any],
    solver: Literal["exact"] = "exact",
    reduction: Reduction = "mean",
    *,
    skip_impossible: bool = False,
) -> ConstraintLoss:
    """The semantic loss -log P(C) (Xu et al., 2018), as a module.

    Args:
        predicate_or_constraint: The rule C.
        solver: How to compute P(C).
        reduction: `"mean"` or `"sum"` over the batch, or `"none"` for `[*batch]`.
        skip_impossible: Whether a row where C cannot hold counts as absent, with loss zero.
            Otherwise it raises `UnsatisfiableError`.

    Example:
        >>> import torch
        >>> loss = constraint_loss(lambda y: y.sum() == 1)
        >>> loss(torch.distributions.Bernoulli(logits=torch.zeros(4, 2)))  # -log(1/2)
        tensor(0.6931)
    """
    check_solver(solver)
    return ConstraintLoss(constraint(predicate_or_constraint), reduction, skip_impossible)
