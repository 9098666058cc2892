"""A student and its experience, read into the terms of beta log p + f and the rules' plan."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.functional import binary_cross_entropy_with_logits

from ..batches.general import LISTED
from ..common.ragged import assign_masks, spread
from ..common.values import base_of
from ..common.variables import variables
from ..constraints import Constraint
from ..discrete.argument import Discrete, declared_batch_dims
from ..errors import UnsatisfiableError, flagged, name_rows
from ..plan import Plan
from .columns import certain, log_probs, lowered
from .experience import Bound, Experience, Labels, Rewards, Rule
from .joining import joint_queries
from .plans import BonusPlan, FreePlan

__all__ = ["Equation", "Student", "Term", "as_rule"]


class Term(NamedTuple):
    """A part of the score, `[rows, columns]`: logits to normalise, or else plain scores."""

    name: str
    columns: Tensor
    normalised: bool


def as_rule(given: Any) -> Any:
    return Rule(given) if isinstance(given, Constraint) else given


class Student:
    """The student's shape, which lays everything else out as rows on the CPU."""

    def __init__(self, p: Distribution, mask: Tensor | None, precise: bool) -> None:
        if not isinstance(base_of(p), LISTED):
            raise TypeError(
                f"p is a {type(p).__name__}, but must be a Bernoulli, Categorical or "
                "OneHotCategorical, such as Categorical(logits=x). Any other distribution takes "
                "hard rules with alpha = beta, whose loss is constraint_loss(), or else "
                "variational_objective()."
            )
        dims = declared_batch_dims(p)
        self.argument = Discrete.of("p", p, min(len(p.batch_shape), 1) if dims is None else dims)
        self.kind, self.batch_shape = self.argument.variables, self.argument.batch_shape
        self.shape, self.rows = self.argument.parameter.shape, self.batch_shape.numel()
        precise = precise or self.argument.parameter.dtype is torch.float64
        self.dtype = torch.float64 if precise else torch.float32
        self.present: Tensor | None = None
        if mask is not None:
            assign_masks(mask, self.batch_shape, {"p": self.kind.shape})
            self.present = self._each_variable("The mask", mask)

    def _each_variable(self, name: str, flags: Tensor) -> Tensor:
        shape = (*self.batch_shape, *self.kind.shape)
        if flags.dtype is not torch.bool or flags.shape != shape[: flags.ndim]:
            raise ValueError(
                f"{name} must be bools whose shape is the start of {shape}, but is {flags.dtype} "
                f"with shape {tuple(flags.shape)}."
            )
        return spread(flags.cpu(), len(shape)).expand(shape).reshape(self.rows, self.kind.count)

    def _only(self, kept: Tensor | None, columns: Tensor) -> Tensor:
        if kept is None:
            return columns
        return columns.where(kept.repeat_interleave(self.argument.width, 1), 0)

    def _fit(self, name: str, x: Any, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        if isinstance(x, int | float):
            return torch.full(shape, x, dtype=dtype, device="cpu")
        if not isinstance(x, Tensor) or x.dtype is not dtype or not x.is_cpu:
            x = torch.as_tensor(x, dtype=dtype, device="cpu")
        try:
            return x if x.shape == shape else x.expand(shape)
        except RuntimeError:
            raise ValueError(
                f"{name} must broadcast to shape {tuple(shape)}, but got {tuple(x.shape)}."
            ) from None

    def columns(self, name: str, x: Tensor | float) -> Tensor:
        """Something shaped like the logits, with zeros where the mask leaves entries out."""
        x = self._fit(name, x, self.shape, self.dtype)
        flat = (self.rows, self.kind.columns)
        return self._only(self.present, x if x.shape == flat else x.reshape(flat))

    def each_row(self, name: str, x: Tensor | float, dtype: torch.dtype | None = None) -> Tensor:
        x = self._fit(name, x, self.batch_shape, dtype or self.dtype)
        return x if x.ndim == 1 else x.reshape(self.rows)

    def own(self) -> Term:
        return Term("p", self._only(self.present, self.argument.logits(self.dtype)), True)

    def model(self, name: str, model: Distribution) -> Term:
        if not isinstance(base_of(model), LISTED):
            raise TypeError(
                f"{name} is a {type(model).__name__}, but must be of the student's kind. For a "
                "conditioned one, pass its base and its rule."
            )
        other = Discrete.of(name, model, 0)
        if (other.binary, other.width) != (self.argument.binary, self.argument.width):
            raise ValueError(f"{name} must have the student's kind and classes, but is {model}.")
        logits = other.logits(self.dtype).reshape(other.parameter.shape)
        return Term(name, self.columns(name, logits), True)

    def labels(self, labels: Labels) -> Term:
        values, kind = torch.as_tensor(labels.values).detach().cpu(), self.kind
        if kind.one_hot and values.shape == self.shape:
            indices, valid = self.argument.decode(values)
            values = indices.where(valid, -1)
        elif values.shape != (shape := (*self.batch_shape, *kind.shape)):
            raise ValueError(
                f"Labels must have shape {shape}, but got {tuple(values.shape)}. Give soft labels "
                "as a distribution, such as Categorical(probs=labels)."
            )
        known = True if self.present is None else self.present.numpy()
        if labels.known is not None:
            known = known & self._each_variable("known=", labels.known).numpy()
        given = values.float() if values.dtype is torch.bfloat16 else values
        numbers = given.numpy().reshape(self.rows, kind.count)
        with np.errstate(invalid="ignore"):
            whole = numbers.astype(np.int32)
        fits = (whole == numbers) & (whole.view(np.uint32) < kind.size)
        if (bad := known & ~fits).any():
            self.refuse(
                torch.from_numpy(bad),
                f"Labels must be whole numbers from 0 to {kind.size - 1}, but are not in {{}}. "
                "Mark missing ones with known=, and give soft ones as a distribution.",
            )
        return Term("Labels", certain(kind, whole * fits, known), False)

    def refuse(self, bad: Tensor, message: str, impossible: bool = False) -> None:
        """Raise if any entry is bad. The message has a place for their rows."""
        if bad.any():
            rows = flagged(bad.reshape(self.rows, -1), self.batch_shape)
            message = message.format(name_rows(rows))
            raise UnsatisfiableError(message, rows) if impossible else ValueError(message)

    def expected(self, term: Term, marginals: Tensor) -> Tensor:
        """E_q[term] for each row, given q's marginals. 0 * -inf is 0."""
        x, binary = term.columns.to(marginals.dtype), self.kind.binary
        if math.isfinite(x.detach().sum()):
            if not term.normalised:
                return (marginals * x).sum(1)
            if binary:
                each = binary_cross_entropy_with_logits(x, marginals, reduction="none")
                return -self._only(self.present, each).sum(1)
            return (marginals * log_probs(self.kind, x).flatten(1)).sum(1)
        self.refuse(x.isnan(), f"{term.name} has NaN in {{}}. Look for a diverged network.")
        if term.normalised:
            table = log_probs(self.kind, x)
        elif binary:  # a score of +inf rules out 0
            forced = x == math.inf
            zero = torch.zeros_like(x).masked_fill(forced, -math.inf)
            table = torch.stack([zero, x.masked_fill(forced, 0)], -1)
        else:
            table = x.unflatten(1, (self.kind.count, self.kind.size))
        probs = torch.stack([1 - marginals, marginals], -1) if binary else marginals.view_as(table)
        each = (probs * table.where(probs > 0, 0)).sum(2)
        return (each if self.present is None else each.where(self.present, 0)).sum(1)


class Equation:
    """One call's student and experience.

    Attributes:
        terms: The parts of f that are sums over the variables.
        bonuses: `[rows, soft rules]`, the weight of each. A rule in a bound has weight 0.
        bounds: Each with its feature: columns, or the number of a soft rule.
        weights: `[rows]`, the data's, if it has any.
        rewarded: `[rows]`, whether any action has a reward, if there are `Rewards`.
        kinds: The student's variables, then the bits of any soft rules.
    """

    def __init__(
        self,
        p: Distribution,
        experience: Iterable[Experience],
        mask: Tensor | None,
        precise: bool,
    ) -> None:
        self.student = student = Student(p, mask, precise)
        self.terms: list[Term] = []
        self.bounds: list[tuple[Bound, Tensor | int]] = []
        self.weights: Tensor | None = None
        self.rewarded: Tensor | None = None
        self._hard: list[Rule] = []
        self._soft: list[tuple[Rule, Tensor]] = []
        for given in experience:
            self._read(as_rule(given))
        if self.bounds and self.rewarded is not None:
            raise ValueError("A Bound cannot go with Rewards. Pass the rewards as scores.")
        self.kinds, self.bonuses, least = [student.kind], None, 0.0
        if self._soft:
            self.kinds.append(variables((len(self._soft),), 2, False, True, None))
            self.bonuses = torch.stack([weight for _, weight in self._soft], 1)
            least = self.bonuses.detach().numpy().min(initial=0)
            if math.isnan(least):
                student.refuse(self.bonuses.isnan(), "A rule's weight is NaN in {}.")
        self.plan = self._plan(p, mask, rewarding=least == 0)

    def _read(self, given: Any) -> None:
        student = self.student
        if isinstance(given, Tensor):
            if not given.is_floating_point():
                raise TypeError(
                    f"A tensor is scores, which must be floats, but this one is {given.dtype}. "
                    "For data, pass Labels(values)."
                )
            self.terms.append(Term("Scores", student.columns("Scores", given), False))
        elif isinstance(given, Rule):
            if given.is_hard:
                self._hard.append(given)
            else:
                self._soft.append((given, student.each_row("A rule's weight", given.weight)))
        elif isinstance(given, Distribution):
            self.terms.append(student.model("The other model", given))
        elif isinstance(given, Labels):
            self.terms.append(student.labels(given))
            if given.weights is not None:
                weights = student.each_row("Weights", given.weights).detach()
                self._refuse_negative("Weights", weights)
                self.weights = weights * (1 if self.weights is None else self.weights)
        elif isinstance(given, Rewards):
            self._read_rewards(given)
        elif isinstance(given, Bound):
            if isinstance(rule := as_rule(given.feature), Rule):
                self.bounds.append((given, len(self._soft)))
                self._soft.append((rule, student.each_row("", 0.0)))
            else:
                self.bounds.append((given, student.columns("A feature", rule).detach()))
        else:
            raise TypeError(
                f"A {type(given).__name__} is not experience. Pass a tensor of scores, a "
                "distribution, a Constraint, or Labels, Rewards, Rule or Bound. Make a predicate a "
                "rule with constraint(), and give any other function to variational_objective()."
            )

    def _read_rewards(self, rewards: Rewards) -> None:
        student = self.student
        if student.kind.binary or student.kind.count != 1:
            raise ValueError(
                "Rewards need a Categorical with one action a row. If several axes are the batch, "
                "pass Independent(p, 0). Otherwise pass the rewards as scores."
            )
        values = student.columns("Rewards", rewards.values).detach()
        self._refuse_negative("Rewards", values)
        some = values.any(1)
        self.terms.append(Term("Rewards", values.log().where(some[:, None], 0), False))
        self.rewarded = some if self.rewarded is None else some & self.rewarded

    def _refuse_negative(self, name: str, x: Tensor) -> None:
        self.student.refuse(
            ~((x >= 0) & (x < math.inf)),
            f"{name} must be finite and at least 0, but are not in {{}}. For rewards, add a "
            "constant, which leaves the policy gradient as it is.",
        )

    def _plan(self, p: Distribution, mask: Tensor | None, rewarding: bool) -> Plan:
        student, hard, soft = self.student, self._hard, [rule for rule, _ in self._soft]
        if not hard and not soft:
            present = None if student.present is None else student.present.numpy().copy()
            return FreePlan(student.kind, student.rows, student.kind.count, present)

        def plan(hard: list[Rule], soft: list[Rule]) -> Plan:
            return joint_queries(p, hard, soft, student.batch_shape, mask).posterior.plan

        solved = any(isinstance(feature, int) for _, feature in self.bounds)
        if len(soft) == 1 and rewarding and not (hard or solved):
            return BonusPlan(plan(soft, []), student.kind)
        return plan(hard, soft)

    def scores(self, beta: float) -> Tensor:
        """`[rows, columns]`, beta log p + f up to a constant in each row."""
        student = self.student
        terms, own = self.terms, student.own()
        if beta:
            total = own.columns if beta == 1 else own.columns * beta
        else:
            total = own.columns.new_zeros(own.columns.shape)
        for term in terms:
            total = total + term.columns
        total = lowered(student.kind, total)
        if math.isnan(total.detach().numpy().max(initial=0)):
            self._refuse_undefined([own, *terms] if beta else terms, total)
        return total if self.bonuses is None else torch.cat([total, self.bonuses], 1)

    def _refuse_undefined(self, terms: list[Term], total: Tensor) -> None:
        """NaN came with a term, or else arose where the terms forbid all of a variable's values."""
        student, kind = self.student, self.student.kind
        for name, x, _ in terms:
            student.refuse(x.isnan(), f"{name} has NaN in {{}}. Look for a diverged network.")
            if not kind.binary:
                student.refuse(
                    x == math.inf, f"{name} has +inf in {{}}. Give the other classes -inf instead."
                )
        self.refuse_impossible(total.isnan())

    def refuse_impossible(self, impossible: Tensor) -> None:
        self.student.refuse(
            impossible,
            "The experience rules out every outcome in {}: its labels, hard rules and scores of "
            "-inf contradict each other, or allow only values that p gives probability zero. "
            "Leave such rows out, or give a rule a finite weight.",
            impossible=True,
        )
