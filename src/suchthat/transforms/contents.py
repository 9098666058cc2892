"""The tensors inside a call's arguments, and the same arguments around other tensors."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.distributions import Distribution, Transform


class Bundle:
    """A kind of argument whose attributes may be tensors."""


_HOLDERS = Bundle, Distribution, Transform, nn.Module


def _children(value: Any) -> dict[Any, Any]:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, partial):
        return {"args": value.args, "keywords": value.keywords}
    return value if isinstance(value, dict) else vars(value) if isinstance(value, _HOLDERS) else {}


def contents(value: Any, seen: set[int] | None = None) -> Iterator[Tensor | Distribution]:
    """Each tensor and distribution, once."""
    seen = set() if seen is None else seen
    if id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, Tensor | Distribution):
            yield value
        for child in _children(value).values():
            yield from contents(child, seen)


def replaced(value: Any, new: dict[int, Any], finish: Callable[[Any], Any] = lambda x: x) -> Any:
    """A value in which the objects with the ids in `new` are replaced. Their holders are copies.

    Args:
        finish: Is applied to the copy of each distribution, innermost first.
    """
    if id(value) in new:
        return new[id(value)]
    new[id(value)] = value  # which ends any cycle
    before = _children(value)
    after = {key: replaced(child, new, finish) for key, child in before.items()}
    if all(after[key] is child for key, child in before.items()):
        return value
    result: Any
    if isinstance(value, tuple | list):
        result = getattr(value, "_make", type(value))(after.values())
    elif isinstance(value, partial):
        result = partial(value.func, *after["args"], **after["keywords"])
    elif isinstance(value, dict):
        (result := copy.copy(value)).update(after)
    else:
        vars(result := object.__new__(type(value))).update(after)
    new[id(value)] = finish(result) if isinstance(result, Distribution) else result
    return new[id(value)]
