"""Calling code that we do not interpret, and noticing what it changes."""

import copy
import gc
import io
from collections.abc import Iterator
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from ..common.origins import is_users
from .changes import rewrite
from .containers import MUTABLE, is_symbolic, plain_key, refill, resolve, settle
from .operations import operator_of
from .run import EXTERNAL, Run
from .tensors import storage_of
from .values import Symbolic

BOUND = (BuiltinMethodType, MethodWrapperType)

_LOOKUPS = frozenset("getattr getitem get pop next".split())
_COPIES = frozenset("add mul sorted copy deepcopy tolist fromkeys".split())
# These only move items about, so the items need not be plain.
_MOVERS = frozenset(
    """
    zip enumerate reversed tuple pairwise combinations permutations product chain islice pop popleft
    popitem append appendleft insert delitem clear reverse rotate move_to_end keys
    """.split()
)
_INERT = (
    Symbolic,
    type,
    ModuleType,
    CodeType,
    FunctionType,
    int,
    float,
    str,
    bytes,
    range,
    type(None),
)
_MOST_WATCHED = 10_000


def call_natively(run: Run, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, with each argument as plain as it has to be."""
    if isinstance(function, BOUND) and isinstance(function.__self__, (Tensor, *MUTABLE)):
        function, args = (
            getattr(type(function.__self__), function.__name__),
            [function.__self__, *args],
        )
    shallow = (
        not isinstance(function, FunctionType) and getattr(function, "__name__", "") in _MOVERS
    )
    originals = [resolve(run, x) for x in (*args, *kwargs.values())]
    given = [settle(run, x, shallow) for x in originals]
    args, kwargs = given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True))
    if args and isinstance(args[0], Tensor) and (method := _in_place_method(function)):
        storage = storage_of(args[0])
        traced = storage in run.memories or is_symbolic(run, tuple(given))
        if traced or run.change(run.birth(storage)) is not run.formula.true:
            return run.operate(method, args, kwargs)
        return function(*args, **kwargs)
    if any(isinstance(x, Iterator) for x in originals):
        run.spend()
    pairs = zip(originals, given, strict=True)
    containers = [
        (a, b, copy.copy(b)) for a, b in pairs if isinstance(b, MUTABLE) and len(b) <= _MOST_WATCHED
    ]
    others = [(x, _snapshot(x)) for x in _exposed(run, function, given)]
    try:
        with run.running_natively(function if _is_users(function) else None):
            result = function(*args, **kwargs)
    finally:
        for original, container, before in containers:
            if not _same(_contents(container), _contents(before)):
                _keep_change(run, original, container, before)
        for value, before in others:
            changed = not _same(_snapshot(value), before)
            if changed and run.change(_birth(run, value)) is not run.formula.true:
                run.refuse_side_effect(f"a {type(value).__name__} in code that cannot be traced,")
    for original, container, _ in containers:
        if result is container:
            return original
    return _note_births(run, function, result, given)


def _is_users(function: Any) -> bool:
    return isinstance(function, FunctionType) and is_users(function.__globals__)


def _in_place_method(function: Any) -> Any:
    """The tensor method that does the same, if the function changes its first argument."""
    name = getattr(function, "__name__", "")
    method = getattr(
        Tensor,
        f"__{name}__" if getattr(function, "__module__", None) == "_operator" else name,
        None,
    )
    changes = callable(method) and (
        operator_of(method)[1] == "i" or method.__name__ == "__setitem__"
    )
    return method if changes else None


def _contents(container: Any) -> list[Any]:
    return [*container, *(container.values() if isinstance(container, dict) else ())]


def _same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(
        a is b or (type(a) is bytes and a == b) for a, b in zip(these, those, strict=True)
    )


def _keep_change(run: Run, original: Any, container: Any, before: Any) -> None:
    """Confine a change to a list, set or dictionary to the executions that made it."""
    birth = run.birth(id(original))
    condition = run.change(birth)
    escapes = birth == EXTERNAL and is_symbolic(run, tuple(_contents(container)))
    if condition is run.formula.true and container is original and not escapes:
        return
    after: Any = list(container)
    if isinstance(container, dict):
        after = {plain_key(run, key): value for key, value in container.items()}
    elif isinstance(container, set):
        after = {plain_key(run, key) for key in container}
    refill(container, before)
    if birth == EXTERNAL:
        run.refuse_side_effect("an object that it did not make")
    run.defer(partial(rewrite, run, original, condition, after))


def _exposed(run: Run, function: Any, given: list[Any]) -> Iterator[Any]:
    """The other objects that a call might change: arrays, and what the predicate has made."""
    deep = _is_users(function)
    owner = [function.__self__] if isinstance(function, BOUND) else []
    for value in [*given, *owner, *((function.__closure__ or ()) if deep else ())]:
        moves = isinstance(value, Iterator) and not isinstance(value, io.IOBase)
        array = isinstance(value, np.ndarray) and value.size <= _MOST_WATCHED
        if array or not (moves or isinstance(value, MUTABLE) or _birth(run, value) == EXTERNAL):
            yield value


def _birth(run: Run, value: Any) -> int:
    identity = storage_of(value) if isinstance(value, Tensor) else id(value)
    return run.made[identity][1] if identity in run.made else run.birth(identity)


def _snapshot(value: Any) -> list[Any]:
    """The objects that a value refers to, and the bytes of those that hold their own data."""
    found, seen = [value], {id(value)}
    for item in found:
        if len(found) > _MOST_WATCHED:
            break
        if isinstance(item, Tensor):
            found.append(str(item.is_inference() or item._version).encode())
        elif isinstance(item, np.ndarray | bytearray):
            found.append(np.asarray(item).tobytes())
        elif isinstance(item, io.StringIO | io.BytesIO):
            found.append(repr(item.getvalue()).encode())
        elif not isinstance(item, _INERT):
            getattr(item, "__dict__", None)  # it is made on first use, which is no change
            parts = gc.get_referents(item)
            found += [x if id(x) not in seen else str(id(x)).encode() for x in parts]
            seen.update(map(id, parts))
    return found


def _note_births(run: Run, function: Any, result: Any, given: list[Any]) -> Any:
    """Record a result that is surely new. Any other may belong to the world outside."""
    name = getattr(function, "__name__", "")
    if isinstance(result, _INERT) or name in _LOOKUPS or any(result is x for x in given):
        return result
    if isinstance(result, Tensor):
        items = (item for x in given if isinstance(x, MUTABLE) for item in x)
        if result._base is None and not any(result is item for item in items):
            run.born(result, storage_of(result))
    elif isinstance(function, type) or (isinstance(result, MUTABLE) and name in _COPIES):
        run.born(result)
    else:
        run.made.setdefault(id(result), (result, run.now()))
    return result
