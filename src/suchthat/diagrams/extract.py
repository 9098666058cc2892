"""Reading a binary decision diagram back as smooth nodes over multi-valued variables."""

from functools import cache, partial
from itertools import chain

from oxidd.bdd import BDDFunction

from ..budget import Meter
from ..circuit.builder import CircuitBuilder, Smoother
from .diagram import bits
from .order import Order

Branches = dict[BDDFunction, tuple[range, ...]]

_BETWEEN_CHECKS = 64


def extract(
    root: BDDFunction, order: Order, builder: CircuitBuilder, meter: Meter, start: int = 0
) -> int:
    """Add a diagram over the variables from position `start` on to a circuit, as one node."""
    if not root.satisfiable():
        return builder.zero
    positions = [position for position, variable in enumerate(order) for _ in range(bits(variable))]
    # Functions are numbered as they are met. False is 0, and the root is 1.
    numbers, position_of = {root.manager.false(): 0}, [len(order)]
    layers: list[list[tuple[int, BDDFunction]]] = [[] for _ in range(len(order) + 1)]

    def number_of(function: BDDFunction) -> int:
        number = numbers.setdefault(function, len(position_of))
        if number == len(position_of):
            level = function.node_level()
            position_of.append(len(order) if level is None else positions[level])
            layers[position_of[number]].append((number, function))
        return number

    number_of(root)
    sums: list[tuple[int, list[tuple[int, int]]]] = []  # tests, each with a function's number
    level = edges = 0
    for variable, layer in zip(order, layers, strict=False):
        width, size = bits(variable), int(variable.high) + 1
        test = cache(partial(builder.among, variable.data))
        off, on = builder.value(variable.data, 0), builder.value(variable.data, 1)
        for number, function in layer:
            if width == 1 and (halves := function.cofactors()):
                pairs = [(off, number_of(halves[1])), (on, number_of(halves[0]))]
            else:
                branches = _branches(function, level, width, size).items()
                pairs = [(test(values), n) for child, values in branches if (n := number_of(child))]
            sums.append((number, pairs))
            edges += len(pairs)
            if not len(sums) % _BETWEEN_CHECKS:
                meter.check(edges)
        level += width

    pad = Smoother(builder, [variable.data for variable in order]).pad
    nodes = [builder.zero, *[builder.one] * (len(position_of) - 1)]
    while sums:
        number, pairs = sums.pop()
        below = position_of[number] + 1
        nodes[number] = builder.sum(
            [(node, pad(nodes[child], below, position_of[child])) for node, child in pairs if child]
        )
        if not len(sums) % _BETWEEN_CHECKS:
            meter.check(builder.cost)
    return pad(nodes[1], start, position_of[1])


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
