"""Tensor operations that treat each entry alone."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ..errors import UnsupportedError
from ..formula import COMPARISONS, Node
from .arithmetic import apply_rule
from .floats import NAN, largest_whole
from .run import Run
from .tensors import Call, as_tensor, broadcast, cast, cast_node, derive, lift, stand_in, tabulate
from .values import Number, Traced

INVERTED_INTEGER = (
    "`~` on an integer flips all of its bits, so ~0 is -1 and ~1 is -2, and both count as true. "
    "Write `y == 0` instead."
)
CASTS = frozenset(
    "to type type_as bool byte char short int long half bfloat16 float double".split()
)
DIVISIONS = frozenset({"div", "floor_divide", "remainder", "fmod"})
_UNTAGGED = frozenset("floor_divide isclose isfinite where masked_fill clamp heaviside".split())
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


@cache
def is_pointwise(name: str) -> bool:
    if name in _UNTAGGED or name in CASTS:
        return True
    if name in ("max", "min", "equal", "clone"):  # tagged so, but for one overload or loosely
        return False
    operator = getattr(torch.ops.aten, name, None)
    overloads = [getattr(operator, overload) for overload in getattr(operator, "overloads", list)()]
    tags = {tag for overload in overloads for tag in overload.tags}
    return torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags


def pointwise(call: Call) -> Any:
    run, name = call.run, call.name
    example = call.example(fill=1)
    if not isinstance(example, Tensor):
        run.refuse(f"{name}() is not supported on random values with these arguments.")
    if name in CASTS:
        return cast(
            lift(run, call.args[0]) if isinstance(call.args[0], Tensor) else call.args[0],
            example.dtype,
        )
    if name in ("where", "masked_fill"):
        return _where(call, example)
    if name == "clamp" and (clamped := _clamp(*call.args, **call.kwargs)).dtype is example.dtype:
        return clamped
    slots: list[Any] = [
        x for x in call.operands() if isinstance(x, Tensor | Traced | Number | bool | int | float)
    ]
    dtype = (
        example.dtype
        if len(slots) > 2
        else torch.result_type(*(stand_in(x, 1) for x in [*slots, *slots][:2]))
    )
    if name in COMPARISONS and len(slots) == 2 and not run.real:
        a, b = slots
        if _observed_float(a):
            name, a, b = _MIRRORED[name], b, a
        if _observed_float(b):
            return _compare_with_observed_float(run, name, lift(run, a), b, dtype)
    if name.startswith("logical_"):
        dtype = torch.bool
    if len(slots) > 2 and example.dtype is torch.bool:
        dtype = stand_in(slots[0], 1).dtype
    tensors = [lift(run, x) for x in slots]
    columns = zip(*(broadcast(tensor, example.shape) for tensor in tensors), strict=True)
    entry = cache(partial(_entry, call, slots, [tensor.dtype for tensor in tensors], dtype))
    return Traced.of(run, list(map(entry, columns)), example.shape, example.dtype)


def _entry(
    call: Call,
    slots: list[Any],
    sources: list[torch.dtype],
    dtype: torch.dtype,
    entries: tuple[Node, ...],
) -> Node:
    run, formula = call.run, call.run.formula
    if call.name in COMPARISONS and _exact_without_casting(entries, dtype):
        return COMPARISONS[call.name](formula, *entries)
    nodes = [
        cast_node(run, node, source, dtype) for node, source in zip(entries, sources, strict=True)
    ]
    if not call.kwargs and (node := apply_rule(formula, call.name, nodes, dtype)):
        return node
    rounds = call.name in DIVISIONS and (call.name != "div" or call.kwargs.get("rounding_mode"))
    if rounds and not dtype.is_floating_point:
        zero = formula.equal(nodes[1], formula.false)
        run.fault(zero, ZeroDivisionError("integer division or modulo by zero"))

    def evaluate(*inputs: Tensor) -> Tensor:
        given = list(inputs)
        if rounds and not dtype.is_floating_point:
            given[1] = given[1].masked_fill(given[1] == 0, 1)
        # Plain numbers stay so, since PyTorch may compute differently with them.
        plain = [
            x if isinstance(x, bool | int | float) else y for x, y in zip(slots, given, strict=True)
        ]
        supply = iter(plain)
        filled = call.mapped(lambda x: next(supply) if any(x is slot for slot in slots) else x)
        return filled.function(*filled.args, **filled.kwargs)

    return tabulate(run, evaluate, nodes, [dtype] * len(nodes))


def _exact_without_casting(entries: tuple[Node, ...], dtype: torch.dtype) -> bool:
    """Whether an integer is compared with a whole float so small that rounding cannot matter."""
    return (
        dtype.is_floating_point
        and all(node.integral and node.high < NAN for node in entries)
        and any(node.constant and abs(node.data) < largest_whole(dtype) for node in entries)
    )


def _observed_float(value: Any) -> bool:
    return isinstance(value, Traced) and value.source is not None and value.dtype.is_floating_point


def _compare_with_observed_float(
    run: Run, name: str, random: Traced, observed: Traced, dtype: torch.dtype
) -> Any:
    """Compare ranks instead: even for a value that the random side can take, odd between."""
    assert observed.source
    formula = run.formula
    if not random.dtype.is_floating_point:
        run.observations.require_integer_precision(observed.source)
        ranks = [formula.sum([(node, 2)]) for node in random.nodes()]
        code = derive(run, integer_rank, observed)
    else:
        nodes = cast(random, dtype).nodes()
        values = sorted({value for node in nodes for value in node.values})
        if values[-1:] == [NAN]:
            run.refuse("A random value that can be NaN is compared with an observed one.")
        run.observations.require(observed.source, "number")
        rank = {value: 2 * position for position, value in enumerate(values)}
        if all(node.integral for node in nodes) and len(values) > 2:
            return _compare_with_observed_float(
                run, name, cast(random, torch.int64), derive(run, Tensor.to, observed, dtype), dtype
            )
        ranks = [formula.table([node], [rank[value] for value in node.values]) for node in nodes]
        code = derive(run, rank_among, observed, as_tensor(values, dtype))
    return getattr(Traced.of(run, ranks, random.shape, torch.int64), name)(code)


def integer_rank(value: Tensor) -> Tensor:
    value = value.double().clamp(-(2.0**61), 2.0**61)
    return value.floor().long() + value.ceil().long()


def rank_among(value: Tensor, values: Tensor) -> Tensor:
    value = value.to(values.dtype).unsqueeze(-1)
    return (values < value).sum(-1) + (values <= value).sum(-1) - 1


def _where(call: Call, example: Tensor) -> Traced:
    names = ("condition", "mask", "input", "value", "other")
    run, operands = call.run, [*call.args, *(call.kwargs[n] for n in names if n in call.kwargs)]
    if call.name == "masked_fill":
        other, condition, chosen = operands
    elif call.function is torch.where:
        condition, chosen, other = operands
    else:
        chosen, condition, other = operands
    tensors = [lift(run, condition), *(cast(lift(run, x), example.dtype) for x in (chosen, other))]
    nodes = list(map(run.formula.if_, *(broadcast(tensor, example.shape) for tensor in tensors)))
    return Traced.of(run, nodes, example.shape, example.dtype)


def _clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    result = input
    if min is not None:
        result = torch.where(result < min, min, result)
    return result if max is None else torch.where(result > max, max, result)


def check_inversion(dtype: torch.dtype) -> None:
    if dtype is not torch.bool:
        raise UnsupportedError(INVERTED_INTEGER)
