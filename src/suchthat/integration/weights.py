"""A piecewise polynomial's value on one piece of space."""

from collections.abc import Callable
from functools import reduce

from flint import fmpq

from ..errors import UnsupportedError
from ..formula import Node, Op, descendants, flatten
from ..regions.logic import Logic, Switch, atoms, substitute
from ..regions.lowering import Lowering
from ..regions.polyhedra import Settings
from ..regions.polynomials import Polynomial, affine, combine, constant, multiply, rational

_HALF = fmpq(1, 2)


class Varies(Exception):
    """A condition holds on some of the piece only."""

    def __init__(self, logic: Logic) -> None:
        self.logic = logic


class _Unset(Exception):
    def __init__(self, bit: Node) -> None:
        self.bit = bit


def conditions(weights: list[Node]) -> list[Node]:
    """The nodes that cut the weights into pieces."""
    below = descendants(weights, lambda node: node.real)
    return [n for n in below if n.op is Op.LARGEST or not (n.real or n.constant)]


class Weights:
    """Evaluates nodes on a piece, as means over the Boolean variables that are not yet set.

    Args:
        simplify: Gives what is left of a condition on the piece.
    """

    def __init__(
        self, lowering: Lowering, simplify: Callable[[Logic], Logic], settings: Settings
    ) -> None:
        self._lowering, self._simplify, self._settings = lowering, simplify, settings
        self._known: dict[Node, Polynomial] = {}

    def mean(self, node: Node) -> Polynomial:
        if node not in self._known:
            try:
                self._known[node] = self._mean(node)
            except _Unset as unset:
                both = (self._settings | {unset.bit: value} for value in (0, 1))
                halves = (Weights(self._lowering, self._simplify, s).mean(node) for s in both)
                self._known[node] = combine(*((half, _HALF) for half in halves))
        return self._known[node]

    def _mean(self, node: Node) -> Polynomial:
        if node.op is Op.REAL:
            return affine(node.data)
        if node.op is Op.SUM:
            terms, offset = flatten(node)
            pairs = [(self.mean(term), rational(factor)) for term, factor in terms.items()]
            return combine(*pairs, (constant(rational(offset)), 1))
        if node.op is Op.IF:
            return self.mean(node.args[1 if self._holds(self._lowering.logic(node.args[0])) else 2])
        if node.op is Op.PRODUCT:
            self._require(frozenset.intersection(*map(self._lowering.bits, node.args)))
            return multiply(*map(self.mean, node.args))
        if node.op is Op.LARGEST:
            self._require(self._lowering.bits(node))
            return reduce(self._larger, map(self.mean, node.args))
        if node.op is Op.ROOT:
            raise UnsupportedError(
                "A weight must be a piecewise polynomial, but has a square root."
            )
        return next(value for when, value in self._lowering.cases(node) if self._holds(when))

    def _larger(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return b if self._holds(self._lowering.at_most(a, b)) else a

    def _require(self, bits: frozenset[Node]) -> None:
        if unset := bits - self._settings.keys():
            raise _Unset(min(unset, key=lambda bit: bit.index))

    def _holds(self, logic: Logic) -> bool:
        settings = self._settings
        left = substitute(
            self._simplify(logic),
            lambda a: (
                a.value == settings[a.node] if isinstance(a, Switch) and a.node in settings else a
            ),
        )
        self._require(frozenset(atom.node for atom in atoms(left) if isinstance(atom, Switch)))
        if not isinstance(left, bool):
            raise Varies(left)
        return left
