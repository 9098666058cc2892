"""Opening what `Constraint.save` wrote."""

import os
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..batches.arguments import Arguments
from ..batches.checking import Layout, Layouts
from ..batches.violations import Failures
from ..budget import Budget
from ..common.variables import Reals, in_region, reals_in
from ..constraints import Constraint
from ..errors import UnsupportedError
from ..saving import FORMAT
from ..saving.predicate import Saved
from ..saving.values import decode
from .circuits import constraint_of
from .sources import decode_source

__all__ = ["load"]


def load(path: str | os.PathLike[str]) -> Constraint:
    """The constraint that `Constraint.save` wrote. It needs no source, and a file has no code.

    A file that is damaged, or comes from a newer release, raises `ValueError`.

    Example:
        >>> import pathlib, tempfile, torch, suchthat
        >>> p = torch.distributions.Bernoulli(torch.full((1, 2), 0.5))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "either.suchthat")
        ...     suchthat.constraint(lambda y: y[0] or y[1]).save(path, p)
        ...     suchthat.load(path).log_prob(p).exp()
        tensor([0.7500])
    """
    with FORMAT.load(path) as archive:
        name, budget = str(archive.fields["name"]), Budget(*decode(archive.fields["budget"]))
        if "cases" not in archive.fields:
            source, circuit = decode_source(archive)
            return constraint_of(source, name, circuit, budget)
        return _SavedConstraint(Saved(archive), archive.fields["shared"], budget=budget)


class _SavedConstraint(Constraint):
    predicate: Saved

    def __init__(self, predicate: Saved, *args: Any, **options: Any) -> None:
        super().__init__(predicate, *args, **options)
        self._layouts = self._saved_layouts()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_layouts": self._saved_layouts()}

    def _saved_layouts(self) -> Layouts:
        """`check` knows from these which arguments are random, before any query."""
        layouts, order = Layouts(), [*self._parameters.signature.parameters]
        for case in self.predicate.cases:
            events = {name: kind.event_shape for name, kind in case.random.items()}
            tensors = {n: x for n, x in case.fixed.items() if isinstance(x, Tensor)}
            for name, x in (tensors | case.observed).items():
                if name not in self.shared:
                    events[name] = tuple(x.shape)
            random = tuple(sorted(case.random, key=[*order, *case.random].index))
            real = tuple(reals_in(case.random).items())
            layouts.note(Layout(tuple(events.items()), 1, random, real), ())
        return layouts

    def _holds(self, arguments: Arguments, rows: Mapping[str, Tensor], real: Reals) -> Tensor:
        plain = {name: x for name, x in arguments.values.items() if name not in rows}
        answers = self.predicate.holds(rows, plain, in_region(real))
        return answers.to(next(iter(rows.values())).device)

    def why(self, /, *args: Any, **kwargs: Any) -> Failures:
        raise UnsupportedError(
            "why() names lines of the predicate, and a saved constraint has none. Ask the original."
        )
