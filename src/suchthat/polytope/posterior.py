"""Some rows of one shape, joined to their region: masses, moments and densities."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..discrete.argument import Discrete
from ..errors import disagreement
from ..regions.membership import TRUE, UNSURE
from ..regions.polynomials import Monomial
from ..values import divided, log_sum, safe_log
from .argument import Boxed, Density
from .choices import Choices
from .factors import beside
from .region import Condition
from .sections import Placed

Values = dict[str, Tensor]

_TRIALS = 16


class Posterior:
    """Results are in float64. *Points* have all real coordinates side by side, in the unit box.

    Attributes:
        placed: For each block, its section in each case.
        masses: For each block, the logarithms of its sections' masses: `[rows, components, cases]`.
        log_weights: Of the components, given the constraint.
        log_total: The whole unnormalised mass, `[rows]`.
    """

    def __init__(self, arguments: dict[str, Boxed | Discrete], condition: Condition) -> None:
        self.arguments, self.condition, self.blocks = arguments, condition, condition.region.blocks
        self.reals = {name: x for name, x in arguments.items() if isinstance(x, Boxed)}
        discrete = {name: x for name, x in arguments.items() if isinstance(x, Discrete)}
        self.choices, self.density = (
            Choices(discrete, condition.plan),
            Density.of([*self.reals.values()]),
        )
        self.rows, self.device = len(condition.parameters), self.density.log_weights.device
        self.low, self.high = (
            self._side_by_side(
                {name: getattr(x, end) for name, x in self.reals.items()}, [self.rows]
            )
            for end in ("low", "high")
        )
        self.placed = []
        for coordinates, columns, sections in self.blocks:
            factors = [self.density.factors[i] for i in coordinates]
            factors = factors or [torch.ones_like(self.density.log_weights)[None, None]]
            settings = (
                self.low[:, coordinates],
                self.high[:, coordinates],
                condition.parameters[:, columns],
            )
            self.placed.append([Placed(section, factors, settings) for section in sections])
        self.masses = [
            torch.stack([case.log_mass() for case in cases], -1) for cases in self.placed
        ]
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
                logs = safe_log(
                    torch.stack([case.measure(means, case.factors) for case in cases], -1)
                )
                order = beside(np.array([numbers[m] for m in own]), logs)
                plain = torch.cat([plain[None], plain + logs])[order]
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
        return torch.cat(blocks, -1)

    def values_at(self, points: Tensor, rows: Any = slice(None)) -> Values:
        low, high = (end[rows].to(points.device) for end in (self.low, self.high))
        return self.by_argument(torch.lerp(low, high, points))

    def log_prob(self, values: Values) -> Tensor:
        """For `[samples, rows, ...]` values."""
        lead = next(iter(values.values())).shape[:2]
        rows = torch.arange(self.rows, device="cpu").repeat(lead[0])
        flat = {name: x.detach().flatten(0, 1) for name, x in values.items()}
        low, high = self.low.to(self.device), self.high.to(self.device)
        prior = self.choices.log_prior(values).to(self.device).expand(lead)
        inside = (
            self.contains(rows, flat, prior.flatten().cpu() > -math.inf).view(lead).to(self.device)
        )
        points = (self._side_by_side(values, lead).where(inside[..., None], low) - low) / (
            high - low
        )
        blocks = points.clamp(0, 1).split([x.variables.count for x in self.reals.values()], -1)
        heights = sum(map(Boxed.log_height, self.reals.values(), blocks), prior)
        logs = heights - (self.log_total + (high - low).log().sum(1))
        return logs.masked_fill(~inside, -math.inf)

    def contains(self, rows: Tensor, values: Values, wanted: Tensor | None = None) -> Tensor:
        """Whether `[len(rows), ...]` values are in their boxes and pass the predicate.

        The predicate itself runs only where rounding may decide, or on discrete values.
        """
        inside = torch.ones(len(rows), dtype=torch.bool, device="cpu") if wanted is None else wanted
        for name, argument in self.reals.items():
            x = values[name].cpu()
            low, high = (end.detach()[rows].to(x.dtype) for end in (argument.low, argument.high))
            inside = inside & ((low <= x) & (x <= high)).reshape(
                len(x), argument.variables.count
            ).all(1)
        unsure = inside
        if self.condition.plan is None:
            states = self._states(rows, values, np.zeros((len(rows), len(self.blocks)), np.int64))
            inside, unsure = inside & (states == TRUE), inside & (states == UNSURE)
        if unsure.any():
            own = [values[name][unsure.to(values[name].device)] for name in self.arguments]
            inside = inside.masked_scatter(unsure, self.condition.holds(rows[unsure], own))
        return inside

    def _states(self, rows: Tensor, values: Values, cases: np.ndarray, ulps: int = 1) -> Tensor:
        epsilons = (torch.finfo(values[name].dtype).eps for name in self.reals)
        epsilon = ulps * max(self.condition.epsilon, *epsilons)
        points = self._side_by_side(values, rows.shape).cpu().numpy()
        parameters = self.condition.parameters.detach()[rows].numpy()
        return torch.from_numpy(self.condition.region.states(points, parameters, cases, epsilon))

    @torch.no_grad()
    def _verify(self) -> None:
        """Run the predicate against the region, so that a tracing fault is an error."""
        generator = np.random.default_rng(0)
        rows = torch.from_numpy(generator.integers(self.rows, size=_TRIALS))
        if self.condition.plan is not None:
            flat = [logs.new_zeros(self.rows, 1, logs.shape[2]) for logs in self.masses]
            rows = rows[self.choices.log_total(flat)[:, 0].cpu()[rows] > -math.inf]
        if not len(rows):
            return
        with torch.random.fork_rng(devices=[]):
            values, cases = self.choices.pick(
                [x.new_zeros(len(rows), x.shape[2]) for x in self.masses], rows
            )
        values |= self.values_at(
            torch.from_numpy(generator.random((len(rows), self.low.shape[1]))), rows
        )
        answers = self.condition.holds(rows, [values[name] for name in self.arguments])
        states = self._states(rows, values, cases, ulps=256)
        for trial in ((states != UNSURE) & (answers != (states == TRUE))).nonzero()[:1, 0]:
            own = {name: values[name][trial] for name in self.arguments}
            raise disagreement(bool(answers[trial]), own)
        self.condition.region.verified = True
