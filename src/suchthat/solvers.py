"""The ways to compute P(C) other than the exact one, for `solver=`."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from .fuzzy import Godel, Lukasiewicz, Product, TNorm
from .sampling.conditioned import Sampled
from .sampling.estimation import Estimate, Estimation
from .sampling.query import Query
from .sampling.splitting import ISLANDS

__all__ = [
    "Estimate",
    "Godel",
    "Lukasiewicz",
    "Product",
    "Query",
    "Sample",
    "Sampled",
    "Solver",
    "TNorm",
]


class Solver(Protocol):
    """Any object with this method is a solver."""

    def log_prob(self, query: Query) -> Tensor:
        """log P(C) or a stand-in for it, in the shape `query.batch_shape`."""


@dataclass(frozen=True)
class Sample:
    """P(C) as the share of draws that satisfy C, for any distribution and any predicate.

    Its gradient is the score function's, with the other draws as each one's baseline.

    Args:
        draws: How many each row gets.
        particles: The population of multilevel splitting, which takes over in rows where few draws
            are valid. Zero turns it off. For discrete values, `log_prob` and the loss never use it.

    Example:
        >>> from suchthat import constraint
        >>> p = torch.distributions.Beta(torch.ones(1, 2), torch.ones(1, 2))
        >>> disc = constraint(lambda z: z.square().sum() <= 1)
        >>> log_prob, error = disc.estimate(p, solver=Sample(draws=100_000))
        >>> bool((log_prob.exp() - torch.pi / 4).abs() < 0.01), error.round(decimals=3)
        (True, tensor([0.0020]))
    """

    draws: int = 2000
    particles: int = 2048

    def __post_init__(self) -> None:
        if not isinstance(self.draws, int) or self.draws < 2:
            raise ValueError(f"draws must be a whole number of at least 2, not {self.draws!r}.")
        if not isinstance(self.particles, int) or 0 != self.particles < 8 * ISLANDS:
            raise ValueError(
                f"particles must be 0, or a whole number of at least {8 * ISLANDS}, not "
                f"{self.particles!r}."
            )

    def log_prob(self, query: Query) -> Tensor:
        particles = self.particles if query.judge.real else 0
        return Estimation(query, self.draws, particles).estimate().log_prob

    def estimate(self, query: Query) -> Estimate:
        return Estimation(query, self.draws, self.particles).estimate()

    def condition(self, query: Query) -> Sampled:
        return Sampled(Estimation(query, self.draws, self.particles), self.draws)


Choice = str | TNorm | Solver
Chosen = TNorm | Solver | None

_NAMED: dict[str, Chosen] = {
    "exact": None,
    "sample": Sample(),
    "product": Product(),
    "godel": Godel(),
    "lukasiewicz": Lukasiewicz(),
}


def chosen(solver: Choice) -> Chosen:
    """The solver that a name stands for, or `None` for the exact one."""
    if isinstance(solver, str):
        if solver in _NAMED:
            return _NAMED[solver]
    elif isinstance(solver, type):
        raise TypeError(f"solver= takes an instance: write {solver.__name__}().")
    elif isinstance(solver, TNorm) or callable(getattr(solver, "log_prob", None)):
        return solver
    raise ValueError(
        f"There is no solver {solver!r}. Name one of {', '.join(map(repr, _NAMED))}, or pass a "
        "TNorm or an object with log_prob(query)."
    )


class SolverQueries:
    """A query, put to a solver."""

    def __init__(self, solver: Solver, query: Query) -> None:
        self.solver, self.query = solver, query

    def log_prob(self) -> Tensor:
        result, shape = self.solver.log_prob(self.query), tuple(self.query.batch_shape)
        if not isinstance(result, Tensor) or result.shape != shape:
            found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise ValueError(
                f"A solver's log_prob must return a tensor of the batch shape {shape}, but "
                f"{type(self.solver).__name__}'s returned {found}."
            )
        return result

    def estimate(self) -> Estimate:
        return self.solver.estimate(self.query)  # type: ignore[attr-defined]

    def condition(self) -> torch.distributions.Distribution:
        return self.solver.condition(self.query)  # type: ignore[attr-defined]


def offering(method: str, solver: Choice) -> Chosen:
    """The chosen solver, which must have more than `log_prob`."""
    found = chosen(solver)
    if not (hasattr(found, method) or (found is None and method == "condition")):
        others = "'exact' or 'sample'" if method == "condition" else "'sample'"
        raise ValueError(f"The solver {solver!r} has no {method}(). Use solver={others}.")
    return found
