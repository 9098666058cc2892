"""Operations on single entries, as formula nodes that mean what the machine computes."""

from collections.abc import Callable

import torch

from ..formula import COMPARISONS, Formula, Node, flatten, gcd
from .floats import INFINITY, NAN, holds_exactly
from .reals import apply_real_rule


def fits(node: Node, dtype: torch.dtype | None) -> bool:
    """Whether a type holds all of a node's values. `None` is Python's `int`."""
    if node.real:
        return dtype is not None and dtype.is_floating_point
    if node.boolean or dtype is None:
        return node.integral
    if dtype is torch.bool:
        return False
    if dtype.is_floating_point:
        return holds_exactly(dtype, max(-node.low, node.high), gcd((node.low, node.step)))
    if node.unbounded:
        return dtype is torch.int64
    return (
        node.integral and torch.iinfo(dtype).min <= node.low and node.high <= torch.iinfo(dtype).max
    )


def _multiply(f: Formula, a: Node, b: Node) -> Node | None:
    for x, y in ((a, b), (b, a)):
        if x.constant:
            return f.sum([(y, x.data)])
    for x, y in ((a, b), (b, a)):
        if x.boolean:
            return f.if_(x, y, f.false)
    return None


def _remainder(f: Formula, a: Node, b: Node) -> Node | None:
    """A sum's remainder as a running one, which never takes more values than the modulus."""
    if not (b.constant and a.integral and b.integral and 0 < b.data <= 256):
        return None
    terms, constant = flatten(f.bounded(a))
    if len(terms) < 2 or not all(t.integral and c.denominator == 1 for t, c in terms.items()):
        return None
    result = f.constant(constant % b.data)
    for term in sorted(terms, key=lambda term: term.index):
        residue = f.table((term,), [terms[term] * value % b.data for value in term.values])
        args = [node for node in (result, residue) if not node.constant]
        offset = sum(node.data for node in (result, residue) if node.constant)
        result = f.table(args, [(offset + sum(values)) % b.data for values in f.combinations(args)])
    return result


def _exclusive(f: Formula, a: Node, b: Node) -> Node:
    return f.if_(a, f.not_(b), b)


def _maximum(f: Formula, a: Node, b: Node) -> Node:
    a, b = f.bounded(a), f.bounded(b)
    return f.or_(a, b) if a.boolean and b.boolean else f.if_(f.less(a, b), b, a)


def _minimum(f: Formula, a: Node, b: Node) -> Node:
    a, b = f.bounded(a), f.bounded(b)
    return f.and_(a, b) if a.boolean and b.boolean else f.if_(f.less(b, a), b, a)


def _bitwise(rule: Callable[[Formula, Node, Node], Node]) -> Callable[..., Node | None]:
    return lambda f, a, b: rule(f, a, b) if a.boolean and b.boolean else None


# Their results are operands' own values or truths, so no type can round them.
_SELECTIONS: dict[str, Callable[..., Node | None]] = {
    **COMPARISONS,
    "maximum": _maximum,
    "minimum": _minimum,
    "logical_and": lambda f, a, b: f.and_(f.truth(a), f.truth(b)),
    "logical_or": lambda f, a, b: f.or_(f.truth(a), f.truth(b)),
    "logical_xor": lambda f, a, b: _exclusive(f, f.truth(a), f.truth(b)),
    "logical_not": lambda f, a: f.not_(f.truth(a)),
    "bitwise_and": _bitwise(Formula.and_),
    "bitwise_or": _bitwise(Formula.or_),
    "bitwise_xor": _bitwise(_exclusive),
}
_CALCULATIONS: dict[str, Callable[..., Node | None]] = {
    "add": Formula.add,
    "sub": Formula.subtract,
    "neg": lambda f, a: f.sum([(a, -1)]),
    "positive": lambda f, a: a,
    "mul": _multiply,
    "abs": Formula.absolute,
    "remainder": _remainder,
}
_ON_BOOLS = {"add": "logical_or", "mul": "logical_and", "bitwise_not": "logical_not"}


def apply_rule(f: Formula, name: str, nodes: list[Node], dtype: torch.dtype | None) -> Node | None:
    """An operation in a type, as structure that compiles well, or `None` to tabulate it."""
    if any(node.real for node in nodes):
        return apply_real_rule(f, name, nodes)
    floating = dtype is not None and dtype.is_floating_point
    if dtype is torch.bool:
        name = _ON_BOOLS.get(name, name)
    if name in _SELECTIONS:
        has_nan = floating and any(node.high == NAN for node in nodes)
        return None if has_nan else _SELECTIONS[name](f, *nodes)
    if name not in _CALCULATIONS or (
        floating and any(max(-n.low, n.high) >= INFINITY for n in nodes)
    ):
        return None
    result = _CALCULATIONS[name](f, *nodes)
    return result if result is not None and fits(result, dtype) else None
