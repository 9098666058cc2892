"""Lists, sets and dictionaries whose contents depend on random values.

They stay Python's own objects. One that is changed under a condition becomes ragged: it holds
`Maybe` items, which these functions understand, and which `settle` hides from all other code.
"""

import copy
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import torch

from ..formula import Node
from .merging import attempt, merge
from .run import EXTERNAL, Run
from .selections import compact
from .tensors import current
from .trees import rebuild
from .values import Choice, Masked, Maybe, Number, Stream, Symbolic, Traced

DICTS = (dict, defaultdict, Counter, OrderedDict)
MUTABLE = (list, set, dict, deque)
ABSENT = object()


def resolve(run: Run, value: Any) -> Any:
    """A value that is no `Choice`, case by case."""
    return current(run, value.pick() if isinstance(value, Choice) else value)


def is_symbolic(run: Run, value: Any) -> bool:
    """Whether a value is, or holds, a stand-in."""
    if (
        isinstance(value, Symbolic | Maybe)
        or id(value) in run.ragged
        or current(run, value) is not value
    ):
        return True
    if isinstance(value, tuple) or (
        isinstance(value, MUTABLE) and run.birth(id(value)) != EXTERNAL
    ):
        return any(
            is_symbolic(run, x) for x in (value.values() if isinstance(value, dict) else value)
        )
    return False


def settle(run: Run, value: Any, shallow: bool = False) -> Any:
    """A value fit for native code: the only stand-ins in it are for numbers and tensors.

    If `shallow`, a container's items stay as they are, for code that only moves them.
    """
    value = resolve(run, value)
    if isinstance(value, Stream):
        if value.drained is None:
            value.drained = attempt(run, lambda: list(items_of(run, value)))
        return iter(_settle_items(run, value.drained, shallow))
    if not isinstance(value, (tuple, *MUTABLE)) or not is_symbolic(run, value):
        return value
    items: Any
    if isinstance(value, dict):
        items = {key: unwrap(value[key])[1] for key in _settle_keys(run, value)}
        items = items if shallow else {key: settle(run, item) for key, item in items.items()}
        same = all(value[key] is item for key, item in items.items())
    elif isinstance(value, set):
        pairs = (unwrap(item, run.formula.true) for item in _in_order(value))
        items, same = [item for test, item in pairs if run.decide(test)], True
    else:
        items = _settle_items(run, list(value), shallow)
        same = all(a is b for a, b in zip(items, value, strict=False))
    if same and id(value) not in run.ragged:
        return value
    return rebuild(value, items) if isinstance(value, tuple) else refill(copy.copy(value), items)


def refill(container: Any, items: Any) -> Any:
    """Give a list, deque, set or dictionary other contents."""
    container.clear()
    if isinstance(container, dict):
        for key, item in items.items():
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
    return container


def _settle_items(run: Run, items: list[Any], shallow: bool) -> list[Any]:
    if any(isinstance(item, Maybe) for item in items):
        tests, values = zip(*(unwrap(item, run.formula.true) for item in items), strict=True)
        items = [
            merge(run, [(test, values[i]) for test, i in options])
            for options in compact(run, tests)
        ]
    return items if shallow else [settle(run, item) for item in items]


def keys_of(run: Run, mapping: dict[Any, Any]) -> list[Any]:
    """A dictionary's keys in order. One may be listed at each place where it could have come in."""
    return run.insertions.get(id(mapping), list(mapping))


def _settle_keys(run: Run, mapping: dict[Any, Any]) -> Iterator[Any]:
    if id(mapping) not in run.ragged:
        yield from mapping
        return
    formula = run.formula
    left = [unwrap(item, formula.true) for item in keys_of(run, mapping)]
    while True:
        firsts, none_yet = dict[Any, list[Node]](), formula.true
        for test, key in left:
            firsts.setdefault(key, []).append(formula.and_(none_yet, test))
            none_yet = formula.and_(none_yet, formula.not_(test))
        first = next((key for key in firsts if run.decide(formula.or_(*firsts[key]))), ABSENT)
        if first is ABSENT:
            return
        yield first
        left = [(test, key) for test, key in left if key != first]


def view(run: Run, mapping: dict[Any, Any], with_keys: bool) -> Any:
    """`mapping.items()` or `mapping.values()`."""
    if id(mapping) not in run.ragged:
        return mapping.items() if with_keys else mapping.values()
    entries: list[Any] = run.born([])
    for test, key in (unwrap(item, run.formula.true) for item in keys_of(run, mapping)):
        value = unwrap(mapping[key])[1]
        entries.append(guarded(run, test, (key, value) if with_keys else value))
    run.ragged.add(id(entries))
    return entries


def unwrap(item: Any, always: Any = None) -> tuple[Node, Any]:
    return (item.condition, item.value) if isinstance(item, Maybe) else (always, item)


def guarded(run: Run, condition: Node, item: Any) -> Any:
    """An item that is present only under a further condition."""
    inner, value = unwrap(item, run.formula.true)
    condition = run.formula.and_(condition, inner)
    return value if condition is run.formula.true else Maybe(condition, value)


def _in_order(items: set[Any]) -> list[Any]:
    """Small whole numbers leave a set in ascending order."""
    whole = all(type(unwrap(item)[1]) is int for item in items)
    return sorted(items, key=lambda item: unwrap(item)[1]) if whole else list(items)


def truth(run: Run, value: Any) -> Node:
    """`bool(value)`."""
    formula, value = run.formula, current(run, value)
    if isinstance(value, Choice):
        if value.node is not None:
            return formula.truth(value.node)
        return truth(run, value.pick())
    if isinstance(value, Masked | Traced):
        value = value[:] if isinstance(value, Masked) else value
        if value.ids.numel() != 1:
            return formula.constant(int(bool(torch.zeros(value.shape))))  # PyTorch's own error
        return formula.truth((value.bool() if value.source else value).nodes()[0])
    if isinstance(value, Number):
        return (
            truth(run, value.content)
            if isinstance(value.content, Traced)
            else formula.truth(value.node)
        )
    if id(value) in run.ragged:
        return truth(run, length(run, value))
    return formula.true if value else formula.false


def length(run: Run, value: Any) -> Any:
    """`len(value)`."""
    value = resolve(run, value)
    if isinstance(value, Masked):
        return value.shape[0]
    if id(value) not in run.ragged:
        return len(value)
    items = value.values() if isinstance(value, dict) else value
    return Number.of(run, run.formula.add(*(unwrap(x, run.formula.true)[0] for x in items)), int)


def iterate(run: Run, value: Any) -> Any:
    """`iter(value)`."""
    value = current(run, value)
    if isinstance(value, Stream):
        return value
    if isinstance(value, Choice):
        options = [(t, v) for t, v in value.options if run.paths.holds(run.path, t) is not False]
        if len(options) == 1:
            return iterate(run, options[0][1])
        items = [
            guarded(run, test, item) for test, option in options for item in items_of(run, option)
        ]
        return Stream(run, iter(items))
    if isinstance(value, Masked):
        return Stream(
            run, (guarded(run, *pair) for pair in zip(value.present, value.rows, strict=True))
        )
    if id(value) in run.ragged and isinstance(value, dict):
        return Stream(run, iter(keys_of(run, value)))
    if id(value) in run.ragged:
        return Stream(run, iter(_in_order(value) if isinstance(value, set) else value))
    return iter(value)


def items_of(run: Run, value: Any) -> Iterator[Any]:
    iterator = iterate(run, value)
    while (item := advance(run, iterator, ABSENT)) is not ABSENT:
        yield item


def advance(run: Run, iterator: Any, end: Any) -> Any:
    """`next(iterator, end)`. All executions share an iterator, so they must move it together."""
    last = run.advanced.get(id(iterator))
    if last and not last[1].contains(run.path):
        run.refuse(
            "An iterator is used again after random values decided how far it went. "
            "Make it a list, and keep a position in it."
        )
    run.advanced[id(iterator)] = iterator, run.path
    run.spend()
    return next(iterator.items if isinstance(iterator, Stream) else iterator, end)


def plain_key(run: Run, key: Any) -> Any:
    key = resolve(run, key)
    if type(key) is tuple:
        return tuple(plain_key(run, part) for part in key)
    return key.plain() if isinstance(key, Number) else key


def entry_of(run: Run, mapping: dict[Any, Any], key: Any) -> Any:
    entry = dict.get(mapping, key, ABSENT)
    if isinstance(entry, Maybe):
        return entry.value if run.decide(entry.condition) else ABSENT
    return entry


def get(run: Run, mapping: dict[Any, Any], key: Any, default: Any = None) -> Any:
    """`mapping.get(key, default)`."""
    entry = entry_of(run, mapping, plain_key(run, key))
    return default if entry is ABSENT else entry


def has(run: Run, container: set[Any] | frozenset[Any] | dict[Any, Any], key: Any) -> Any:
    """`key in container`."""
    key = plain_key(run, key)
    if isinstance(container, dict):
        entry = dict.get(container, key, ABSENT)
    else:
        entry = key if key in container else member(run, container, key)
    return (
        Number.of(run, entry.condition, bool) if isinstance(entry, Maybe) else entry is not ABSENT
    )


def member(run: Run, items: Any, key: Any) -> Any:
    maybes = (x for x in items if isinstance(x, Maybe)) if id(items) in run.ragged else ()
    return {maybe.value: maybe for maybe in maybes}.get(key, ABSENT)
