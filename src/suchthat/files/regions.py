"""Constraints over real values, from GeoJSON and SMT-LIB files."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..common.extras import require
from ..common.variables import Variables
from ..constraints import Constraint
from ..formula.smtlib import read_text
from ..regions.outlines import Polygons, check_vertices
from ..rules.geometry import inside
from .scripts import Assertions

__all__ = ["READERS"]

_FARTHEST = 1e100  # GEOS multiplies three coordinates where edges cross
_GEOMETRY = re.compile(r'"type"\s*:\s*"(?:multi)?(?:polygon|point|linestring)"', re.IGNORECASE)


class _Map:
    """Whether a point is in a file's polygons.

    Attributes:
        geometry: Their union, from shapely.
        declared_variables: What its argument is, so that it can be saved before any query.
    """

    def __init__(self, geometry: Any, name: str) -> None:
        self.geometry, self.__name__ = geometry, name
        self.declared_variables = {"y": Variables((2,), real=torch.float64, degree=2)}

    def __call__(self, y: Any) -> Any:
        return inside(y, self.geometry)


def _read_geojson(path: Path) -> Constraint:
    shapely, text = require("shapely", "geometry"), read_text(path)
    try:
        shapes = [*_geometries(json.loads(text, parse_int=float))]
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: this is not JSON. {error.msg}.") from None
    except (TypeError, RecursionError):
        raise ValueError(
            f"{path}, line 1: expected a GeoJSON geometry, feature or collection."
        ) from None
    polygons, vertices = [], 0
    for number, (kind, coordinates) in enumerate(shapes):
        try:
            if kind in ("polygon", "multipolygon"):
                parts = [coordinates] if kind == "polygon" else coordinates
                check_vertices(
                    vertices := vertices + sum(len(x) for rings in parts for x in rings or ())
                )
                polygons += [
                    Polygons(_polygon(shapely, rings)).geometry for rings in parts if rings
                ]
        except (ValueError, TypeError, IndexError, shapely.errors.ShapelyError) as error:
            starts = [match.start() for match in _GEOMETRY.finditer(text)]
            line = text.count("\n", 0, starts[number] if number < len(starts) else 0) + 1
            raise ValueError(f"{path}, line {line}: this polygon cannot be used. {error}") from None
    if not polygons:
        raise ValueError(
            f"{path} has no polygon, so its region is empty. Points and lines have no area."
        )
    try:
        return Constraint(_Map(Polygons(shapely.union_all(polygons)).geometry, path.stem))
    except (ValueError, shapely.errors.ShapelyError) as error:
        raise ValueError(f"{path}: the union of its polygons cannot be used. {error}") from None


def _polygon(shapely: Any, rings: Any) -> Any:
    shell, *holes = (np.array([position[:2] for position in ring], float) for ring in rings)
    if not all(
        ring.shape[1:] == (2,) and (abs(ring) < _FARTHEST).all() for ring in (shell, *holes)
    ):
        raise ValueError(f"Each position needs two finite numbers, of size under {_FARTHEST:g}.")
    return shapely.Polygon(shell, holes)


def _geometries(value: Any) -> Iterator[tuple[str, Any]]:
    """The type and the coordinates of each geometry, in the order of the file."""
    if not isinstance(value, dict):
        raise TypeError
    members = {key.lower(): member for key, member in value.items()}
    kind = str(members.get("type")).lower()
    if kind == "feature":
        yield from _geometries(members["geometry"]) if members.get("geometry") else ()
    elif kind in ("featurecollection", "geometrycollection"):
        for member in members.get("features" if kind[0] == "f" else "geometries"):  # type: ignore[union-attr]
            yield from _geometries(member)
    elif _GEOMETRY.fullmatch(f'"type":"{kind}"'):
        yield kind, members.get("coordinates")
    else:
        raise TypeError


READERS: dict[str, Callable[[Path], Constraint]] = {
    ".geojson": _read_geojson,
    ".smt2": lambda path: Constraint(Assertions(path, read_text(path))),
}
