"""Reading PSDDs and regression circuits in the text formats of their authors' tools."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..files.lines import Line, read_lines
from .distribution import World
from .models.regression import RegressionCircuit, Scored, bits
from .weighted import Builder, Weighted
from .weighted.form import LEAST_WEIGHT, Malformed

__all__ = ["read_psdd", "read_regression_circuit"]

_ROUNDING = 1e-3  # by which a node's probabilities may miss one

Edge = tuple[int, int, float]


class _Nodes:
    """A file's nodes, each a leaf or an inner node of the circuit so far."""

    def __init__(self, path: Path, lines: list[Line], terminals: Sequence[str]) -> None:
        mentioned = {self.literal(line)[0] for line in lines if line.kind in terminals}
        if not mentioned:
            raise ValueError(f"{path} has no nodes. Save or copy the file again.")
        self.variables = max(mentioned) + 1
        if absent := set(range(self.variables)) - mentioned:
            problem = f"variable {min(absent) + 1} of {self.variables} never occurs"
            raise lines[-1].error(f"{problem}, so the file may be cut short")
        self.one = 2 * self.variables
        self.numbers: dict[int, int] = {}
        self.unused: dict[int, Line] = {}
        self.lines: list[Line] = []
        self.sums: list[list[Edge]] = []

    @staticmethod
    def literal(line: Line) -> tuple[int, bool]:
        (literal,) = _numbers(line, 3, 4, int)
        return line.variable(abs(literal)), literal > 0

    def child(self, line: Line, word: int) -> int:
        (name,) = _numbers(line, word, word + 1, int)
        if name not in self.numbers:
            raise line.error(f"node {name} must be defined before it is used")
        self.unused.pop(name, None)
        return self.numbers[name]

    def define(self, line: Line, node: int | list[Edge]) -> None:
        (name,) = _numbers(line, 1, 2, int)
        if name in self.numbers:
            raise line.error(f"node {name} is defined twice")
        if isinstance(node, list):
            self.lines.append(line)
            self.sums.append(node)
        self.numbers[name] = self.one + len(self.sums) if isinstance(node, list) else node
        if line.kind == "d":
            self.unused[name] = line

    def finish(self, last: Line) -> Weighted:
        if (root := self.child(last, 1)) < self.one:
            self.lines.append(last)
            self.sums.append([(root, self.one, 1.0)])
        for name, line in self.unused.items():
            raise line.error(f"node {name} is never used, so the file may be cut short")
        builder = Builder([2] * self.variables)
        columns = zip(*(edge for edges in self.sums for edge in edges), strict=True)
        builder.sums(np.array([*map(len, self.sums)]), *map(np.array, columns))
        form = builder.whole()
        try:
            form.scopes  # noqa: B018
        except Malformed as error:
            raise self.lines[error.inner].error(str(error)) from None
        return form


def _numbers(line: Line, start: int, stop: int, kind: type = float) -> list:  # type: ignore[type-arg]
    try:
        numbers = [kind(word) for word in line.words[start:stop]]
    except ValueError:
        numbers = []
    if len(numbers) != stop - start:
        raise line.unexpected(
            f"{'a whole number' if kind is int else 'numbers'} at word {start + 1}"
        )
    return numbers


def _elements(line: Line, width: int) -> range:
    """The first word of each element of a decision."""
    (count,) = _numbers(line, 3, 4, int)
    if count < 1 or len(line.words) != 4 + count * width:
        raise line.unexpected(f"'D id vtree count', then that many elements of {width} numbers")
    return range(4, len(line.words), width)


def read_psdd(path: str | os.PathLike[str]) -> World:
    """The world in a `.psdd` file, perhaps gzipped, over bits with variable i in column i - 1."""
    path = Path(path)
    header, *lines = [*read_lines(path)] or [Line(path, 1, [""])]
    if header.kind != "psdd":
        raise header.unexpected("the header 'psdd <number of nodes>'")
    nodes = _Nodes(path, lines, ("l", "t"))
    for line in lines:
        if line.kind == "l":
            variable, positive = nodes.literal(line)
            line.expect(3, "L id vtree literal")
            nodes.define(line, 2 * variable + positive)
        elif line.kind == "t":
            variable, positive = nodes.literal(line)
            if not positive or len(line.words) not in (5, 6):
                raise line.unexpected("'T id vtree variable log(P(true))'")
            logs = _numbers(line, 4, len(line.words))
            if len(logs) == 1:
                logs.insert(0, math.log(-math.expm1(logs[0])) if logs[0] < 0 else -math.inf)
            leaves = [(2 * variable + value, nodes.one) for value in (0, 1)]
            nodes.define(line, _weighted(line, leaves, logs))
        elif line.kind == "d":
            starts = _elements(line, 3)
            pairs = [(nodes.child(line, at), nodes.child(line, at + 1)) for at in starts]
            logs = [_numbers(line, at + 2, at + 3)[0] for at in starts]
            nodes.define(line, _weighted(line, pairs, logs))
        else:
            raise line.error(f"a PSDD node is L, T or D, not {line.kind[:20]!r}")
    return World(bits(nodes.variables), nodes.finish(lines[-1]))


def _weighted(line: Line, pairs: list[tuple[int, int]], logs: list[float]) -> list[Edge]:
    weights = [math.exp(min(log, 1)) for log in logs]
    if not abs((total := sum(weights)) - 1) < _ROUNDING:
        raise line.error(
            f"these must be natural logarithms of probabilities that sum to 1, not {total:g}"
        )
    if any(-math.inf < log < math.log(2 * LEAST_WEIGHT[np.float64]) for log in logs):
        raise line.error("a logarithm below -644 is too small to hold. Write -inf for zero")
    return [(*pair, w / total) for pair, w in zip(pairs, weights, strict=True) if w]


def read_regression_circuit(path: str | os.PathLike[str]) -> RegressionCircuit:
    """A regression or logistic circuit (`.glc`, `.circuit`), with variable i in column i - 1."""
    path = Path(path)
    lines = [
        line._replace(words=" ".join(line.words).replace("(", " ").replace(")", " ").split())
        for line in read_lines(path)
        if line.words[1:] != ["circuit"] and "".join(line.words).strip("()")
    ]
    bias = lines.pop() if lines else Line(path, 1, [""])
    if bias.words[:1] != ["b"] or len(bias.words) < 2:
        raise bias.unexpected("a last line 'B bias'")
    offset = np.array(_numbers(bias, 1, len(bias.words)))
    nodes, outputs = _Nodes(path, lines, ("t", "f")), len(offset)
    own: dict[int, list[float]] = {}  # a literal's score goes to each edge above it
    scores, zeros = [], [0.0] * outputs
    for line in lines:
        if line.kind in ("t", "f") and len(line.words) == 4 + outputs:
            nodes.define(line, 2 * nodes.literal(line)[0] + (line.kind == "t"))
            own[int(line.words[1])] = _numbers(line, 4, 4 + outputs)
        elif line.kind == "d":
            starts = _elements(line, 2 + outputs)
            nodes.define(
                line, [(nodes.child(line, i), nodes.child(line, i + 1), 1.0) for i in starts]
            )
            for at in starts:
                below = (own.get(int(name), zeros) for name in line.words[at : at + 2])
                scores.append(np.sum([_numbers(line, at + 2, at + 2 + outputs), *below], 0))
        else:
            raise line.unexpected(
                f"'T id vtree variable' or 'F ...' and {outputs} scores, or 'D ...'"
            )
    form, table = nodes.finish(lines[-1]), np.array([*scores, zeros])
    if not np.isfinite(table).all() or not np.isfinite(offset).all():
        raise ValueError(f"{path}: every score must be finite.")
    if not _takes_one_path(form):
        raise lines[-1].error("every row must satisfy exactly one element of each node it reaches")
    return RegressionCircuit(Scored(form, table, offset, bits(nodes.variables)))


def _takes_one_path(form: Weighted) -> bool:
    """Whether the circuit's polynomial is the constant one, as it is at a random point."""
    prime, circuit, random = 2**61 - 1, form.circuit, np.random.default_rng(0)
    point = random.integers(prime, size=form.one // 2).tolist()
    values = [*(value for p in point for value in (1 - p, p)), 1]
    edges = zip(circuit.left.tolist(), circuit.right.tolist(), strict=True)
    for length in form.lengths.tolist():
        pairs = [next(edges) for _ in range(length)]
        values.append(sum(values[a] * values[b] for a, b in pairs) % prime)
    return values[-1] == 1
