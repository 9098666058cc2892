"""An SMT-LIB script as a predicate."""

import inspect
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..budget import Budget, Meter
from ..common.variables import Variables
from ..formula.smtlib import Script
from ..plan import Array
from ..rules.rule import Holds
from ..sampling.evaluation import Evaluator
from ..tracing.tensors import lift
from ..tracing.values import Traced


class Assertions:
    """Whether a vector of reals, and one of bits if the file has any, satisfy its assertions.

    Attributes:
        reals, booleans: The names of their entries.
        declared_variables: What its arguments are, so that it can be saved before any query.
    """

    def __init__(self, path: Path, text: str) -> None:
        self._script, self._text, self.__name__ = Script(path, text), text, path.stem
        self.reals, self.booleans = self._script.reals, self._script.booleans
        self._names = {"x": self.reals, "bits": self.booleans}
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD)
                for n, x in self._names.items()
                if x
            ]
        )
        kinds = {
            "bits": Variables((len(self.booleans),), 2),
            "x": Variables((len(self.reals),), real=torch.float64, degree=2),
        }
        self.declared_variables = {name: kind for name, kind in kinds.items() if kind.count}
        self._root = self._script.alone(Meter(Budget()))[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Assertions, (self._script.path, self._text)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self.__signature__.bind(*args, **kwargs).arguments
        for name, value in given.items():
            if tuple(value.shape) != (count := len(self._names[name]),):
                raise ValueError(
                    f"{self.__name__} needs {name} of shape ({count},) in each row, for "
                    f"{', '.join(self._names[name]):.200}, but it has shape {tuple(value.shape)}."
                )
        run = next((x.run for x in given.values() if isinstance(x, Traced)), None)
        if run is None:
            return Holds.apply(torch.cat([x.detach().double() for x in given.values()]), self)
        reals, bits = (
            lift(run, given[name]).nodes() if name in given else [] for name in self._names
        )
        root = self._script.build(run.formula, reals, [*map(run.formula.truth, bits)]).assertions()
        return Traced.of(run, [root], (), torch.bool)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator([self._root])

    def holds(self, values: Array) -> Array:
        found = self._evaluator.values([*values.T], np.empty((0, len(values))))[self._root]
        return np.broadcast_to(found, len(values)).copy()
