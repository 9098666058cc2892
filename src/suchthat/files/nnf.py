"""Reading circuits in negation normal form, as the compilers c2d and d4 write them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from itertools import chain, combinations
from operator import and_, attrgetter, or_
from pathlib import Path
from typing import NamedTuple

from ..budget import Meter
from ..circuit import Circuit, CircuitBuilder
from ..circuit.builder import roundest
from ..formula import Formula, Node
from .lines import MAX_VARIABLES, Line, expect_nodes, read_lines

__all__ = ["Overlapping", "read_nnf"]

_HEADER = "nnf <nodes> <edges> <variables>"
_WIDEST_OR = 4096  # whose inputs are compared in pairs
_WIDEST_JOIN = 64


class Gate(NamedTuple):
    """An `a`nd or an `o`r of earlier gates, or a `l`iteral."""

    line: Line
    kind: str
    inputs: Sequence[int] = ()
    literal: int = 0


class _Value(NamedTuple):
    """A smooth node, with sets of variables as the bits of integers, counted from `first`."""

    node: int
    first: int = MAX_VARIABLES
    scope: int = 0
    true: int = 0  # in every solution
    false: int = 0

    def counted_from(self, first: int) -> "_Value":
        node, own, scope, true, false = self
        shift = own - first
        return _Value(node, first, scope << shift, true << shift, false << shift) if shift else self


@dataclass
class Overlapping:
    """Gates of which some `or` may have two inputs true at once. Only compiling them anew tells."""

    variables: int
    gates: list[Gate]

    def compile(self, meter: Meter) -> Circuit:
        from ..diagrams import compile_formula  # only this loads the solver

        formula, nodes = Formula(meter, lambda _: (0, 1)), list[Node]()
        for _, kind, inputs, literal in self.gates:
            if kind == "l":
                value = int(literal > 0)
                nodes.append(formula.within(formula.variable(abs(literal) - 1, 2), value, value))
            else:
                combine = formula.and_ if kind == "a" else formula.or_
                nodes.append(combine(*(nodes[index] for index in inputs)))
        return compile_formula(formula, nodes[-1], [2] * self.variables)[0]


def read_nnf(path: Path) -> Circuit | Overlapping:
    lines = [*read_lines(path)]
    if not lines:
        raise Line(path, 1, []).error(f"expected '{_HEADER}' or d4's nodes, but the file is empty")
    header, variables = None, MAX_VARIABLES
    if lines[0].kind == "nnf":
        header = lines.pop(0)
        nodes, _, variables = header.expect(3, _HEADER)
        variables = header.size(variables)
    if header and not any(line.kind.isdecimal() or line.kind in ("t", "f") for line in lines):
        expect_nodes(header, nodes, len(lines))
        gates = [_c2d_gate(line, index) for index, line in enumerate(lines)]
    else:
        gates = _d4_gates(lines)
    used = [gate.line.variable(abs(gate.literal), variables) for gate in gates if gate.kind == "l"]
    variables = variables if header else max(used, default=-1) + 1
    return _Translator(variables).translate(gates) or Overlapping(variables, gates)


def _c2d_gate(line: Line, index: int) -> Gate:
    kind = line.kind
    if kind == "l":
        return Gate(line, kind, literal=line.expect(1, "L literal")[0])
    if kind not in ("a", "o"):
        raise line.error(f"a node is L, A or O, not {kind[:20]!r}")
    numbers = line.integers()[kind == "o" :]
    if not numbers or numbers[0] != len(numbers) - 1:
        raise line.unexpected(
            f"'{'O variable' if kind == 'o' else 'A'} count', then that many nodes"
        )
    if unknown := [other for other in numbers[1:] if not 0 <= other < index]:
        raise line.error(f"node {unknown[0]} must be defined before it is used")
    return Gate(line, kind, numbers[1:])


def _d4_gates(lines: list[Line]) -> list[Gate]:
    """Nodes and edges come in any order. An edge's literals hold beside its child."""
    nodes: dict[int, Line] = {}
    edges: dict[int, list[tuple[Line, int, list[int]]]] = {}
    for line in lines:
        declares = line.kind in ("a", "o", "t", "f")
        form = f"'{_HEADER}' first, or else 'o|a|t|f node 0' or 'parent child literals 0'"
        numbers = line.integers(declares, form)
        if numbers[-1:] != [0] or (len(numbers) != 2 if declares else len(numbers) < 3):
            raise line.unexpected(form)
        if not declares:
            edges.setdefault(numbers[0], []).append((line, numbers[1], numbers[2:-1]))
        elif nodes.setdefault(numbers[0], line) is not line:
            raise line.error(f"node {numbers[0]} is defined twice")
    for parent, arcs in edges.items():
        for line, child, _ in arcs:
            if unknown := [name for name in (parent, child) if name not in nodes]:
                raise line.error(f"node {unknown[0]} is never defined")
            if nodes[parent].kind in ("t", "f"):
                raise line.error(f"node {parent} is a constant, so it has no children")
    children = {name: [child for _, child, _ in edges.get(name, ())] for name in nodes}
    try:
        order = [*TopologicalSorter(children).static_order()]
    except CycleError as error:
        raise nodes[error.args[1][0]].error("this node is among its own descendants") from None
    used = {*chain(*children.values())}
    roots = [name for name in nodes if name not in used and nodes[name].kind in ("a", "o")]
    if len(roots) > 1:
        raise nodes[roots[1]].error("no edge leads to this node. Save or copy the file again")
    root = roots[0] if roots else next(iter(nodes))

    gates, places = list[Gate](), dict[int, int]()
    literals: dict[int, int] = {}

    def add(gate: Gate) -> int:
        gates.append(gate)
        return len(gates) - 1

    for name in [*(name for name in order if name != root), root]:
        inputs = []
        for line, child, labels in edges.get(name, ()):
            literals.update({x: add(Gate(line, "l", (), x)) for x in labels if x not in literals})
            inputs.append(add(Gate(line, "a", [*map(literals.__getitem__, labels), places[child]])))
        kind = "a" if nodes[name].kind in ("a", "t") else "o"
        places[name] = add(Gate(nodes[name], kind, inputs))
    return gates


class _Translator:
    """Checks gates and turns them into smooth circuit nodes."""

    def __init__(self, variables: int) -> None:
        self._builder = CircuitBuilder([2] * variables, variables)
        self._free_nodes: dict[tuple[int, int], int] = {}
        self._deterministic = True

    def translate(self, gates: list[Gate]) -> Circuit | None:
        """Their circuit, unless some `or` may have two inputs true at once."""
        values: dict[int, _Value] = {}
        uses = Counter(chain.from_iterable(gate.inputs for gate in gates))
        for index, gate in enumerate(gates):
            inputs = [values[other] for other in gate.inputs]
            if gate.kind == "l":
                variable, on = abs(gate.literal) - 1, int(gate.literal > 0)
                values[index] = _Value(2 * variable + on, variable, 1, on, 1 - on)
            else:
                values[index] = (
                    self._and(gate.line, inputs) if gate.kind == "a" else self._or(inputs)
                )
            for other in gate.inputs:
                uses[other] -= 1
                if not uses[other]:
                    del values[other]
        root, builder = values[len(gates) - 1].counted_from(0), self._builder
        rest = self._free((1 << len(builder.sizes)) - 1 ^ root.scope)
        return builder.finish(builder.product([root.node, rest])) if self._deterministic else None

    def _and(self, line: Line, inputs: list[_Value]) -> _Value:
        node = self._builder.product([value.node for value in inputs])
        return _Value(node, *self._joined(line, sorted(inputs, key=attrgetter("first"))))

    def _joined(self, line: Line, inputs: list[_Value]) -> tuple[int, int, int, int]:
        """The sets of a conjunction. Joining many by halves keeps the integers short."""
        if len(inputs) > _WIDEST_JOIN:
            halves = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
            inputs = [_Value(0, *self._joined(line, half)) for half in halves]
        first, scope, true, false = inputs[0].first if inputs else MAX_VARIABLES, 0, 0, 0
        for value in inputs:
            shift = value.first - first
            if shared := scope & (own := value.scope << shift):
                raise line.error(
                    f"the circuit is not decomposable: two inputs of this 'and' have variable "
                    f"{first + shared.bit_length()}. Read the clauses that it was made from instead"
                )
            scope, true, false = (
                scope | own,
                true | value.true << shift,
                false | value.false << shift,
            )
        return first, scope, true, false

    def _or(self, inputs: list[_Value]) -> _Value:
        first = min((value.first for value in inputs), default=MAX_VARIABLES)
        inputs = [value.counted_from(first) for value in inputs]
        live = [value for value in inputs if value.node != self._builder.zero]
        scope = reduce(or_, (value.scope for value in inputs), 0)
        if not live:
            return _Value(self._builder.zero, first, scope)
        self._deterministic = (
            self._deterministic
            and len(live) <= _WIDEST_OR
            and all(a.true & b.false or a.false & b.true for a, b in combinations(live, 2))
        )
        node = self._builder.sum(
            (value.node, self._free(scope ^ value.scope, first)) for value in live
        )
        true, false = (
            reduce(and_, column) for column in zip(*(value[3:] for value in live), strict=True)
        )
        return _Value(node, first, scope, true, false)

    def _free(self, variables: int, first: int = 0) -> int:
        """The node that frees some variables, counted from `first`. Like sets share halves."""
        if not variables:
            return self._builder.one
        skipped = (variables & -variables).bit_length() - 1
        variables, first = key = variables >> skipped, first + skipped
        if variables == 1:
            return self._builder.free(first)
        if key not in self._free_nodes:
            half = roundest(first, first + variables.bit_length()) - first
            low, high = variables & (1 << half) - 1, variables >> half
            halves = self._free(low, first), self._free(high, first + half)
            self._free_nodes[key] = self._builder.product(halves)
        return self._free_nodes[key]
