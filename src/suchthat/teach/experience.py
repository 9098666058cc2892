"""The kinds of experience that say more than a tensor, a distribution or a constraint can."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.distributions import Distribution

from ..constraints import Constraint, constraint
from ..transforms import Bundle

__all__ = ["Bound", "Experience", "Labels", "Rewards", "Rule", "check_weights", "interval"]

Limit = Tensor | float | None


@dataclass(frozen=True, eq=False)
class Labels(Bundle):
    """Data: f is 0 at these values, and -inf elsewhere.

    Args:
        values: Class numbers or bits, or whatever `p.sample()` gives.
        weights: `[*batch]`, how much each row counts in the losses and in a `Bound`.
        known: Bools over the batch or the variables. Where False, the label is missing.

    Example:
        >>> from suchthat.teach import teacher
        >>> p = torch.distributions.Categorical(torch.tensor([[0.25, 0.75]] * 2))
        >>> teacher(p, Labels(torch.tensor([0, 0]), known=torch.tensor([True, False]))).marginals
        tensor([[1.0000, 0.0000],
                [0.2500, 0.7500]])
    """

    values: Tensor
    weights: Tensor | None = None
    known: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Rewards(Bundle):
    """The return Q ≥ 0 of each action, for the policy gradient: f = log Q.

    The teacher has one normaliser for all rows, so that a state counts as much as its value.

    Args:
        values: `[*batch, actions]`.

    Example:
        >>> from suchthat.teach import teacher
        >>> p = torch.distributions.Categorical(torch.tensor([[0.5, 0.5]]))
        >>> teacher(p, Rewards(torch.tensor([[1.0, 3.0]]))).marginals
        tensor([[0.2500, 0.7500]])
    """

    values: Tensor


class Rule(Bundle):
    """A constraint with its other arguments: f = weight where it holds, and 0 elsewhere.

    The student's output is the predicate's first argument. The rest are as in `condition`.

    Args:
        weight: A number, or one for each row. The default makes the rule hard. If the predicate
            has a parameter of this name, pass that by position.

    Example:
        >>> from suchthat.teach import teacher
        >>> p = torch.distributions.Bernoulli(torch.tensor([[0.5]]))
        >>> teacher(p, Rule(lambda y: y[0] == 1, weight=math.log(3))).marginals
        tensor([[0.7500]])
    """

    def __init__(
        self,
        rule: Callable[..., Any],
        /,
        *args: Any,
        weight: Tensor | float = math.inf,
        **kwargs: Any,
    ) -> None:
        self.constraint, self.args, self.kwargs = constraint(rule), args, kwargs
        self.weight = weight

    def __repr__(self) -> str:
        return f"Rule({self.constraint!r}, weight={self.weight})"

    @property
    def is_hard(self) -> bool:
        return not isinstance(self.weight, Tensor) and self.weight == math.inf


@dataclass(frozen=True, eq=False)
class Bound(Bundle):
    """at_least ≤ E_q[g] ≤ at_most, for posterior regularisation. `teacher` solves its multiplier.

    Args:
        feature: g. A tensor that broadcasts to the logits, whose chosen entries add up in each
            row, or a rule, which is 1 where it holds.
        at_least, at_most: A number, or one for each row or group.
        per: `"batch"` bounds the mean over all rows, and `"row"` each row. A tensor gives each
            row's group, and bounds the mean of each group that has any rows.

    Example:
        >>> from suchthat.teach import teacher
        >>> p = torch.distributions.Bernoulli(torch.tensor([[0.5, 0.5]]))
        >>> teacher(p, Bound(torch.ones(2), at_least=1.5)).marginals  # the expected number of ones
        tensor([[0.7500, 0.7500]])
    """

    feature: Tensor | float | Constraint | Rule
    _: KW_ONLY
    at_least: Limit = None
    at_most: Limit = None
    per: Literal["batch", "row"] | Tensor = "batch"


Experience = Tensor | Distribution | Constraint | Labels | Rewards | Rule | Bound


def interval(at_least: Limit, at_most: Limit) -> tuple[Tensor, Tensor]:
    """Both ends, in one shape, in float64 and on the CPU."""
    if at_least is None and at_most is None:
        raise ValueError("A bound needs at_least=, at_most= or both.")
    low, high = torch.broadcast_tensors(
        *(
            torch.as_tensor(end if given is None else given, dtype=torch.float64, device="cpu")
            for given, end in ((at_least, -math.inf), (at_most, math.inf))
        )
    )
    if not ((low <= high) & (low < math.inf) & (high > -math.inf)).all():
        raise ValueError(
            f"The bound cannot be met: no number is at least {at_least} and at most {at_most}."
        )
    return low.detach(), high.detach()


def check_weights(alpha: float, beta: float) -> None:
    for name, weight in (("alpha", alpha), ("beta", beta)):
        if not 0 <= weight < math.inf:
            raise ValueError(
                f"{name} must be finite and at least 0, but is {weight}. alpha rewards the "
                "teacher's entropy, and beta its agreement with the student."
            )
