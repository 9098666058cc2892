"""Limits on the work of one compilation."""

import time
from dataclasses import dataclass

from .errors import TooComplexError

__all__ = ["Budget", "Meter"]


@dataclass(frozen=True)
class Budget:
    """What one compilation may spend before it raises `TooComplexError`.

    Args:
        seconds: Wall-clock time for tracing and compiling.
        nodes: The size of the formula and of the circuit. Memory grows with it, by under 1 kB
            a node.
    """

    seconds: float = 20.0
    nodes: int = 3_000_000

    def __post_init__(self) -> None:
        if not (self.seconds > 0 and self.nodes > 0):
            raise ValueError(f"A budget's seconds and nodes must be positive, but got {self}.")


class Meter:
    """A budget being spent."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.deadline = time.monotonic() + budget.seconds

    def check(self, nodes: int = 0) -> None:
        """Raise if the time is up, or if a structure of this many nodes is too large."""
        if nodes > self.budget.nodes:
            raise TooComplexError(f"it needs more than {self.budget.nodes:,} nodes")
        if time.monotonic() > self.deadline:
            raise TooComplexError(f"it needs more than {self.budget.seconds:g} seconds")

    def portion(self, share: float) -> "Meter":
        """A meter that runs out after a share of the time that is left."""
        meter = Meter(self.budget)
        now = time.monotonic()
        meter.deadline = now + share * (self.deadline - now)
        return meter
