"""The constraint object, which answers every query about one rule."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, overload

import torch
from torch import Tensor

from .batches.arguments import Arguments, Batch, Parameters
from .batches.checking import Layout, check_rows
from .batches.ragged import Mask
from .batches.running import run_all
from .budget import Budget
from .circuit import Circuit
from .compiling.cache import Found, Resolver
from .compiling.planning import make_plan
from .compiling.problem import Problem
from .discrete.conditioned import Conditioned
from .discrete.posterior import Posterior
from .errors import TooComplexError
from .plan import Plan
from .variables import Variables

__all__ = ["Constraint", "check_solver", "constraint"]

Names = str | Iterable[str]

_REMEMBERED_LAYOUTS = 256


def check_solver(solver: object) -> None:
    if solver != "exact":
        raise ValueError(f"There is no solver {solver!r}. The only one is 'exact'.")


class Constraint:
    """A rule C over a network's outputs. `constraint` and `read` make one.

    Its queries take the predicate's arguments, each for a whole batch. A distribution is random,
    a tensor is observed and may differ from row to row, and any other value is a constant.
    Calling the constraint itself runs the predicate on one example, so rules can use each other.
    """

    def __init__(
        self,
        predicate: Callable[..., Any],
        shared: Names = (),
        specialize: Names = (),
        budget: Budget | None = None,
    ) -> None:
        if not callable(predicate):
            raise TypeError(f"A predicate must be a function, not {type(predicate).__name__}.")
        functools.update_wrapper(self, predicate, updated=())
        self.predicate = predicate
        self.budget = budget or Budget()
        self._parameters = Parameters(predicate)
        self.shared = self._names("shared", shared)
        self.specialize = self._names("specialize", specialize) - self.shared
        self._layouts: dict[Layout, None] = {}
        self._latest: tuple[list[Circuit], set[str]] = [], set()
        self._compilations = 0

    def _names(self, option: str, names: Names) -> frozenset[str]:
        names = frozenset([names] if isinstance(names, str) else names)
        signature = self._parameters.signature
        open_ended = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        if (unknown := names - signature.parameters.keys()) and not open_ended:
            raise ValueError(
                f"{option}= names {sorted(unknown, key=str)}, but the predicate takes {signature}."
            )
        return names

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.predicate(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_layouts": {}, "_latest": ([], set()), "_compilations": 0}

    def __repr__(self) -> str:
        name = getattr(self, "__name__", type(self.predicate).__name__)
        return f"Constraint({name}({', '.join(self._parameters.signature.parameters)}))"

    def log_prob(
        self, /, *args: Any, mask: Mask = None, solver: Literal["exact"] = "exact", **kwargs: Any
    ) -> Tensor:
        """log P(C), `[*batch]`. Where C is impossible it is `-inf`, with zero gradient.

        Args:
            mask: For a padded batch, a bool tensor that is False at absent entries, or a
                dictionary with one for each padded argument.

        Example:
            >>> from torch.distributions import Bernoulli
            >>> either = constraint(lambda y: y[0] or y[1])
            >>> either.log_prob(Bernoulli(probs=torch.tensor([[0.5, 0.5]]))).exp()
            tensor([0.7500])
        """
        check_solver(solver)
        posterior = self._posterior(args, kwargs, mask)
        return posterior.deliver(posterior.log_prob(), posterior.batch_shape)

    def condition(self, /, *args: Any, mask: Mask = None, **kwargs: Any) -> Conditioned:
        """The distribution p(y | C). Raises `UnsatisfiableError` if C is impossible in a row.

        Example:
            >>> from torch.distributions import Bernoulli
            >>> either = constraint(lambda y: y[0] or y[1])
            >>> either.condition(Bernoulli(probs=torch.tensor([[0.5, 0.5]]))).marginals
            tensor([[0.6667, 0.6667]])
        """
        posterior = self._posterior(args, kwargs, mask)
        posterior.freeze()
        remedy = "Leave such rows out: log_prob() is -inf for them."
        with torch.no_grad():
            posterior.refuse_impossible(posterior.log_prob().numpy(), remedy)
        return Conditioned(posterior)

    def check(
        self, /, *args: Any, mask: Mask = None, batch_dims: int | None = None, **kwargs: Any
    ) -> Tensor:
        """Run the predicate on each row of plain values, and return `[*batch]` bools.

        It accepts what `sample` and `mode` return: floats, sample axes, and tuples.

        Args:
            batch_dims: How many leading axes are not part of an example. By default, all before
                the shapes that this constraint last saw in a query, or else one.

        Example:
            >>> constraint(lambda y: y[0] or y[1]).check(torch.tensor([[0, 0], [0, 1]]))
            tensor([False,  True])
        """
        layouts = [*reversed(self._layouts)]
        if args and isinstance(args[0], tuple) and all(isinstance(x, Tensor) for x in args[0]):
            args, kwargs = self._unpack(args, kwargs, layouts)
        arguments, mask = self._bind(args, kwargs, mask)
        holds = functools.partial(self._holds, arguments)
        return check_rows(holds, arguments, self.shared, layouts, mask, batch_dims)

    def summary(self, /, *args: Any, mask: Mask = None, **kwargs: Any) -> str:
        """The engine and the compiled size, for these arguments or else for the latest query."""
        if args or kwargs:
            self._posterior(args, kwargs, mask)
        circuits, by_value = self._latest
        if not circuits:
            return f"{self!r}: not compiled yet. Pass summary() the arguments of a query."
        largest = max(circuits, key=lambda circuit: circuit.edges)
        evidence = len(largest.sizes) - largest.random_variables
        lines = [
            repr(self),
            "engine: circuit",
            f"variables: {largest.random_variables:,} random, {evidence:,} evidence",
            f"size: {largest.nodes:,} nodes, {largest.edges:,} edges",
            f"compilations: {self._compilations:,}",
        ]
        if len(circuits) > 1:
            lines.append(f"circuits in the batch: {len(circuits):,}, of which this is the largest")
        if by_value:
            lines.append(f"compiled for each value of: {', '.join(sorted(by_value))}")
        return "\n  ".join(lines)

    def _bind(self, args: Any, kwargs: dict[str, Any], mask: Any) -> tuple[Arguments, Mask]:
        names = self._parameters.signature.parameters
        if (
            mask is not None
            and "mask" in names
            and "mask" not in self._parameters.names[: len(args)]
        ):
            return self._parameters.bind(
                args, kwargs | {"mask": mask}
            ), None  # it is the predicate's own
        return self._parameters.bind(args, kwargs), mask

    def _unpack(
        self, args: Any, kwargs: dict[str, Any], layouts: list[Layout]
    ) -> tuple[Any, dict[str, Any]]:
        """Spread a tuple of values over the random arguments."""
        values, *rest = args
        if not layouts or len(layouts[0].random) != len(values):
            return (*values, *rest), kwargs
        random, others = dict(zip(layouts[0].random, values, strict=True)), iter(rest)
        for name in self._parameters.names:
            if (
                name not in random
                and name not in kwargs
                and (value := next(others, self)) is not self
            ):
                random[name] = value
        if not random.keys() <= {*self._parameters.signature.parameters}:
            return (*values, *rest), kwargs
        return (), kwargs | random

    def _holds(self, arguments: Arguments, rows: Mapping[str, Tensor]) -> Tensor:
        return run_all(self.predicate, arguments, rows)

    def _posterior(self, args: Any, kwargs: dict[str, Any], mask: Mask) -> Posterior:
        arguments, mask = self._bind(args, kwargs, mask)
        batch = Batch(arguments, self.shared, mask)
        plan = self._plan(batch)
        events = [(name, argument.variables.event_shape) for name, argument in batch.random.items()]
        events += [(name, tensor.shape[1:]) for name, tensor in batch.observed.items()]
        layout = Layout(tuple(events), tuple(batch.random), len(batch.shape))
        self._layouts.pop(layout, None)
        self._layouts[layout] = None
        if len(self._layouts) > _REMEMBERED_LAYOUTS:
            self._layouts = dict.fromkeys([*self._layouts][1:])
        return Posterior(batch.random, plan)

    def _plan(self, batch: Batch) -> Plan:
        resolver = Resolver(
            (self.predicate, batch.constants, [*batch.arguments.values]), self.budget
        )

        circuits: list[Circuit] = []

        def resolve(
            random: Mapping[str, Variables], observed: Mapping[str, Tensor], rows: int
        ) -> list[Found]:
            problem = Problem(self.predicate, batch.arguments, random, observed, rows)
            found = resolver.resolve(problem, self.specialize.intersection(observed))
            circuits.extend(circuit for _, circuit, _ in found)
            return found

        try:
            plan = make_plan(batch, resolve)
        except TooComplexError as error:
            raise TooComplexError(
                f"{self!r} is too complex to compile exactly: {error}\n"
                "Try splitting it into smaller constraints and adding their losses, fewer outputs "
                "at a time, or more room with constraint(..., budget=Budget(seconds=..., nodes=...))."
            ) from None
        self._compilations += resolver.compilations
        self._latest = circuits, resolver.by_value
        return plan


@overload
def constraint(
    predicate: Callable[..., Any],
    /,
    *,
    shared: Names = (),
    specialize: Names = (),
    budget: Budget | None = None,
) -> Constraint: ...
@overload
def constraint(
    *, shared: Names = (), specialize: Names = (), budget: Budget | None = None
) -> Callable[[Callable[..., Any]], Constraint]: ...
def constraint(predicate: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a `Constraint` of a predicate over one example. Use it as a decorator or call it.

    Args:
        predicate: Takes int64 tensors for its random arguments, with no batch axis. It returns a
            bool, or a tensor that holds when all of its entries do.
        shared: The tensor arguments that have no batch axis, because all rows share them.
        specialize: The observed arguments to compile for, once for each distinct value.
        budget: What one compilation may spend.

    Example:
        >>> @constraint
        ... def adds_up(digits, total):
        ...     return digits.sum() == total
        >>> p = torch.distributions.Categorical(logits=torch.zeros(1, 2, 10))
        >>> adds_up.log_prob(p, torch.tensor([3])).exp()  # 0+3, 1+2, 2+1 and 3+0, of 100
        tensor([0.0400])
    """
    if predicate is None:
        return functools.partial(constraint, **options)
    if isinstance(predicate, Constraint):
        if not options:
            return predicate
        kept = {
            "shared": predicate.shared,
            "specialize": predicate.specialize,
            "budget": predicate.budget,
        }
        return Constraint(predicate.predicate, **kept | options)
    return Constraint(predicate, **options)
