"""Why values fail: the predicate runs on them, while each false test notes its line.

A short circuit hides what comes after it. So the predicate runs again with the test that ended it
turned round, until it holds or ends in another way.
"""

import linecache
import re
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..common.origins import is_users
from ..errors import Row
from ..tracing import verdict
from ..tracing.trees import leaves
from .running import Runner

__all__ = ["Failures", "Violation"]

_MOST_RUNS = 20
_SECONDS_A_RERUN = 2.0  # code behind a guard that was turned round may never end
_SHOWN = 10
_COMPARISONS = frozenset("eq ne lt le gt ge".split())
# The result has a false entry just when an input has one.
_CONJUNCTIONS = frozenset(
    "all and iand rand logical_and bitwise_and cat stack flatten reshape view clone to".split()
)
_BARE_RETURN = re.compile(r"return (False|0)\s*(#.*)?")


@dataclass(frozen=True)
class Violation:
    """A line of the predicate, or of one of its helpers, that makes it fail.

    Attributes:
        expression: The part of the line that is false, where that is a tensor.
        entries: Which of its entries are false.
        compared: Its two sides, if it compares two numbers.
        variables: The numbers and strings in local variables at that moment, such as a loop's.
    """

    file: str
    line: int
    function: str
    source: str
    expression: str = ""
    entries: tuple[tuple[int, ...], ...] = ()
    compared: tuple[Any, ...] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        details = []
        if self.expression:
            details.append(f"{self.expression} is false")
        if self.entries:
            details.append(f"at {_some([str(list(entry)) for entry in self.entries], ', ')}")
        if self.compared:
            details.append("({} against {})".format(*self.compared))
        if self.variables:
            details.append(f"with {_some([f'{n}={x!r}' for n, x in self.variables.items()], ', ')}")
        head = f"{self.file}, line {self.line}, in {self.function}: {self.source}"
        return head.removesuffix(": ") + (f"\n  {' '.join(details)}" if details else "")


def _some(items: list[str], separator: str, total: int | None = None) -> str:
    rest = (total or len(items)) - _SHOWN
    return separator.join([*items[:_SHOWN], *[f"and {rest:,} more"] * (rest > 0)])


class Failures(Mapping[Row, list[Violation]]):
    """The violations of each row that fails, which `Constraint.why` finds as they are read."""

    def __init__(self, cases: Mapping[Row, Runner]) -> None:
        self._cases = cases

    def __getitem__(self, row: Row) -> list[Violation]:
        return _violations(self._cases[row])

    def __contains__(self, row: object) -> bool:
        return row in self._cases

    def __iter__(self) -> Iterator[Row]:
        return iter(self._cases)

    def __len__(self) -> int:
        return len(self._cases)

    def __repr__(self) -> str:
        rows = []
        for row in islice(self, _SHOWN):
            lines = _some([*map(str, self[row])], "\n") or "The rule has no lines of Python."
            rows.append(f"row {row}:\n{lines}".replace("\n", "\n  "))
        return _some(rows, "\n", len(self)) or "Every row holds."


def _violations(case: Runner) -> list[Violation]:
    """Those of a runner's one row. A predicate that stands for a file may name its own."""
    if hasattr(case.predicate, "violated_clauses"):
        return list(case.predicate.violated_clauses(*case.rows.values()))
    found: list[Violation] = []
    turned: set[int] = set()
    for _ in range(_MOST_RUNS):
        watch = _Watch(turned)
        with suppress(*[Exception, _Overrun] * bool(turned)):
            replace(case, predicate=partial(watch.run, case.predicate)).all()
        found += [one for one in watch.caller.causes if one not in found]
        if watch.caller.test is None:
            break
        turned.add(watch.caller.test)
    return found


class _Overrun(BaseException):
    pass


@dataclass
class _Visit:
    """One pass over a line of the user's.

    Attributes:
        causes: Why the latest thing that it tested or called was false, if it was.
        test: The number of that test in the run.
    """

    frame: Any = None
    line: int = 0
    previous: "_Visit | None" = None
    causes: list[Violation] = field(default_factory=list)
    test: int | None = None

    @property
    def source(self) -> str:
        return linecache.getline(self.frame.f_code.co_filename, self.line)


class _Watch(TorchFunctionMode):
    """One run, in which some truth tests of tensors give the opposite answer.

    Attributes:
        caller: What the predicate's caller learns of it.
    """

    def __init__(self, turned: Collection[int]) -> None:
        super().__init__()
        self.caller, self._turned = _Visit(), turned
        self._stack: list[_Visit] = []
        # These hold each tensor, so that no other takes its id.
        self._causes: dict[int, tuple[Tensor, list[Violation]]] = {}
        self._failed: dict[int, tuple[Tensor, int]] = {}  # the first test that found it false
        self._tests = 0
        self._deadline = time.monotonic() + _SECONDS_A_RERUN if turned else float("inf")

    def run(self, predicate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        debugger = sys.gettrace()
        sys.settrace(self._follow)
        try:
            with self:
                result = predicate(*args, **kwargs)
        except BaseException:
            self.caller = _Visit()
            raise
        finally:
            sys.settrace(debugger)
        if verdict(result):
            self.caller = _Visit()
        return result

    def _follow(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "call":
            if not is_users(frame.f_globals):
                return None
            self._stack.append(_Visit(frame, frame.f_lineno))
        elif event == "line":
            if time.monotonic() > self._deadline:
                raise _Overrun
            self._stack[-1].previous = None
            self._stack[-1] = _Visit(frame, frame.f_lineno, self._stack[-1])
        elif event == "return":
            with torch._C.DisableTorchFunction():
                self._returned(value)
            self._stack.pop()
        return self._follow

    def _returned(self, value: Any) -> None:
        """Hand the causes of a false result, or of a generator's false item, to the caller."""
        *callers, visit = self.caller, *self._stack
        caller, before = callers[-1], visit.previous
        if not isinstance(value, Tensor | np.ndarray | np.generic | int):
            return  # such as the end of a generator
        if verdict(value):
            caller.causes, caller.test = [], None
        elif isinstance(value, Tensor):
            causes = self._causes_of(value) or [self._violation(visit)]
            self._causes[id(value)] = value, causes
            caller.causes, caller.test = causes, self._failed.get(id(value), (None, None))[1]
        else:
            if before and _BARE_RETURN.fullmatch(visit.source.strip()):
                after_loop = before.source.lstrip().startswith(("for ", "while "))
                visit = visit if after_loop else before
            caller.causes, caller.test = visit.causes or [self._violation(visit)], visit.test

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if not self._stack:
            return result
        name, visit = getattr(function, "__name__", ""), self._stack[-1]
        if name in ("__bool__", "item") and isinstance(result, bool):
            self._tests += 1
            result ^= self._tests in self._turned
            visit.causes, visit.test = [] if result else self._causes_of(args[0]), self._tests
            if not result:
                self._failed.setdefault(id(args[0]), (args[0], self._tests))
        elif isinstance(result, Tensor) and result.dtype is torch.bool:
            with torch._C.DisableTorchFunction():
                causes = [] if result.all() else self._blame(name.strip("_"), result, args)
            self._causes[id(result)] = result, causes
        return result

    def _causes_of(self, value: Any) -> list[Violation]:
        return self._causes.get(id(value), (None, []))[1]

    def _blame(self, name: str, result: Tensor, args: Any) -> list[Violation]:
        """The causes of an operation's false entries."""
        if name in _CONJUNCTIONS and any(causes := [*map(self._causes_of, leaves(args))]):
            return [one for some in causes for one in some]
        visit = self._stack[-1]
        positions = visit.frame.f_code.co_positions()
        line, last, start, stop = next(islice(positions, visit.frame.f_lasti // 2, None))
        sides = [*map(_number, args)] if name in _COMPARISONS else [None]
        found = replace(
            self._violation(visit),
            expression=visit.source.encode()[start:stop].decode() if line == last else "",
            entries=tuple(map(tuple, (~result).nonzero().tolist())) if result.ndim else (),
            compared=() if None in sides else tuple(sides),
        )
        return [found]

    def _violation(self, visit: _Visit) -> Violation:
        local = {n: x for one in self._stack for n, x in one.frame.f_locals.items()}
        shown = {name: x if isinstance(x, str) else _number(x) for name, x in local.items()}
        variables = {n: x for n, x in shown.items() if x is not None and not isinstance(x, bool)}
        code = visit.frame.f_code
        return Violation(
            code.co_filename, visit.line, code.co_name, visit.source.strip(), variables=variables
        )


def _number(value: Any) -> Any:
    if isinstance(value, Tensor | np.generic) and not value.ndim:
        value = value.item()
    return value if isinstance(value, int | float) else None
