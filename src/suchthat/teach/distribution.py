"""The teacher distribution."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints, kl_divergence, register_kl
from torch.nn.functional import pad

from ..common.values import Solutions, leading_shape, non_negative
from ..discrete.argument import Discrete
from ..discrete.autograd import Marginals
from ..discrete.conditioned import Conditioned, TopK
from ..discrete.posterior import Posterior
from ..plan import Plan
from ..transforms import eager, eager_queries
from .columns import blocks, certain
from .equation import Equation
from .plans import FreePlan

__all__ = ["Teacher"]


def _query(name: str) -> Any:
    return property(lambda self: self._own(getattr(self._joint, name)))


class _Known(Marginals):
    """The student's marginals, which are computed already, with their derivative."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, plan: Plan, marginals: Any) -> Tensor:
        ctx.plan, ctx.relative, ctx.shape = plan, False, logits.shape
        ctx.save_for_backward(logits)
        return marginals.detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        rows, columns = ctx.shape  # checkpointing lets saved tensors be read only once
        flat = upstream.reshape(rows, upstream.numel() // max(rows, 1))
        return Marginals.backward(ctx, pad(flat, (0, columns - flat.shape[1])))


@eager_queries
class Teacher(Distribution):
    """q(y) ∝ exp((beta log p(y) + f(y)) / alpha), with the queries of `Conditioned`.

    `teacher` makes it.

    Attributes:
        weights: `[*batch]`, how much each row counts in the losses, or `None` if all are equal.
        multipliers: For each `Bound`, the λ at which it adds λ·g to f. That is positive where
            `at_least` binds, and negative where `at_most` does.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    mean = _query("mean")
    mode = _query("mode")
    stddev = _query("stddev")
    variance = _query("variance")

    def __init__(self, equation: Equation, logits: Tensor) -> None:
        student, kinds = equation.student, equation.kinds
        shape, parameter = student.batch_shape, student.argument.parameter
        self._dtype, self._device, self._kinds = parameter.dtype, parameter.device, kinds
        self.weights: Tensor | None = None
        self.multipliers: list[Tensor] = []
        log_mass, marginals = equation.plan.sweep(logits.detach().numpy(), derivative=True)
        random: dict[str, Discrete] = {}
        for kind, x in blocks(kinds, logits) if len(kinds) > 1 else [(kinds[0], logits)]:
            full = (*shape, *kind.shape) if kind.binary else (*shape, *kind.shape, kind.size)
            block = x if x.shape == full else x.reshape(full)
            random["rules" if random else "y"] = Discrete(block, False, kind.binary, shape, kind)
        posterior = Posterior(random, equation.plan)
        if not log_mass.min(initial=0) > -1e12:
            equation.refuse_impossible(torch.from_numpy(log_mass == -math.inf))
            posterior.refuse_vast(torch.from_numpy(log_mass))
        # The student's variables beside the soft rules' bits, and the marginals of both.
        self._joint = Conditioned(posterior)
        self._columns = torch.from_numpy(marginals)
        self._logits, self.has_rsample = logits, self._joint.has_rsample
        super().__init__(shape, torch.Size(kinds[0].event_shape), False)

    def __repr__(self) -> str:
        shapes = f"batch_shape: {tuple(self.batch_shape)}, event_shape: {tuple(self.event_shape)}"
        return f"Teacher({shapes})"

    def _own(self, result: Any) -> Tensor:
        """The student's part of a result, with its type and device."""
        x = result[0] if isinstance(result, tuple) else result
        return x.to(self._device, self._dtype if x.is_floating_point() else None)

    @property
    def support(self) -> constraints.Constraint:
        return Solutions(self, is_discrete=True)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Teacher":
        new, rows = copy(self), torch.from_numpy(self._joint._rows(batch_shape))
        new._joint, new._batch_shape = self._joint.expand(batch_shape), torch.Size(batch_shape)
        new._columns, new._logits = self._columns[rows], self._logits[rows]
        new.weights = None if self.weights is None else self.weights.expand(new._batch_shape)
        return new

    @property
    def marginals(self) -> Tensor:
        """Each variable's law, in the shape of the student's `probs`."""
        own, columns = self._joint._arguments[0].parameter, self._columns.numpy()
        marginals = torch.from_numpy(columns[:, : self._kinds[0].columns].reshape(own.shape).copy())
        if own.requires_grad and torch.is_grad_enabled():
            marginals = _Known.apply(self._logits, self._joint._posterior.plan, marginals)
        return self._own(marginals)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._own(self._joint.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """SIMPLE: exact samples, with the gradient of the exact marginals."""
        return self._own(self._joint.rsample(sample_shape))

    def topk(self, k: int) -> TopK:
        return TopK(*map(self._own, self._joint.topk(k)))

    def entropy(self) -> Tensor:
        return self._own(self._joint.entropy())

    def log_prob(self, value: Tensor) -> Tensor:
        whole = value if len(self._kinds) == 1 else (value, self._rule_bits(value))
        return self._own(self._joint.log_prob(whole))

    def _rule_bits(self, value: Tensor) -> Tensor:
        """Which soft rules hold: the one way to complete a value to a solution."""
        (kind, bits), joint = self._kinds, self._joint
        lead = leading_shape("y", value, self.batch_shape, kind.event_shape)
        shape = np.broadcast_shapes(self.batch_shape, lead)
        indices = joint._arguments[0].decode(value)[0].expand(*shape, -1).reshape(-1, kind.count)
        plan = joint._posterior.plan.take(joint._rows(shape))
        if plan.present is not None:
            indices = indices * torch.from_numpy(plan.present[:, : kind.count])
        logits = np.pad(certain(kind, indices.numpy()).double().numpy(), ((0, 0), (0, bits.count)))
        solutions = torch.from_numpy(plan.top(logits, 1)[0])
        return solutions[:, 0, kind.count :].reshape(*shape, bits.count)


def _unwrapped(q: Teacher) -> Distribution:
    """A teacher with no rules is a distribution of the student's kind."""
    own = q._joint._arguments[0]
    free = isinstance(q._joint._posterior.plan, FreePlan)
    return own.distribution(own.parameter) if free else q._joint


@register_kl(Conditioned, Teacher)
def _kl_to_teacher(other: Conditioned, q: Teacher) -> Tensor:
    return kl_divergence(other, _unwrapped(q))


@register_kl(Teacher, Distribution)
@eager
def _kl_from_teacher(q: Teacher, other: Distribution) -> Tensor:
    other = _unwrapped(other) if isinstance(other, Teacher) else other
    if len(q._kinds) == 1 or isinstance(other, Conditioned):
        return q._own(kl_divergence(q._joint, other))
    # Fair coins stand beside the other distribution, and each adds log 2.
    own, bits = q._joint._arguments
    theirs = Discrete.of("other", other, 0)
    parameter = theirs.parameter.expand(own.parameter.shape)
    theirs = Discrete(parameter, theirs.is_probs, theirs.binary, q.batch_shape, own.variables)
    coins = bits.with_parameter(torch.zeros_like(bits.parameter))
    divergence = q._joint._divergence([theirs, coins], -math.log(2) * bits.variables.count)
    return q._own(non_negative(divergence))
