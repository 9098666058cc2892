"""Constraints over bits, from files that hold circuits."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..batches.arguments import Arguments
from ..circuit import Circuit
from ..circuit.plan import CircuitPlan
from ..circuit.sdd import read_sdd
from ..compiling.cache import Found
from ..compiling.circuits import CircuitForm
from ..compiling.problem import Form
from ..constraints import Constraint
from ..variables import Variables

__all__ = ["READERS"]

READERS: dict[str, Callable[[Path], Constraint]] = {
    ".sdd": lambda path: _CircuitConstraint(_Accepts(read_sdd(path), path.stem))
}


class _Accepts:
    """A circuit as a predicate over vectors of bits."""

    def __init__(self, circuit: Circuit, name: str) -> None:
        self.circuit, self.__name__ = circuit, name
        kinds = (
            Variables((circuit.random_variables,), 2, binary=binary) for binary in (False, True)
        )
        self.forms = [CircuitForm(circuit, None, [kind]) for kind in kinds]

    def __call__(self, y: Tensor) -> bool:
        """Node by node, so that another predicate can use it."""
        self.expect(tuple(y.shape))
        _, starts, left, right = (array.tolist() for array in self.circuit.arrays)
        values = [bit == value for bit in y.tolist() for value in (0, 1)] + [True]
        for start, stop in pairwise(starts):
            values.append(any(values[left[i]] & values[right[i]] for i in range(start, stop)))
        return values[-1]

    def each(self, rows: Tensor) -> Tensor:
        self.expect(tuple(rows.shape[1:]))
        if ((rows != 0) & (rows != 1)).any():
            raise ValueError(f"{self.__name__} is about bits, but got values other than 0 and 1.")
        plan = CircuitPlan(self.circuit, np.empty((len(rows), 0), np.int64))
        found = plan.contains(rows.long().cpu().numpy())
        return torch.from_numpy(found).to(rows.device)

    def form(self, variables: Variables) -> CircuitForm:
        self.expect(variables.event_shape)
        if variables.size != 2:
            raise ValueError(f"{self.__name__} is about bits, so its argument must be a Bernoulli.")
        return self.forms[variables.binary]

    def expect(self, shape: tuple[int, ...]) -> None:
        count = self.circuit.random_variables
        if shape != (count,):
            raise ValueError(
                f"{self.__name__} has {count} variables, so each row must have shape ({count},), "
                f"but it has shape {shape}. The first axis is the batch."
            )


class _Finder:
    """Stands in for the compiler: the one form fits every call, or none."""

    compilations = 0

    def __init__(self, predicate: _Accepts) -> None:
        self._predicate = predicate
        self.forms: list[Form] = []
        self.by_value: set[str] = set()

    def find(self, random: Mapping[str, Variables], observed: object, rows: int) -> list[Found]:
        form = self._predicate.form(random["y"])
        self.forms.append(form)
        return [Found(None, form, form.bind(np.empty((rows, 0), np.int64)))]


class _CircuitConstraint(Constraint):
    predicate: _Accepts

    def __init__(self, predicate: _Accepts, **options: Any) -> None:
        super().__init__(predicate, **options)
        self._usage.forms = [predicate.forms[True]]

    def _holds(self, arguments: Arguments, rows: Mapping[str, Tensor], real: object) -> Tensor:
        return self.predicate.each(rows["y"])

    def _resolver(self, arguments: Arguments, constants: dict[str, Any]) -> _Finder:
        return _Finder(self.predicate)
