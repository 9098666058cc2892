"""Splitting a formula into independent parts, and compiling each under the best order found."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from oxidd.bdd import BDDFunction

from ..circuit import Circuit, CircuitBuilder
from ..common.graphs import leader
from ..errors import TooComplexError
from ..formula import Formula, Node, descendants
from . import host
from .clauses import as_search
from .diagram import Diagram, bits
from .direct import build_rule
from .evidence import Evidence, expand_observed
from .extract import extract, extract_guards
from .machine import transitions
from .order import Order, Structure

_NEAR = 16
_SEARCH_SHARE = 0.85  # of the time, where the search comes first. Where second, it has the rest.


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
            order = tuple(dict.fromkeys([variable, *structure.walk(conjuncts)]))
            race = _race(formula, structure, conjuncts, order, [(order, 0)])
            order, diagram = next(filter(None, race))
            extract_guards(diagram, order, builder, meter)
        for conjuncts in _independent(structure, others):
            variables = tuple(structure.walk(conjuncts))
            factors.append(_compile_part(formula, structure, conjuncts, variables, builder))
            free -= {variable.data for variable in variables}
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


def _independent(structure: Structure, conjuncts: Sequence[Node]) -> list[list[Node]]:
    """Group conjuncts so that no two groups share a random variable. They may share evidence."""
    leaders: dict[Node, Node] = {}
    support = structure.support
    for node in descendants(conjuncts, lambda node: node not in support):
        if node in support:
            random = [leader(leaders, v) for v in support[node] if v.data < structure.random]
        else:
            random = [leader(leaders, arg) for arg in node.args if arg in leaders]
        if random:
            leaders.update(dict.fromkeys([node, *random], random[0]))
    groups: dict[Node, list[Node]] = {}
    for conjunct in conjuncts:
        groups.setdefault(leader(leaders, conjunct), []).append(conjunct)
    return list(groups.values())


def _compile_part(
    formula: Formula,
    structure: Structure,
    conjuncts: Sequence[Node],
    variables: Order,
    builder: CircuitBuilder,
) -> int:
    """Try the ways to a part's node, from the likeliest: its own layers, search, and diagrams."""
    meter = formula.meter
    if (node := build_rule(formula, structure, conjuncts, builder)) is not None:
        return node
    make_search = partial(as_search, formula, structure, conjuncts, variables, builder)
    search = make_search(plain=True) if _far_flung(structure, conjuncts, variables) else None
    if search:
        with suppress(TooComplexError):
            return search(meter.portion(_SEARCH_SHARE))
    candidates = structure.candidates(conjuncts, variables)
    race = _race(formula, structure, conjuncts, variables, candidates)
    best = next(race)
    if not best and not search and (search := make_search(plain=False)):
        with suppress(TooComplexError):
            return search(meter.portion(1 - _SEARCH_SHARE))
    order, diagram = best or next(filter(None, race))
    return extract(diagram, order, builder, meter)


def _far_flung(structure: Structure, conjuncts: Sequence[Node], variables: Order) -> bool:
    """Whether some conjunct ties variables so far apart that a diagram may need a better order."""
    place = {variable: position for position, variable in enumerate(variables)}
    places = (
        [place[v] for v in structure.support.get(part, ()) if v in place] for part in conjuncts
    )
    return any(max(own) - min(own) > _NEAR for own in places if own)


def _race(
    formula: Formula,
    structure: Structure,
    conjuncts: Sequence[Node],
    forwards: Order,
    candidates: Iterable[tuple[Order, float]],
) -> Iterator[tuple[Order, BDDFunction] | None]:
    """Give each order a little room, so that a bad one never costs much. Asked again, give more.

    Args:
        forwards: The order in which to run the conjuncts as a state machine.
    """
    meter, most = formula.meter, formula.meter.budget.nodes
    slack, fewest = 20 * len(structure.depth), math.inf

    def attempt(
        order: Order, capacity: int, steps: int, machine: bool = False
    ) -> BDDFunction | None:
        nonlocal fewest
        meter.check()
        with suppress(MemoryError):
            tables = transitions(structure, conjuncts, order, steps, meter) if machine else None
            manager = host.manager(min(capacity, 4 * most))
            diagram = Diagram(formula, structure, order, manager, meter, steps + slack, fewest)
            built = diagram.build(conjuncts) if tables is None else diagram.follow(tables)
            fewest = min(fewest, 1.25 * diagram.steps_taken + 256)  # a better order needs no more
            return built
        return None

    tried, best, size = dict[Order, None](), None, math.inf
    for order, guess in candidates:
        if guess >= size or size <= 8 + 3 * sum(map(bits, order)):
            break  # another try would cost more than it could save
        if order not in tried:
            tried[order] = None
            diagram = attempt(order, max(host.SMALL, slack // 2), 50_000)
            if diagram and (count := diagram.node_count()) < size:
                best, size = (order, diagram), count
    yield best
    for capacity, steps in ((8 * host.SMALL, 1_000_000), (4 * most, 4 * most)):
        if diagram := attempt(forwards, capacity, min(steps, most), machine=True):
            yield forwards, diagram
        for order in tried:
            if diagram := attempt(order, capacity, steps):
                yield order, diagram
    raise TooComplexError(f"it needs more than {most:,} nodes")
