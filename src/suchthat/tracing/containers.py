"""Lists, sets and dictionaries whose contents depend on random values.

They stay Python's own objects. One that is changed under a condition becomes ragged: it holds
`Maybe` items, which these functions understand, and which `settle` hides from all other code.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..formula import Node
from .merging import UNSET, attempt, merge
from .run import EXTERNAL, Run
from .selections import compact
from .tensors import current
from .trees import rebuild
from .values import Choice, Masked, Maybe, Number, Stream, Symbolic, Traced

MUTABLE = (list, set, dict, deque)
_ABSENT = object()


def resolve(run: Run, value: Any) -> Any:
    """A value that is no `Choice`, case by case."""
    return current(run, value.pick() if isinstance(value, Choice) else value)


def is_symbolic(run: Run, value: Any) -> bool:
    """Whether a value is, or holds, a stand-in."""
    if isinstance(value, Symbolic | Maybe) or current(run, value) is not value:
        return True
    if isinstance(value, tuple) or (
        isinstance(value, MUTABLE) and run.birth(id(value)) != EXTERNAL
    ):
        return any(
            is_symbolic(run, x) for x in (value.values() if isinstance(value, dict) else value)
        )
    return False


def settle(run: Run, value: Any) -> Any:
    """A value fit for native code: the only stand-ins in it are for numbers and tensors."""
    value = resolve(run, value)
    if isinstance(value, Stream):
        if value.drained is None:
            value.drained = attempt(run, lambda: list(_items(run, value)))
        return iter(_settle_items(run, value.drained))
    if not isinstance(value, (tuple, *MUTABLE)) or not is_symbolic(run, value):
        return value
    if isinstance(value, dict):
        entries = ((key, _entry(run, value, key)) for key in value)
        pairs = {key: settle(run, item) for key, item in entries if item is not _ABSENT}
        if len(pairs) == len(value) and all(value[key] is item for key, item in pairs.items()):
            return value
        copy = value.copy()
        copy.clear()
        dict.update(copy, pairs)
        return copy
    if isinstance(value, set):
        return {
            unwrap(x)[1]
            for x in _in_order(value)
            if not isinstance(x, Maybe) or run.decide(x.condition)
        }
    items = _settle_items(run, list(value))
    if len(items) == len(value) and all(a is b for a, b in zip(items, value, strict=True)):
        return value
    return rebuild(value, items) if isinstance(value, tuple) else type(value)(items)


def _settle_items(run: Run, items: list[Any]) -> list[Any]:
    if any(isinstance(item, Maybe) for item in items):
        tests, values = zip(*(unwrap(item, run.formula.true) for item in items), strict=True)
        items = [
            merge(run, [(test, values[i]) for test, i in options])
            for options in compact(run, tests)
        ]
    return [settle(run, item) for item in items]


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


# Reading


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
            guarded(run, test, item) for test, option in options for item in _items(run, option)
        ]
        return Stream(run, iter(items))
    if isinstance(value, Masked):
        return Stream(
            run, (guarded(run, *pair) for pair in zip(value.present, value.rows, strict=True))
        )
    if id(value) in run.ragged and isinstance(value, dict):
        return Stream(
            run, (guarded(run, unwrap(x, run.formula.true)[0], key) for key, x in value.items())
        )
    if id(value) in run.ragged:
        return Stream(run, iter(_in_order(value) if isinstance(value, set) else value))
    return iter(value)


def _items(run: Run, value: Any) -> Iterator[Any]:
    iterator = iterate(run, value)
    while (item := advance(run, iterator, _ABSENT)) is not _ABSENT:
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


def _plain_key(run: Run, key: Any) -> Any:
    key = resolve(run, key)
    if type(key) is tuple:
        return tuple(_plain_key(run, part) for part in key)
    return key.plain() if isinstance(key, Number) else key


def _entry(run: Run, mapping: dict[Any, Any], key: Any) -> Any:
    entry = dict.get(mapping, key, _ABSENT)
    if isinstance(entry, Maybe):
        return entry.value if run.decide(entry.condition) else _ABSENT
    return entry


def get(run: Run, mapping: dict[Any, Any], key: Any, default: Any = None) -> Any:
    """`mapping.get(key, default)`."""
    entry = _entry(run, mapping, _plain_key(run, key))
    return default if entry is _ABSENT else entry


def has(run: Run, container: set[Any] | frozenset[Any] | dict[Any, Any], key: Any) -> Any:
    """`key in container`."""
    key = _plain_key(run, key)
    if isinstance(container, dict):
        entry = dict.get(container, key, _ABSENT)
    else:
        entry = key if key in container else _member(run, container, key)
    return (
        Number.of(run, entry.condition, bool) if isinstance(entry, Maybe) else entry is not _ABSENT
    )


def _member(run: Run, items: Any, key: Any) -> Any:
    maybes = (x for x in items if isinstance(x, Maybe)) if id(items) in run.ragged else ()
    return {maybe.value: maybe for maybe in maybes}.get(key, _ABSENT)


def get_item(run: Run, container: Any, key: Any) -> Any:
    """`container[key]`."""
    container = resolve(run, container)
    if type(container) in (dict, defaultdict, Counter):
        key = _plain_key(run, key)
        entry = _entry(run, container, key)
        if entry is not _ABSENT:
            return entry
        if isinstance(container, Counter):
            return 0
        if not isinstance(container, defaultdict) or container.default_factory is None:
            raise KeyError(key)
        entry = run.born(container.default_factory())
        if run.birth(id(container)) != EXTERNAL:
            set_item(run, container, key, entry)
        return entry
    key = settle(run, key)
    if id(container) in run.ragged:
        container = settle(run, container)
    if isinstance(container, Tensor) and is_symbolic(
        run, key if type(key) is not slice else (key.start, key.stop, key.step)
    ):
        return run.operate(Tensor.__getitem__, (container, key), {})
    result = container[key]
    return run.born(result) if type(key) is slice and type(result) is list else result


# Writing


def _condition(run: Run, container: Any, *stored: Any) -> Node:
    """The condition under which to change a container that the predicate made."""
    birth = run.birth(id(container))
    condition = run.change(birth)
    if birth == EXTERNAL and (condition is not run.formula.true or is_symbolic(run, stored)):
        run.refuse_side_effect("an object that it did not make")
    return condition


def _keep(run: Run, container: Any, item: Any) -> Any:
    if isinstance(item, Maybe):
        run.ragged.add(id(container))
    return item


def append(run: Run, items: list[Any], item: Any) -> None:
    """`items.append(item)`."""
    items.append(_keep(run, items, guarded(run, _condition(run, items, item), item)))


def extend(run: Run, items: list[Any], more: Any) -> None:
    """`items.extend(more)`."""
    for item in list(_items(run, more)):
        append(run, items, item)


def add(run: Run, items: set[Any], item: Any) -> None:
    """`items.add(item)`."""
    formula = run.formula
    test, item = unwrap(item, formula.true)
    item = resolve(run, item)
    if isinstance(item, Number):
        node = formula.bounded(item.node)
        keys = [
            (formula.within(node, v, v), Number.of(run, formula.constant(v), item.kind))
            for v in node.values
        ]
    else:
        keys = [(formula.true, _plain_key(run, item))]
    test = formula.and_(test, _condition(run, items, item))
    for equal, key in keys:
        condition = formula.and_(test, equal)
        if key not in items and condition is not formula.false:
            if (known := _member(run, items, key)) is not _ABSENT:
                items.remove(known)
                condition = formula.or_(known.condition, condition)
            items.add(_keep(run, items, guarded(run, condition, key)))


def set_item(run: Run, container: Any, key: Any, value: Any) -> None:
    """`container[key] = value`, for a list or a dictionary."""
    formula = run.formula
    if isinstance(container, dict):
        key = _plain_key(run, key)
        old = dict.get(container, key, Maybe(formula.false, UNSET))
    else:
        key = resolve(run, key).__index__()
        old = container[key]
    container[key] = _keep(run, container, assigned(run, container, value, old))


def assigned(run: Run, owner: Any, new: Any, old: Any) -> Any:
    """What an item, attribute or cell of `owner` holds once `new` is assigned to it here."""
    formula, condition = run.formula, _condition(run, owner, new)
    if condition is formula.true:
        return new
    present, old = unwrap(old, formula.true)
    value = merge(run, [(condition, new), (formula.not_(condition), old)])
    return guarded(run, formula.or_(present, condition), value)
