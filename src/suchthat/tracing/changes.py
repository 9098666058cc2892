"""Changing the predicate's own lists, sets and dictionaries in only some of its executions."""

from collections import Counter, defaultdict
from itertools import zip_longest
from typing import Any

import numpy as np
from torch import Tensor

from ..formula import Node
from .containers import (
    ABSENT,
    DICTS,
    entry_of,
    guarded,
    is_symbolic,
    items_of,
    keys_of,
    member,
    plain_key,
    refill,
    resolve,
    settle,
    unwrap,
)
from .merging import UNSET, merge
from .run import EXTERNAL, Run
from .trees import leaves
from .values import Maybe, Number, TensorLike


def get_item(run: Run, container: Any, key: Any) -> Any:
    """`container[key]`."""
    container = resolve(run, container)
    if type(container) in DICTS:
        key = plain_key(run, key)
        entry = entry_of(run, container, key)
        if entry is not ABSENT:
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
        container = settle(run, container, shallow=True)
    if isinstance(container, np.ndarray) and any(
        isinstance(x, TensorLike) and x.ndim for x in leaves(key)
    ):
        return run.operate(Tensor.__getitem__, (container, key), {})
    if isinstance(container, Tensor) and is_symbolic(
        run, key if type(key) is not slice else (key.start, key.stop, key.step)
    ):
        return run.operate(Tensor.__getitem__, (container, key), {})
    result = container[key]
    return run.born(result) if type(key) is slice and type(result) is list else result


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
    for item in list(items_of(run, more)):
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
        keys = [(formula.true, plain_key(run, item))]
    test = formula.and_(test, _condition(run, items, item))
    for equal, key in keys:
        condition = formula.and_(test, equal)
        if key not in items and condition is not formula.false:
            if (known := member(run, items, key)) is not ABSENT:
                items.remove(known)
                condition = formula.or_(known.condition, condition)
            items.add(_keep(run, items, guarded(run, condition, key)))


def set_item(run: Run, container: Any, key: Any, value: Any) -> None:
    """`container[key] = value`, for a list or a dictionary."""
    if isinstance(container, dict):
        key = plain_key(run, key)
        _set_entry(run, container, _condition(run, container, value), key, value)
    else:
        key = resolve(run, key).__index__()
        container[key] = assigned(run, container, value, container[key])


def _set_entry(run: Run, mapping: dict[Any, Any], condition: Node, key: Any, value: Any) -> None:
    formula = run.formula
    old = dict.get(mapping, key, Maybe(formula.false, UNSET))
    inserted = formula.and_(condition, formula.not_(unwrap(old, formula.true)[0]))
    if id(mapping) in run.ragged or condition is not formula.true:
        run.ragged.add(id(mapping))
        keys = run.insertions.setdefault(id(mapping), keys_of(run, mapping))
        keys += [guarded(run, inserted, key)] * (inserted is not formula.false)
    mapping[key] = _either(run, condition, value, old)


def _either(run: Run, condition: Node, new: Any, old: Any) -> Any:
    """One item where a condition holds, and another elsewhere. Either may be a `Maybe`."""
    formula = run.formula
    if condition is formula.true:
        return new
    (has_new, new), (has_old, old) = unwrap(new, formula.true), unwrap(old, formula.true)
    value = merge(run, [(condition, new), (formula.not_(condition), old)])
    return guarded(run, formula.if_(condition, has_new, has_old), value)


def rewrite(run: Run, container: Any, condition: Node, contents: Any) -> None:
    """Give a container other contents where a condition holds."""
    formula = run.formula
    gone, otherwise = Maybe(formula.false, UNSET), formula.not_(condition)
    items: Any
    if isinstance(container, dict):
        keys = [guarded(run, otherwise, key) for key in keys_of(run, container)]
        run.insertions[id(container)] = keys + [guarded(run, condition, key) for key in contents]
        items = {
            key: _either(run, condition, contents.get(key, gone), dict.get(container, key, gone))
            for key in [*container, *contents]
        }
    elif isinstance(container, set):
        old = {key: test for test, key in (unwrap(item, formula.true) for item in container)}
        tests = {
            key: formula.if_(
                condition, formula.constant(key in contents), old.get(key, formula.false)
            )
            for key in [*old, *contents]
        }
        items = [
            guarded(run, test, key) for key, test in tests.items() if test is not formula.false
        ]
    else:
        pairs = zip_longest(contents, container, fillvalue=gone)
        merged = (_either(run, condition, new, old) for new, old in pairs)
        items = [item for item in merged if unwrap(item)[0] is not formula.false]
    refill(container, items)
    run.ragged.add(id(container))


def assigned(run: Run, owner: Any, new: Any, old: Any) -> Any:
    """What an item, attribute or cell of `owner` holds once `new` is assigned to it here."""
    return _either(run, _condition(run, owner, new), new, old)
