"""A line on standard error while a long compilation runs."""

import threading
import time
from contextvars import ContextVar
from typing import Any

__all__ = ["Progress"]

QUIET_SECONDS = 2.0
_SECONDS_APART = 0.5


class Progress:
    """A context in which meters report. It shows nothing at first, and erases its line at the end.

    Attributes:
        compilations: How many have started in it.
        nodes: The latest size that a meter has seen.
    """

    __slots__ = ("_bar", "_due", "_start", "_subject", "_thread", "_token", "compilations", "nodes")
    current: ContextVar["Progress | None"] = ContextVar("progress", default=None)

    def __init__(self, subject: object) -> None:
        self._subject, self._thread = subject, threading.get_ident()
        self._start = time.monotonic()
        self._due = self._start + QUIET_SECONDS
        self._bar: Any = None
        self.compilations = self.nodes = 0

    def __enter__(self) -> None:
        self._token = self.current.set(self)

    def __exit__(self, *_: object) -> None:
        self.current.reset(self._token)
        self._thread = 0
        if self._bar is not None:
            self._bar.close()

    def update(self, nodes: int, seconds_left: float) -> None:
        """Any thread may report. Only the one that waits for the result draws."""
        self.nodes = nodes or self.nodes
        now = time.monotonic()
        if now < self._due or threading.get_ident() != self._thread:
            return
        self._due = now + _SECONDS_APART
        form = f"form {self.compilations:,}, " * (self.compilations > 1)
        line = (
            f"Compiling {self._subject}: {now - self._start:.0f} s, {form}{self.nodes:,} nodes, "
            f"{seconds_left:.0f} s of budget left"
        )
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(desc=line, bar_format="{desc}", leave=False)
        self._bar.set_description_str(line)
