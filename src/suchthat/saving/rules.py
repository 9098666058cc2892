"""The rules and outlines that a formula holds whole, as JSON."""

from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

from ..common.extras import require
from ..errors import UnsupportedError
from ..formula import Node
from ..regions.outlines import Curved, Outline, Polygons
from ..rules.automata import Automaton
from ..rules.distinct import AllDifferent
from ..rules.frontier import OUTSIDE
from ..rules.hierarchies import Forest
from ..rules.paths import Cycle

__all__ = ["check_arguments", "decode_rule", "encode_rule"]

_MOST_VERTICES = 2**24


def encode_rule(rule: Any) -> list[Any]:
    kind = type(rule)
    if kind is AllDifferent:
        return ["all_different"]
    if kind is Automaton:
        return ["automaton", *rule.numbered()]
    if kind is Forest:
        return ["forest", [*rule.parents]]
    if kind is Cycle:
        return ["cycle", [[*edge] for edge in rule.edges], rule.directed]
    if kind is Curved:
        return ["curve", *(x.tolist() for x in (rule.points, rule.knots, rule.weights))]
    if kind is Polygons:
        shapely = require("shapely", "geometry")
        rings = map(shapely.get_rings, shapely.get_parts(rule.geometry))
        return [
            "polygons",
            [[shapely.get_coordinates(r).tolist() for r in x] for x in rings if len(x)],
        ]
    raise UnsupportedError(f"a file cannot hold a rule of the class {kind.__name__}")


def decode_rule(data: Any) -> Any:
    match data:
        case ["all_different"]:
            return AllDifferent()
        case ["automaton", list(table), int(start), list(accepting)]:
            return Automaton(table, start, accepting)
        case ["forest", list(parents)] if _is_depth_first(parents):
            return Forest(tuple(parents))
        case ["cycle", list(pairs), bool(directed)]:
            edges = tuple((index(tail), index(head)) for tail, head in pairs)
            if min(map(min, edges)) == OUTSIDE and max(map(max, edges)) < _MOST_VERTICES:
                return Cycle(edges, directed)
        case ["curve", points, knots, weights]:
            return Curved(*(np.array(x, float) for x in (points, knots, weights)))
        case ["polygons", list(polygons)]:
            shapely = require("shapely", "geometry")
            try:
                parts = [shapely.Polygon(shell, holes) for shell, *holes in polygons]
            except shapely.errors.ShapelyError as error:
                raise ValueError(error) from None
            return Polygons(parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts))
    raise ValueError(f"{data!s:.60} is not a rule")


def _is_depth_first(parents: list[Any]) -> bool:
    path = [-1]
    for label, parent in enumerate(map(index, parents)):
        while path and path[-1] != parent:
            path.pop()
        if not path:
            return False
        path.append(label)
    return True


def check_arguments(rule: Any, args: Sequence[Node]) -> None:
    """Raise unless a rule can be about these nodes."""
    if isinstance(rule, Outline):
        fits = len(args) == 2
    elif isinstance(rule, Forest | Cycle):
        count = len(rule.parents if isinstance(rule, Forest) else rule.edges)
        fits = len(args) == count and all(arg.boolean for arg in args)
    else:
        fits = not any(arg.real or arg.unbounded for arg in args)
    if not fits:
        raise ValueError("a rule has the wrong arguments")
