"""Calling anything on stand-ins: by interpreting it, by a rule of our own, or natively."""

import inspect
import operator
from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from ..common.origins import is_library
from . import changes, containers, prelude
from .bytecode import translate
from .containers import DICTS, is_symbolic, resolve, settle, truth
from .indexing import stacked
from .interpreter import Frame
from .merging import UNSET
from .native import BOUND, call_natively
from .run import Run
from .scalars import item
from .tensors import DTYPES
from .values import Choice, Masked, Number, Stream, TensorLike, Traced


def call(run: Run, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, inside an `attempt`."""
    function = resolve(run, function)
    if isinstance(function, BOUND) and type(function.__self__) in (list, tuple, set, *DICTS):
        return _call_method(run, function.__self__, function.__name__, args, kwargs)
    if isinstance(function, BuiltinMethodType | type | FunctionType):
        if (
            function in _RULES
            and (result := _RULES[function](run, *args, **kwargs)) is not NotImplemented
        ):
            return result
        if written_out := _written_out(run, function, [*args, *kwargs.values()]):
            return call(run, written_out, args, kwargs)
    if isinstance(function, FunctionType):
        if function.__globals__.get("__name__") == "torch.utils._contextlib" and hasattr(
            function, "__wrapped__"
        ):
            return call(run, function.__wrapped__, args, kwargs)  # no_grad() changes no value
        if _is_interpreted(function) and (program := translate(function.__code__)):
            return Frame(run, call, function, program, args, kwargs).result()
    elif isinstance(function, MethodType):
        return call(run, function.__func__, [function.__self__, *args], kwargs)
    elif isinstance(function, partial):
        return call(run, function.func, [*function.args, *args], function.keywords | kwargs)
    elif isinstance(function, nn.Module):
        return call(run, function.forward, args, kwargs)
    elif hasattr(function, "cache_info") and is_symbolic(run, (*args, *kwargs.values())):
        return call(run, function.__wrapped__, args, kwargs)  # stand-ins stay out of its cache
    elif isinstance(
        method := inspect.getattr_static(type(function), "__call__", None), FunctionType
    ):
        return call(run, method, [function, *args], kwargs)
    return call_natively(run, function, args, kwargs)


def _is_interpreted(function: FunctionType) -> bool:
    module = str(function.__globals__.get("__name__"))
    return module == prelude.__name__ or not (
        is_library(module)
        or module.startswith((f"{__package__}.", "suchthat.rules.", "suchthat.saving."))
        or module == "suchthat.files.scripts"
    )


def _written_out(run: Run, function: Any, args: list[Any]) -> Any:
    if function in prelude.ON_FUNCTIONS:
        needed = is_symbolic(run, tuple(args)) or any(
            isinstance(x, FunctionType | MethodType) for x in args
        )
        needed = needed or any(isinstance(x, Iterator) for x in args) or function in (map, filter)
        return prelude.ON_FUNCTIONS[function] if needed else None
    if function in prelude.ON_TRACED and args:
        if function is enumerate:
            needed = isinstance(args[0], Stream | Masked | Choice) or id(args[0]) in run.ragged
        else:
            needed = is_symbolic(run, tuple(args)) or isinstance(args[0], Iterator)
        return prelude.ON_TRACED[function] if needed else None
    return None


def _call_method(run: Run, owner: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    kind = dict if isinstance(owner, dict) else type(owner)
    if (kind, name) in _METHOD_RULES and not kwargs:
        return _METHOD_RULES[kind, name](run, owner, *args)
    if (
        (kind, name) in _METHODS_WRITTEN_OUT
        and len(args) == 1 + (kind is dict)
        and is_symbolic(run, (owner, *args))
    ):
        return call(run, _METHODS_WRITTEN_OUT[kind, name], [owner, *args], kwargs)
    return call_natively(run, getattr(type(owner), name), [owner, *args], kwargs)


# Rules. Each may answer `NotImplemented`, to leave the call to Python.


def _convert(kind: type, run: Run, *args: Any) -> Any:
    """`int(x)` or `float(x)`."""
    value = resolve(run, args[0]) if len(args) == 1 else None
    if isinstance(value, TensorLike):
        value = value.item()
    if not isinstance(value, Number):
        return kind(value) if isinstance(value, int | float) else NotImplemented
    if value.kind is kind:
        return value
    tensor = (
        value.content
        if isinstance(value.content, Traced)
        else Traced.of(run, [value.node], (), DTYPES[value.kind])
    )
    if kind is int and value.kind is bool and not tensor.source:
        return Number.of(run, value.node, int)
    return item(tensor.to(DTYPES[kind]))


def _is(run: Run, a: Any, b: Any) -> Any:
    if isinstance(a, Choice) and not isinstance(b, Choice | bool):
        return Number.of(
            run, run.formula.or_(*(test for test, value in a.options if value is b)), bool
        )
    a, b = resolve(run, a), resolve(run, b)
    kinds = {x.kind if isinstance(x, Number) else type(x) for x in (a, b)}
    return a == b if kinds == {bool} else a is b


def _contains(run: Run, container: Any, wanted: Any) -> Any:
    container = resolve(run, container)
    if type(container) in (set, frozenset, *DICTS):
        if (
            type(wanted) is tuple
            and is_symbolic(run, wanted)
            and not any(isinstance(x, TensorLike) for x in wanted)
        ):
            return call(run, prelude.contains, [container, wanted], {})
        return containers.has(run, container, wanted)
    if not is_symbolic(run, (container, wanted)) or isinstance(container, str):
        return NotImplemented
    if isinstance(container, Tensor | TensorLike):
        return (container == settle(run, wanted)).any().item()
    if isinstance(container, list | tuple | range | Stream | Iterator):
        return call(run, prelude.contains, [container, wanted], {})
    return NotImplemented


def _set_item(run: Run, container: Any, key: Any, value: Any) -> Any:
    container = resolve(run, container)
    is_list = type(container) is list and type(key) is not slice and id(container) not in run.ragged
    return (
        changes.set_item(run, container, key, value)
        if is_list or type(container) in DICTS
        else NotImplemented
    )


def _set_attribute(run: Run, owner: Any, name: str, value: Any) -> None:
    owner = resolve(run, owner)
    setattr(owner, name, changes.assigned(run, owner, value, getattr(owner, name, UNSET)))


def _add_in_place(run: Run, left: Any, right: Any) -> Any:
    left = resolve(run, left)
    if type(left) is not list:
        return NotImplemented
    changes.extend(run, left, right)
    return left


def _example(run: Run, value: Any) -> Any:
    """A plain value of the type that a stand-in stands for."""
    value = resolve(run, value)
    if isinstance(value, Stream):
        return (_ for _ in ())
    if isinstance(value, TensorLike):
        return torch.empty(0)
    return value.kind() if isinstance(value, Number) else value


def _make_tensor(copies: bool, run: Run, data: Any, dtype: Any = None, **_: Any) -> Any:
    data = settle(run, data)
    if not is_symbolic(run, data):
        return NotImplemented
    tensor = (
        (data.clone() if copies else data) if isinstance(data, TensorLike) else stacked(run, data)
    )
    return tensor if dtype is None else tensor.to(dtype)


_RULES: dict[Any, Callable[..., Any]] = {
    bool: lambda run, value=False: Number.of(run, truth(run, value), bool),
    operator.not_: lambda run, value: Number.of(run, run.formula.not_(truth(run, value)), bool),
    int: partial(_convert, int),
    float: partial(_convert, float),
    len: containers.length,
    iter: lambda run, value, *sentinel: (
        NotImplemented if sentinel else containers.iterate(run, value)
    ),
    getattr: lambda run, owner, *rest: getattr(resolve(run, owner), *rest),
    setattr: _set_attribute,
    operator.is_: _is,
    operator.contains: _contains,
    operator.getitem: changes.get_item,
    operator.setitem: _set_item,
    operator.iadd: _add_in_place,
    isinstance: lambda run, value, kind: isinstance(_example(run, value), kind),
    type: lambda run, value, *rest: NotImplemented if rest else type(_example(run, value)),
    torch.is_tensor: lambda run, value: torch.is_tensor(_example(run, value)),
    torch.tensor: partial(_make_tensor, True),
    torch.as_tensor: partial(_make_tensor, False),
    print: lambda run, *args, **kwargs: None,
    prelude.plain: lambda run, items: not is_symbolic(run, items),
}
_METHOD_RULES: dict[tuple[type, str], Callable[..., Any]] = {
    (list, "append"): changes.append,
    (list, "extend"): changes.extend,
    (set, "add"): changes.add,
    (dict, "get"): containers.get,
    (dict, "items"): partial(containers.view, with_keys=True),
    (dict, "values"): partial(containers.view, with_keys=False),
    (dict, "__setitem__"): changes.set_item,
}
_METHODS_WRITTEN_OUT: dict[tuple[type, str], Callable[..., Any]] = {
    (list, "count"): prelude.count,
    (tuple, "count"): prelude.count,
    (list, "index"): prelude.index,
    (tuple, "index"): prelude.index,
    (set, "update"): prelude.update,
    (dict, "setdefault"): prelude.set_default,
}
