"""Tensors of random length: what makes them, and what can use them without knowing the length."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ..formula import Node
from .floats import NAN
from .pointwise import DIVISIONS, is_pointwise
from .run import Run
from .tensors import Call, as_tensor, lift
from .values import Masked, Number, Traced


def _nonzero(x: Traced, as_tuple: bool = False) -> Any:
    present = x.bool().nodes()
    positions = lift(x.run, torch.ones(x.shape, device="cpu").nonzero())
    if as_tuple:
        return tuple(Masked(column, present) for column in positions.unbind(1))
    return Masked(positions, present)


def _unique(
    x: Traced | Masked,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    run, formula = x.run, x.run.formula
    flat = x.flatten()
    rows, present = (flat.rows, flat.present) if isinstance(flat, Masked) else (flat, None)
    nodes = [formula.bounded(node) for node in rows.nodes()]
    values = [*{value for node in nodes for value in node.values}]
    values.sort()
    if return_inverse or NAN in values or (dim is not None and x.ndim > 1):
        run.refuse("unique() of random values is not supported with return_inverse, dim or NaN.")
    guards = present or [formula.true] * len(nodes)
    hits = [
        [
            formula.and_(g, formula.within(n, value, value))
            for g, n in zip(guards, nodes, strict=True)
        ]
        for value in values
    ]
    occurs = [formula.or_(*row) for row in hits]
    distinct = Masked(lift(run, as_tensor(values, x.dtype)), occurs)
    counts = Traced.of(run, [formula.add(*row) for row in hits], [len(values)], torch.int64)
    return (distinct, Masked(counts, occurs)) if return_counts else distinct


def _one_hot(x: Traced, num_classes: int = -1) -> Any:
    if num_classes < 0:
        num_classes = int(x.max()) + 1
    outside = ((x < 0) | (x >= num_classes)).any().nodes()[0]
    x.run.fault(outside, RuntimeError("Class values must be non-negative and below num_classes."))
    return (x.unsqueeze(-1) == torch.arange(num_classes, device="cpu")).long()


def _bincount(x: Traced, weights: None = None, minlength: int = 0) -> Any:
    if weights is not None:
        x.run.refuse("bincount() of random values is not supported with weights.")
    size = max([minlength, *(int(x.run.formula.bounded(node).high) + 1 for node in x.nodes())])
    counts = _one_hot(x, size).sum(0)
    if size == minlength:
        return counts
    return Masked(
        counts,
        [(x >= i).any().nodes()[0] if i >= minlength else x.run.formula.true for i in range(size)],
    )


def _masked_select(x: Any, mask: Any) -> Any:
    shape = torch.broadcast_tensors(x.ids, lift(x.run, mask).ids)[0].shape
    return x.expand(shape)[mask.expand(shape)]


# Operations whose result's size depends on values. The first argument comes lifted.
SIZED_BY_VALUES: dict[str, Callable[..., Any]] = {
    "nonzero": _nonzero,
    "argwhere": _nonzero,
    "unique": _unique,
    "one_hot": _one_hot,
    "bincount": _bincount,
    "masked_select": _masked_select,
}


def compact(run: Run, present: Sequence[Node]) -> list[list[tuple[Node, int]]]:
    """For one length at a time: which item stands at each position, and under what condition."""
    formula = run.formula
    before = [formula.false, *accumulate(present, formula.add)]

    def options() -> list[tuple[Node, int]]:
        return [(formula.within(before[-1], n, n), n) for n in range(len(present) + 1)]

    length = run.pick(before[-1], options)
    sources = []
    for position in range(length):
        candidates = range(position, position + len(present) - length + 1)
        tests = [
            formula.and_(present[i], formula.within(before[i], position, position))
            for i in candidates
        ]
        live = [
            pair for pair in zip(tests, candidates, strict=True) if pair[0] is not formula.false
        ]
        sources.append(live or [(formula.true, position)])
    return sources


def _dense(value: Any) -> Any:
    if not isinstance(value, Masked):
        return value
    run, rows = value.run, value.rows
    nodes, width = rows.nodes(), rows.shape[1:].numel()
    sources = compact(run, value.present)
    chosen = [
        run.formula.choose([(test, nodes[row * width + column]) for test, row in options])
        for options in sources
        for column in range(width)
    ]
    return Traced.of(run, chosen, [len(sources), *rows.shape[1:]], rows.dtype)


def on_masked(call: Call) -> Any:
    """Work on the rows, absent ones too, where that is the same. Otherwise go length by length."""
    masks = [x for x in call.operands() if isinstance(x, Masked)]
    result = None
    if all(other.present == masks[0].present for other in masks):
        if _row_by_row(call, masks):
            result = Masked(call.mapped(_rows).again(), masks[0].present)
        elif call.name == "getitem":
            result = _indexed(call, masks[0].present)
        elif len(masks) == 1 and call.args[0] is masks[0]:
            result = _as_a_whole(call, masks[0])
    return call.mapped(_dense).again() if result is None else result


def _indexed(call: Call, present: Sequence[Node]) -> Masked | None:
    data, *indices = call.operands()
    if not all(isinstance(index, Masked) for index in indices):
        return None
    if not isinstance(data, Masked) and all(index.dtype is not torch.bool for index in indices):
        return Masked(call.mapped(_safe_index(data)).again(), present)
    if isinstance(data, Masked) and [(x.dtype, x.ndim) for x in indices] == [(torch.bool, 1)]:
        both = map(call.run.formula.and_, present, indices[0].rows.nodes())
        return Masked(data.rows.clone(), list(both))
    return None


def _as_a_whole(call: Call, x: Masked) -> Any:
    name, rest = call.name, [*call.args[1:], *call.kwargs.values()]
    if name == "unique":
        return _unique(*call.args, **call.kwargs)
    if not all(type(argument) is int for argument in rest):
        return None
    if (name, *rest) in (("flatten",), ("ravel",), ("view", -1), ("reshape", -1)):
        width = x.rows.shape[1:].numel()
        return Masked(x.rows.flatten(), [test for test in x.present for _ in range(width)])
    if name in _NEUTRAL and (not rest or x.ndim == 1) and _order_free(x):
        return getattr(_filled(x, _NEUTRAL[name]), name)()
    if name in ("max", "min", "amax", "amin") and not rest and x.rows.numel():
        formula, nodes = call.run.formula, x.rows.nodes()
        empty = formula.not_(formula.or_(*x.present))
        call.run.fault(empty, RuntimeError(f"{name}() of a selection that can be empty"))
        worst = min(n.low for n in nodes) if "max" in name else max(n.high for n in nodes)
        return getattr(_filled(x, as_tensor([worst], x.dtype)[0]), name)()
    return None


def _order_free(x: Masked) -> bool:
    """Whether absent entries cannot change how a sum rounds."""
    return all(node.integral for node in x.rows.nodes())


_NEUTRAL = {"sum": 0, "any": 0, "count_nonzero": 0, "all": 1, "prod": 1}


def _rows(value: Any) -> Any:
    return value.rows if isinstance(value, Masked) else value


def _filled(x: Masked, filler: Any) -> Any:
    present = Traced.of(x.run, x.present, [len(x.present)] + [1] * (x.ndim - 1), torch.bool)
    return x.rows.masked_fill(~present, filler)


def _safe_index(data: Any) -> Callable[[Any], Any]:
    """An absent index may be out of bounds without harm."""

    def safe(x: Any) -> Any:
        if not isinstance(x, Masked):
            return x
        inside = all(node.low >= 0 and node.high < min(data.shape) for node in x.rows.nodes())
        return x.rows if inside else _filled(x, 0)

    return safe


def _row_by_row(call: Call, masks: list[Masked]) -> bool:
    """Whether an operation keeps the first axis, and treats each row alone."""
    ndim, rest = masks[0].ndim, [*call.args[1:], *call.kwargs.values()]
    if is_pointwise(call.name) or call.name in ("clone", "contiguous", "detach", "cpu"):
        others = [x for x in call.operands() if isinstance(x, Tensor | Traced)]
        return (
            all(x.ndim == ndim for x in masks)
            and all(x.ndim < ndim or (x.ndim == ndim and len(x) == 1) for x in others)
            and not (call.name in DIVISIONS and isinstance(rest[0], Masked | Traced | Number))
        )
    if len(masks) > 1 or call.args[0] is not masks[0] or len(rest) != 1:
        return False
    if call.name == "getitem":
        index = rest[0]
        fixed = type(index) is tuple and all(type(x) in (int, slice) or x is None for x in index)
        return fixed and index[:1] == (slice(None),)
    along_rows = call.name in ("squeeze", *_NEUTRAL) and type(rest[0]) is int
    return along_rows and rest[0] % ndim != 0
