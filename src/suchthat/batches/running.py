"""Running a predicate on plain values, which is what it means."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..common.variables import Reals, in_region
from ..tracing import largest_whole, verdict
from .arguments import Arguments
from .modes import Batchable, Strict, Tolerant

__all__ = ["Runner"]

_WORTH_BATCHING = 16
_FILTERS = threading.RLock()  # two threads in catch_warnings can leave all warnings off for good


@dataclass
class Runner:
    """A predicate with `[rows, ...]` tensors for some arguments, of which some are `real`."""

    predicate: Callable[..., Any]
    arguments: Arguments
    rows: Mapping[str, Tensor]
    real: Reals

    def __post_init__(self) -> None:
        floats = {
            name: x for name, x in self.rows.items() if x.is_floating_point() and not self.real
        }
        self._large = [
            name for name, x in floats.items() if (x.abs() >= largest_whole(x.dtype)).any()
        ]

    def _run(self, row: tuple[Tensor, ...], *extra: TorchFunctionMode) -> Any:
        values = dict(zip(self.rows, row, strict=True))
        modes = [*extra, Strict(self._large)]
        if self.real:
            modes.append(
                Tolerant(
                    (values[name] for name in self.real),
                    (x.dtype for x in row if x.is_floating_point()),
                    region=in_region(self.real),
                )
            )
        args, kwargs = self.arguments.arrange(values)
        with ExitStack() as stack:
            for mode in modes:
                stack.enter_context(mode)
            return self.predicate(*args, **kwargs)

    def each(self, *modes: TorchFunctionMode) -> Iterator[bool]:
        """The answer for each row in turn."""
        for row in zip(*(x.detach().clone() for x in self.rows.values()), strict=True):
            result = self._run(row, *modes)
            yield result if isinstance(result, bool) else bool(verdict(result))

    def all(self) -> Tensor:
        """The same as one tensor, with all rows at once where that gives the same."""
        first = next(iter(self.rows.values()))
        if len(first) > _WORTH_BATCHING and (answers := self.together()) is not None:
            return answers
        return torch.tensor(list(self.each()), dtype=torch.bool, device=first.device)

    def together(self) -> Tensor | None:
        """The answers from one run on all rows, if the predicate allows that."""
        run = torch.vmap(lambda *row: verdict(self._run(row, Batchable(not self.real))))
        try:
            with _FILTERS, warnings.catch_warnings(action="ignore"):
                return run(*self.rows.values()).to(next(iter(self.rows.values())).device)
        except Exception:  # a real error comes again from the row that has it
            return None
