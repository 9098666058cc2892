"""Constraints over bits, from files that hold circuits or clauses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import groupby, pairwise
from operator import and_, or_
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..batches.arguments import Arguments
from ..batches.violations import Violation
from ..budget import Budget, Meter
from ..circuit import Circuit
from ..circuit.plan import CircuitPlan
from ..common.variables import Variables
from ..compiling.cache import Found
from ..compiling.circuits import CircuitForm
from ..compiling.problem import Form
from ..constraints import Constraint
from ..errors import TooComplexError
from ..plan import Array
from ..saving.writing import Contents, heading
from .dimacs import Cnf, read_cnf
from .nnf import Overlapping, read_nnf
from .sdd import read_sdd
from .sources import Source, encode_source

__all__ = ["PARSERS", "READERS", "circuit_of", "constraint_of"]

PARSERS: dict[str, Callable[[Path], Source]] = {
    ".sdd": read_sdd,
    **dict.fromkeys([".nnf", ".ddnnf"], read_nnf),
    **dict.fromkeys([".cnf", ".wcnf", ".dimacs"], read_cnf),
}


def circuit_of(source: Source, meter: Meter) -> Circuit:
    return source if isinstance(source, Circuit) else source.compile(meter)


def constraint_of(
    source: Source, name: str, circuit: Circuit | None = None, budget: Budget | None = None
) -> Constraint:
    kinds = {Circuit: _Accepts, Overlapping: _Evaluates, Cnf: _Satisfies}
    predicate = kinds[type(source)](source, name)
    if circuit:
        predicate.adopt(circuit)
    return _FileConstraint(predicate, budget=budget)


def _read(path: Path) -> Constraint:
    return constraint_of(PARSERS[path.suffix.lower()](path), path.stem)


READERS: dict[str, Callable[[Path], Constraint]] = dict.fromkeys(PARSERS, _read)


class _OverBits(ABC):
    """A file as a predicate over vectors of bits, which another predicate can use."""

    def __init__(self, source: Source, count: int, name: str) -> None:
        self.source, self.count, self.__name__ = source, count, name
        self.forms: list[CircuitForm] = []

    @abstractmethod
    def each(self, rows: Any) -> Any:
        """Whether it holds along the last axis."""

    def __call__(self, y: Tensor) -> Any:
        self.expect(tuple(y.shape))
        return self.each(y)

    def compiled(self, budget: Budget) -> list[CircuitForm]:
        """The forms for two logits a bit, and for one."""
        if not self.forms:
            self.adopt(circuit_of(self.source, Meter(budget)))
        return self.forms

    def adopt(self, circuit: Circuit) -> None:
        kinds = (Variables((self.count,), 2, binary=binary) for binary in (False, True))
        self.forms = [CircuitForm(circuit, None, [kind]) for kind in kinds]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"forms": []}

    def expect(self, shape: tuple[int, ...]) -> None:
        if shape != (self.count,):
            raise ValueError(
                f"{self.__name__} has {self.count} variables, so each row must have shape "
                f"({self.count},), but it has shape {shape}. The first axis is the batch."
            )


class _Accepts(_OverBits):
    source: Circuit

    def __init__(self, source: Circuit, name: str) -> None:
        super().__init__(source, source.random_variables, name)
        self.compiled(Budget())

    def each(self, rows: Any) -> Any:
        if rows.ndim == 2:
            plan = CircuitPlan(self.source, np.empty((len(rows), 0), np.int64))
            return torch.from_numpy(plan.contains(rows.long().cpu().numpy())).to(rows.device)
        _, starts, left, right = (array.tolist() for array in self.source.arrays)
        values = [bit == value for bit in rows.tolist() for value in (0, 1)] + [True]
        for start, stop in pairwise(starts):
            values.append(any(values[left[i]] & values[right[i]] for i in range(start, stop)))
        return values[-1]


class _Evaluates(_OverBits):
    source: Overlapping

    def __init__(self, source: Overlapping, name: str) -> None:
        super().__init__(source, source.variables, name)

    def each(self, rows: Any) -> Any:
        values: list[Any] = []
        for _, kind, inputs, literal in self.source.gates:
            if kind == "l":
                values.append(rows[..., abs(literal) - 1] == (literal > 0))
            else:
                start = torch.full(rows.shape[:-1], kind == "a", device=rows.device)
                operands = [values[index] for index in inputs]
                values.append(reduce(and_ if kind == "a" else or_, operands, start))
        return values[-1]


class _Satisfies(_OverBits):
    source: Cnf

    def __init__(self, source: Cnf, name: str) -> None:
        super().__init__(source, source.variables, name)
        alike = groupby(sorted(source.clauses, key=len), len)
        literals = [torch.tensor([*group], dtype=torch.int64, device="cpu") for _, group in alike]
        self._clauses = [(group // 2, group % 2) for group in literals]

    def each(self, rows: Any) -> Any:
        holds = torch.ones(rows.shape[:-1], dtype=torch.bool, device=rows.device)
        for variables, values in self._clauses:
            holds = holds & (rows[..., variables] == values.to(rows.device)).any(-1).all(-1)
        return holds

    def violated_clauses(self, rows: Tensor) -> Iterator[Violation]:
        """The clauses that one row fails."""
        cnf, true = self.source, {2 * i + int(bit) for i, bit in enumerate(rows[0].tolist())}
        for number, (clause, line) in enumerate(zip(cnf.clauses, cnf.lines, strict=True), 1):
            if true.isdisjoint(clause):
                text = "".join(f"{'' if x % 2 else '-'}{x // 2 + 1} " for x in clause)
                yield Violation(str(cnf.path), line, f"clause {number}", text + "0")


class _Finder:
    """Stands in for the compiler: the one form fits every call, or none."""

    def __init__(self, predicate: _OverBits, budget: Budget) -> None:
        self._predicate, self._budget = predicate, budget
        self.compilations = 0
        self.forms: list[Form] = []
        self.by_value: set[str] = set()

    def find(self, random: Mapping[str, Variables], observed: object, rows: int) -> list[Found]:
        predicate, variables = self._predicate, random["y"]
        predicate.expect(variables.event_shape)
        if variables.size != 2:
            name = predicate.__name__
            raise ValueError(f"{name} is about bits, so its argument must be a Bernoulli.")
        self.compilations += not predicate.forms
        form = predicate.compiled(self._budget)[variables.binary]
        self.forms.append(form)
        return [Found(None, form, form.bind(np.empty((rows, 0), np.int64)))]


class _FileConstraint(Constraint):
    predicate: _OverBits

    def __init__(self, predicate: _OverBits, **options: Any) -> None:
        super().__init__(predicate, **options)
        self._usage.forms = [*predicate.forms[1:]]

    def _holds(self, arguments: Arguments, rows: Mapping[str, Tensor], real: object) -> Tensor:
        y, name = rows["y"], self.predicate.__name__
        self.predicate.expect(tuple(y.shape[1:]))
        if ((y != 0) & (y != 1)).any():
            raise ValueError(f"{name} is about bits, but got values other than 0 and 1.")
        return self.predicate.each(y)

    def _resolver(self, arguments: Arguments, constants: dict[str, Any]) -> _Finder:
        return _Finder(self.predicate, self.budget)

    def _contents(self, forms: object) -> Contents:
        predicate, arrays = self.predicate, dict[str, Array]()
        try:
            circuit = predicate.compiled(self.budget)[0].circuit
        except TooComplexError as error:
            raise TooComplexError(
                f"Cannot save {predicate.__name__}, which is too complex to compile: {error}. Keep "
                "the file that it was read from, or raise its budget with constraint()."
            ) from None
        fields = encode_source(predicate.source, circuit, arrays)
        return heading(predicate, self.budget) | fields, arrays
