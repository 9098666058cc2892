"""What is to be compiled, and what an engine makes of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from ..batches.arguments import Arguments
from ..budget import Meter
from ..common.variables import Variables
from ..tracing import Trace

__all__ = ["Form", "Problem", "Recorded"]


@dataclass(slots=True)
class Problem:
    """A predicate and its arguments. Those that are neither random nor observed are constants."""

    predicate: Callable[..., Any]
    arguments: Arguments
    random: Mapping[str, Variables]
    observed: Mapping[str, Tensor]
    rows: int

    @property
    def real(self) -> bool:
        return any(variables.real for variables in self.random.values())


class Recorded(ABC):
    """A predicate that has its traces already, and never changes."""

    @abstractmethod
    def trace(self, problem: Problem, meter: Meter) -> Trace: ...


class Form(Protocol):
    """A formula, compiled for one engine."""

    @property
    def slots(self) -> list[int]:
        """The observed slots that it reads."""

    @property
    def size(self) -> int:
        """A measure of its memory and of a query's work."""

    def describe(self) -> list[str]:
        """The engine and the size, for `summary`."""

    def bind(self, observed: Any) -> Any:
        """What answers queries for a batch whose slots have these values, `[rows, slots]`."""
