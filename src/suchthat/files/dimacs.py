"""Reading clauses in the DIMACS format, with the projections and weights of model counters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import takewhile
from pathlib import Path

from ..budget import Meter
from ..circuit import Circuit, CircuitBuilder
from ..formula.smtlib import MAX_DIGITS
from ..search import search
from .lines import Line, read_lines

__all__ = ["Cnf", "read_cnf"]

_HEADER = "the header 'p cnf <variables> <clauses>'"
_NUMBER = re.compile(r"[-+]?(\d+/0*[1-9]\d*|(\d+(\.\d*)?|\.\d+)(e[-+]?\d{1,4})?)")


@dataclass
class Cnf:
    """Clauses of literals. Literal `2 * i + value` says that the variable at index i has a value.

    Attributes:
        lines: The number of the line on which each clause starts.
        shown: The variables that a count is projected on, if the file names any.
        weights: The lines that give weights. Only a weighted count reads them.
    """

    path: Path
    variables: int = 0
    clauses: list[list[int]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    shown: set[int] | None = None
    weights: list[Line] = field(default_factory=list)

    def compile(self, meter: Meter, hidden: Sequence[int] = ()) -> Circuit:
        """The circuit of the solutions, in which the hidden variables do not appear."""
        builder = CircuitBuilder([2] * self.variables, self.variables)
        leaves = [(2 * index, 2 * index + 1) for index in range(self.variables)]
        return builder.finish(search(self.clauses, leaves, builder, meter, hidden))

    def literal(self, line: Line, number: int) -> int:
        return 2 * line.variable(abs(number), self.variables) + (number > 0)

    def given_weights(self) -> dict[int, tuple[Fraction, Line]]:
        """The weight of each literal that has one, and where."""
        given: dict[int, tuple[Fraction, Line]] = {}
        for line in self.weights:
            words = line.words[1 if line.kind == "w" else 3 :]
            if max(map(len, words), default=0) > MAX_DIGITS:
                raise line.error(f"a weight may have at most {MAX_DIGITS:,} digits")
            whole = words and re.fullmatch(r"[-+]?\d{1,18}", words[0])
            if (
                len(words) < 2
                or words[2:] not in ([], ["0"])
                or not whole
                or not _NUMBER.fullmatch(words[1])
            ):
                raise line.unexpected("a literal and its weight")
            literal, weight = self.literal(line, int(words[0])), Fraction(words[1])
            if given.setdefault(literal, (weight, line))[0] != weight:
                raise line.error(
                    f"line {given[literal][1].number} gives this literal another weight"
                )
        for literal, (weight, line) in [*given.items()]:
            if line.kind == "w" and weight == -1 and literal ^ 1 not in given:
                del given[literal]  # Cachet's way to say that a variable has no weight
        return given


def read_cnf(path: Path) -> Cnf:
    header, notes, clause = None, [], list[int]()
    cnf, announced, empty = Cnf(path), 0, None
    for line in read_lines(path, comments=True):
        first = line.kind
        if first == "w" or line.words[:3] == ["c", "p", "weight"]:
            cnf.weights.append(line)
        elif line.comment:
            notes.append(line)
        elif first == "%":  # SATLIB's files end so, and then have a stray 0
            break
        elif header is None:
            header, numbers = line, line.integers(2, _HEADER)
            if line.words[:2] != ["p", "cnf"] or len(numbers) != 2 or min(numbers) < 0:
                raise line.unexpected(_HEADER)
            cnf.variables, announced = line.size(numbers[0]), numbers[1]
        else:
            for number in _without_comment(line).integers(0, "a clause of whole numbers"):
                if len(cnf.lines) == len(cnf.clauses):
                    cnf.lines.append(line.number)
                if number:
                    clause.append(cnf.literal(line, number))
                elif clause or len(cnf.clauses) < announced:  # a 0 after the last is a stray one
                    cnf.clauses.append(clause)
                    clause, empty = [], empty if clause else line
                else:
                    cnf.lines.pop()
    if header is None:
        raise Line(path, 1, []).error(f"expected {_HEADER}, but the file has none")
    cnf.clauses += [clause] if clause else []
    if len(cnf.clauses) < announced:
        raise header.error(
            f"the header announces {announced} clauses, but {len(cnf.clauses)} follow. End each "
            "with 0. If the file is not cut short, correct the header"
        )
    if empty and len(cnf.clauses) > announced:
        raise empty.error(
            "this 0 ends an empty clause, which nothing satisfies, and there are more clauses than "
            "the header announces. Remove it, or correct the header"
        )
    for line in notes:
        if shown := _projection(line):
            numbers = shown.integers(0, "the variables to project on")
            cnf.shown = (cnf.shown or set()) | {
                line.variable(n, cnf.variables) for n in numbers if n
            }
    return cnf


def _without_comment(line: Line) -> Line:
    return line._replace(words=[*takewhile(lambda word: word not in ("c", "#"), line.words)])


def _projection(line: Line) -> Line | None:
    """The list in a `c p show` or `c ind` line. Prose may start with `ind` too."""
    if line.words[:3] == ["c", "p", "show"]:
        return line._replace(words=line.words[3:] or ["0"])
    if line.words[:2] == ["c", "ind"] and line.words[2:] and line.words[2].lstrip("-").isdecimal():
        return line._replace(words=line.words[2:])
    return None
