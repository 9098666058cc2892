"""Reading sentential decision diagrams in the text format of the SDD package."""

import random
from pathlib import Path
from typing import NamedTuple

from ..circuit import Circuit
from ..circuit.builder import CircuitBuilder, Smoother
from .lines import Line, expect_nodes, read_lines

__all__ = ["read_sdd"]

_PRIME = 2**61 - 1


class _Node(NamedTuple):
    """A circuit node that covers the variables from `start` up to `stop` in the vtree's order."""

    number: int
    start: int
    stop: int
    signature: int  # its probability, modulo a prime, at a random point


def read_sdd(path: Path) -> Circuit:
    """The circuit of an `.sdd` file. A `.vtree` beside it gives the number of variables."""
    lines = _nodes(path, "sdd")
    beside = (path.with_suffix(suffix) for suffix in (".vtree", ".VTREE"))
    vtree = next((file for file in beside if file.exists()), None)
    order = _vtree_order(vtree) if vtree else _literal_order(lines)
    translator = _Translator(order)
    for line in lines:
        translator.add(line)
    return translator.finish()


def _nodes(path: Path, header: str) -> list[Line]:
    """The lines after the header, which must count them."""
    first, *lines = [*read_lines(path)] or [Line(path, 1, [""])]
    if first.kind != header:
        raise first.error(f"expected the header '{header} <number of nodes>'")
    expect_nodes(first, first.expect(1, f"{header} <number of nodes>")[0], len(lines))
    return lines


def _vtree_order(path: Path) -> list[int]:
    """The variables at a vtree's leaves, from left to right."""
    lines = _nodes(path, "vtree")
    roots: dict[int, int | tuple[object, object]] = {}
    for line in lines:
        if line.kind == "l":
            name, number = line.expect(2, "L id variable")
            roots[name] = line.variable(number)
        elif line.kind == "i":
            name, left, right = line.expect(3, "I id left right")
            if left == right or left not in roots or right not in roots:
                raise line.error("each child must come before its one parent")
            roots[name] = (roots.pop(left), roots.pop(right))
        else:
            raise line.error(f"a vtree node is L or I, not {line.kind[:20]!r}")
    order, pending = [], list[object](roots.values())
    while pending:
        tree = pending.pop()
        if isinstance(tree, tuple):
            pending += reversed(tree)
        elif isinstance(tree, int):
            order.append(tree)
    if len(roots) != 1 or sorted(order) != list(range(len(order))):
        raise ValueError(f"{path}: expected one tree, with each variable from 1 up at one leaf.")
    return order


def _literal_order(lines: list[Line]) -> list[int]:
    """The same from the literals alone: the SDD package numbers a vtree from left to right."""
    leaves = {}
    for line in lines:
        if line.kind == "l":
            _, leaf, literal = line.expect(3, "L id vtree literal")
            leaves[line.variable(abs(literal))] = leaf
    if not leaves:
        raise lines[-1].error("there is no literal, so put the .vtree file beside this one")
    return sorted(range(max(leaves) + 1), key=lambda variable: leaves.get(variable, -1))


class _Translator:
    """Checks SDD nodes and turns them into smooth circuit nodes."""

    def __init__(self, order: list[int]) -> None:
        self.position = {variable: position for position, variable in enumerate(order)}
        self.builder = CircuitBuilder([2] * len(order), len(order))
        self.smoother = Smoother(self.builder, order)
        generator = random.Random(0)
        self.point = [generator.randrange(_PRIME) for _ in order]
        self.nodes: dict[int, _Node] = {}

    def add(self, line: Line) -> None:
        if line.kind in ("t", "f"):
            line.expect(1, f"{line.kind.upper()} id")
            true = line.kind == "t"
            node = _Node(self.builder.one if true else self.builder.zero, 0, 0, int(true))
        elif line.kind == "l":
            node = self._literal(line)
        elif line.kind == "d":
            node = self._decision(line)
        else:
            raise line.error(f"an SDD node is F, T, L or D, not {line.kind[:20]!r}")
        if self.nodes.setdefault(name := int(line.words[1]), node) is not node:
            raise line.error(f"node {name} is defined twice")

    def finish(self) -> Circuit:
        root = next(reversed(self.nodes.values()))
        return self.builder.finish(self._widen(root, 0, len(self.position)))

    def _literal(self, line: Line) -> _Node:
        literal = line.expect(3, "L id vtree literal")[2]
        variable = line.variable(abs(literal))
        if variable not in self.position:
            raise line.error(f"variable {abs(literal)} is not in the .vtree file beside this one")
        start, weight = self.position[variable], self.point[variable]
        leaf = self.builder.value(variable, int(literal > 0))
        return _Node(leaf, start, start + 1, weight if literal > 0 else 1 - weight)

    def _decision(self, line: Line) -> _Node:
        count = max([*line.integers()[2:3], 1])
        names = line.expect(3 + 2 * count, "D id vtree count, then that many pairs")[3:]
        if unknown := [name for name in names if name not in self.nodes]:
            raise line.error(f"node {unknown[0]} must be defined before it is used")
        children = [self.nodes[name] for name in names]
        elements = list(zip(children[::2], children[1::2], strict=True))
        for prime, sub in elements:
            if prime.stop > sub.start and sub.stop:
                raise line.error(
                    "a prime's variables must all come before its sub's in the vtree. "
                    "Put the diagram's own .vtree file beside it"
                )
        if sum(prime.signature for prime, _ in elements) % _PRIME != 1:
            raise line.error("the primes must be disjoint and cover every case")
        live = [(prime, sub) for prime, sub in elements if sub.number != self.builder.zero]
        covered = [node for element in live for node in element if node.stop]
        start = min((node.start for node in covered), default=0)
        stop = max((node.stop for node in covered), default=0)
        edges = []
        for prime, sub in live:
            middle = max(prime.stop, start)
            edges.append((self._widen(prime, start, middle), self._widen(sub, middle, stop)))
        signature = sum(prime.signature * sub.signature for prime, sub in live) % _PRIME
        return _Node(self.builder.sum(edges), start, stop, signature)

    def _widen(self, node: _Node, start: int, stop: int) -> int:
        if not node.stop:
            return self.smoother.pad(node.number, start, stop)
        return self.smoother.pad(self.smoother.pad(node.number, start, node.start), node.stop, stop)
