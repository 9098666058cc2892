"""Sending each operation on a stand-in to the module that knows it."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .indexing import ASSEMBLIES, REARRANGEMENTS, rearrange, set_item
from .linear import LINEAR_MAPS
from .observations import NeedsValue
from .pointwise import CASTS, check_inversion, is_pointwise, pointwise
from .reductions import REDUCTIONS, is_reduction, linear_map, reduction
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
_COMMUTATIVE = frozenset("add mul bitwise_and bitwise_or bitwise_xor".split())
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
    if not args or ("out" in kwargs and kwargs.pop("out") is not None):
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
    if isinstance(value, Fraction) and run.real:
        return Traced.of(run, [run.formula.constant(value)], (), torch.float64)
    if isinstance(value, np.ndarray):
        return torch.tensor(value, device="cpu")
    value = current(run, value)
    return value.cpu() if isinstance(value, Tensor) else value


def _reflected(call: Call) -> Any:
    if call.name == "div":
        return call.args[0].reciprocal() * call.args[1]  # as PyTorch computes it
    args = call.args if call.name in _COMMUTATIVE else call.args[::-1]
    return call.run.operate(getattr(torch, call.name), args, {})


def _in_place(call: Call, name: str) -> Any:
    run, (target, *rest) = call.run, call.args
    if isinstance(target, Tensor):
        target = shadow(run, target)
    if isinstance(target, Masked):
        if name == "setitem" or any(getattr(x, "ndim", 0) for x in rest):
            run.refuse("Changing a tensor of random length in place is not supported.")
        run.operate(call.function, [target.rows, *rest], call.kwargs)
    elif name == "setitem":
        return set_item(target, *rest)
    elif name in ("fill", "copy", "zero"):
        overwrite(target, lift(run, rest[0] if rest else 0))
    elif is_pointwise(call.name) or call.name in REDUCTIONS:
        call.example(fill=int(is_pointwise(call.name)))
        overwrite(
            target, lift(run, run.operate(getattr(torch, call.name), [target, *rest], call.kwargs))
        )
    else:
        _refuse(call)
    return target


def _apply(call: Call) -> Any:
    run, name, first = call.run, call.name, call.args[0]
    if name == "getitem" and type(call.args[1]) is int and isinstance(first, Traced):
        return Traced(run, first.read()[call.args[1]], first.dtype, first.memory, first.source)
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
    if name == "allclose":
        return torch.isclose(*call.args, **call.kwargs).all().item()
    cuts_gradient = name == "detach" and run.real
    if name in REARRANGEMENTS and symbolic[0] is first and len(symbolic) == 1 and not cuts_gradient:
        return rearrange(call)
    if all(isinstance(x, Traced) and x.source for x in symbolic):
        try:
            return _on_observed(call)
        except NeedsValue:
            if name not in ("getitem", "nonzero", "unique"):  # these can still use evidence
                raise
    if name == "div" and run.formula.degree > 1 and getattr(call.args[1], "source", None):
        return pointwise(call) if call.kwargs else first * call.args[1].reciprocal()
    if is_pointwise(name):
        return pointwise(call)
    if name in REARRANGEMENTS or name in ASSEMBLIES:
        return rearrange(call)
    if any(isinstance(x, Number) for x in symbolic):
        return call.mapped(lambda x: x.plain() if isinstance(x, Number) else x).again()
    if name in SIZED_BY_VALUES:
        return SIZED_BY_VALUES[name](lift(run, first), *call.args[1:], **call.kwargs)
    if name in LINEAR_MAPS and len(symbolic) == 1 and isinstance(symbolic[0], Traced):
        return linear_map(call, symbolic[0])
    if is_reduction(call):
        return reduction(call)
    return _refuse(call)


def _on_observed(call: Call) -> Any:
    run, first = call.run, call.args[0]
    if call.name == "equal":
        return first.shape == call.args[1].shape and (first == call.args[1]).all().item()
    result = derive(run, call.function, *call.args, **call.kwargs)
    source = first.source if isinstance(first, Traced) and call.name in CASTS else None
    if source and source.dtype.is_floating_point and result.dtype in (torch.int64, torch.int32):
        run.observations.require_integer_precision(source)
    return result


def _refuse(call: Call) -> Any:
    call.run.refuse(
        f"{call.function.__name__}() is not supported on random values, at least with these "
        "arguments. Write it with indexing, arithmetic, comparisons, reductions or a loop."
    )


def _size(tensor: Traced | Masked, dim: int | None = None) -> Any:
    return tensor.shape if dim is None else tensor.shape[dim]


def _item(tensor: Traced | Masked) -> Any:
    number = item(tensor[:] if isinstance(tensor, Masked) else tensor)
    return number.plain() if tensor.run.native and isinstance(number, Number) else number


def _to_list(tensor: Traced | Masked) -> Any:
    run = tensor.run
    if isinstance(tensor, Masked) and run.native:
        tensor = tensor[:]
    if isinstance(tensor, Masked):
        items = run.born(
            [Maybe(*pair) for pair in zip(tensor.present, _to_list(tensor.rows), strict=True)]
        )
        run.ragged.add(id(items))
        return items
    return run.born([_to_list(row) for row in tensor]) if tensor.ndim else _item(tensor)


def _numel(tensor: Any) -> Any:
    return (
        tensor.shape[0] * tensor.rows.shape[1:].numel()
        if isinstance(tensor, Masked)
        else tensor.ids.numel()
    )


_QUERIES: dict[str, Callable[..., Any]] = {
    "item": _item,
    "tolist": _to_list,
    "numpy": lambda x: x.__array__(),
    "size": _size,
    "dim": lambda x: x.ndim,
    "ndimension": lambda x: x.ndim,
    "numel": _numel,
    "nelement": _numel,
    "is_floating_point": lambda x: x.dtype.is_floating_point,
}
