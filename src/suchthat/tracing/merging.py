"""One value that stands for several, each under its condition."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..formula import Node
from .floats import encode
from .run import Run
from .scalars import kind_of
from .tensors import current, is_view, lift, memory_of
from .trees import rebuild
from .values import Choice, Number, Traced

Options = Sequence[tuple[Node, Any]]

UNSET: Any = type("Unset", (), {"__repr__": lambda _: "<unset>"})()  # a variable with no value
_COMPARED_BY_VALUE = (str, bytes, range, frozenset, torch.Size)


def attempt(run: Run, operation: Callable[[], Any]) -> Any:
    """The result of an operation that may fail, or need plain values, in some executions."""
    return run.explore(operation, partial(merge, run))


def merge(run: Run, options: Options) -> Any:
    """Numbers, tensors and tuples merge entry by entry. Anything else becomes a `Choice`."""
    options = [(test, value) for test, value in options if value is not UNSET]
    if not options:
        return UNSET
    if all(_same(run, value, options[0][1]) for _, value in options):
        return options[0][1]
    formula = run.formula
    groups: dict[Hashable, list[tuple[Node, Any]]] = {}
    for test, value in options:
        for inner, plain in value.options if isinstance(value, Choice) else [(formula.true, value)]:
            groups.setdefault(_likeness(plain), []).append((formula.and_(test, inner), plain))
    node = _common_node(run, options, groups) if len(groups) > 1 else None
    merged = [
        (formula.or_(*(t for t, _ in group)), _merge_alike(run, group, node))
        for group in groups.values()
    ]
    return merged[0][1] if len(merged) == 1 else Choice(run, merged, node)


def _same(run: Run, a: Any, b: Any) -> bool:
    """Whether two values are one object, or one view of one tensor."""
    if a is b:
        return True
    a, b = current(run, a), current(run, b)
    return (
        isinstance(a, Traced)
        and isinstance(b, Traced)
        and a.memory is b.memory
        and a.ids.is_set_to(b.ids)
    )


def _likeness(value: Any) -> Any:
    """Values merge when this is equal."""
    if isinstance(value, Number):
        return value.kind if isinstance(value.content, Node) else id(value)
    if type(value) in (bool, int, float):
        return type(value)
    if isinstance(value, np.number | np.bool_):
        return type(value.item())
    if isinstance(value, Tensor) or (isinstance(value, Traced) and not value.source):
        return value.shape, value.dtype
    if type(value) in _COMPARED_BY_VALUE:
        return type(value), value
    return (type(value), len(value)) if isinstance(value, tuple) else id(value)


def _nodes(tensor: Traced) -> list[Node]:
    """Merging is no read: a missed write matters only if the merged tensor is used."""
    return [tensor.run.formula.nodes[index] for index in tensor.ids.flatten().tolist()]


def _scalar_node(run: Run, value: Any) -> Node | None:
    if isinstance(value, Choice):
        return value.node
    if isinstance(value, Number):
        return value.content if isinstance(value.content, Node) else None
    if isinstance(value, bool | int | float | np.number | np.bool_):
        return run.formula.constant(
            encode(value.item() if isinstance(value, np.generic) else value)
        )
    if (
        isinstance(value, Tensor | Traced)
        and value.ndim == 0
        and not getattr(value, "source", None)
    ):
        return _nodes(lift(run, value))[0]
    return None


def _common_node(run: Run, options: Options, groups: dict[Hashable, Any]) -> Node | None:
    """One node for scalars that differ in type alone, as a counter does that starts from `0`."""
    nodes = [_scalar_node(run, value) for _, value in options]
    if not all(node and node.integral for node in nodes):
        return None
    kinds = {kind_of(key[1]) if isinstance(key, tuple) else key for key in groups}
    if kinds != {int} and not all(node and node.boolean for node in nodes):
        return None
    return run.formula.choose(
        [(test, node) for (test, _), node in zip(options, nodes, strict=True) if node]
    )


def _write_through(run: Run, views: Options, merged: Traced) -> None:
    def write(test: Node, view: Any) -> None:
        if run.decide(test):
            run.operate(Tensor.copy_, (view, values), {})

    values = merged.clone()
    for test, view in views:
        attempt(run, partial(write, test, view))


def _merge_alike(run: Run, options: Options, node: Node | None) -> Any:
    tests, values = zip(*options, strict=True)
    likeness, choose = _likeness(values[0]), run.formula.choose
    if isinstance(likeness, type):
        nodes: Any = (_scalar_node(run, value) for value in values)
        return Number.of(run, node or choose(list(zip(tests, nodes, strict=True))), likeness)
    if node is None and all(_same(run, value, values[0]) for value in values):
        return values[0]
    if isinstance(values[0], Tensor | Traced):
        tensors = [lift(run, value) for value in values]
        columns = zip(*map(_nodes, tensors), strict=True)
        nodes = [node] if node else [choose(list(zip(tests, c, strict=True))) for c in columns]
        merged = Traced.of(run, nodes, tensors[0].shape, tensors[0].dtype)
        for test, value in options:
            memory = memory_of(run, value)
            missed = (run.formula.and_(test, write) for write in memory.foreign_writes())
            merged.memory.inherited += [write for write in missed if write is not run.formula.false]
            merged.memory.link(memory)
        if all(map(is_view, values)):
            merged.memory.write_back = partial(_write_through, run, options, merged)
        return merged
    if type(values[0]) in _COMPARED_BY_VALUE:
        return values[0]
    columns = zip(*values, strict=True)
    return rebuild(values[0], [merge(run, list(zip(tests, c, strict=True))) for c in columns])
