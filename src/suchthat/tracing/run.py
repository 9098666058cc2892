"""The state of one symbolic execution: where it is, what went wrong, and who can see a change."""

import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NoReturn, Protocol, TypeVar

from ..budget import Meter
from ..common.origins import describe_line, is_users
from ..errors import TooComplexError, UnsupportedError
from ..formula import Formula, Node, Value, is_random
from .observations import NeedsValue, Observations
from .paths import UNKNOWN, Path, Paths

T = TypeVar("T")

MAX_CASES = 2**15
EXTERNAL = -1  # the birth time of an object that the predicate did not make


class Dead(BaseException):
    """Every execution of the current path has failed."""


@dataclass
class Audience:
    """Executions that are set aside. They will see changes to objects born up to `time`."""

    path: Path
    time: int

    def add(self, path: Path, time: int) -> None:
        self.path, self.time = self.path.meet(path), max(self.time, time)


class Activation(Protocol):
    """A call in progress."""

    def audiences(self) -> Iterable[Audience]: ...

    def place(self) -> str | None:
        """The user's line that it has reached."""


@dataclass
class _Cases:
    """One operation, run again for each case that it asks about."""

    start: Path
    time: int = 0  # when the current case began
    pending: list[Path] = field(default_factory=list)
    forked: bool = False
    deferred: list[Callable[[], None]] = field(default_factory=list)
    native: Any = None  # the user's function that is running without the interpreter
    opaque: Any = None  # the same, once it has run
    changed: bool = False  # whether this case changed something that the next would see

    def audiences(self) -> Iterable[Audience]:
        return [Audience(self.start, self.time)] if self.forked else []

    def place(self) -> None:
        return None


def _opaque(function: Any) -> str:
    return (
        f"{function.__name__}() has try, with, match or super(), and so runs once for each case. "
        "Move those out of it"
    )


class Run:
    """One symbolic execution of a predicate.

    Args:
        meter: The budget.
        satisfiable: Decides whether a condition can hold, which ends loops on random values.
        operate: Applies a PyTorch function or a Python operator to stand-ins.

    Attributes:
        path: The executions that the code now running stands for.
        real: Whether random arguments are real, so that observed floats need not be whole.
        faults: Errors that the predicate raises, each with its condition.
        consumers: The paths that are waiting for an item from a generator.
    """

    def __init__(
        self,
        meter: Meter,
        satisfiable: Callable[[Formula, Node], bool],
        operate: Callable[..., Any],
    ) -> None:
        self.operate = partial(operate, self)
        self.real = False
        self.observations = Observations()
        self.formula = Formula(meter, self.observations.range_of)
        self.paths = Paths(self.formula)
        self.path = self.paths.root
        self.faults: list[tuple[Node, Exception]] = []
        self.stack: list[Activation] = []
        self.consumers: list[Path] = []
        self.ragged: set[int] = set()  # containers whose items may be absent
        self.insertions: dict[int, list[Any]] = {}  # ragged dictionaries' keys, as inserted
        self.made: dict[int, tuple[object, int]] = {}  # results that may or may not be new
        self.shadows: dict[int, Any] = {}  # traced stand-ins for plain tensors' storage
        self.memories: dict[int, Any] = {}  # for plain storage that traced tensors may alias
        self.advanced: dict[int, tuple[object, Path]] = {}  # where each iterator last moved
        self.now: Callable[[], int] = count(1).__next__
        self._births: dict[int, tuple[object, int]] = {}
        self._satisfiable = satisfiable

    @property
    def native(self) -> bool:
        """Whether a user's function is running without the interpreter."""
        return bool(self.stack) and getattr(self.stack[-1], "native", None) is not None

    @contextmanager
    def running_natively(self, function: Any) -> Iterator[None]:
        cases = self._cases
        cases.native = function
        try:
            yield
        finally:
            cases.native, cases.opaque = None, function

    @property
    def _cases(self) -> _Cases:
        cases = self.stack[-1]
        assert isinstance(cases, _Cases)
        return cases

    # Failure

    def place(self, error: BaseException | None = None) -> str:
        """The user's line that is running, or that an error came from."""
        frames = traceback.walk_tb(error.__traceback__) if error else ()
        lines = [describe_line(f.f_code, line) for f, line in frames if is_users(f.f_globals)]
        places = [*filter(None, (activation.place() for activation in self.stack)), *lines]
        return places[-1] if places else "the predicate"

    def guard(self) -> Node:
        """The condition under which the current code runs."""
        return self._narrowed(self.paths.root)

    def _narrowed(self, ancestor: Path) -> Node:
        return self.formula.and_(
            *(self.paths.since(ancestor, p) for p in [*self.consumers, self.path])
        )

    def fault(self, condition: Node, error: Exception) -> None:
        """Note that the predicate raises here when a condition holds. It may turn out never to."""
        if condition is self.formula.false:
            return
        if self.native and not isinstance(error, UnsupportedError):
            if self.decide(condition):
                raise error  # the user's own `except` may be waiting for it
            return
        if not hasattr(error, "place"):
            error.place = place = self.place(error)  # type: ignore[attr-defined]
            if isinstance(error, UnsupportedError | TooComplexError):
                error.args = (f"{error}\n  at {place}",)
            else:
                error.add_note(f"The predicate can raise this, at {place}")
        condition = self.formula.and_(self.guard(), condition)
        first = condition is self.formula.true and not self.faults
        if first or isinstance(error, TooComplexError | RecursionError):
            raise error
        self.faults.append((condition, error))

    def refuse(self, message: str) -> NoReturn:
        """Fail on this path, in a way that the user's `except` does not catch."""
        error = UnsupportedError(message)
        error.place = self.place()  # type: ignore[attr-defined]
        error.args = (f"{message}\n  at {error.place}",)  # type: ignore[attr-defined]
        self.faults.append((self.guard(), error))
        raise Dead

    def possible(self, patient: bool) -> bool:
        """Whether any execution takes the current path, in a long loop or recursion."""
        guard = self.guard()
        if guard.constant:
            return bool(guard.data)
        if not self._satisfiable(self.formula, guard):
            return False
        last = self.path.condition
        if not patient and not is_random(last):
            raise NeedsValue(
                self.observations.arguments_in(last)
            )  # only observed values can say when it ends
        return True

    # Case splits, for code that needs plain values

    def explore(self, operation: Callable[[], T], merge: Callable[[list[tuple[Node, T]]], T]) -> T:
        """Run an operation for each case that `pick` opens in it, and merge the results."""
        cases, outcomes = _Cases(self.path), []
        cases.pending.append(self.path)
        self.stack.append(cases)
        try:
            while cases.pending:
                self.path, cases.time, cases.changed = cases.pending.pop(), self.now(), False
                try:
                    result = operation()
                    outcomes.append((self.path, result))
                    if cases.forked:
                        self.formula.meter.check()
                    if len(outcomes) + len(cases.pending) > MAX_CASES:
                        raise TooComplexError(
                            f"one step of it splits into over {MAX_CASES:,} cases"
                        )
                except Dead:
                    pass
                except Exception as error:
                    if isinstance(error, TooComplexError) and cases.opaque:
                        error.args = (f"{error}, as {_opaque(cases.opaque)}",)
                    self.fault(self.formula.true, error)
        finally:
            self.stack.pop()
            self.path = cases.start
        for change in cases.deferred:
            change()
        if not outcomes:
            raise Dead
        return self.paths.join(outcomes, merge)[1]

    def pick(self, key: Hashable, options: Callable[[], Sequence[tuple[Node, T]]]) -> T:
        """One of the values that `key` can have. The operation runs again for each other one."""
        if (value := self.paths.known(self.path, key)) is not UNKNOWN:
            return value
        live = [pair for pair in options() if self.paths.holds(self.path, pair[0]) is not False]
        if not live:
            raise Dead
        if len(live) > 1:
            cases = self._cases
            if cases.changed:
                self.refuse(
                    "This step changes an object or advances an iterator, and then needs a random "
                    "value as a plain one. Write it as a plain loop, without try or with."
                )
            self.path, *others = self.paths.split(self.path, key, live)
            cases.pending += reversed(others)
            cases.forked = True
        return live[0][1]

    def decide(self, condition: Node) -> bool:
        """A condition as a plain bool."""
        known = self.paths.holds(self.path, condition)
        options = [(condition, 1), (self.formula.not_(condition), 0)]
        return bool(self.pick(condition, lambda: options)) if known is None else known

    def concrete(self, node: Node) -> Value:
        """A node as a plain number."""
        if node.constant:
            return node.data
        if node.boolean:
            return int(self.decide(node))

        def options() -> list[tuple[Node, Value]]:
            if arguments := self.observations.arguments_in(node):
                raise NeedsValue(arguments)
            if len(node.values) > MAX_CASES:
                raise TooComplexError(f"one step of it splits into {len(node.values):,} cases")
            return [(self.formula.within(node, value, value), value) for value in node.values]

        return self.pick(node, options)

    # Changes to objects

    def born(self, value: T, identity: int | None = None) -> T:
        """Record that the predicate has just made an object."""
        self._births.setdefault(id(value) if identity is None else identity, (value, self.now()))
        return value

    def birth(self, identity: int) -> int:
        return self._births.get(identity, (None, EXTERNAL))[1]

    def change(self, birth: int) -> Node:
        """Announce a change to an object, and return the condition to make it under.

        The condition is true unless other executions, now set aside, will see the object too.
        """
        for cases in self.stack:
            if isinstance(cases, _Cases) and birth <= cases.time:
                cases.changed = True
        if birth == EXTERNAL:
            return self.guard()
        paths = [a.path for call in self.stack for a in call.audiences() if birth <= a.time]
        if not paths:
            return self.formula.true
        ancestor = self.path
        for path in [*paths, *self.consumers]:
            ancestor = ancestor.meet(path)
        return self._narrowed(ancestor)

    def spend(self) -> None:
        """Announce that the current operation cannot be run again for another case."""
        self._cases.changed = True

    def defer(self, change: Callable[[], None]) -> None:
        """Make a change once every case of the current operation has seen the old state."""
        self._cases.deferred.append(change)

    def refuse_side_effect(self, what: str) -> NoReturn:
        self.refuse(
            f"The predicate changes {what} under a condition on random values, or stores a random "
            "value outside itself. Keep such state in its own variables, lists, sets, "
            "dictionaries or tensors."
        )
