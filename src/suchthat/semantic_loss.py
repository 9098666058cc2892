"""The semantic loss, -log P(C)."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .common.queries import Queries
from .common.ragged import Mask
from .common.reductions import Reduction, check_reduction
from .constraints import Constraint, by_row, constraint
from .discrete.queries import DiscreteQueries
from .errors import refuse_impossible
from .solvers import Choice, TNorm, chosen
from .transforms import Lifting, eager_with

__all__ = ["ConstraintLoss", "constraint_loss"]


def _reduced_outside(call: Lifting) -> Tensor:
    """Under `torch.func` the reduction comes last, so that `vmap` can stack its examples."""
    loss = call.args[0]
    return loss._reduce(by_row(replace(call, function=ConstraintLoss._each), loss.solver))


class ConstraintLoss(nn.Module):
    """-log P(C), as a module that takes the constraint's arguments. `constraint_loss` makes it."""

    def __init__(
        self,
        rule: Constraint,
        reduction: Reduction,
        skip_impossible: bool,
        solver: Choice = "exact",
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        self.constraint, self.reduction, self.skip_impossible = rule, reduction, skip_impossible
        self.solver, found = solver, chosen(solver)
        self._solver = found.for_loss() if isinstance(found, TNorm) else found

    def extra_repr(self) -> str:
        return f"{self.constraint!r}, solver={self.solver!r}, reduction={self.reduction!r}"

    @eager_with(_reduced_outside)
    def forward(
        self, /, *args: Any, mask: Mask = None, index: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        queries = self.constraint._queries(args, kwargs, mask, index, self._solver)
        if isinstance(queries, DiscreteQueries) and self.reduction != "none":
            total = queries.total(mean=self.reduction == "mean")
            if total is not None:
                return total
        return self._reduce(self._checked(queries))

    def _each(
        self, /, *args: Any, mask: Mask = None, index: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        return self._checked(self.constraint._queries(args, kwargs, mask, index, self._solver))

    def _checked(self, queries: Queries) -> Tensor:
        log_prob = queries.log_prob()
        if not self.skip_impossible:
            remedy = "Correct the data, or use constraint_loss(..., skip_impossible=True)."
            refuse_impossible(log_prob, remedy)
        return log_prob

    def _reduce(self, log_prob: Tensor) -> Tensor:
        possible = log_prob > -math.inf
        losses = torch.where(possible, -log_prob, 0.0)
        if self.reduction == "none":
            return losses
        return losses.sum() / (possible.sum().clamp(min=1) if self.reduction == "mean" else 1)


def constraint_loss(
    predicate_or_constraint: Callable[..., Any],
    solver: Choice = "exact",
    reduction: Reduction = "mean",
    *,
    skip_impossible: bool = False,
) -> ConstraintLoss:
    """The semantic loss -log P(C) (Xu et al., 2018), as a module.

    Args:
        predicate_or_constraint: The rule C.
        solver: How to compute P(C): `"exact"`, `"sample"`, `"product"`, `"godel"`,
            `"lukasiewicz"`, or an object as in `suchthat.solvers`.
        reduction: `"mean"` or `"sum"` over the batch, or `"none"` for `[*batch]`.
        skip_impossible: Whether a row where C cannot hold counts as absent, with loss zero.
            Otherwise it raises `UnsatisfiableError`.

    Example:
        >>> import torch
        >>> loss = constraint_loss(lambda y: y.sum() == 1)
        >>> loss(torch.distributions.Bernoulli(logits=torch.zeros(4, 2)))  # -log(1/2)
        tensor(0.6931)
    """
    return ConstraintLoss(constraint(predicate_or_constraint), reduction, skip_impossible, solver)
