"""The errors that suchthat raises beside Python's own, and how they name rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

__all__ = [
    "TooComplexError",
    "UnsatisfiableError",
    "UnsupportedError",
    "disagreement",
    "flagged",
    "listed",
    "name_rows",
    "positions",
    "refuse_impossible",
]

Row = int | tuple[int, ...]


class TooComplexError(RuntimeError):
    """Compilation ran past its budget.

    Attributes:
        has_logic: Whether the rule has connectives that a t-norm could take apart.
    """

    has_logic = True


class UnsupportedError(TypeError):
    """A predicate does something that cannot be compiled, or that is nearly always a mistake."""


class UnsatisfiableError(ValueError):
    """The constraint has probability zero in some rows, which `rows` lists."""

    def __init__(self, message: str, rows: Sequence[Row] = ()) -> None:
        super().__init__(message)
        self.rows = list(rows)


def refuse_impossible(
    log_prob: Tensor, remedy: str = "Leave such rows out: log_prob() is -inf for them."
) -> None:
    """Raise for the rows whose log P(C) is `-inf`."""
    impossible = log_prob == -math.inf
    if impossible.any():
        rows = flagged(impossible.flatten(), log_prob.shape)
        raise UnsatisfiableError(
            f"The constraint cannot hold in {name_rows(rows)}: no value satisfies it there, or "
            f"each that does has probability zero. {remedy}",
            rows,
        )


def disagreement(answer: bool, values: Mapping[str, Tensor]) -> UnsupportedError:
    shown = (f"{name}={value.tolist()!s:.200}" for name, value in values.items())
    return UnsupportedError(
        f"The predicate gives {answer} for {', '.join(shown)}, but its compiled form gives "
        f"{not answer}. A predicate must not draw random numbers or keep state between calls. "
        "If this one does neither, the fault is suchthat's: please report it."
    )


def positions(rows: Any, batch_shape: Sequence[int]) -> list[Row]:
    """Flat row numbers as the user counts them."""
    flat = np.asarray(rows, np.int64)
    if len(batch_shape) < 2:
        return flat.tolist()
    return list(zip(*(axis.tolist() for axis in np.unravel_index(flat, batch_shape)), strict=True))


def flagged(flags: Any, batch_shape: Sequence[int]) -> list[Row]:
    """The rows that have any of `[rows, ...]` flags set, as the user counts them."""
    flags = np.asarray(flags.cpu() if isinstance(flags, Tensor) else flags)
    return positions(np.flatnonzero(flags.any(tuple(range(1, flags.ndim)))), batch_shape)


def name_rows(rows: Sequence[Row]) -> str:
    """Spell out batch positions for a message: `row 3`, or `rows 0, 2 and 5 more`."""
    return f"row{'s' * (len(rows) > 1)} {listed(rows, 10, str)}"


def listed(items: Sequence[Any], most: int = 8, show: Callable[[Any], str] = repr) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(show, items[:most])) + rest
