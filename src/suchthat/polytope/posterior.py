"""Some rows of one shape, joined to their region: masses, moments and densities."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..common.values import divided, log_sum, safe_log
from ..discrete.argument import Discrete
from ..errors import disagreement
from ..plan import Array
from ..regions.membership import TRUE, UNSURE
from ..regions.polynomials import Monomial
from .argument import Boxed
from .choices import Choices
from .density import Density
from .factors import beside
from .placed import Placed
from .region import Condition

Values = dict[str, Tensor]

_TRIALS = 16
_TRIAL_ULPS = 16  # from an edge, within which the predicate and the region may differ


class Posterior:
    """Results are in float64. *Points* have all real coordinates side by side, in the unit box.

    Attributes:
        placed: For each block, its section in each case.
        masses: For each block, its section's log-mass in each case, `[rows, components]`.
        log_weights: Of the components, given the constraint.
        log_total: The whole unnormalised mass, `[rows]`.
    """

    def __init__(self, arguments: dict[str, Boxed | Discrete], condition: Condition) -> None:
        self.arguments, self.condition, self.blocks = arguments, condition, condition.region.blocks
        self.reals = {name: x for name, x in arguments.items() if isinstance(x, Boxed)}
        discrete = {name: x for name, x in arguments.items() if isinstance(x, Discrete)}
        self.choices = Choices(discrete, condition.plan)
        self.density = Density([own for x in self.reals.values() for own in x.mixtures()])
        self.rows, self.device = condition.parameters.shape[0], self.density.log_weights.device
        self.low = self._side_by_side({name: x.low for name, x in self.reals.items()}, [self.rows])
        self.high = self._side_by_side(
            {name: x.high for name, x in self.reals.items()}, [self.rows]
        )
        given, dims = (self.low, self.high, condition.parameters), self.low.shape[1]
        numbers = torch.cat(given, 1)
        moves = np.repeat([x.requires_grad for x in given], [x.shape[1] for x in given])
        self.placed = []
        for coordinates, parameters, sections in self.blocks:
            columns = [
                *coordinates,
                *(dims + i for i in coordinates),
                *(2 * dims + i for i in parameters),
            ]
            shared = self.density, coordinates, numbers, columns, moves
            self.placed.append([Placed(section, *shared) for section in sections])
        self.masses = [[case.log_mass() for case in cases] for cases in self.placed]
        self._logs = self.choices.log_total(self.masses)
        self.log_total = log_sum(self.density.log_weights + self._logs)
        if not condition.region.verified:
            self._verify()

    @property
    def log_weights(self) -> Tensor:
        return self.density.log_weights + self._logs - self.log_total[:, None]

    def expectations(self, monomials: Sequence[Monomial]) -> Tensor:
        """Means of monomials in the points' coordinates, `[rows, monomials]`."""
        masses = []
        for block, cases, plain in zip(self.blocks, self.placed, self.masses, strict=True):
            places = {coordinate: i for i, coordinate in enumerate(block.coordinates)}
            own = [tuple(places[v] for v in monomial if v in places) for monomial in monomials]
            numbers = {monomial: i for i, monomial in enumerate(dict.fromkeys([(), *own]))}

            def means(shape: Any, factors: Any, wanted: Any = [*numbers][1:]) -> Tensor:
                return shape.expectations(factors, wanted)

            if len(numbers) > 1:
                order = beside(np.array([numbers[m] for m in own]), plain[0])
                shares = (safe_log(case.measure(means, case.factors)) for case in cases)
                plain = [
                    torch.cat([x[None], x + y])[order] for x, y in zip(plain, shares, strict=True)
                ]
            masses.append(plain)
        totals = log_sum(self.density.log_weights + self.choices.log_total(masses))
        return divided(totals, self.log_total).expand(len(monomials), -1).T

    def moment(self, second: bool) -> Values:
        """Each argument's mean, or its variance."""
        orders, dims = (1, 2) if second else (1,), range(self.low.shape[1])
        means = self.expectations([(i,) * order for order in orders for i in dims])
        if second:
            mean, square = means.tensor_split(2, 1)
            widths = (self.high - self.low).to(self.device)
            found = self.by_argument((square - mean**2).clamp(min=0) * widths**2)
        else:
            found = self.values_at(means)
        marginals = self.marginals().items()
        return found | {n: self.choices.arguments[n].moments(x)[second] for n, x in marginals}

    def marginals(self) -> Values:
        """Those of the discrete arguments."""
        if not self.choices.arguments:
            return {}
        weights = self.log_weights.exp().cpu()
        found = zip(
            self.choices.arguments.items(), self.choices.marginals(self.masses), strict=True
        )
        return {
            n: torch.einsum("rm,rm...->r...", weights, x).to(a.parameter) for (n, a), x in found
        }

    def by_argument(self, coordinates: Tensor) -> Values:
        """`[..., coordinates]` in the real arguments' shapes, types and devices."""
        blocks = coordinates.split([x.variables.count for x in self.reals.values()], -1)
        return {
            name: block.reshape((*block.shape[:-1], *x.variables.shape)).to(x.like)
            for (name, x), block in zip(self.reals.items(), blocks, strict=True)
        }

    def _side_by_side(self, values: Values, lead: Sequence[int]) -> Tensor:
        blocks = [
            values[n].reshape(*lead, x.variables.count).double() for n, x in self.reals.items()
        ]
        return torch.cat(blocks, -1) if len(blocks) > 1 else blocks[0]

    def values_at(self, points: Tensor, rows: Any = slice(None)) -> Values:
        low, high = (end[rows].to(points.device) for end in (self.low, self.high))
        return self.by_argument(torch.lerp(low, high, points))

    def log_prob(self, values: Values) -> Tensor:
        """For `[samples, rows, ...]` values."""
        lead = next(iter(values.values())).shape[:2]
        prior = self.choices.log_prior(values) if self.choices.arguments else None
        flat = {name: x.detach().flatten(0, 1) for name, x in values.items()}
        wanted = None if prior is None else (prior.flatten() > -math.inf).numpy()
        inside = self.contains(np.tile(np.arange(self.rows), lead[0]), flat, wanted).reshape(lead)
        low, widths = self.low.to(self.device), (self.high - self.low).to(self.device)
        points = ((self._side_by_side(values, lead) - low) / widths).clamp(0, 1)
        logs = self.density.log_height(points) - (self.log_total + widths.log().sum(1))
        logs = logs if prior is None else logs + prior.to(self.device)
        return logs if inside.all() else logs.masked_fill(beside(~inside, logs), -math.inf)

    def contains(self, rows: Array, values: Values, wanted: Array | None = None) -> Array:
        """Whether `[len(rows), ...]` values are in their boxes and pass the predicate.

        The predicate itself runs only where rounding may decide, or on discrete values.
        """
        points = self._side_by_side(values, rows.shape).cpu().numpy()
        low, high = (self._rounded(end, values)[rows] for end in ("low", "high"))
        inside: Any = ((low <= points) & (points <= high)).all(1)
        inside = unsure = inside if wanted is None else inside & wanted
        if self.condition.plan is None:
            cases = np.zeros((len(rows), len(self.blocks)), np.int64)
            states = self._states(rows, points, cases, self._epsilon(values))
            inside, unsure = inside & (states == TRUE), inside & (states == UNSURE)
        if unsure.any():
            own = [values[name][beside(unsure, values[name])] for name in self.arguments]
            inside[unsure.copy()] = self.condition.holds(
                torch.from_numpy(rows[unsure]), own
            ).numpy()
        return inside

    def _rounded(self, end: str, values: Values) -> Array:
        """One end of the box, rounded as the values are."""
        ends = {n: getattr(x, end).detach().to(values[n].dtype) for n, x in self.reals.items()}
        return self._side_by_side(ends, [self.rows]).numpy()

    def _epsilon(self, values: Values) -> float:
        return max(self.condition.epsilon, *(torch.finfo(values[n].dtype).eps for n in self.reals))

    def _states(self, rows: Array, points: Array, cases: Array, epsilon: float) -> Array:
        parameters = self.condition.parameters.detach().numpy()[rows]
        return self.condition.region.states(points, parameters, cases, epsilon)

    @torch.no_grad()
    def _verify(self) -> None:
        """Run the predicate against the region, so that a tracing fault is an error."""
        generator = np.random.default_rng(0)
        even = [[torch.zeros_like(logs[:, :1]) for logs in cases] for cases in self.masses]
        possible = np.flatnonzero(self.choices.log_total(even).cpu().numpy() > -math.inf)
        if not len(possible):
            return
        rows = torch.from_numpy(generator.choice(possible, _TRIALS))
        with torch.random.fork_rng(devices=[]):
            values, cases = self.choices.pick(
                [torch.zeros(_TRIALS, len(x), device="cpu").double() for x in even], rows
            )
        values |= self.values_at(
            torch.from_numpy(generator.random((_TRIALS, self.low.shape[1]))), rows
        )
        answers = self.condition.holds(rows, [values[name] for name in self.arguments]).numpy()
        points = self._side_by_side(values, rows.shape).cpu().numpy()
        states = self._states(rows.numpy(), points, cases, _TRIAL_ULPS * self._epsilon(values))
        for trial in np.flatnonzero((states != UNSURE) & (answers != (states == TRUE)))[
            :1
        ].tolist():
            raise disagreement(bool(answers[trial]), {n: values[n][trial] for n in self.arguments})
        self.condition.region.verified = True
