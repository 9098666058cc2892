"""A rule's circuit straight from its layers, where no other logic ties its arguments together."""

from collections.abc import Sequence

from ..circuit import CircuitBuilder
from ..formula import Formula, Node, Op, Value
from . import host
from .diagram import Diagram
from .extract import extract
from .order import Structure

_STEPS = 50_000  # for the tests of one argument


def build_rule(
    formula: Formula, structure: Structure, conjuncts: Sequence[Node], builder: CircuitBuilder
) -> int | None:
    """The node of one rule and of conditions on single arguments of it, if that is all there is."""
    rules = [conjunct for conjunct in conjuncts if conjunct.op is Op.RULE]
    if len(rules) != 1:
        return None
    rule = rules[0].data
    args = rule.reading_order(rules[0].args)
    owners: dict[Node, int] = {}
    for position, arg in enumerate(args):
        if arg not in structure.support:
            return None
        for variable in structure.support[arg]:
            if (
                variable.data < structure.random
                and owners.setdefault(variable, position) != position
            ):
                return None
    conditions: list[list[Node]] = [[] for _ in args]
    for conjunct in conjuncts:
        if conjunct is not rules[0]:
            support = structure.support.get(conjunct, ())
            touched = {owners.get(v, -1) for v in support if v.data < structure.random}
            if len(touched) != 1 or -1 in touched:
                return None
            conditions[touched.pop()].append(conjunct)
    try:
        tests = [
            _tests(formula, structure, *pair, builder)
            for pair in zip(args, conditions, strict=True)
        ]
    except MemoryError:
        return None
    return rule.build(tests, builder, formula.meter) if all(tests) else builder.zero


def _tests(
    formula: Formula,
    structure: Structure,
    arg: Node,
    conditions: list[Node],
    builder: CircuitBuilder,
) -> dict[Value, int]:
    """For each value that an argument can take under some conditions, the node that says so."""
    if arg.constant:
        return {arg.data: builder.one}
    variable = structure.expansions.get(arg, arg)
    if variable.op is Op.VARIABLE and not conditions:
        nodes = [builder.value(variable.data, i) for i in range(len(arg.values))]
    else:
        order, meter = tuple(structure.walk([arg, *conditions])), formula.meter
        diagram = Diagram(formula, structure, order, host.manager(host.SMALL), meter, _STEPS)
        nodes = [extract(case, order, builder, meter) for case in diagram.cases(arg, conditions)]
    pairs = zip(arg.values, nodes, strict=True)
    return {value: node for value, node in pairs if node != builder.zero}
