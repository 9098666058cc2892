"""From one call's arguments to what answers it: an engine, a t-norm, or a solver."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, cast

from torch import Tensor

from ..batches.arguments import Arguments, Batch
from ..batches.checking import Layout
from ..batches.components import Components, has_mixture
from ..batches.flat import flat_batches, flat_shape
from ..batches.general import outlined, random_in, rearranged, unpadded, variables_of
from ..common.progress import Progress
from ..common.queries import Queries
from ..common.ragged import Mask
from ..common.values import base_of
from ..common.variables import Variables, reals_in
from ..compiling.cache import Found, Resolver
from ..compiling.fuzzy import compile_fuzzy, under
from ..compiling.planning import make_queries
from ..discrete.queries import DiscreteQueries
from ..errors import TooComplexError, UnsupportedError
from ..sampling.forms import compile_for_draws
from ..sampling.judge import Judge, Subject
from ..sampling.query import Query
from ..solvers import Chosen, Solver, SolverQueries, TNorm
from .dependent import Dependent, has_dependent, with_rows
from .grouped import GroupedQueries
from .mixtures import MixtureQueries

__all__ = ["Call"]


class Call:
    """One query of a constraint, which notes its layout and forms. Its batches share a resolver.

    The exact engines and the t-norms get a `Batch`, where a mixture's components are more rows.
    Any other solver is general: it gets a `Query`, with the distributions as they came.
    """

    def __init__(self, rule: Any, arguments: Arguments, solver: Chosen) -> None:
        self.rule, self.arguments, self.solver = rule, arguments, solver
        self._general = not (solver is None or isinstance(solver, TNorm))

    def queries(self, mask: Mask, index: Tensor | None) -> Queries:
        if has_dependent(self.arguments):
            self.arguments = with_rows(self.arguments, self.rule._batched(self.arguments))
            if not self._general:
                return self._dependent(mask is None and index is None and self.solver is None)
        if index is not None:
            return self._grouped(index)
        return self._padded(self.arguments, mask, top=True)

    def _dependent(self, plain: bool) -> Queries:
        random = random_in(self.arguments.values)
        if len(random) > 1 or not plain:
            raise UnsupportedError(
                "A world must be the only random argument, without mask=, index= or a t-norm. "
                "For several random arguments, use solver='sample'."
            )
        ((name, dependent),) = cast(dict[str, Dependent], random).items()
        values = self.arguments.values | {name: dependent.stand_in(name)}
        queries = self._padded(Arguments(values, self.arguments.positional), None, top=True)
        with Progress(self.rule):
            return dependent.queries(
                cast(DiscreteQueries, queries).posterior.plan, self.rule.budget
            )

    def _padded(self, arguments: Arguments, mask: Mask, top: bool = False) -> Queries:
        plain = not (self._general or has_mixture(arguments))
        batch = Batch(arguments if plain else outlined(arguments), self.rule.shared, mask)
        kinds = batch.variables if plain else _kinds(arguments, batch)
        events = {name: variables.event_shape for name, variables in batch.variables.items()}
        if top:
            shapes = events | {name: x.shape[1:] for name, x in batch.observed.items()}
            self._note(shapes, len(batch.shape), kinds, batch.shape)
        if plain:
            return self._compiled(batch)
        if self._general:
            return self._solved(arguments, batch, kinds)

        def answer(components: Components) -> Queries:
            return self._padded(components.arguments, components.masks or None)

        return MixtureQueries(Components.of(arguments, batch), answer, events, self.rule.budget)

    def _grouped(self, index: Tensor) -> Queries:
        arguments, random = self.arguments, random_in(self.arguments.values)
        if has_mixture(arguments) and not self._general:
            raise ValueError(
                "With index=, each entry would be a mixture of its own, which only "
                "solver='sample' can take. For one mixture a row, pad the rows and use mask=."
            )
        given = outlined(arguments) if self._general else arguments
        values = self.rule._batched(given)
        flat, batches = flat_batches(given, values, self.rule.shared, index)
        shapes = {name: tuple(flat_shape(value)[1:]) for name, value in values.items()}
        kinds = _kinds(arguments, batches[0]) if self._general else batches[0].variables
        self._note(shapes, 1, kinds, None)
        parts: list[Queries] = []
        for batch, bucket in zip(batches, flat.groups.buckets, strict=True):
            if self._general:
                pad = {
                    n: rearranged(base_of(x), partial(flat.pad, n, bucket=bucket))
                    for n, x in random.items()
                }
                padded = Arguments(arguments.values | pad, arguments.positional)
                parts.append(self._solved(padded, batch, _kinds(padded, batch)))
            else:
                parts.append(self._compiled(batch))
        return GroupedQueries(flat, parts, {name: len(shapes[name]) for name in random})

    def _note(
        self, shapes: Mapping[str, Any], dims: int, kinds: Mapping[str, Any], batch_shape: Any
    ) -> None:
        layout = Layout(tuple(shapes.items()), dims, tuple(kinds), (*reals_in(kinds).items(),))
        self.rule._layouts.note(layout, batch_shape)

    def find(self, random: Mapping[str, Variables], observed: Any, rows: int) -> list[Found]:
        """The forms of some rows that have one shape. The constraint's summary learns of them."""
        resolver, usage = self._resolver, self.rule._usage
        before = resolver.compilations
        try:
            found = resolver.find(random, observed, rows)
        except TooComplexError as error:
            raise TooComplexError(self._advice(error, random)) from None
        usage.forms, usage.by_value = resolver.forms, resolver.by_value
        usage.compilations += resolver.compilations - before
        return under(self.solver, found) if isinstance(self.solver, TNorm) else found

    @cached_property
    def _resolver(self) -> Any:
        rule, arguments = self.rule, self.arguments
        batched = rule._batched(arguments)
        constants = {name: x for name, x in arguments.values.items() if name not in batched}
        if self.solver is None:
            return rule._resolver(arguments, constants)
        compiler = compile_for_draws if self._general else compile_fuzzy
        return Resolver(
            rule.predicate, arguments, constants, rule.specialize, rule.budget, compiler
        )

    def _advice(self, error: TooComplexError, random: Mapping[str, Variables]) -> str:
        solvers = "solver='sample', which takes any predicate and learns where some draws are valid"
        if self.solver is None and error.has_logic and not reals_in(random):
            solvers = f"solver='product', 'godel' or 'lukasiewicz' (t-norms), or {solvers}"
        how = "exactly" if self.solver is None else "for a t-norm"
        return (
            f"{self.rule!r} is too complex to compile {how}: {error}\n"
            f"To approximate it, give the loss or log_prob() {solvers}. condition() takes "
            "solver='sample' too.\n"
            "Try splitting it into smaller constraints and adding their losses, fewer outputs "
            "at a time, or more room: constraint(..., budget=Budget(seconds=..., nodes=...))."
        )

    def _compiled(self, batch: Batch) -> Queries:
        batch.holds = partial(self.rule._holds, batch.arguments)
        with Progress(self.rule):
            return make_queries(batch, self.find)

    def _solved(self, arguments: Arguments, batch: Batch, kinds: Mapping[str, Any]) -> Queries:
        observed, masks = (
            {name: x.reshape((*batch.shape, *x.shape[1:])) for name, x in tensors.items()}
            for tensors in (batch.observed, batch.masks)
        )
        random = {
            name: unpadded(x, masks[name]) if name in masks else x
            for name, x in random_in(arguments.values).items()
        }
        real = reals_in(kinds)
        subject = Subject(
            partial(self.rule._together, arguments, real=real),
            partial(self.rule._holds, arguments, real=real),
            self.find,
        )
        judge = Judge.of(subject, batch, kinds, tuple(real))
        query = Query(random, observed, masks, batch.shape, judge, self.rule.budget.seconds)
        return SolverQueries(cast(Solver, self.solver), query)


def _kinds(arguments: Arguments, batch: Batch) -> dict[str, Variables | None]:
    random = random_in(arguments.values).items()
    return {name: variables_of(x, batch.variables[name].shape) for name, x in random}
