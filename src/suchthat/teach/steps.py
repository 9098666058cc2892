"""The teacher's step, the student's loss, and the objective that both lower."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from ..batches.general import LISTED
from ..common.reductions import Reduction, check_reduction
from ..common.values import base_of
from ..transforms import differentiable_once, eager
from .distribution import Teacher
from .equation import Equation, Student, as_rule
from .experience import Bound, Experience, Rule, check_weights
from .joining import joint_queries
from .limit import sharpened

__all__ = ["objective", "student_loss", "teacher"]

_PRECISE_BELOW = 1e-2  # dividing by a smaller alpha would magnify float32's rounding
_SHARP_BELOW = 1e-6
_ONCE = (
    "objective() has one derivative, since its teacher moves with the student. To hold the "
    "teacher fixed, pass it as q=."
)


@eager
def teacher(
    p: Distribution,
    *experience: Experience,
    alpha: float = 1,
    beta: float = 1,
    mask: Tensor | None = None,
) -> Any:
    """The `Teacher` q(y) ∝ exp((beta log p(y) + f(y)) / alpha), exactly, for each row.

    Args:
        p: The student: a Bernoulli, Categorical or OneHotCategorical whose first axis is the
            batch. Any other takes hard rules alone, with `alpha = beta`, and is then conditioned.
        experience: Their sum is f. Each is scores shaped like p's logits, another model's
            distribution, a `Constraint`, or `Labels`, `Rewards`, a `Rule` or a `Bound`.
        alpha: The temperature. At 0 the teacher is uniform over the best outcomes.
        beta: How far the teacher trusts the student. At 0 it ignores it.
        mask: For a padded batch, False at absent entries.

    Example:
        >>> p = torch.distributions.Bernoulli(torch.tensor([[0.5, 0.5]]))
        >>> one_of, odds = Rule(lambda y: y.sum() == 1), torch.tensor([3.0, 1.0])
        >>> teacher(p, one_of, odds.log()).marginals
        tensor([[0.7500, 0.2500]])
    """
    check_weights(alpha, beta)
    if isinstance(p, Distribution) and not isinstance(base_of(p), LISTED) and alpha == beta != 0:
        rules: list[Any] = [*map(as_rule, experience)]
        if rules and all(isinstance(rule, Rule) and rule.is_hard for rule in rules):
            return joint_queries(p, rules, [], (), mask).condition()
    return _solve(_equation(p, experience, alpha, mask), alpha, beta)


@eager
def student_loss(q: Teacher, p: Distribution, reduction: Reduction = "mean") -> Tensor:
    """-E_q[log p], with the teacher held fixed. Rows count by `q.weights`.

    Example:
        >>> from suchthat.teach import Labels
        >>> p = torch.distributions.Categorical(torch.tensor([[0.25, 0.75]]))
        >>> student_loss(teacher(p, Labels(torch.tensor([0]))), p)  # -log(1/4)
        tensor(1.3863)
    """
    _require_teacher(q)
    student = Student(p, None, q._columns.dtype is torch.float64)
    _require_shape(q, student)
    if (present := q._joint._posterior.plan.present) is not None:
        student.present = torch.from_numpy(present[:, : student.kind.count])
    return _reduce(q, -student.expected(student.own(), _marginals(q)), q.weights, reduction)


@eager
def objective(
    p: Distribution,
    *experience: Experience,
    alpha: float = 1,
    beta: float = 1,
    mask: Tensor | None = None,
    q: Teacher | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """L = -alpha H(q) - beta E_q[log p] - E_q[f]. It takes what `teacher` takes.

    Its gradient reaches p, scores, other models and the weights of rules, with q held fixed.

    Args:
        q: An earlier teacher, with the same rules. By default it is the best one, where
            L = -alpha log Z, and the gradient is that of this minimum.

    Example:
        >>> p = torch.distributions.Bernoulli(torch.tensor([[0.5, 0.5]]))
        >>> objective(p, Rule(lambda y: y.sum() == 1))  # the semantic loss, -log(1/2)
        tensor(0.6931)
    """
    check_weights(alpha, beta)
    equation = _equation(p, experience, alpha, mask)
    student, given = equation.student, q is not None
    if q is None:
        with torch.no_grad():
            q = _solve(equation, alpha, beta)
    else:
        _require_teacher(q)
        _require_shape(q, student)
        if not equation.plan.same_as(q._joint._posterior.plan):
            raise ValueError("q must be a teacher with the same rules, observed values and mask.")
    losses = _losses(equation, q, alpha, beta)
    if equation.bounds and given:
        unmet = _dual(equation).unmet(q._columns.numpy())
        losses = losses.masked_fill(torch.from_numpy(unmet), math.inf)
    weights = equation.weights
    if equation.rewarded is not None:
        losses = losses.masked_fill(~equation.rewarded, math.inf)
        if q.weights is not None:  # the teacher chooses rows too, and pays for leaving the data's
            data, weights = 1 if weights is None else weights, q.weights.cpu().flatten()
            losses = losses + alpha * (weights / data).log()
    return _reduce(q, losses if given else differentiable_once(losses, _ONCE), weights, reduction)


def _equation(
    p: Distribution, experience: Sequence[Experience], alpha: float, mask: Tensor | None
) -> Equation:
    precise = alpha < _PRECISE_BELOW or any(isinstance(x, Bound) for x in experience)
    return Equation(p, experience, mask, precise)


def _dual(equation: Equation) -> Any:
    from .bounds import Dual  # it loads SciPy

    return Dual(equation)


def _solve(equation: Equation, alpha: float, beta: float) -> Teacher:
    scores, multipliers = equation.scores(beta), list[Tensor]()
    if equation.bounds:
        logits, multipliers = _dual(equation).solve(scores.detach(), alpha)
    elif alpha < _SHARP_BELOW:
        logits = sharpened(equation, scores.detach(), alpha)
    else:  # always a new tensor, which a later change to p in place cannot touch
        logits = scores.clone() if alpha == 1 else scores / alpha
    q, weights = Teacher(equation, logits), equation.weights
    if equation.rewarded is not None:
        weights = _by_value(equation, q, alpha, beta)
    if weights is not None:
        q.weights = weights.view(q.batch_shape).to(q._device)
    q.multipliers = [*map(q._own, multipliers)]
    return q


def _losses(equation: Equation, q: Teacher, alpha: float, beta: float) -> Tensor:
    """L for each row."""
    student, marginals = equation.student, _marginals(q)
    with torch.no_grad():
        entropy = q._joint.entropy().flatten() if alpha else marginals.new_zeros(student.rows)
    total = alpha * entropy
    if beta:
        total = total + beta * student.expected(student.own(), marginals)
    for term in equation.terms:
        total = total + student.expected(term, marginals)
    if (bonuses := equation.bonuses) is not None:
        holds = q._columns[:, student.kind.columns :]
        total = total + (holds * bonuses.where(bonuses.isfinite(), 0)).sum(1)
    return -total


@torch.no_grad()
def _by_value(equation: Equation, q: Teacher, alpha: float, beta: float) -> Tensor:
    """The rows' weights under one normaliser: the data's, times each row's own Z."""
    assert equation.rewarded is not None
    values = -_losses(equation, q, alpha, beta)
    data = torch.ones_like(values) if equation.weights is None else equation.weights
    values = values.masked_fill(~equation.rewarded | (data == 0), -math.inf)
    if not (values > -math.inf).any():
        equation.refuse_impossible(~equation.rewarded)
        return data
    gaps = values - values.max()
    weights = data * (gaps / alpha).exp().where(gaps < 0, 1)
    return weights * (data.sum() / weights.sum())


def _marginals(q: Teacher) -> Tensor:
    """The student's columns. A bit that must be 1 has exactly 1, so its 0 costs nothing."""
    kind, columns = q._kinds[0], q._columns
    if kind.binary and not math.isfinite(q._logits.detach().sum()):
        columns = columns.masked_fill(q._logits == math.inf, 1)
    return columns[:, : kind.columns] if len(q._kinds) > 1 else columns


def _require_teacher(q: Any) -> None:
    if not isinstance(q, Teacher):
        raise TypeError(
            f"q is a {type(q).__name__}, but must be the Teacher of a discrete student. For hard "
            "rules on any other, constraint_loss() has the student's gradient. For a teacher of "
            "your own, use variational_objective()."
        )


def _require_shape(q: Teacher, student: Student) -> None:
    own = q._joint._arguments[0]
    if (student.batch_shape, student.shape) != (q.batch_shape, own.parameter.shape) or (
        student.kind.binary != own.binary
    ):
        raise ValueError(
            f"p must have the teacher's kind, batch shape {tuple(q.batch_shape)} and parameter "
            f"shape {tuple(own.parameter.shape)}, but has {tuple(student.batch_shape)} and "
            f"{tuple(student.shape)}."
        )


def _reduce(q: Teacher, losses: Tensor, weights: Tensor | None, reduction: Reduction) -> Tensor:
    check_reduction(reduction)
    count = float(len(losses))
    if weights is not None:
        weights = weights.cpu().flatten()
        losses, count = weights * losses.where(weights > 0, 0), float(weights.sum())
    if reduction == "none":
        return q._own(losses.view(q.batch_shape))
    return q._own(losses.sum() / (count or 1) if reduction == "mean" else losses.sum())
