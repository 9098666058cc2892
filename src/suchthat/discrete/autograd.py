"""A plan's queries as differentiable functions of logits, `[rows, columns]`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from ..plan import Array, Matrix, Plan
from ..transforms import final, untraced

_NO_MORE = (
    "log_prob has two derivatives, and marginals, entropy, KL and rsample have one. "
    "For one more, take a finite difference of the last in float64."
)


def as_matrix(tensor: Tensor) -> Matrix:
    """A tensor that needs no gradient, as a plan takes it."""
    return tensor.numpy() if tensor.is_cpu else tensor


def _like(array: Matrix, logits: Tensor) -> Tensor:
    if not logits.is_cpu:
        return torch.as_tensor(array, dtype=logits.dtype, device=logits.device)
    return torch.from_numpy(
        np.asarray(array, np.float64 if logits.dtype is torch.float64 else np.float32)
    )


class LogProb(Function):
    """log P(C) of each row, or `finish` of it: a result, and each row's weight in that."""

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        plan: Plan,
        derivative: bool,
        finish: Callable[[Array], tuple[Any, Any]],
    ) -> Tensor:
        log_prob, gradient = plan.sweep(as_matrix(logits), derivative, relative=True)
        result, ctx.weight = finish(log_prob)
        ctx.plan, ctx.gradient = plan, gradient
        ctx.save_for_backward(logits)
        return _like(result, logits)

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        # The forward pass's gradient serves once, scaled in place, if it needs no graph.
        gradient, ctx.gradient = ctx.gradient, None
        if isinstance(gradient, Tensor) and not torch.is_grad_enabled():  # it is on a GPU
            return (upstream * ctx.weight).unsqueeze(-1) * gradient, None, None, None
        if (
            gradient is not None
            and not torch.is_grad_enabled()
            and (weight := _plain(upstream)) is not None
        ):
            gradient *= (weight[..., None] if weight.ndim else float(weight)) * ctx.weight
            return torch.from_numpy(gradient), None, None, None
        (logits,) = ctx.saved_tensors
        gradient = Marginals.apply(logits, ctx.plan, True)
        return (upstream * ctx.weight).unsqueeze(-1) * gradient, None, None, None


def _plain(tensor: Tensor) -> Array | None:
    try:
        return tensor.numpy()
    except (RuntimeError, TypeError):  # it is a batch of gradients, as in a vectorised Jacobian
        return None


class Marginals(Function):
    """The marginals, or if `relative` the gradient of log P(C), which is those less the priors."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, plan: Plan, relative: bool) -> Tensor:
        ctx.plan, ctx.relative = plan, relative
        ctx.save_for_backward(logits)
        return _like(plan.sweep(as_matrix(logits), True, relative)[1], logits)

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (logits,) = ctx.saved_tensors
        logits = final(logits, logits, message=_NO_MORE)
        return _Covariance.apply(logits, upstream, ctx.plan, ctx.relative), None, None


class Zero(Marginals):
    """Zeros with the marginals' derivative, which spares computing the marginals themselves."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, plan: Plan, relative: bool) -> Tensor:
        ctx.plan, ctx.relative = plan, relative
        ctx.save_for_backward(logits)
        return torch.zeros_like(logits)


class _Covariance(Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, vector: Tensor, plan: Plan, relative: bool) -> Tensor:
        ctx.plan, ctx.relative = plan, relative
        ctx.save_for_backward(logits)
        return _like(plan.covariance(as_matrix(logits), as_matrix(vector), relative), logits)

    @staticmethod
    @untraced
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (logits,) = ctx.saved_tensors
        product = _Covariance.apply(logits, upstream, ctx.plan, ctx.relative)  # it is symmetric
        return torch.zeros_like(logits), product, None, None
