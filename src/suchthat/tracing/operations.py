"""Sending each operation on a stand-in to the module that knows it."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .indexing import ASSEMBLIES, REARRANGEMENTS, rearrange, set_item
from .observations import NeedsValue
from .pointwise import CASTS, check_inversion, is_pointwise, pointwise
from .reductions import REDUCTIONS, reduction
from .run import Run
from .scalars import calculate, item
from .selections import SIZED_BY_VALUES, on_masked
from .tensors import Call, current, derive, lift, overwrite, shadow
from .values import Masked, Maybe, Number, Operand, Traced

_SPELLINGS = {
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "invert": "bitwise_not",
    "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift", "mod": "remainder",
    "floordiv": "floor_divide", "truediv": "div", "divide": "div", "true_divide": "div",
    "pos": "positive", "negative": "neg", "absolute": "abs", "subtract": "sub", "multiply": "mul",
    "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
    "clip": "clamp",
}  # fmt: skip
_OPERATORS = frozenset(
    "add sub mul truediv div floordiv mod pow and or xor lshift rshift matmul".split()
)
_LIKE = frozenset("zeros_like ones_like full_like new_zeros new_ones new_full new_tensor".split())


def operator_of(function: Callable[..., Any]) -> tuple[str, str]:
    """A function's name without decoration, and `"r"` if it is reflected or `"i"` if in place."""
    name = function.__name__
    if name.startswith("__"):
        name = name.strip("_")
        return (name[1:], name[0]) if name[0] in "ri" and name[1:] in _OPERATORS else (name, "")
    return (name[:-1], "i") if name.endswith("_") else (name, "")


def operate(
    run: Run, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Apply a PyTorch function, or a Python operator, to arguments that include stand-ins."""
    if getattr(function, "__module__", None) in ("_operator", "builtins", "math"):
        return calculate(run, function, args)
    name, form = operator_of(function)
    if not args or "out" in kwargs and kwargs.pop("out") is not None:
        run.refuse(f"Give {name}() its random tensor as the first argument, and no out=.")
    call = Call(run, _SPELLINGS.get(name, name), function, args, kwargs).mapped(
        lambda x: _operand(run, x)
    )
    if form == "r":
        return _reflected(call)
    if form == "i" or name == "setitem":
        return _in_place(call, name)
    return _apply(call)


def _operand(run: Run, value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return torch.tensor(value, device="cpu")
    value = current(run, value)
    return value.cpu() if isinstance(value, Tensor) else value


def _reflected(call: Call) -> Any:
    if call.name == "div":
        return call.args[0].reciprocal() * call.args[1]  # as PyTorch computes it
    function = getattr(torch, call.name)
    if call.name in ("add", "mul") or call.name.startswith("bitwise") and "shift" not in call.name:
        return call.run.operate(function, call.args, {})
    return call.run.operate(function, call.args[::-1], {})


def _in_place(call: Call, name: str) -> Any:
    run, (target, *rest) = call.run, call.args
    if isinstance(target, Tensor):
        target = shadow(run, target)
    if isinstance(target, Masked):
        if name == "setitem" or any(isinstance(x, Tensor | Operand) and x.ndim for x in rest):
            run.refuse("Changing a tensor of random length in place is not supported.")
        run.operate(call.function, [target.rows, *rest], call.kwargs)
    elif name == "setitem":
        return set_item(target, *rest)
    elif name in ("fill", "copy", "zero"):
        overwrite(target, lift(run, rest[0] if rest else 0))
    elif is_pointwise(call.name):
        call.example(fill=1)
        overwrite(
            target, lift(run, run.operate(getattr(torch, call.name), [target, *rest], call.kwargs))
        )
    else:
        _refuse(call)
    return target


def _apply(call: Call) -> Any:
    run, name, first = call.run, call.name, call.args[0]
    if name in _QUERIES:
        return _QUERIES[name](*call.args, **call.kwargs)
    if call.function.__name__ == "__invert__":
        check_inversion(first.dtype)
    if (
        name in ("max", "min")
        and len(call.args) > 1
        and isinstance(call.args[1], Tensor | Traced | Masked)
    ):
        return run.operate(torch.maximum if name == "max" else torch.minimum, call.args, {})
    if name == "where" and len(call.args) + len(call.kwargs) == 1:
        return first.nonzero(as_tuple=True)
    symbolic = [x for x in call.operands() if isinstance(x, Operand)]
    if not symbolic:
        return call.function(*call.args, **call.kwargs)
    if any(isinstance(x, Masked) for x in symbolic):
        return on_masked(call)
    if name in _LIKE and len(symbolic) == 1 and symbolic[0] is first:
        return call.example()
    if name in REARRANGEMENTS and symbolic[0] is first and len(symbolic) == 1:
        return rearrange(call)
    if all(isinstance(x, Traced) and x.source for x in symbolic) and name not in (
        "nonzero",
        "unique",
    ):
        try:
            return _on_observed(call)
        except NeedsValue:
            if name != "getitem":  # a mask, or an index that some rows never use, can be evidence
                raise
    if is_pointwise(name):
        return pointwise(call)
    if name in REARRANGEMENTS or name in ASSEMBLIES:
        return rearrange(call)
    if any(isinstance(x, Number) for x in symbolic):
        return call.mapped(lambda x: x.plain() if isinstance(x, Number) else x).again()
    if name in SIZED_BY_VALUES:
        return SIZED_BY_VALUES[name](lift(run, first), *call.args[1:], **call.kwargs)
    if name in REDUCTIONS and _accepts(REDUCTIONS[name], call):
        return reduction(call)
    return _refuse(call)


def _on_observed(call: Call) -> Any:
    run, first = call.run, call.args[0]
    if call.name == "equal":
        return first.shape == call.args[1].shape and (first == call.args[1]).all().item()
    result = derive(run, call.function, *call.args, **call.kwargs)
    if call.name in CASTS and isinstance(first, Traced) and first.source:
        if first.dtype.is_floating_point and result.dtype in (torch.int64, torch.int32):
            run.observations.require_integer_precision(first.source)
    return result


def _accepts(function: Callable[..., Any], call: Call) -> bool:
    """Whether our version of an operation takes these arguments."""
    names = {"axis": "dim", "keepdims": "keepdim"}
    kwargs = {names.get(name, name): None for name in call.kwargs if name != "dtype"}
    try:
        inspect.signature(function).bind(*call.args, **kwargs)
    except TypeError:
        return False
    return True


def _refuse(call: Call) -> Any:
    call.run.refuse(
        f"{call.function.__name__}() is not supported on random values, at least with these "
        "arguments. Write it with indexing, arithmetic, comparisons, reductions or a loop."
    )


def _to_list(tensor: Traced | Masked) -> Any:
    run = tensor.run
    if isinstance(tensor, Masked):
        items = run.born(
            [Maybe(*pair) for pair in zip(tensor.present, _to_list(tensor.rows), strict=True)]
        )
        run.ragged.add(id(items))
        return items
    return run.born([_to_list(row) for row in tensor]) if tensor.ndim else item(tensor)


def _numel(tensor: Any) -> Any:
    return (
        tensor.shape[0] * tensor.rows.shape[1:].numel()
        if isinstance(tensor, Masked)
        else tensor.ids.numel()
    )


_QUERIES: dict[str, Callable[..., Any]] = {
    "item": lambda x: item(x[:] if isinstance(x, Masked) else x),
    "tolist": _to_list,
    "numpy": lambda x: x.__array__(),
    "size": lambda x, dim=None: x.shape if dim is None else x.shape[dim],
    "dim": lambda x: x.ndim,
    "ndimension": lambda x: x.ndim,
    "numel": _numel,
    "nelement": _numel,
    "is_floating_point": lambda x: x.dtype.is_floating_point,
}
