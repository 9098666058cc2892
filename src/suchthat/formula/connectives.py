"""Recovering the `and` and `or` that a predicate was written with, from its merged branches."""

from .graph import Formula, Node, Op, descendants, flatten

__all__ = ["as_clause", "is_branch", "tidied"]


def is_branch(node: Node) -> bool:
    """Whether a node chooses between two conditions."""
    return node.op is Op.IF and all(arg.boolean for arg in node.args)


def tidied(formula: Formula, root: Node) -> dict[Node, Node]:
    """An equivalent for each node below a root, without the repeats that merging brings in."""
    tidy: dict[Node, Node] = {}
    for node in descendants([root]):
        args = [tidy[arg] for arg in node.args]
        if node.op is Op.NOT:
            tidy[node] = formula.not_(args[0])
        elif node.op is Op.AND:
            tidy[node] = _conjunction(formula, args)
        else:
            tidy[node] = _branch(formula, *args) if is_branch(node) else node
    return tidy


def _parts(node: Node, depth: int = 3) -> dict[Node, None]:
    """A node and its nearest conjuncts. Opening a whole chain at each link would be quadratic."""
    below = node.args if depth and node.op is Op.AND and len(node.args) < 8 else ()
    return {node: None} | {part: None for arg in below for part in _parts(arg, depth - 1)}


def _assuming(formula: Formula, node: Node, known: dict[Node, None], depth: int = 3) -> Node:
    """A node without its nearest conjuncts that are known to hold."""
    if node in known:
        return formula.true
    if depth and node.op is Op.AND and len(node.args) < 8:
        return formula.and_(*(_assuming(formula, arg, known, depth - 1) for arg in node.args))
    return node


def _conjunction(formula: Formula, args: list[Node]) -> Node:
    """`a and not (a and b)`, as short circuits make it, is `a and not b`."""
    known = dict.fromkeys(args)
    return formula.and_(
        *(
            formula.not_(_assuming(formula, arg.args[0], known)) if arg.op is Op.NOT else arg
            for arg in args
        )
    )


def _branch(formula: Formula, test: Node, then: Node, otherwise: Node) -> Node:
    sides = []
    for condition, side in ((test, then), (formula.not_(test), otherwise)):
        known = _parts(condition)
        sides.append(
            formula.false if formula.not_(side) in known else _assuming(formula, side, known, 0)
        )
    # A flag that one side lowers or raises is common to both.
    for sign in (lambda node: node, formula.not_):
        a, b = map(sign, sides)
        for flag in (a, b):
            if not flag.constant and flag in _parts(a) and flag in _parts(b):
                rests = (_assuming(formula, side, {flag: None}) for side in (a, b))
                return sign(formula.and_(flag, formula.if_(test, *rests)))
    return formula.if_(test, *sides)


def as_clause(node: Node) -> list[tuple[Node, bool]] | None:
    """The literals of which one must hold, if a sum of bits only has to miss one of its ends.

    So `a <= b` and `y.sum() >= 1` are disjunctions.
    """
    if node.op is not Op.WITHIN or node.args[0].unbounded:
        return None
    terms, constant = flatten(node.args[0])
    if not terms or not all(term.boolean for term in terms):
        return None
    (low, high), step = node.data, min(max(factor, -factor) for factor in terms.values())
    least = constant + sum(factor for factor in terms.values() if factor < 0)
    most = constant + sum(factor for factor in terms.values() if factor > 0)
    if low <= least and most - step <= high < most:
        return [(term, factor < 0) for term, factor in terms.items()]
    if most <= high and least < low <= least + step:
        return [(term, factor > 0) for term, factor in terms.items()]
    return None
