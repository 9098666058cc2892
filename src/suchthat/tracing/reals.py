"""Operations on real random values. They are exact, and must stay within the formula's degree."""

from collections.abc import Callable
from fractions import Fraction
from functools import reduce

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
    if scaled := _scale(f, a, b, 1) or _scale(f, b, a, 1):
        return scaled
    return f.product(a, b) if 1 < f.degree >= a.degree + b.degree else None


def _power(f: Formula, base: Node, exponent: Node) -> Node | None:
    if not exponent.constant or f.degree < 2:
        return None
    if exponent.data == Fraction(1, 2):
        return _root(f, base)
    if not (exponent.integral and 0 <= exponent.data * max(base.degree, 1) <= f.degree):
        return None
    return reduce(f.product, [base] * exponent.data) if exponent.data else f.true


def _root(f: Formula, node: Node) -> Node | None:
    """The root of a sum of squares. That of anything else might be NaN."""
    terms, constant = flatten(node)
    squares = (t.op is Op.PRODUCT and t.args[0] is t.args[1] and c > 0 for t, c in terms.items())
    return f.root(node) if constant >= 0 and all(squares) else None


def _hypotenuse(f: Formula, *sides: Node) -> Node | None:
    a, b = (_multiply(f, x, x) for x in sides)
    return a and b and _root(f, f.add(a, b))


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
    "pow": _power,
    "square": lambda f, a: _multiply(f, a, a),
    "sqrt": _root,
    "hypot": _hypotenuse,
    "relu": lambda f, a: f.largest(a, f.false),
    "abs": lambda f, a: f.largest(a, _negate(f, a)),
    "maximum": Formula.largest,
    "minimum": lambda f, a, b: _negate(f, f.largest(_negate(f, a), _negate(f, b))),
    **{name: _compare(rule) for name, rule in COMPARISONS.items()},
}


def apply_real_rule(f: Formula, name: str, nodes: list[Node]) -> Node | None:
    """An operation on nodes of which some are real, or `None` if it is not allowed."""
    return _RULES[name](f, *(as_real(f, node) for node in nodes)) if name in _RULES else None
