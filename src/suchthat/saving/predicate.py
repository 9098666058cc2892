"""A file's cases, which stand in for the predicate that they were compiled from."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..batches.arguments import Parameters
from ..budget import Meter
from ..common.archives import Archive
from ..common.ragged import equal_rows, raw_rows
from ..common.variables import Variables
from ..compiling.problem import Problem, Recorded
from ..errors import UnsupportedError
from ..formula import Formula, Node
from ..tracing import NeedsValue, Trace
from ..tracing.run import Run
from ..tracing.tensors import current, lift
from ..tracing.values import Symbolic, Traced
from .cases import Case, describe
from .values import key_of

__all__ = ["Saved"]

_KINDS = {
    name: getattr(inspect.Parameter, name.upper())
    for name in (
        "positional_only",
        "positional_or_keyword",
        "var_positional",
        "keyword_only",
        "var_keyword",
    )
}
_SHOWN = 5


class Saved(Recorded):
    """A predicate that was loaded from a file."""

    def __init__(self, archive: Archive) -> None:
        self.archive, fields = archive, archive.fields
        self.__name__ = str(fields["name"])
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter(
                    name, _KINDS[kind], default=... if optional else inspect.Parameter.empty
                )
                for name, kind, optional in fields["parameters"]
            ]
        )
        self._parameters = Parameters(self)
        self.cases = [Case(case, archive) for case in fields["cases"]]
        self._random = {name for case in self.cases for name in case.random}
        self._index: dict[tuple[str, ...], dict[str, list[Case]]] = {}
        for case in self.cases:
            names = tuple(sorted(case.fixed))
            alike = self._index.setdefault(names, {})
            alike.setdefault(key_of([case.fixed[name] for name in names]), []).append(case)

    def __reduce__(self) -> tuple[Any, ...]:
        return Saved, (self.archive,)

    def __deepcopy__(self, memo: Any) -> "Saved":
        return self

    def _candidates(self, batched: Collection[str], plain: Mapping[str, Any]) -> Iterator[Case]:
        """The cases that have these arguments, and whose fixed values are among the plain ones."""
        for names, alike in self._index.items():
            if plain.keys() >= {*names}:
                for case in alike.get(key_of([plain[name] for name in names]), ()):
                    if case.names == {*batched, *plain}:
                        if case.real:
                            _refuse_gradients(plain)
                        yield case

    def _next_by_value(self, observed: Collection[str]) -> set[str]:
        """The fewest arguments that some case has fixed. Failing that, rows may differ in case."""
        options = ({*names}.intersection(observed) for names in self._index)
        return min(filter(None, options), key=len, default={*observed} - self._random)

    def _refuse(self, call: Mapping[str, str]) -> NoReturn:
        saved = [*dict.fromkeys(map(str, self.cases))]
        more = [f"and {len(saved) - _SHOWN:,} more"] * (len(saved) > _SHOWN)
        lines = "".join(f"\n  {line}" for line in saved[:_SHOWN] + more)
        raise ValueError(
            f"{self.__name__} was not saved for {', '.join(f'{n}: {x}' for n, x in call.items())}. "
            f"Its file covers, in each row:{lines}\n"
            "Save it again after a query with such arguments."
        )

    def trace(self, problem: Problem, meter: Meter) -> Trace:
        batched = [*problem.random, *problem.observed]
        plain = {n: x for n, x in problem.arguments.values.items() if n not in batched}
        for case in self._candidates(batched, plain):
            evidence = case.observed.keys() == problem.observed.keys()
            if not case.takes(problem.random) or (problem.observed and not evidence):
                continue
            if seen := case.observe(problem.observed, plain, problem.rows if evidence else 1):
                formula = Formula(meter, seen.range_of)
                formula.degree = max(kind.degree for kind in problem.random.values())
                if evidence:
                    return case.trace(formula, seen)
                kinds = (kind for kind in case.random.values() for _ in range(kind.count))
                variables = [
                    formula.real(index) if kind.real else formula.variable(index, kind.size)
                    for index, kind in enumerate(kinds)
                ]
                return case.applied(formula, variables, seen)
        if problem.observed and any(case.takes(problem.random) for case in self.cases):
            raise NeedsValue(self._next_by_value(problem.observed) or problem.observed, row=0)
        call = {name: describe(kind) for name, kind in problem.random.items()}
        self._refuse(call | _described(problem.observed, plain))

    def holds(
        self, batch: Mapping[str, Tensor], plain: Mapping[str, Any], region: bool = False
    ) -> Tensor:
        """Whether each row satisfies it, on the CPU. A region allows for less rounding."""
        for case in self._candidates(batch, plain):
            if (answers := case.holds(batch, plain, region)) is not None:
                return answers
        if not (names := self._next_by_value(batch)) or names == batch.keys():
            self._refuse(_described(batch, plain))
        answers = torch.empty(len(next(iter(batch.values()))), dtype=torch.bool, device="cpu")
        for rows in equal_rows(raw_rows([batch[name].cpu() for name in names])):
            rest = {name: x[rows] for name, x in batch.items() if name not in names}
            answers[rows] = self.holds(
                rest, {**plain, **{n: batch[n][rows[0]] for n in names}}, region
            )
        return answers

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values = self._parameters.bind(args, kwargs, None, None)[0].values
        run = next((x.run for x in values.values() if isinstance(x, Symbolic)), None)
        if run:
            return self._within(run, {name: current(run, x) for name, x in values.items()})
        batch = {n: torch.as_tensor(x)[None] for n, x in values.items() if n in self._random}
        return self.holds(batch, {n: x for n, x in values.items() if n not in batch})[0]

    def _within(self, run: Run, values: Mapping[str, Any]) -> Any:
        """Its answer inside another predicate, which then compiles for each observed value."""
        for value in values.values():
            if isinstance(value, Traced) and value.source:
                raise NeedsValue(value.source.arguments)
        batch = {name: lift(run, x) for name, x in values.items() if name in self._random}
        plain = {name: x for name, x in values.items() if name not in batch}
        for case in self._candidates(batch, plain):
            if case.random.keys() == batch.keys() and (seen := case.observe({}, plain, 1)):
                blocks = [_nodes(run.formula, kind, batch[n]) for n, kind in case.random.items()]
                if None not in blocks:
                    variables = [node for block in blocks for node in block or ()]
                    traced = case.applied(run.formula, variables, seen)
                    for fault in traced.faults:
                        run.fault(*fault)
                    return Traced.of(run, [traced.root], (), torch.bool)
        call = {name: f"{x.dtype} {[*x.shape]}" for name, x in batch.items()}
        self._refuse(call | _described({}, plain))


def _nodes(formula: Formula, kind: Variables, tensor: Traced) -> list[Node] | None:
    """A node for each variable, if the tensor has only values that these variables take."""
    if tensor.shape != kind.event_shape:
        return None
    nodes = tensor.nodes()
    if kind.real:
        return nodes
    if kind.one_hot:
        rows = [nodes[start : start + kind.size] for start in range(0, len(nodes), kind.size)]
        if not all(x.boolean for x in nodes) or {formula.add(*x) for x in rows} - {formula.true}:
            return None
        nodes = [formula.sum((node, value) for value, node in enumerate(row)) for row in rows]
    return nodes if all(x.integral and x.low >= 0 and x.high < kind.size for x in nodes) else None


def _described(batch: Mapping[str, Any], plain: Mapping[str, Any]) -> dict[str, str]:
    def extent(x: Tensor) -> str:
        return f" from {x.min().item():g} to {x.max().item():g}" if x.numel() else ""

    return {name: f"{x.dtype} {[*x.shape[1:]]}{extent(x)}" for name, x in batch.items()} | {
        name: f"{x.dtype} {describe(x)}" if isinstance(x, Tensor) else describe(x)
        for name, x in plain.items()
    }


def _refuse_gradients(plain: Mapping[str, Any]) -> None:
    for name, value in plain.items():
        if isinstance(value, Tensor) and value.requires_grad:
            raise UnsupportedError(
                f"{name} needs a gradient, but here its value is compiled as a constant. Detach it."
            )
