"""Python's built-in loops, written out so that the interpreter can merge their branches."""

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_MISSING: Any = object()


def plain(items: list[Any]) -> bool:
    """Whether nothing in a list is traced. The interpreter answers this itself."""
    return True


def _all(items: Iterable[Any]) -> bool:
    for item in items:
        if not item:
            return False
    return True


def _any(items: Iterable[Any]) -> bool:
    for item in items:
        if item:
            return True
    return False


def _list(items: Iterable[Any]) -> list[Any]:
    return [item for item in items]


def _set(items: Iterable[Any]) -> set[Any]:
    return {item for item in items}


def _sum(items: Iterable[Any], start: Any = 0) -> Any:
    items = _list(items)
    return sum(items, start) if plain([items, start]) else _reduce(operator.add, items, start)


def _prod(items: Iterable[Any], *, start: Any = 1) -> Any:
    return _reduce(operator.mul, items, start)


def _reduce(
    function: Callable[[Any, Any], Any], items: Iterable[Any], result: Any = _MISSING
) -> Any:
    for item in items:
        result = item if result is _MISSING else function(result, item)
    if result is _MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def _best(
    beats: Callable[[Any, Any], Any], *args: Any, key: Any = None, default: Any = _MISSING
) -> Any:
    found, best, best_score = False, default, None
    for item in args[0] if len(args) == 1 else args:
        score = item if key is None else key(item)
        if not found or beats(score, best_score):
            best, best_score = item, score
        found = True
    if best is _MISSING:
        raise ValueError("min() or max() of an empty sequence")
    return best


def _sorted(items: Iterable[Any], *, key: Any = None, reverse: bool = False) -> list[Any]:
    return _sort(*items, key=key, reverse=reverse)


def _sort(*items: Any, key: Any, reverse: bool) -> list[Any]:
    keys = [item if key is None else key(item) for item in items]
    if plain(keys):
        return [items[i] for i in sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)]
    pairs = [(keys[i], items[i]) for i in range(len(keys))]
    for end in range(1, len(pairs)):
        for i in range(end, 0, -1):
            a, b = pairs[i - 1], pairs[i]
            swap = a[0] < b[0] if reverse else b[0] < a[0]
            pairs[i - 1], pairs[i] = (b, a) if swap else (a, b)
    return [pair[1] for pair in pairs]


def _next(items: Iterator[Any], default: Any = _MISSING) -> Any:
    for item in items:
        return item
    if default is _MISSING:
        raise StopIteration
    return default


def _enumerate(items: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    for item in items:
        yield start, item
        start += 1


def _map(function: Callable[..., Any], *iterables: Iterable[Any]) -> Iterator[Any]:
    if len(iterables) == 1:
        return (function(item) for item in iterables[0])
    return (function(*items) for items in zip(*iterables))


def _filter(function: Any, items: Iterable[Any]) -> Iterator[Any]:
    return (item for item in items if (item if function is None else function(item)))


def _counter(items: Iterable[Any]) -> Any:
    counts: Any = Counter()
    for item in items:
        if isinstance(items, dict):
            counts[item] = items[item]
        else:
            counts[item] += 1
    return counts


def _groupby(items: Iterable[Any], key: Any = None) -> Iterator[tuple[Any, Iterator[Any]]]:
    group: Any = None
    current = None
    for item in items:
        value = item if key is None else key(item)
        if group is not None and value == current:
            group.append(item)
        else:
            if group is not None:
                yield current, iter(group)
            group, current = [item], value
    if group is not None:
        yield current, iter(group)


def set_default(mapping: dict[Any, Any], key: Any, default: Any) -> Any:
    if key not in mapping:
        mapping[key] = default
    return mapping[key]


def contains(items: Iterable[Any], wanted: Any) -> bool:
    return _any(wanted == item for item in items)


def count(items: Iterable[Any], wanted: Any) -> Any:
    return _sum(1 for item in items if item == wanted)


def index(items: Iterable[Any], wanted: Any) -> int:
    for position, item in _enumerate(items):
        if item == wanted:
            return position
    raise ValueError("the value is not in the sequence")


def update(items: set[Any], more: Iterable[Any]) -> None:
    for item in more:
        items.add(item)


# Each stands in when an argument is traced.
ON_TRACED: dict[Any, Callable[..., Any]] = {
    all: _all,
    any: _any,
    list: _list,
    set: _set,
    Counter: _counter,
    sum: _sum,
    math.prod: _prod,
    enumerate: _enumerate,
}
# Each also stands in when it is given a function, which may use traced values.
ON_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    min: functools.partial(_best, operator.lt),
    max: functools.partial(_best, operator.gt),
    sorted: _sorted,
    functools.reduce: _reduce,
    map: _map,
    filter: _filter,
    next: _next,
    itertools.groupby: _groupby,
}
