"""Operations on real random values. They are exact, and must stay linear or piecewise linear."""

from collections.abc import Callable
from fractions import Fraction

from ..errors import UnsupportedError
from ..formula import COMPARISONS, Formula, Node, Op, flatten
from .floats import INFINITY, NAN


def as_real(f: Formula, node: Node) -> Node:
    """The same value with its observed integers as parameters, which need no range."""
    if node.real or node.constant:
        return node
    terms, constant = flatten(node)
    if not any(term.op is Op.OBSERVED for term in terms):
        return node
    pairs = ((f.parameter(t.data) if t.op is Op.OBSERVED else t, c) for t, c in terms.items())
    return f.sum(pairs, constant)


def _scale(f: Formula, node: Node, factor: Node, power: int) -> Node | None:
    if not factor.constant:
        return None
    if not -INFINITY < factor.data < INFINITY or (power < 0 and not factor.data):
        raise UnsupportedError("A real random value is scaled by infinity or NaN.")
    return f.sum([(node, Fraction(factor.data) ** power)])


def _multiply(f: Formula, a: Node, b: Node) -> Node | None:
    return _scale(f, a, b, 1) or _scale(f, b, a, 1)


def _negate(f: Formula, a: Node) -> Node:
    return f.sum([(a, -1)])


def _compare(rule: Callable[[Formula, Node, Node], Node]) -> Callable[..., Node]:
    def compare(f: Formula, a: Node, b: Node) -> Node:
        for bound in (a, b):
            if bound.constant and bound.data == NAN:
                raise UnsupportedError("A real random value is compared with NaN.")
            if bound.constant and not -INFINITY < bound.data < INFINITY:
                return rule(f, *(node if node is bound else f.false for node in (a, b)))
        return rule(f, a, b)

    return compare


_RULES: dict[str, Callable[..., Node | None]] = {
    "add": Formula.add,
    "sub": Formula.subtract,
    "neg": _negate,
    "positive": lambda f, a: a,
    "mul": _multiply,
    "div": lambda f, a, b: _scale(f, a, b, -1),
    "abs": lambda f, a: f.largest(a, _negate(f, a)),
    "maximum": Formula.largest,
    "minimum": lambda f, a, b: _negate(f, f.largest(_negate(f, a), _negate(f, b))),
    **{name: _compare(rule) for name, rule in COMPARISONS.items()},
}


def apply_real_rule(f: Formula, name: str, nodes: list[Node]) -> Node | None:
    """An operation on nodes of which some are real, or `None` if it is not linear."""
    return _RULES[name](f, *(as_real(f, node) for node in nodes)) if name in _RULES else None
