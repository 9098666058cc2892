"""Tensor operations that combine entries. Each takes PyTorch's own arguments."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from ..formula import Formula, Node, Op, Value, gcd
from .arithmetic import apply_rule, fits
from .floats import NAN, encode, holds_exactly
from .indexing import grid_index, locate
from .linear import coefficients
from .run import Run
from .tensors import Call, as_tensor, broadcast, cast, lift, require_listable
from .trees import leaves, rebuild
from .values import Traced

Dims = int | Sequence[int] | None
REDUCTIONS: dict[str, Callable[..., Any]] = {}

_MAX_ENUMERATED = 2**16


class _Inexact(Exception):
    """The result may round or overflow, so the order in which PyTorch works matters."""


def _keywords(call: Call) -> dict[str, Any]:
    aliases = {"axis": "dim", "keepdims": "keepdim"}
    return {aliases.get(name, name): x for name, x in call.kwargs.items() if name != "dtype"}


def is_reduction(call: Call) -> bool:
    """Whether we have this operation, with these arguments."""
    try:
        inspect.signature(REDUCTIONS[call.name]).bind(*call.args, **_keywords(call))
    except (KeyError, TypeError):
        return False
    return True


def reduction(call: Call) -> Any:
    run, example = call.run, call.example()
    call = call.mapped(lambda x: lift(run, x) if isinstance(x, Tensor | Traced) else x)
    kwargs = _keywords(call)
    first, *rest = call.args
    if call.name in _ACCUMULATING:
        first = cast(first, example.dtype)
    try:
        result = REDUCTIONS[call.name](first, *rest, **kwargs)
    except _Inexact:
        return _enumerate(call, example)
    if isinstance(example, Tensor):
        return cast(result[0] if isinstance(result, tuple) else result, example.dtype).reshape(
            example.shape
        )
    return rebuild(example, list(result)) if isinstance(example, tuple) else result


def linear_map(call: Call, tensor: Traced) -> Traced:
    """A function that is linear in its one random tensor, such as pooling or a convolution."""
    formula, example = call.run.formula, call.example()
    nodes, results = tensor.nodes(), []
    try:
        for terms, constant in coefficients(call, tensor):
            products = [formula.sum([(nodes[entry], factor)]) for entry, factor in terms]
            results.append(_total(formula, example.dtype, [*products, formula.constant(constant)]))
    except _Inexact:
        return _enumerate(call, example)
    return Traced.of(call.run, results, example.shape, example.dtype)


def _enumerate(call: Call, example: Tensor) -> Traced:
    """Run the operation on every combination of its inputs, so that it rounds as it really does."""
    run, formula = call.run, call.run.formula
    tensors = [x for x in leaves(call.args) if isinstance(x, Traced)]
    entries = {id(x): [formula.bounded(node) for node in x.nodes()] for x in tensors}
    inputs = list(
        dict.fromkeys(n.leaf or n for nodes in entries.values() for n in nodes if not n.constant)
    )
    if math.prod(len(node.values) for node in inputs) > _MAX_ENUMERATED:
        fault = "round" if example.is_floating_point() else f"overflow {example.dtype}"
        run.refuse(
            f"{call.name}() may {fault} here, over too many random values to try them all. "
            "Use integers that stay within int64, such as (1000 * weights).round().long()."
        )

    def value(node: Node, given: dict[Node, Value]) -> Value:
        if node.op is Op.TABLE and node.leaf:
            return node.data[int(given[node.leaf] - node.leaf.low)]
        return given.get(node, node.data)

    def filled(x: Any, given: dict[Node, Value]) -> Any:
        if not isinstance(x, Traced):
            return x
        plain = as_tensor([value(node, given) for node in entries[id(x)]], x.dtype).reshape(x.shape)
        return torch.empty_like(x.ids, dtype=x.dtype).copy_(plain)  # strides set the order of sums

    outputs = []
    for values in formula.combinations(inputs):
        plain = call.mapped(partial(filled, given=dict(zip(inputs, values, strict=True))))
        outputs.append(plain.function(*plain.args, **plain.kwargs).flatten().tolist())
        formula.meter.check()
    nodes = [
        formula.table(inputs, list(map(encode, column))) for column in zip(*outputs, strict=True)
    ]
    return Traced.of(run, nodes, example.shape, example.dtype)


def _registered(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        REDUCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _along(
    x: Traced, dim: Dims, keepdim: bool, combine: Callable[[list[Node]], Node], dtype: torch.dtype
) -> Traced:
    """Combine the entries along some axes, or along all."""
    dims = [dim] if isinstance(dim, int) else list(dim or ())
    dims = sorted(d % x.ndim for d in dims) if dims and x.ndim else list(range(x.ndim))
    size = math.prod(x.shape[d] for d in dims)
    shape = [1 if d in dims else n for d, n in enumerate(x.shape) if keepdim or d not in dims]
    nodes = x.permute([d for d in range(x.ndim) if d not in dims] + dims).nodes()
    results = [combine(nodes[i * size : (i + 1) * size]) for i in range(math.prod(shape))]
    return Traced.of(x.run, results, shape, dtype)


def _lines(
    x: Traced, dim: int, change: Callable[[list[Node]], list[Node]], dtype: torch.dtype
) -> Traced:
    """Replace each line of entries along an axis by another of the same length."""
    moved = x.movedim(dim, -1)
    nodes, size = moved.nodes(), max(moved.shape[-1], 1) if x.ndim else 1
    changed = [node for i in range(0, len(nodes), size) for node in change(nodes[i : i + size])]
    return Traced.of(x.run, changed, moved.shape, dtype).movedim(-1, dim)


def _total(f: Formula, dtype: torch.dtype, nodes: Sequence[Node]) -> Node:
    total = f.add(*nodes)
    if total.real or any(node.real for node in nodes):
        return total
    if dtype.is_floating_point:
        magnitude = sum(max(-node.low, node.high) for node in nodes)
        exact = holds_exactly(dtype, magnitude, gcd(v for n in nodes for v in (n.low, n.step)))
    else:
        exact = fits(total, dtype)
    if not exact:
        raise _Inexact
    return total


def _times(run: Run, dtype: torch.dtype, a: Node, b: Node) -> Node:
    f = run.formula
    result = apply_rule(f, "mul", [a, b], dtype)
    if result is None:
        require_listable(run, [a, b])
        args = [f.bounded(a), f.bounded(b)]
        result = f.table(args, [x * y for x, y in f.combinations(args)])
    if not fits(result, dtype):
        raise _Inexact
    return result


_ACCUMULATING = frozenset({"sum", "prod", "mean", "cumsum", "cumprod", "trace"})


@_registered("sum")
def _sum(x: Traced, dim: Dims = None, keepdim: bool = False) -> Traced:
    return _along(x, dim, keepdim, partial(_total, x.run.formula, x.dtype), x.dtype)


@_registered("prod")
def _prod(x: Traced, dim: Dims = None, keepdim: bool = False) -> Traced:
    f = x.run.formula
    return _along(
        x,
        dim,
        keepdim,
        lambda nodes: reduce(partial(_times, x.run, x.dtype), nodes, f.true),
        x.dtype,
    )


@_registered("mean")
def _mean(x: Traced, dim: Dims = None, keepdim: bool = False) -> Any:
    total = _sum(x, dim, keepdim)
    return total / (x.numel() // max(total.numel(), 1))


@_registered("cumsum")
def _cumsum(x: Traced, dim: int) -> Traced:
    f = x.run.formula

    def running(nodes: list[Node]) -> list[Node]:
        _total(f, x.dtype, nodes)
        return list(accumulate(nodes, f.add))

    return _lines(x, dim, running, x.dtype)


@_registered("cumprod")
def _cumprod(x: Traced, dim: int) -> Traced:
    return _lines(x, dim, lambda ns: list(accumulate(ns, partial(_times, x.run, x.dtype))), x.dtype)


@_registered("all")
def _all(x: Traced, dim: Dims = None, keepdim: bool = False) -> Traced:
    f = x.run.formula
    return _along(x, dim, keepdim, lambda nodes: f.and_(*map(f.truth, nodes)), torch.bool)


@_registered("any")
def _any(x: Traced, dim: Dims = None, keepdim: bool = False) -> Traced:
    f = x.run.formula
    return _along(x, dim, keepdim, lambda nodes: f.or_(*map(f.truth, nodes)), torch.bool)


def _ordered(x: Traced) -> Traced:
    if x.dtype.is_floating_point and any(node.high == NAN for node in x.nodes()):
        x.run.refuse("Ordering random values that can be NaN is not supported.")
    return x


def _extreme(
    largest: bool, positions: bool, x: Traced, dim: Any = None, keepdim: bool = False
) -> Any:
    """The extreme values, and their first positions."""
    f = x.run.formula

    def better(a: Node, b: Node) -> Any:
        return apply_rule(f, "maximum" if largest else "minimum", [a, b], x.dtype)

    def position(nodes: list[Node]) -> Node:
        result = f.false
        for index, (best, node) in enumerate(
            zip(accumulate(nodes, better), nodes[1:], strict=False), 1
        ):
            result = f.if_(
                f.less(best, node) if largest else f.less(node, best), f.constant(index), result
            )
        return result

    values = _along(_ordered(x), dim, keepdim, partial(reduce, better), x.dtype)
    return values, _along(x, dim, keepdim, position, torch.int64) if positions else None


def _max_or_min(largest: bool, x: Traced, dim: Any = None, keepdim: bool = False) -> Any:
    return _extreme(largest, dim is not None, x, dim, keepdim)


def _position(largest: bool, x: Traced, dim: Any = None, keepdim: bool = False) -> Any:
    return _extreme(largest, True, x, dim, keepdim)[1]


for _largest, _name in ((True, "max"), (False, "min")):
    REDUCTIONS[_name] = partial(_max_or_min, _largest)
    REDUCTIONS[f"a{_name}"] = partial(_extreme, _largest, False)
    REDUCTIONS[f"arg{_name}"] = partial(_position, _largest)


@_registered("sort")
def _sort(x: Traced, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    """Sorted values come from counts, which compile far smaller than a network of swaps."""
    f = x.run.formula

    def values(nodes: list[Node]) -> list[Node]:
        nodes = [f.bounded(node) for node in nodes]
        levels = sorted({value for node in nodes for value in node.values})
        counts = [f.add(*(f.within(n, n.low, level) for n in nodes)) for level in levels[:-1]]
        gaps = [high - low for low, high in pairwise(levels)]
        ranked = [
            f.sum(zip((f.within(count, 0, rank) for count in counts), gaps, strict=True), levels[0])
            for rank in range(len(nodes))
        ]
        return ranked[::-1] if descending else ranked

    def positions(nodes: list[Node]) -> list[Node]:
        def before(j: int, i: int) -> Node:
            a, b = (nodes[i], nodes[j]) if descending else (nodes[j], nodes[i])
            return f.at_most(a, b) if j < i else f.less(a, b)

        every = range(len(nodes))
        ranks = [f.add(*(before(j, i) for j in every if j != i)) for i in every]
        return [f.choose([(f.within(ranks[i], r, r), f.constant(i)) for i in every]) for r in every]

    return _lines(_ordered(x), dim, values, x.dtype), _lines(x, dim, positions, torch.int64)


@_registered("matmul", "mm", "mv", "dot", "bmm")
def _matmul(a: Traced, b: Traced) -> Traced:
    left = (a[None] if a.ndim == 1 else a).unsqueeze(-2)
    right = (b[None] if b.ndim == 1 else b.mT).unsqueeze(-3)
    shape = torch.broadcast_tensors(left.ids, right.ids)[0].shape
    products = list(
        map(partial(_times, a.run, a.dtype), broadcast(left, shape), broadcast(right, shape))
    )
    return _sum(Traced.of(a.run, products, shape, a.dtype), -1)


@_registered("diff")
def _diff(x: Traced, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    parts: Any = [part for part in (prepend, x, append) if part is not None]
    result: Any = torch.cat(parts, dim)
    for _ in range(n):
        size = max(result.shape[dim] - 1, 0)
        later, earlier = (
            result.narrow(dim, result.shape[dim] - size, size),
            result.narrow(dim, 0, size),
        )
        result = later ^ earlier if result.dtype is torch.bool else later - earlier
    return result


@_registered("isin")
def _isin(
    elements: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    run: Run = next(x.run for x in (elements, test_elements) if isinstance(x, Traced))
    found = (lift(run, elements).unsqueeze(-1) == lift(run, test_elements).flatten()).any(-1)
    return ~found if invert else found


@_registered("scatter_add")
def _scatter_add(x: Traced, dim: int, index: Traced, src: Traced) -> Traced:
    return _accumulated(x, grid_index(dim, index), src[tuple(map(slice, index.shape))])


@_registered("index_add")
def _index_add(x: Traced, dim: int, index: Traced, source: Traced) -> Traced:
    return _accumulated(x, (*[slice(None)] * (dim % x.ndim), index.flatten()), source)


def _accumulated(x: Traced, index: tuple[Any, ...], values: Traced) -> Traced:
    f, terms = x.run.formula, [[node] for node in x.nodes()]
    for places, value in zip(locate(x, index)[1], values.nodes(), strict=True):
        for test, position in places:
            terms[position].append(f.if_(test, value, f.false))
    return Traced.of(x.run, [_total(f, x.dtype, nodes) for nodes in terms], x.shape, x.dtype)


@_registered("scatter")
def _scatter(x: Traced, dim: int, index: Traced, src: Any = None, value: Any = None) -> Any:
    result, src = x.clone(), value if src is None else src
    result[grid_index(dim, index)] = (
        src[tuple(map(slice, index.shape))] if isinstance(src, Traced) else src
    )
    return result


@_registered("linalg_vector_norm")
def _vector_norm(x: Traced, ord: Any = 2, dim: Dims = None, keepdim: bool = False) -> Any:
    if not x.run.real or ord not in (1, 2, math.inf):
        x.run.refuse("Norms are supported for real random values, in the orders 1, 2 and inf.")
    if ord == 2:
        return _sum(x.square(), dim, keepdim).sqrt()
    return _sum(x.abs(), dim, keepdim) if ord == 1 else _max_or_min(True, x.abs(), dim, keepdim)[0]


@_registered("linalg_norm")
def _linalg_norm(x: Traced, ord: Any = None, dim: Dims = None, keepdim: bool = False) -> Any:
    if ord is not None and not isinstance(dim, int) and len(dim or x.shape) > 1:
        x.run.refuse("Matrix norms are not supported on random values.")
    return _vector_norm(x, 2 if ord is None else ord, dim, keepdim)


@_registered("norm")
def _norm(x: Traced, p: Any = "fro", dim: Dims = None, keepdim: bool = False) -> Any:
    return _vector_norm(x, 2 if p in ("fro", None) else p, dim, keepdim)


def _median(x: Traced) -> Any:
    return _sort(x.flatten())[0][(x.numel() - 1) // 2]


REDUCTIONS.update(
    argsort=lambda *args, **kwargs: _sort(*args, **kwargs)[1],
    count_nonzero=lambda x, dim=None: (x != 0).sum(dim),
    dist=lambda a, b, p=2: _vector_norm(a - b, p),
    equal=lambda a, b: a.shape == b.shape and (a == b).all().item(),
    median=_median,
    outer=lambda a, b: a[:, None] * b,
    trace=lambda x: _sum(x.diagonal()),
)
