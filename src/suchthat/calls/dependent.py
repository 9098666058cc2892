"""A random argument whose variables depend on each other, and which answers for itself."""

from collections.abc import Mapping
from typing import Any

from torch.distributions import Distribution

from ..batches.arguments import Arguments
from ..batches.flat import flat_shape
from ..budget import Budget
from ..common.queries import Queries
from ..plan import Plan

__all__ = ["Dependent", "has_dependent", "with_rows"]


class Dependent(Distribution):
    """Its batch shape is the call's, and its event is one vector."""

    def stand_in(self, name: str) -> Distribution:
        """Independent variables with the same shape and values, for which to compile."""
        raise NotImplementedError

    def queries(self, plan: Plan, budget: Budget) -> Queries:
        """The answers, given the plan that was compiled for the stand-in."""
        raise NotImplementedError


def has_dependent(arguments: Arguments) -> bool:
    return any(isinstance(x, Dependent) for x in arguments.values.values())


def with_rows(arguments: Arguments, batched: Mapping[str, Any]) -> Arguments:
    """The same call, where a `Dependent` without a batch has the others' rows, or else one."""
    bare = {n: x for n, x in batched.items() if isinstance(x, Dependent) and not x.batch_shape}
    shapes = [flat_shape(x)[:1] for name, x in batched.items() if name not in bare]
    rows = next(filter(None, shapes), (1,))
    expanded = {name: x.expand(rows) for name, x in bare.items()}
    return Arguments(arguments.values | expanded, arguments.positional)
