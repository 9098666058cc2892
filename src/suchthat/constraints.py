"""The constraint object, which answers every query about one rule."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import Any, SupportsIndex, overload

from torch import Tensor
from torch.distributions import Distribution, Independent

from .batches.arguments import Arguments, Parameters
from .batches.checking import Layouts, check_flat, check_rows
from .batches.running import Runner
from .batches.violations import Failures
from .budget import Budget
from .calls.call import Call
from .common.ragged import Mask
from .common.variables import Reals
from .compiling.cache import Resolver
from .compiling.problem import Form
from .errors import flagged
from .saving import FORMAT
from .saving.writing import Contents, contents
from .solvers import Choice, Chosen, Estimate, TNorm, chosen, offering
from .transforms import Lifting, eager, eager_with, untraced

__all__ = ["Constraint", "constraint"]

Names = str | Iterable[str]


@dataclass
class _Usage:
    """What `summary` reports: the latest query's forms, and the compilations so far."""

    forms: list[Form] = field(default_factory=list)
    by_value: set[str] = field(default_factory=set)
    compilations: int = 0


def by_row(call: Lifting, solver: Choice = "exact") -> Any:
    """A query under `torch.func`. Its first argument is the constraint, or a loss that has one."""
    owner, *given = *call.args, *call.kwargs.values()
    solver = call.kwargs.get("solver", solver)
    exact = isinstance(solver, TNorm) or solver in ("exact", "product", "godel", "lukasiewicz")
    law = next((x for x in given if isinstance(x, Distribution)), None)
    batch = law.batch_shape[:1] if law and (law.batch_shape or type(law) is Independent) else None
    plain = all(
        isinstance(x, Distribution | Tensor | TNorm | int | float | str | None) for x in given
    )
    shared = getattr(owner, "constraint", owner).shared or call.kwargs.get("index") is not None
    stacks = plain and not shared and (exact or solver == "sample")
    return replace(call, batch=batch if stacks else None, random=not exact).lift()


class Constraint:
    """A rule C over a network's outputs. `constraint` and `read` make one.

    Its queries take the predicate's arguments, each for a whole batch. A distribution is random,
    a tensor is observed and may differ from row to row, and any other value is a constant.
    Calling the constraint itself runs the predicate on one example, so rules can use each other.

    Example:
        >>> import torch
        >>> differ = constraint(lambda y: y[0] != y[1])
        >>> differ, differ(torch.tensor([0, 1]))
        (Constraint(<lambda>(y)), tensor(True))
    """

    @untraced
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
        self._layouts = Layouts()
        self._usage = _Usage()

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

    def __get__(self, instance: Any, owner: type | None = None) -> "Constraint":
        """A constraint that decorates a method binds its `self`."""
        if instance is None or self._parameters.names[:1] != ["self"]:
            return self
        bound = Constraint(
            MethodType(self.predicate, instance), self.shared, self.specialize, self.budget
        )
        bound._layouts, bound._usage = self._layouts, self._usage
        return bound

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A decorated function has lost its name to the constraint, which is then pickled by it."""
        name = getattr(self, "__qualname__", "")
        named = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if named else super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_layouts": Layouts(), "_usage": _Usage()}

    def __repr__(self) -> str:
        name = getattr(self, "__name__", type(self.predicate).__name__)
        return f"Constraint({name}({', '.join(self._parameters.signature.parameters)}))"

    @eager_with(by_row)
    def log_prob(
        self,
        /,
        *args: Any,
        mask: Mask = None,
        index: Tensor | None = None,
        solver: Choice = "exact",
        **kwargs: Any,
    ) -> Tensor:
        """log P(C), `[*batch]`. Where C is impossible it is `-inf`, with zero gradient.

        A real equality has probability zero, so it contributes a density instead.

        Args:
            mask: For a padded batch, a bool tensor that is False at absent entries, or a
                dictionary with one for each padded argument.
            index: For flat arguments, each entry's group. The groups are then the batch.
            solver: `"exact"`, or an approximation: `"sample"`, `"product"`, `"godel"`,
                `"lukasiewicz"`, or an object as in `suchthat.solvers`.

        Example:
            >>> import torch
            >>> from torch.distributions import Bernoulli
            >>> either = constraint(lambda y: y[0] or y[1])
            >>> either.log_prob(Bernoulli(probs=torch.tensor([[0.5, 0.5]]))).exp()
            tensor([0.7500])
        """
        return self._queries(args, kwargs, mask, index, chosen(solver)).log_prob()

    @eager_with(functools.partial(by_row, solver="sample"))
    def estimate(
        self,
        /,
        *args: Any,
        mask: Mask = None,
        index: Tensor | None = None,
        solver: Choice = "sample",
        **kwargs: Any,
    ) -> Estimate:
        """log P(C) by sampling, and its standard error. `solver=Sample(draws)` sets the effort."""
        return self._queries(args, kwargs, mask, index, offering("estimate", solver)).estimate()

    @eager_with(by_row)
    def condition(
        self,
        /,
        *args: Any,
        mask: Mask = None,
        index: Tensor | None = None,
        solver: Choice = "exact",
        **kwargs: Any,
    ) -> Any:
        """The distribution p(y | C). Raises `UnsatisfiableError` if C is impossible in a row.

        With `solver="sample"` its samples are still valid, and its other answers are estimates.

        Example:
            >>> import torch
            >>> from torch.distributions import Bernoulli
            >>> either = constraint(lambda y: y[0] or y[1])
            >>> either.condition(Bernoulli(probs=torch.tensor([[0.5, 0.5]]))).marginals
            tensor([[0.6667, 0.6667]])
        """
        if solver != "exact" and "solver" in self._parameters.names[len(args) :]:
            kwargs["solver"], solver = solver, "exact"
        return self._queries(args, kwargs, mask, index, offering("condition", solver)).condition()

    @eager
    def check(
        self,
        /,
        *args: Any,
        mask: Mask = None,
        index: Tensor | None = None,
        batch_dims: int | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Run the predicate on each row of plain values, and return `[*batch]` bools.

        It accepts what `sample` and `mode` return: floats, sample axes, and tuples.

        Args:
            batch_dims: How many leading axes are not part of an example. By default, all before
                the shapes that this constraint last saw in a query, or else one.

        Example:
            >>> import torch
            >>> constraint(lambda y: y[0] or y[1]).check(torch.tensor([[0, 0], [0, 1]]))
            tensor([False,  True])
        """
        return self._each_row(self._holds, args, kwargs, mask, index, batch_dims).bool()

    @untraced
    def why(
        self,
        /,
        *args: Any,
        mask: Mask = None,
        index: Tensor | None = None,
        batch_dims: int | None = None,
        **kwargs: Any,
    ) -> Failures:
        """The violated lines of the predicate, for each row that fails `check`. Print it."""
        cases: list[Runner] = []

        def numbered(arguments: Arguments, rows: Mapping[str, Tensor], real: Any) -> Tensor:
            fails, before = ~self._holds(arguments, rows, real), len(cases)
            for row in zip(*(x[fails].split(1) for x in rows.values()), strict=True):
                values = dict(zip(rows, row, strict=True))
                cases.append(Runner(self.predicate, arguments, values, real))
            return (before + fails.cumsum(0)) * fails

        numbers = self._each_row(numbered, args, kwargs, mask, index, batch_dims).cpu()
        rows = flagged(numbers.flatten(), numbers.shape)
        return Failures({r: cases[n - 1] for r, n in zip(rows, numbers[numbers > 0], strict=True)})

    def _each_row(
        self,
        answer: Callable[..., Tensor],
        args: Any,
        kwargs: dict[str, Any],
        mask: Mask,
        index: Tensor | None,
        batch_dims: int | None,
    ) -> Tensor:
        if args and isinstance(args[0], tuple) and all(isinstance(x, Tensor) for x in args[0]):
            args, kwargs = self._parameters.spread(args, kwargs, self._layouts.random)
        arguments, mask, index = self._parameters.bind(args, kwargs, mask, index)
        tensors = self._batched(arguments)
        if not tensors or any(isinstance(x, Distribution) for x in tensors.values()):
            raise TypeError(
                "check() takes tensors of plain values, with a batch axis, and so does why(). For "
                "a distribution, use log_prob() or condition()."
            )
        holds = functools.partial(answer, arguments)
        layout = self._layouts.of(tensors, batch_dims, flat=index is not None)
        if index is None:
            return check_rows(holds, tensors, layout, mask)
        return check_flat(holds, tensors, layout, index)

    @eager
    def summary(
        self, /, *args: Any, mask: Mask = None, index: Tensor | None = None, **kwargs: Any
    ) -> str:
        """The engine and the compiled size, for these arguments or else for the latest query."""
        if args or kwargs:
            self._queries(args, kwargs, mask, index, None)
        usage = self._usage
        if not usage.forms:
            return f"{self!r}: not compiled yet. Pass summary() the arguments of a query."
        largest = max(usage.forms, key=lambda form: form.size)
        lines = [repr(self), *largest.describe(), f"compilations: {usage.compilations:,}"]
        if len(usage.forms) > 1:
            lines.append(f"forms in the batch: {len(usage.forms):,}, of which this is the largest")
        if usage.by_value:
            lines.append(f"compiled for each value of: {', '.join(sorted(usage.by_value))}")
        return "\n  ".join(lines)

    @untraced
    def save(
        self,
        path: str | os.PathLike[str],
        /,
        *args: Any,
        mask: Mask = None,
        index: Tensor | None = None,
        **kwargs: Any,
    ) -> None:
        """Write what it has been compiled for, or just what these arguments need, for `load`.

        The file is written whole or not at all. docs/saving.md says what it covers.
        """
        if args or kwargs:
            self._queries(args, kwargs, mask, index, None)
        FORMAT.save(path, *self._contents(self._usage.forms if args or kwargs else None))

    def _contents(self, forms: list[Form] | None) -> Contents:
        return contents(self.predicate, self.shared, self.budget, forms)

    def _batched(self, arguments: Arguments) -> dict[str, Any]:
        """The arguments that have a batch axis."""
        values = arguments.values.items()
        return {
            n: x
            for n, x in values
            if isinstance(x, Distribution) or (isinstance(x, Tensor) and n not in self.shared)
        }

    def _holds(self, arguments: Arguments, rows: Mapping[str, Tensor], real: Reals) -> Tensor:
        return Runner(self.predicate, arguments, rows, real).all()

    def _together(
        self, arguments: Arguments, rows: Mapping[str, Tensor], real: Reals
    ) -> Tensor | None:
        """The same, or `None` if that would take one run for each row."""
        if type(self)._holds is not Constraint._holds:
            return self._holds(arguments, rows, real)
        return Runner(self.predicate, arguments, rows, real).together()

    def _resolver(self, arguments: Arguments, constants: dict[str, Any]) -> Any:
        return Resolver(self.predicate, arguments, constants, self.specialize, self.budget)

    def _queries(
        self, args: Any, kwargs: dict[str, Any], mask: Mask, index: Tensor | None, solver: Chosen
    ) -> Any:
        arguments, mask, index = self._parameters.bind(args, kwargs, mask, index)
        return Call(self, arguments, solver).queries(mask, index)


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
@untraced
def constraint(predicate: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a `Constraint` of a predicate over one example. Use it as a decorator or call it.

    Args:
        predicate: Takes int64 tensors for its random arguments, with no batch axis. It returns a
            bool, or a tensor that holds when all of its entries do.
        shared: The tensor arguments that have no batch axis, because all rows share them.
        specialize: The observed arguments to compile for, once for each distinct value.
        budget: What one compilation may spend.

    Example:
        >>> import torch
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
        kept: dict[str, Any] = {
            "shared": predicate.shared,
            "specialize": predicate.specialize,
            "budget": predicate.budget,
        }
        return type(predicate)(predicate.predicate, **kept | options)
    return Constraint(predicate, **options)
