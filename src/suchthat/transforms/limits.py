"""Where derivatives run out, autograd must raise, and never give zero."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import Function


def final(value: Tensor, *sources: Tensor, message: str) -> Tensor:
    """The value. It raises if autograd really needs its derivative by one of the sources."""
    return _Final.apply(message, value.detach(), *sources) if torch.is_grad_enabled() else value


class _Final(Function):
    @staticmethod
    def forward(ctx: Any, message: str, value: Tensor, *sources: Tensor) -> Tensor:
        ctx.message = message
        return value.detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> NoReturn:
        raise NotImplementedError(ctx.message)


def differentiable_once(value: Tensor, message: str) -> Tensor:
    """The value, for a graph whose first derivative is right and whose second is not."""
    return _Once.apply(message, value) if value.requires_grad else value


class _Once(Function):
    @staticmethod
    def forward(ctx: Any, message: str, value: Tensor) -> Tensor:
        ctx.message = message
        ctx.save_for_backward(value)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        if torch.is_grad_enabled():
            one = torch.ones_like(upstream)
            upstream = upstream * final(one, *ctx.saved_tensors, message=ctx.message)
        return None, upstream
