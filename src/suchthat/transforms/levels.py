"""What PyTorch is doing around a call. Every use of its private interfaces is here."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad

F = TypeVar("F", bound=Callable[..., Any])

CAPTURED = (
    "A tensor made under torch.func reached this call without being one of its arguments, as when "
    "a predicate captures it. Pass it as an argument, with constraint(shared=...) if it has no "
    "batch axis, or make it outside the transformed function."
)

_frames = torch._C._dynamo.eval_frame
_in_func = torch._C._are_functorch_transforms_active
_in_autocast = torch._C._is_any_autocast_enabled
in_jit_trace = torch._C._get_tracing_state
without_autocast = torch._C._DisableAutocast


def is_ordinary() -> bool:
    """Whether nothing is. Every call asks, so it is quick."""
    return not (_in_func() or _in_autocast() or in_jit_trace() or forward_ad._current_level >= 0)


def is_transformed() -> bool:
    return _in_func() or (forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled())


def refuse_captured(x: Tensor, message: str = CAPTURED) -> None:
    """Raise for a transform's tensor that was not among a call's arguments."""
    if _functorch.maybe_get_level(x) > 0:
        raise NotImplementedError(message)


def untraced(function: F) -> F:
    """Make `torch.compile` break its graph here, and leave all that the function calls alone.

    `torch.compiler.disable` does the same, but imports the compiler and slows every call.
    """
    if not hasattr(_frames, "set_code_exec_strategy"):  # PyTorch 2.6
        return cast(F, torch._compile._disable_dynamo(function))
    skip = _frames._FrameAction.SKIP
    _frames.set_code_exec_strategy(function.__code__, _frames._FrameExecStrategy(skip, skip))
    reason = "suchthat reads its inputs' values, so it runs between graphs. Use fullgraph=False."
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=reason)
    return function


class Standing(NamedTuple):
    """How the transforms around a call treat one tensor.

    Attributes:
        plain: The tensor without their wrappers.
        followed: Whether one of them maps over it or differentiates by it.
        moving: Whether one of them, or autograd outside them, differentiates by it.
    """

    plain: Tensor
    followed: bool = False
    moving: bool = False


def survey(tensors: Sequence[Tensor]) -> tuple[list[Standing], bool]:
    """Each tensor's standing, and whether autograd records outside the transforms."""
    found = [Standing(_functorch.unwrap_if_dead(x)) for x in tensors]
    with ExitStack() as lowered:
        while _in_func():
            transform = retrieve_current_functorch_interpreter()
            kind, level = transform.key().name, transform.level()
            if kind == "Functionalize":
                raise NotImplementedError("suchthat does not run under torch.func.functionalize.")
            for i, (x, followed, moving) in enumerate(found):
                if _functorch.maybe_get_level(x) == level:
                    moves = x.requires_grad if kind == "Grad" else kind == "Jvp" and _is_dual(x)
                    x = _functorch.unwrap_if_dead(_functorch.get_unwrapped(x))
                    found[i] = Standing(x, followed or moves or kind == "Vmap", moving or moves)
            lowered.enter_context(transform.lower())
        records = torch.is_grad_enabled()
        return [
            Standing(x, followed, moving or (records and x.requires_grad) or _is_dual(x))
            for x, followed, moving in found
        ], records


def _is_dual(x: Tensor) -> bool:
    return forward_ad.unpack_dual(x).tangent is not None
