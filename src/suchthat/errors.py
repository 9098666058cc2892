"""The errors that suchthat raises beside Python's own."""

from collections.abc import Sequence

__all__ = ["TooComplexError", "UnsatisfiableError", "UnsupportedError", "name_rows"]

Row = int | tuple[int, ...]


class TooComplexError(RuntimeError):
    """Compilation ran past its budget."""


class UnsupportedError(TypeError):
    """A predicate does something that cannot be compiled, or that is nearly always a mistake."""


class UnsatisfiableError(ValueError):
    """The constraint has probability zero in some rows, which `rows` lists."""

    def __init__(self, message: str, rows: Sequence[Row] = ()) -> None:
        super().__init__(message)
        self.rows = list(rows)


def name_rows(rows: Sequence[Row], most: int = 10) -> str:
    """Spell out batch positions for a message: `row 3`, or `rows 0, 2 and 5 more`."""
    shown = ", ".join(map(str, rows[:most]))
    rest = f" and {len(rows) - most} more" if len(rows) > most else ""
    return f"row{'s' * (len(rows) > 1)} {shown}{rest}"
