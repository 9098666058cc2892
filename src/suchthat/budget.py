"""Limits on the work of one compilation."""

import copy
import math
import threading
import time
from dataclasses import dataclass
from typing import Any

from .common.progress import Progress
from .errors import TooComplexError

__all__ = ["Budget", "Clock", "Meter"]


@dataclass(frozen=True)
class Budget:
    """What one compilation may spend before it raises `TooComplexError`.

    Args:
        seconds: Wall-clock time for tracing and compiling.
        nodes: The size of the formula and of the circuit. Memory grows with it, by under 1 kB
            a node.

    Example:
        >>> from suchthat import constraint
        >>> constraint(lambda y: y.any(), budget=Budget(seconds=60)).budget
        Budget(seconds=60, nodes=3000000)
    """

    seconds: float = 20.0
    nodes: int = 3_000_000

    def __post_init__(self) -> None:
        if not (self.seconds > 0 and self.nodes > 0):
            raise ValueError(f"A budget's seconds and nodes must be positive, but got {self}.")


class Clock:
    """Wall-clock time, less what numba spends on a kernel's first use. That is no rule's fault."""

    _lock = threading.Lock()
    _state: tuple[float, float] = (math.inf, 0.0)  # when it stopped, and how far it is behind

    @classmethod
    def now(cls) -> float:
        stopped, behind = cls._state
        return min(time.monotonic(), stopped) - behind

    @classmethod
    def run(cls, kernel: Any, *args: Any) -> Any:
        """Call a kernel that has one signature."""
        if not kernel.signatures:
            with cls._lock:
                stopped, behind = cls._state = time.monotonic(), cls._state[1]
                try:
                    kernel.compile(tuple(map(kernel.typeof_pyval, args)))
                finally:
                    cls._state = math.inf, behind + time.monotonic() - stopped
        return kernel(*args)


class Meter:
    """A budget being spent."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.deadline = Clock.now() + budget.seconds
        self._whole: Meter | None = None
        self._progress = Progress.current.get()
        if self._progress:
            self._progress.compilations += 1

    def check(self, nodes: int = 0) -> None:
        """Raise if the time is up, or if a structure of this many nodes is too large."""
        if nodes > self.budget.nodes:
            raise TooComplexError(f"it needs more than {self.budget.nodes:,} nodes")
        now = Clock.now()
        if now > self.deadline:
            raise TooComplexError(f"it needs more than {self.budget.seconds:g} seconds")
        if self._whole:
            self._whole.check(nodes)
        elif self._progress:
            self._progress.update(nodes, self.deadline - now)

    def portion(self, share: float) -> "Meter":
        """A meter that runs out after a share of the time that is left."""
        meter, now = copy.copy(self), Clock.now()
        meter.deadline, meter._whole = now + share * (self.deadline - now), self
        return meter
