"""The marks for public calls."""

import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar, cast

import torch
from torch.distributions import Distribution, register_kl

from .levels import F, in_jit_trace, is_ordinary, is_transformed, untraced, without_autocast
from .lifting import Deferred, Lifting, lifted_kl, query

D = TypeVar("D", bound=type[Distribution])

_QUERIES = """
    approximate_mode cdf entropy expand expected_l1 expected_l2 icdf log_prob log_probs marginals
    mean mode rsample sample stddev topk variance weights
    """.split()
_NO_GRAPH = (
    "suchthat reads its inputs' values, so torch.export and torch.jit.trace cannot record it. "
    "Record the network alone, and apply the constraint to its output."
)


def eager_with(lift: Callable[[Lifting], Any], autocast: bool = False) -> Callable[[F], F]:
    """`eager`, where `lift` knows the call's batch or its randomness: see `Lifting`.

    Args:
        autocast: Whether to leave it on, for a call that runs the user's own network.
    """

    def mark(function: F) -> F:
        @untraced
        @functools.wraps(function)
        def entry(*args: Any, **kwargs: Any) -> Any:
            if is_ordinary():
                try:
                    return function(*args, **kwargs)
                except RuntimeError as error:
                    if torch.compiler.is_compiling():  # the tensors have no values
                        raise NotImplementedError(_NO_GRAPH) from error
                    raise
            if in_jit_trace():
                raise NotImplementedError(_NO_GRAPH)
            with nullcontext() if autocast else without_autocast():
                if is_transformed():
                    return lift(Lifting(function, args, kwargs))
                return function(*args, **kwargs)

        return cast(F, entry)

    return mark


def eager(function: F) -> F:
    """Run a function as ordinary PyTorch: on plain tensors, uncompiled, and without autocast.

    Its tensors may lie in containers, distributions and modules. Each `backward` that it leads to
    must be differentiable in the gradient that it is given.
    """
    return eager_with(Lifting.lift)(function)


def eager_queries(kind: D) -> D:
    """Make each query that a distribution's class defines `eager`."""
    for name in _QUERIES:
        member, mark = vars(kind).get(name), eager_with(functools.partial(query, name=name))
        if isinstance(member, property) and member.fget:
            setattr(kind, name, property(mark(member.fget)))
        elif inspect.isfunction(member):
            setattr(kind, name, mark(member))
    register_kl(kind, Deferred)(lifted_kl)
    return kind
