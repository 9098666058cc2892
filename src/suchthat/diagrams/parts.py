"""Splitting a formula into independent parts, and compiling each under the best order found."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from oxidd.bdd import BDDFunction

from ..circuit import Circuit, CircuitBuilder
from ..errors import TooComplexError
from ..formula import Formula, Node, Op, descendants
from . import host
from .diagram import Diagram, bits
from .direct import build_rule
from .evidence import Evidence, expand_observed
from .extract import extract, extract_guards
from .machine import transitions
from .order import Order, Structure


def compile_formula(formula: Formula, root: Node, sizes: Sequence[int]) -> tuple[Circuit, Evidence]:
    """The circuit of a Boolean node, over random variables of these sizes and then its evidence."""
    meter = formula.meter
    nodes = descendants([root])
    expansions, evidence = expand_observed(formula, nodes, len(sizes))
    structure = Structure(nodes, expansions, len(sizes))
    builder = CircuitBuilder([*sizes, *evidence.radices.tolist()], len(sizes))

    def build() -> Circuit:
        factors, free = [], set(range(len(sizes)))
        local, others = _split_local(structure, structure.conjuncts(root, shared=True))
        for variable, conjuncts in local.items():
            orders = [tuple(dict.fromkeys([variable, *structure.walk(conjuncts)]))]
            order, diagram = _best_diagram(formula, structure, conjuncts, orders)
            extract_guards(diagram, order, builder, meter)
        for conjuncts in _independent(others):
            node = build_rule(formula, structure, conjuncts, builder)
            if node is None:
                candidates = structure.candidates(conjuncts)
                order, diagram = _best_diagram(formula, structure, conjuncts, candidates)
                node = extract(diagram, order, builder, meter)
            factors.append(node)
            free -= {variable.data for variable in structure.walk(conjuncts)}
        factors += map(builder.free, sorted(free))
        meter.check(builder.cost)
        return builder.finish(builder.product(factors))

    return host.run_deep(build, sum(size.bit_length() for size in builder.sizes), meter), evidence


def _split_local(
    structure: Structure, conjuncts: Sequence[Node]
) -> tuple[dict[Node, list[Node]], list[Node]]:
    """Set apart the conjuncts over evidence and one random variable, such as a Sudoku's givens.

    They only switch that variable's values on and off, so they need no place in a diagram.
    """
    local, others = dict[Node, list[Node]](), []
    for conjunct in conjuncts:
        support = structure.support.get(conjunct, ())
        random = [variable for variable in support if variable.data < structure.random]
        if len(random) == 1 < len(support):
            local.setdefault(random[0], []).append(conjunct)
        else:
            others.append(conjunct)
    return local, others


def _independent(conjuncts: Sequence[Node]) -> list[list[Node]]:
    """Group conjuncts so that no two groups share a random variable. They may share evidence."""
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for node in descendants(conjuncts):
        random = [leader(arg) for arg in node.args if arg in leaders]
        if random or node.op is Op.VARIABLE:
            leaders.update(dict.fromkeys([node, *random], random[0] if random else node))
    groups: dict[Node, list[Node]] = {}
    for conjunct in conjuncts:
        groups.setdefault(leader(conjunct) if conjunct in leaders else conjunct, []).append(
            conjunct
        )
    return list(groups.values())


def _best_diagram(
    formula: Formula, structure: Structure, conjuncts: Sequence[Node], candidates: Iterable[Order]
) -> tuple[Order, BDDFunction]:
    """Give each order a little room, then more, so that a bad one never costs much."""
    meter, most = formula.meter, formula.meter.budget.nodes
    slack = 20 * len(structure.depth)

    def attempt(
        order: Order, capacity: int, steps: int, machine: bool = False
    ) -> BDDFunction | None:
        meter.check()
        with suppress(MemoryError):
            tables = transitions(structure, conjuncts, order, steps, meter) if machine else None
            manager = host.manager(min(capacity, 4 * most))
            diagram = Diagram(formula, structure, order, manager, meter, steps + slack)
            return diagram.build(conjuncts) if tables is None else diagram.follow(tables)
        return None

    orders: dict[Order, BDDFunction | None] = {}
    for order in candidates:
        if order not in orders:
            diagram = orders[order] = attempt(order, max(host.SMALL, slack // 2), 50_000)
            if diagram and diagram.node_count() <= 8 + 3 * sum(map(bits, order)):
                break  # another try would cost more than it could save
    if found := [(order, diagram) for order, diagram in orders.items() if diagram]:
        return min(found, key=lambda pair: pair[1].node_count())
    for capacity, steps in ((8 * host.SMALL, 1_000_000), (4 * most, 4 * most)):
        tries = [(order, False) for order in orders]
        for order, machine in [(order, True) for order in [*orders][1:2]] + tries:
            if diagram := attempt(order, capacity, min(steps, most) if machine else steps, machine):
                return order, diagram
    raise TooComplexError(f"it needs more than {most:,} nodes")
