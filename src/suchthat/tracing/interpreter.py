"""Running bytecode on stand-ins, taking both sides of a random branch and merging them again.

States wait at the instruction that they have reached, and the earliest runs first. So the sides of
a branch meet where they rejoin, and a loop's iteration ends for all before the next begins. That
keeps the work polynomial where following each path to its end would not.
"""

import inspect
import operator
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any

from ..common.origins import describe_line, is_users
from ..errors import TooComplexError
from ..formula import Node
from . import changes, containers
from .bytecode import Instruction, Program
from .merging import UNSET, attempt, merge
from .paths import Path
from .run import Audience, Dead, Run
from .values import Choice, Maybe, Number, Stream, Traced

Caller = Callable[[Run, Any, list[Any], dict[str, Any]], Any]

_NULL = object()  # the empty half of a callable on the stack
_END = object()
_STOP = -1  # an instruction's answer when its state has been set aside
_CALLS_A_THREAD = 32  # each call takes ten of Python's frames, and the limit is for each thread
_PATIENCE = 64  # iterations or nested calls before observed values must decide when to stop


@dataclass
class _State:
    stack: list[Any]
    slots: list[Any]
    cells: list[Any]  # the contents of the function's own cells, which differ between states


@dataclass
class _Queue:
    """The states that wait at one instruction."""

    turn: tuple[int, ...]
    audience: Audience
    states: list[tuple[Path, _State]] = field(default_factory=list)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except (ValueError, AttributeError):
        return UNSET


class Frame:
    """One call of a Python function.

    Args:
        call: Applies any callable, by starting another frame if it is a Python function.
    """

    def __init__(
        self,
        run: Run,
        call: Caller,
        function: FunctionType,
        program: Program,
        args: list[Any],
        kwargs: dict[str, Any],
    ) -> None:
        self.run, self.function, self.program, self._call = run, function, program, call
        self.start, self.started = run.path, run.now()
        self.position = 0
        self.stack: list[Any] = []
        self.slots = self._bind(args, kwargs)
        self._waiting: dict[int, _Queue] = {}
        self._laps: dict[int, tuple[int, Path]] = {}
        self._yielded: Any = _END
        self._park(0, run.path)

    def _bind(self, args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
        code, closure = self.function.__code__, self.function.__closure__ or ()
        starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        if kwargs or starred or code.co_kwonlyargcount or len(args) != code.co_argcount:
            bound = inspect.signature(self.function, follow_wrapped=False).bind(*args, **kwargs)
            bound.apply_defaults()
            args = [bound.arguments[name] for name in code.co_varnames[: len(bound.arguments)]]
            if code.co_flags & inspect.CO_VARKEYWORDS:
                self.run.born(args[-1])
        return [*args, *[UNSET] * (self.program.slots - len(args) - len(closure)), *closure]

    def audiences(self) -> Iterable[Audience]:
        return (queue.audience for queue in self._waiting.values())

    def place(self) -> str | None:
        line = self.program.instructions[self.position].line
        return (
            describe_line(self.function.__code__, line)
            if is_users(self.function.__globals__)
            else None
        )

    def result(self) -> Any:
        """What the call returns: for a generator, a stream that runs it on demand."""
        if self.function.__code__.co_flags & inspect.CO_GENERATOR:
            return Stream(self.run, self)
        depth = sum(getattr(call, "program", None) is self.program for call in self.run.stack)
        if depth >= 8 and depth.bit_count() == 1 and not self.run.possible(depth < _PATIENCE):
            raise Dead
        calls = sum(isinstance(call, Frame) for call in self.run.stack) + 1
        if calls > sys.getrecursionlimit():
            raise TooComplexError("its calls nest past Python's recursion limit")
        if calls % _CALLS_A_THREAD:
            self._resume()
        else:
            with ThreadPoolExecutor(1) as fresh_stack:
                fresh_stack.submit(self._resume).result()
        if not self.stack:
            raise Dead
        return self.stack[0]

    def __iter__(self) -> "Frame":
        return self

    def __next__(self) -> Any:
        self.run.consumers.append(self.run.path)
        try:
            self._resume()
        finally:
            self.run.consumers.pop()
        item, self._yielded = self._yielded, _END
        if item is _END:
            raise StopIteration
        return item

    # Scheduling

    def _resume(self) -> None:
        """Run until the next yield, or until every state has returned or failed."""
        run, outer, end = self.run, self.run.path, len(self.program.instructions)
        run.stack.append(self)
        try:
            while self._waiting and self._yielded is _END:
                position = min(self._waiting, key=lambda at: self._waiting[at].turn)
                self._restore(position)
                if position < end:
                    self._run_from(position)
                    self.stack = []
        finally:
            run.stack.pop()
            run.path = outer

    def _run_from(self, position: int) -> None:
        instructions = self.program.instructions
        try:
            while position not in self._waiting:
                self.position, instruction = position, instructions[position]
                target = getattr(self, instruction.name)(instruction)
                if target == _STOP:
                    return
                position = position + 1 if target is None else target
                if target is not None and (self._waiting or target <= self.position):
                    break
            self._park(position, self.run.path)
        except Dead:
            pass

    def _park(self, position: int, path: Path, time: int | None = None) -> None:
        """Set a copy of the current state aside, to go on from a position."""
        turn: tuple[int, ...] = (position,)
        if position <= self.position and position in self.program.loop_ends:
            is_for = self.program.instructions[position].name == "for_iter"
            turn = (self.program.loop_ends[position], is_for, -position if is_for else position)
        time = self.run.now() if time is None else time
        queue = self._waiting.setdefault(position, _Queue(turn, Audience(path, time)))
        queue.audience.add(path, time)
        cells = [_contents(self.slots[slot]) for slot in self.program.cells]
        queue.states.append((path, _State(self.stack.copy(), self.slots.copy(), cells)))

    def _restore(self, position: int) -> None:
        run, live = self.run, self.program.live[position]

        def merge_states(options: list[tuple[Node, _State]]) -> _State:
            tests, states = zip(*options, strict=True)

            def column(values: Iterable[Any]) -> Any:
                return merge(run, list(zip(tests, values, strict=True)))

            slots = enumerate(zip(*(state.slots for state in states), strict=True))
            return _State(
                list(map(column, zip(*(state.stack for state in states), strict=True))),
                [column(values) if live >> slot & 1 else UNSET for slot, values in slots],
                list(map(column, zip(*(state.cells for state in states), strict=True))),
            )

        queue = self._waiting.pop(position)
        run.path, state = run.paths.join(queue.states, merge_states)
        self.stack, self.slots = state.stack, state.slots
        for slot, value in zip(self.program.cells, state.cells, strict=True):
            if isinstance(self.slots[slot], CellType) and value is not UNSET:
                self.slots[slot].cell_contents = value

    def _lap(self, head: int) -> None:
        """Count an iteration. Now and then, see whether any execution is still in a while loop."""
        run = self.run
        run.formula.meter.check()
        laps, path = self._laps.get(head, (0, self.start))
        if path is not run.path and self.program.instructions[head].name != "for_iter":
            self._laps[head] = laps + 1, run.path
            if laps >= 8 and laps.bit_count() == 1 and not run.possible(laps < _PATIENCE):
                del self._laps[head]
                raise Dead

    # Helpers for instructions

    def _pop(self, count: int) -> list[Any]:
        items = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return items

    def _attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        return attempt(self.run, lambda: function(*args))

    def _apply(self, function: Any, args: list[Any], kwargs: dict[str, Any] | None = None) -> Any:
        return attempt(self.run, lambda: self._call(self.run, function, args, kwargs or {}))

    def _fail(self, error: Exception) -> int:
        self.run.fault(self.run.formula.true, error)
        return _STOP

    # Instructions. Each returns where to go next, or nothing for the following one.

    def push(self, i: Instruction) -> None:
        self.stack.append(i.argument)

    def push_null(self, i: Instruction) -> None:
        self.stack.append(_NULL)

    def pop(self, i: Instruction) -> None:
        self.stack.pop()

    def copy(self, i: Instruction) -> None:
        self.stack.append(self.stack[-i.argument])

    def swap(self, i: Instruction) -> None:
        self.stack[-1], self.stack[-i.argument] = self.stack[-i.argument], self.stack[-1]

    def load_fast(self, i: Instruction) -> int | None:
        return self._load(self.slots[i.argument])

    def load_deref(self, i: Instruction) -> int | None:
        return self._load(_contents(self.slots[i.argument]))

    def _load(self, value: Any) -> int | None:
        self.stack.append(value)
        return (
            self._fail(UnboundLocalError("a variable is read before it is set"))
            if value is UNSET
            else None
        )

    def take_fast(self, i: Instruction) -> None:
        self.stack.append(self.slots[i.argument])
        self.slots[i.argument] = UNSET

    def store_fast(self, i: Instruction) -> None:
        self.slots[i.argument] = self.stack.pop()

    def make_cell(self, i: Instruction) -> None:
        value = self.slots[i.argument]
        self.slots[i.argument] = self.run.born(CellType() if value is UNSET else CellType(value))

    def store_deref(self, i: Instruction) -> None:
        cell, value = self.slots[i.argument], self.stack.pop()
        if i.argument not in self.program.cells:
            value = changes.assigned(self.run, cell, value, _contents(cell))
        cell.cell_contents = value

    def load_global(self, i: Instruction) -> int | None:
        function: Any = self.function
        for namespace in (function.__globals__, function.__builtins__):
            if i.argument in namespace:
                return self._load(namespace[i.argument])
        return self._fail(NameError(f"name {i.argument!r} is not defined"))

    def store_global(self, i: Instruction) -> None:
        self._apply(operator.setitem, [self.function.__globals__, i.argument, self.stack.pop()])

    def load_attr(self, i: Instruction) -> None:
        self.stack.append(self._apply(getattr, [self.stack.pop(), i.argument]))

    def store_attr(self, i: Instruction) -> None:
        value, owner = self._pop(2)
        self._apply(setattr, [owner, i.argument, value])

    def store_item(self, i: Instruction) -> None:
        value, container, key = self._pop(3)
        self._apply(operator.setitem, [container, key, value])

    def import_name(self, i: Instruction) -> None:
        level, names = self._pop(2)
        self.stack.append(
            self._attempt(__import__, i.argument, self.function.__globals__, None, names, level)
        )

    def import_from(self, i: Instruction) -> None:
        self.stack.append(self._attempt(getattr, self.stack[-1], i.argument))

    def apply(self, i: Instruction) -> None:
        function, count = i.argument
        self.stack.append(self._apply(function, self._pop(count)))

    def collect(self, i: Instruction) -> None:
        method, count, depth = i.argument
        args = self._pop(count)
        self._apply(getattr(self.stack[-depth], method), args)

    def build_tuple(self, i: Instruction) -> None:
        self.stack.append(tuple(self._pop(i.argument)))

    def build_list(self, i: Instruction) -> None:
        self.stack.append(self.run.born(self._pop(i.argument)))

    def build_slice(self, i: Instruction) -> None:
        self.stack.append(self._apply(slice, self._pop(i.argument)))

    def build_set(self, i: Instruction) -> None:
        items, built = self._pop(i.argument), self.run.born(set[Any]())
        for item in items:
            self._apply(built.add, [item])
        self.stack.append(built)

    def build_map(self, i: Instruction) -> None:
        items = self._pop(2 * i.argument)
        self._build_dict(items[::2], items[1::2])

    def build_const_key_map(self, i: Instruction) -> None:
        keys = self.stack.pop()
        self._build_dict(keys, self._pop(len(keys)))

    def _build_dict(self, keys: list[Any], values: list[Any]) -> None:
        self.stack.append(self.run.born({}))
        for key, value in zip(keys, values, strict=True):
            self._apply(operator.setitem, [self.stack[-1], key, value])

    def unpack_sequence(self, i: Instruction) -> None:
        self.stack += reversed(self._attempt(self._unpacked, self.stack.pop(), i.argument, None))

    def unpack_ex(self, i: Instruction) -> None:
        self.stack += reversed(
            self._attempt(self._unpacked, self.stack.pop(), i.argument & 255, i.argument >> 8)
        )

    def _unpacked(self, sequence: Any, before: int, after: int | None) -> tuple[Any, ...]:
        items = (
            sequence if type(sequence) is tuple else tuple(containers.settle(self.run, sequence))
        )
        stop = len(items) - (after or 0)
        if stop < before or (after is None and stop > before):
            raise ValueError(f"cannot unpack {len(items)} values into {before + (after or 0)}")
        if after is None:
            return items
        return (*items[:before], self.run.born(list(items[before:stop])), *items[stop:])

    def make_function(self, i: Instruction) -> None:
        code = self.stack.pop()
        cells = tuple(CellType() for _ in code.co_freevars)
        self.stack.append(FunctionType(code, self.function.__globals__, closure=cells))

    def set_function_attribute(self, i: Instruction) -> None:
        value, function = self._pop(2)
        if i.argument == 8:
            old, function = (
                function,
                FunctionType(function.__code__, function.__globals__, closure=value),
            )
            function.__defaults__, function.__kwdefaults__ = old.__defaults__, old.__kwdefaults__
        elif i.argument in (1, 2):
            setattr(function, "__defaults__" if i.argument == 1 else "__kwdefaults__", value)
        self.stack.append(function)

    def call(self, i: Instruction) -> None:
        names = self.stack.pop()
        function, *args = (item for item in self._pop(i.argument + 2) if item is not _NULL)
        split = len(args) - len(names)
        self.stack.append(
            self._apply(function, args[:split], dict(zip(names, args[split:], strict=True)))
        )

    def call_unpacked(self, i: Instruction) -> None:
        run, (function, args, *kwargs) = (
            self.run,
            (item for item in self._pop(4) if item is not _NULL),
        )

        def unpack_and_call() -> Any:
            named = dict(containers.settle(run, kwargs[0])) if kwargs else {}
            return self._call(run, function, list(containers.settle(run, args)), named)

        self.stack.append(attempt(run, unpack_and_call))

    def jump(self, i: Instruction) -> int | None:
        if i.target is not None and i.target <= self.position:
            self._lap(i.target)
        return i.target

    def jump_if(self, i: Instruction) -> int | None:
        value = self.stack.pop()
        if type(value) is not bool:
            value = self._apply(bool, [value])
        if type(value) is bool:
            return self.jump(i) if value == i.argument else None
        return self._branch(containers.truth(self.run, value), i)

    def _branch(self, condition: Node, i: Instruction) -> int:
        for path, value in self.run.paths.branch(self.run.path, condition):
            self.run.path = path
            try:
                target = self.jump(i) if value == i.argument else self.position + 1
                self._park(target or 0, self.run.path)
            except Dead:
                pass
        return _STOP

    def for_iter(self, i: Instruction) -> int | None:
        keeps_iterator, placeholders, sends = i.argument
        sent = self._pop(sends)
        if not isinstance(self.stack[-1], Stream) and not hasattr(self.stack[-1], "__next__"):
            self.stack[-1] = self._apply(iter, [self.stack[-1]])
        item = self._attempt(containers.advance, self.run, self.stack[-1], _END)
        if item is _END:
            self.stack[len(self.stack) - 1 + keeps_iterator :] = [None] * placeholders
            return i.target
        if isinstance(item, Maybe):
            present = None
            for path, value in self.run.paths.branch(self.run.path, item.condition):
                if value:
                    present = path
                else:
                    self.stack += sent
                    self._park(self.position, path)
                    self._pop(sends)
            if present is None:
                return _STOP
            self.run.path, item = present, item.value
        self.stack.append(item)
        return None

    def yield_value(self, i: Instruction) -> int:
        run = self.run
        self._yielded = containers.guarded(
            run, run.paths.since(self.start, run.path), self.stack.pop()
        )
        self.stack.append(None)
        self._park(self.position + 1, run.path)
        return _STOP

    def return_value(self, i: Instruction) -> int:
        value = self.stack[-1]
        self.stack = [None if self.function.__code__.co_flags & inspect.CO_GENERATOR else value]
        self._park(len(self.program.instructions), self.run.path, self._newest_in(value))
        return _STOP

    def _newest_in(self, value: Any) -> int | None:
        """Once a number is returned, the objects that this call made are out of its sight."""
        if isinstance(value, Traced):
            return max(self.started, value.memory.born)
        return (
            self.started if value is None or isinstance(value, int | float | str | Number) else None
        )

    def raise_varargs(self, i: Instruction) -> int:
        error = (
            self._pop(i.argument)[0]
            if i.argument
            else RuntimeError("No active exception to reraise")
        )
        if isinstance(error, Choice):
            error = error.options[0][1]
        return self._fail(error() if isinstance(error, type) else error)
