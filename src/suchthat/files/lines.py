"""The lines of a text format for circuits or clauses, and errors that name them."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

MAX_VARIABLES = 1_000_000


class Line(NamedTuple):
    """A line that is not blank, in lower case."""

    path: Path
    number: int
    words: list[str]

    @property
    def kind(self) -> str:
        return self.words[0]

    @property
    def comment(self) -> bool:
        return self.kind.startswith(("c", "#"))

    def error(self, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.number}: {problem}.")

    def unexpected(self, form: str) -> ValueError:
        return self.error(f"expected {form}, but got {' '.join(self.words)[:60]!r}")

    def integers(self, start: int = 1, form: str = "a letter and whole numbers") -> list[int]:
        try:
            return [*map(int, self.words[start:])]
        except ValueError:
            raise self.unexpected(form) from None

    def expect(self, count: int, form: str) -> list[int]:
        """The numbers after the first word."""
        numbers = self.integers()
        if len(numbers) != count:
            raise self.error(f"expected '{form}', but the line has {len(numbers)} numbers")
        return numbers

    def variable(self, number: int, most: int = MAX_VARIABLES) -> int:
        if not 1 <= number <= most:
            raise self.error(f"variables run from 1 to at most {most:,}, not {number!s:.20}")
        return number - 1

    def size(self, variables: int) -> int:
        """A header's number of variables."""
        return variables and self.variable(variables) + 1


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A text file, which is gzipped if its name ends in `.gz`."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}. Save or copy the file again.") from None


def read_lines(path: Path, comments: bool = False) -> Iterator[Line]:
    with open_text(path) as file:
        for number, text in enumerate(file, 1):
            line = Line(path, number, text.lower().split())
            if line.words and (comments or not line.comment):
                yield line


def expect_nodes(header: Line, count: int, found: int) -> None:
    if count != found or not found:
        problem = f"the header announces {count} nodes, but {found} follow"
        raise header.error(f"{problem}. Save or copy the file again")
