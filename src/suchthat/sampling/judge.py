"""Testing draws by the fastest way that agrees with running the predicate on each."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..batches.arguments import Batch
from ..common.ragged import Group, group_rows
from ..common.variables import Variables
from ..compiling.cache import Found
from ..errors import UnsupportedError
from .forms import DrawsForm

__all__ = ["Judge", "Subject"]

_WORTH_TRACING = 512  # draws
_TRIALS = 8  # of each answer, before a formula is trusted

Values = Mapping[str, Tensor]


class Subject(NamedTuple):
    """A predicate with its constants, as functions of `[rows, ...]` for its other arguments.

    Attributes:
        together: Its answers from one run on all rows, if it allows that.
        each: Its answers in any case.
        find: Its forms, as a `Resolver` finds them.
    """

    together: Callable[[Values], Tensor | None]
    each: Callable[[Values], Tensor]
    find: Callable[[Mapping[str, Variables], Values, int], list[Found]]


class _Part(NamedTuple):
    """Rows that have one shape and one form, with the form's slots."""

    group: Group
    form: Any
    slots: Any


@dataclass
class Judge:
    """Its methods take each random argument's values as `[draws, rows, ...]`.

    Attributes:
        variables: What each random argument is to the formula, or `None` if it cannot list them.
        real: The random arguments with real values.
        observed, masks: As in a `Batch`.
    """

    subject: Subject
    variables: Mapping[str, Variables | None]
    real: tuple[str, ...]
    observed: Values
    masks: Values
    rows: int
    _parts: list[_Part] | None = None
    _batchable: bool = True

    @staticmethod
    def of(
        subject: Subject, batch: Batch, variables: Mapping[str, Any], real: tuple[str, ...]
    ) -> "Judge":
        observed = {name: x.detach() for name, x in batch.observed.items()}
        return Judge(subject, variables, real, observed, batch.masks, batch.rows)

    def take(self, rows: Tensor) -> "Judge":
        observed, masks = ({n: x[rows] for n, x in d.items()} for d in (self.observed, self.masks))
        return replace(self, observed=observed, masks=masks, rows=len(rows), _parts=None)

    def holds(self, values: Values) -> Tensor:
        """`[draws, rows]` bools, on the CPU."""
        draws = len(next(iter(values.values())))
        result = torch.empty(draws, self.rows, dtype=torch.bool, device="cpu")
        if not result.numel():
            return result
        if self._batchable and not self.real:  # real values are quicker through the formula
            for group in group_rows(self.masks, self.rows):
                rows = self._rows(group, self._unpad(group, values))
                if (answers := self.subject.together(rows)) is None:
                    self._batchable = False
                    break
                result[:, group.rows] = answers.cpu().view(draws, -1)
            else:
                return result
        few = self._parts is None and not self.real and result.numel() < _WORTH_TRACING
        for part in self._opaque() if few else self.parts():
            result[:, part.group.rows] = self._holds(part, self._unpad(part.group, values))
        return result

    @property
    def measures(self) -> bool:
        """Whether `violation` is known."""
        return all(part.form and part.form.trusted is not False for part in self.parts())

    def violation(self, values: Values) -> Tensor:
        """`[draws, rows]` distances from holding, on the CPU."""
        draws = len(next(iter(values.values())))
        result = torch.empty(draws, self.rows, dtype=torch.float64, device="cpu")
        for group, form, slots in self.parts():
            result[:, group.rows] = form.violation(self._unpad(group, values), slots)
        return result

    def parts(self) -> list[_Part]:
        if self._parts is None:
            listed = all(self.variables.values())
            self._parts = list(self._traced() if listed else self._opaque())
        return self._parts

    def _opaque(self) -> Iterator[_Part]:
        return (_Part(group, None, None) for group in group_rows(self.masks, self.rows))

    def _traced(self) -> Iterator[_Part]:
        for group in group_rows(self.masks, self.rows):
            random = {
                n: v.reshaped(group.shape(n, v.shape)) for n, v in self.variables.items() if v
            }
            observed = {name: group.unpad(name, x) for name, x in self.observed.items()}
            for rows, form, slots in self.subject.find(random, observed, len(group.rows)):
                if isinstance(form, DrawsForm) and form.has_equality:
                    raise UnsupportedError(
                        "A real equality has probability zero, so no draw satisfies it. Use "
                        "solver='exact' with Normal outputs, or allow a margin."
                    )
                some = group
                if rows is not None:
                    masks = {name: mask[rows] for name, mask in group.masks.items()}
                    some = Group(group.rows[rows], masks, group.extents)
                yield _Part(some, form if isinstance(form, DrawsForm) else None, slots)

    def _unpad(self, group: Group, values: Values) -> Values:
        if not group.masks and len(group.rows) == self.rows:
            return values
        return {n: group.unpad(n, x.movedim(0, -1)).movedim(-1, 0) for n, x in values.items()}

    def _rows(self, group: Group, values: Values, picked: Tensor | None = None) -> Values:
        """The predicate's arguments for each draw of each row, or for the `[n, 2]` picked."""
        first = next(iter(values.values()))
        rows = {name: x if name in self.real else x.long() for name, x in values.items()}
        for name, x in self.observed.items():
            x = group.unpad(name, x).to(first.device)
            rows[name] = x.expand(len(first), *x.shape)
        if picked is None:
            return {name: x.flatten(0, 1) for name, x in rows.items()}
        return {name: x[picked[:, 0], picked[:, 1]] for name, x in rows.items()}

    def _holds(self, part: _Part, values: Values) -> Tensor:
        group, form, slots = part

        def run(picked: Tensor | None) -> Tensor:
            return self._distinct(self.subject.each, self._rows(group, values, picked)).cpu()

        if form is not None and form.trusted is not False:
            holds, doubtful = form.holds(values, slots)
            if form.trusted is None:
                sure = [(holds == answer) & ~doubtful for answer in (False, True)]
                picked = torch.cat([where.nonzero()[:_TRIALS] for where in sure])
                if len(picked):
                    form.trusted = torch.equal(run(picked), holds[picked[:, 0], picked[:, 1]])
            if form.trusted is not False:
                if doubtful.any():
                    holds[doubtful] = run(doubtful.nonzero())
                return holds
        return run(None).view(-1, len(group.rows))

    def _distinct(self, run: Callable[[Values], Tensor], rows: Values) -> Tensor:
        """Discrete draws repeat, and each needs one run."""
        if self.real:
            return run(rows)
        blocks = [
            x.cpu().reshape(len(x), -1).contiguous().view(torch.uint8)
            for x in rows.values()
            if x.numel()
        ]
        if not blocks:
            return run(rows)
        table = torch.cat(blocks, 1).numpy()
        keys = table.view(f"V{table.shape[1]}")[:, 0]
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return run({name: x[torch.from_numpy(first)] for name, x in rows.items()})[
            torch.from_numpy(inverse)
        ]
