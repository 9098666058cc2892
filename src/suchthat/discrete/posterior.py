"""A batch joined to its circuits: the differentiable quantities that every query is made of."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from ..errors import flagged, name_rows, positions
from ..native.sites import gpu_for
from ..plan import Array, Plan
from ..transforms import untraced
from .argument import Discrete
from .autograd import LogProb, Marginals, Zero

Finish = Callable[[Array], tuple[Any, Any]]

_TINY = 1e-15  # a smaller probability has a marginal that float32 cannot carry
_LEAST_LOG = -1e13
_NEARLY_ZERO = 1e-100


def _unchanged(log_prob: Array) -> tuple[Array, float]:
    return log_prob, 1.0


class Posterior:
    """Random arguments, and the plan of their constraint. Results are flat.

    Attributes:
        gpu: The device that computes and holds the results for which no `dtype` is named. All
            others, and all without it, are on the CPU.
    """

    def __init__(self, random: dict[str, Discrete], plan: Plan) -> None:
        self.random, self.plan = random, plan
        first, *others = self.arguments = list(random.values())
        self.batch_shape = first.batch_shape
        self.dtype = first.parameter.dtype
        for argument in others:
            self.dtype = torch.promote_types(self.dtype, argument.parameter.dtype)
        margins = [
            argument.margin(argument.parameter) for argument in self.arguments if argument.is_probs
        ]
        self._margin = min(margins, default=1.0)
        self.working = (
            torch.float64 if self.dtype is torch.float64 or self._margin < _TINY else torch.float32
        )
        on_host = first.parameter.is_cpu or self._margin <= 0
        self.gpu = None if on_host else gpu_for(plan, first.parameter.device)

    def freeze(self) -> None:
        """Copy the parameters, so that a later change to them in place changes no answer."""
        for argument in self.arguments:
            argument.parameter = argument.parameter.clone()

    def logits(self, dtype: torch.dtype | None = None, gpu: torch.device | None = None) -> Tensor:
        return _joined([a.logits(dtype or self.working, gpu) for a in self.arguments])

    def log_prob(self, finish: Finish = _unchanged, dtype: torch.dtype | None = None) -> Tensor:
        """log P(C) of each row, or `finish` of those: a result, and each row's weight in it."""

        def query(logits: Tensor) -> Tensor:
            return LogProb.apply(
                logits, self.plan, logits.requires_grad and torch.is_grad_enabled(), finish
            )

        return self._answer(query, dtype)

    def marginals(self, dtype: torch.dtype | None = None) -> Tensor:
        """`[rows, columns]`."""
        return self._answer(lambda logits: Marginals.apply(logits, self.plan, False), dtype)

    def zero(self) -> Tensor:
        """Zeros with the gradient of the marginals."""
        return self._answer(lambda logits: Zero.apply(logits, self.plan, False), None)

    def _answer(self, query: Callable[[Tensor], Tensor], dtype: torch.dtype | None) -> Tensor:
        logits = self.logits(dtype, None if dtype else self.gpu)
        try:
            result = query(logits)
        except FloatingPointError:
            raise self._bad_parameter() from None
        if self._margin <= 0 and result.requires_grad:
            probs = _joined([argument.columns(logits.dtype) for argument in self.arguments])
            certain = [a.certain(a.columns(logits.dtype)) & a.is_probs for a in self.arguments]
            return result + _AtCertainty.apply(
                probs, _joined(certain), logits.detach(), self.plan, query, result.shape
            )
        return result

    def _bad_parameter(self) -> ValueError:
        name, bad = next(
            (name, rows)
            for name, argument in self.random.items()
            if len(rows := argument.logits(torch.float64).isnan().any(1).nonzero()[:, 0])
        )
        return ValueError(
            f"Argument {name!r} has NaN, or a probability outside 0 to 1, in "
            f"{name_rows(positions(bad, self.batch_shape))}. Look for a diverged network, or "
            "leave padding out with mask=."
        )

    def refuse_vast(self, log_prob: Tensor) -> None:
        """Raise where P(C) is too small for float64 to weigh solutions against each other."""
        if (vast := log_prob < _LEAST_LOG).any():
            rows = name_rows(flagged(vast.flatten(), self.batch_shape))
            raise ValueError(
                f"In {rows}, every solution needs a value whose logit is beyond {_LEAST_LOG:g}, "
                "so their differences are lost. If such logits mark padding, use mask= or -inf."
            )

    def deliver(self, result: Tensor, shape: Sequence[int]) -> Tensor:
        """A result in the shape given, with the parameters' type and device."""
        if result.shape != shape:
            result = result.reshape(tuple(shape))
        parameter = self.arguments[0].parameter
        if result.dtype is not self.dtype or not parameter.is_cpu:
            result = result.to(parameter.device, self.dtype)
        return result


def _joined(blocks: list[Tensor]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, 1)


class _AtCertainty(Function):
    """Zeros that carry a query's derivative for probabilities of exactly 0 or 1.

    Those have infinite logits, where the chain rule gives 0 / 0. Its limit is finite, and equals
    the value at a probability so near that float64 cannot tell the difference.
    """

    @staticmethod
    def forward(
        ctx: Any,
        probs: Tensor,
        certain: Tensor,
        logits: Tensor,
        plan: Plan,
        query: Any,
        shape: torch.Size,
    ) -> Tensor:
        ctx.saved = certain, logits, plan, query
        return probs.new_zeros(shape)

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        certain, logits, plan, query = ctx.saved
        possible = torch.from_numpy(plan.sweep(logits.numpy(), derivative=False)[0] > -np.inf)
        certain = certain & possible[:, None]
        graph = torch.is_grad_enabled()
        with torch.enable_grad():
            near = torch.where(
                certain, logits.sign() * -math.log(_NEARLY_ZERO), logits
            ).requires_grad_()
            (gradient,) = torch.autograd.grad(query(near), near, upstream, create_graph=graph)
        largest = torch.finfo(torch.float32).max
        return (
            (gradient * certain / _NEARLY_ZERO).clamp(-largest, largest),
            None,
            None,
            None,
            None,
            None,
        )
