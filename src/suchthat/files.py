"""Constraints that come from files."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .batches.arguments import Arguments, Batch
from .circuit import Circuit
from .circuit.plan import CircuitPlan
from .circuit.sdd import read_sdd
from .compiling.cache import Found
from .compiling.planning import make_plan
from .constraints import Constraint
from .plan import Plan
from .variables import Variables

__all__ = ["read"]

_READERS = {".sdd": read_sdd}


def read(path: str | os.PathLike[str]) -> Constraint:
    """The constraint in a file, over one vector of bits, with variable i at index i - 1.

    Args:
        path: An `.sdd` file. A `.vtree` of the same name beside it gives the number of variables.
            Without one, that is the highest that the diagram mentions.
    """
    path = Path(path)
    if path.suffix.lower() not in _READERS:
        raise ValueError(f"Cannot read {path}: the known kinds of file are {', '.join(_READERS)}.")
    return _CircuitConstraint(_Accepts(_READERS[path.suffix.lower()](path), path.stem))


class _Accepts:
    """A circuit as a predicate over vectors of bits."""

    def __init__(self, circuit: Circuit, name: str) -> None:
        self.circuit, self.__name__ = circuit, name

    def __call__(self, y: Tensor) -> Tensor:
        return self.each(y.unsqueeze(0))[0]

    def each(self, rows: Tensor) -> Tensor:
        self.expect(tuple(rows.shape[1:]))
        if ((rows != 0) & (rows != 1)).any():
            raise ValueError(f"{self.__name__} is about bits, but got values other than 0 and 1.")
        plan = CircuitPlan(self.circuit, np.empty((len(rows), 0), np.int64))
        found = plan.contains(rows.long().cpu().numpy())
        return torch.from_numpy(found).to(rows.device)

    def expect(self, shape: tuple[int, ...]) -> None:
        count = self.circuit.random_variables
        if shape != (count,):
            raise ValueError(
                f"{self.__name__} has {count} variables, so each row must have shape ({count},), "
                f"but it has shape {shape}. The first axis is the batch."
            )


class _CircuitConstraint(Constraint):
    predicate: _Accepts

    def __init__(self, predicate: _Accepts) -> None:
        super().__init__(predicate)
        self._latest = [predicate.circuit], set()

    def _holds(self, arguments: Arguments, rows: Mapping[str, Tensor]) -> Tensor:
        return self.predicate.each(rows["y"])

    def _plan(self, batch: Batch) -> Plan:
        def resolve(random: Mapping[str, Variables], observed: object, rows: int) -> list[Found]:
            self.predicate.expect(random["y"].event_shape)
            if random["y"].size != 2:
                raise ValueError(
                    f"{self!r} is about bits, but got {random['y'].size} classes. Use a Bernoulli."
                )
            return [(None, self.predicate.circuit, np.empty((rows, 0), np.int64))]

        return make_plan(batch, resolve)
