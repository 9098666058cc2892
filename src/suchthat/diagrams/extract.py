"""Reading a binary decision diagram back as smooth nodes over multi-valued variables."""

from itertools import chain

from oxidd.bdd import BDDFunction

from ..budget import Meter
from ..circuit.builder import CircuitBuilder, Smoother
from .diagram import bits
from .order import Order

Branches = dict[BDDFunction, tuple[range, ...]]


def extract(
    root: BDDFunction, order: Order, builder: CircuitBuilder, meter: Meter, start: int = 0
) -> int:
    """Add a diagram over the variables from position `start` on to a circuit, as one node."""
    if not root.satisfiable():
        return builder.zero
    positions = [position for position, variable in enumerate(order) for _ in range(bits(variable))]
    false = root.manager.false()
    layers: list[dict[BDDFunction, Branches]] = [{} for _ in range(len(order) + 1)]
    position_of: dict[BDDFunction, int] = {}

    def discover(function: BDDFunction) -> None:
        level = function.node_level()
        position_of[function] = len(order) if level is None else positions[level]
        layers[position_of[function]][function] = {}

    discover(root)
    level = edges = 0
    for variable, layer in zip(order, layers, strict=False):
        for function in layer:
            branches = layer[function] = _branches(
                function, level, bits(variable), int(variable.high) + 1
            )
            branches.pop(false, None)
            for child in branches:
                if child not in position_of:
                    discover(child)
            edges += len(branches)
            meter.check(edges)
        level += bits(variable)

    smoother = Smoother(builder, [variable.data for variable in order])
    nodes = dict.fromkeys(layers.pop(), builder.one)
    for position in reversed(range(len(order))):
        tests: dict[tuple[range, ...], int] = {}
        for function, branches in layers.pop().items():
            pairs = []
            for child, values in branches.items():
                if values not in tests:
                    tests[values] = builder.among(order[position].data, values)
                pairs.append(
                    (tests[values], smoother.pad(nodes[child], position + 1, position_of[child]))
                )
            nodes[function] = builder.sum(pairs)
            meter.check(builder.cost)
    return smoother.pad(nodes[root], start, position_of[root])


def extract_guards(root: BDDFunction, order: Order, builder: CircuitBuilder, meter: Meter) -> None:
    """Guard each value of the first variable with what a diagram then asks of the evidence."""
    variable = order[0]
    for child, values in _branches(root, 0, bits(variable), int(variable.high) + 1).items():
        builder.guard(variable.data, chain(*values), extract(child, order, builder, meter, start=1))


def _branches(function: BDDFunction, level: int, width: int, size: int) -> Branches:
    """Where each value of the variable whose bits start at `level` leads."""
    branches: Branches = {}
    pending = [(function, 0, 0)]
    while pending:
        function, bit, start = pending.pop()
        top = function.node_level() if bit < width else None
        if top is None or top >= level + width:
            values = range(start, min(start + (1 << width - bit), size))
            branches[function] = (*branches.get(function, ()), values)
            continue
        high, low = (top == level + bit and function.cofactors()) or (function, function)
        middle = start + (1 << width - bit - 1)
        if middle < size:
            pending.append((high, bit + 1, middle))
        pending.append((low, bit + 1, start))
    return branches
