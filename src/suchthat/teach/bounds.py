"""Posterior regularisation: the multipliers at which bounds on expectations hold.

They minimise the convex dual, Σ weight log Z(λ) - λ·bound. Its gradient is how far each expectation
is from its bound, and its Hessian is the features' covariance, which the engines give exactly.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve
from torch import Tensor

from ..errors import UnsatisfiableError, flagged, name_rows
from ..plan import Array
from .columns import blocks, log_probs, lowered
from .equation import Equation
from .experience import Bound, interval

__all__ = ["Dual"]

_TOLERANCE = 1e-7
_COLDEST = 1e-7  # beside the scores' spread. It stands for alpha = 0, which is a linear program
_MAX_STEPS = 400


class Dual:
    """One multiplier for each group of each bound: positive at `low`, and negative at `high`.

    Attributes:
        features: `[bounds, rows, columns]`, each scaled so that its largest entry is 1.
        owners: `[bounds, rows]`, the number of each row's multiplier.
        sizes: The weight of each multiplier's rows.
        parts: Each multiplier's part. No two parts share a row, so each converges by itself.
    """

    def __init__(self, equation: Equation) -> None:
        self.equation, student = equation, equation.student
        bounds, rows, own = equation.bounds, student.rows, student.kind.columns
        self.features = np.zeros((len(bounds), rows, sum(kind.columns for kind in equation.kinds)))
        owners, ends, self.shapes, start = [], [], [], 0
        for columns, (bound, feature) in zip(self.features, bounds, strict=True):
            if isinstance(feature, int):
                columns[:, own + feature] = 1
            else:
                student.refuse(~feature.isfinite(), "A bound's feature is not finite in {}.")
                columns[:, :own] = feature.numpy()
            groups, shape, low, high = self._groups(bound)
            scale = np.abs(columns).max(initial=0) or 1.0
            columns /= scale
            owners.append(groups + start)
            ends.append([low / scale, high / scale, np.full_like(low, scale)])
            self.shapes.append(shape)
            start += len(low)
        self.owners, (self.low, self.high, self.scales) = np.stack(owners), np.hstack(ends)
        self.tolerance = np.clip(_TOLERANCE / self.scales, 1e-13, _TOLERANCE)
        self.weights = np.ones(rows) if equation.weights is None else equation.weights.numpy()
        self.sizes = self._totals(np.ones(self.owners.shape))
        self.low[self.sizes == 0], self.high[self.sizes == 0] = -math.inf, math.inf
        self.sizes[self.sizes == 0] = 1
        pairs = self._matrix(np.ones((len(bounds), len(bounds), rows)))
        self.count, self.parts = connected_components(pairs, directed=False)

    def _groups(self, bound: Bound) -> tuple[Array, tuple[int, ...], Array, Array]:
        """Each row's group, the groups' shape, and both ends for each group."""
        student, per = self.equation.student, bound.per
        low, high = interval(bound.at_least, bound.at_most)
        shape: tuple[int, ...]
        if isinstance(per, Tensor) and not per.is_floating_point():
            index = student.each_row("per=", per, torch.int64)
            student.refuse(index < 0, "per= has a negative group in {}.")
            groups = index.numpy()
            shape = (max(groups.max(initial=0) + 1, low.numel()),)
        elif isinstance(per, str) and per == "row":
            groups, shape = np.arange(student.rows), tuple(student.batch_shape)
        elif isinstance(per, str) and per == "batch":
            groups, shape = np.zeros(student.rows, np.int64), ()
        else:
            raise ValueError(f"per must be 'batch', 'row' or whole group numbers, not {per!r}.")
        if low.ndim and low.shape != shape:
            raise ValueError(
                f"A bound's ends must be numbers, or with this per= have shape {shape}, but they "
                f"have shape {tuple(low.shape)}."
            )
        lows, highs = (end.expand(shape).numpy().flatten() for end in (low, high))
        return groups, shape, lows, highs

    def _totals(self, each: Array) -> Array:
        """For each multiplier, the weighted sum over its rows of a `[bounds, rows]` array."""
        totals = np.bincount(self.owners.ravel(), (each * self.weights).ravel(), len(self.low))
        return totals.astype(np.float64)

    def _matrix(self, each: Array) -> sparse.csr_array:
        """The same for each pair of multipliers, from `[bounds, bounds, rows]`."""
        i, j = (np.broadcast_to(x, each.shape).ravel() for x in (self.owners[:, None], self.owners))
        return sparse.csr_array(((each * self.weights).ravel(), (i, j)), (len(self.low),) * 2)

    def _by_part(self, each: Array) -> Array:
        return np.bincount(self.parts, each, self.count)

    def _tilt(self, multipliers: Array) -> Array:
        return np.einsum("br,brc->rc", multipliers[self.owners], self.features)

    def _tilted(self, logits: Array, tilt: Array) -> Array:
        each = blocks(self.equation.kinds, torch.from_numpy(logits + tilt))
        return torch.cat([lowered(kind, block) for kind, block in each], 1).numpy()

    def _value(self, multipliers: Array, each_row: Array) -> Array:
        """For each part, the rows' weighted sum less λ·bound."""
        ends = np.where(multipliers > 0, self.low, np.where(multipliers < 0, self.high, 0))
        total = np.bincount(self.parts[self.owners[0]], self.weights * each_row, self.count)
        return total - self._by_part(self.sizes * multipliers * ends)

    def means(self, marginals: Array) -> Array:
        return self._totals(np.einsum("brc,rc->br", self.features, marginals)) / self.sizes

    def unmet(self, marginals: Array) -> Array:
        """Which rows are in a group whose bound fails."""
        means = self.means(marginals)
        excess = np.abs(means - means.clip(self.low, self.high))
        return (excess > 10 * self.tolerance)[self.owners].any(0)

    def solve(self, scores: Tensor, alpha: float) -> tuple[Tensor, list[Tensor]]:
        """The teacher's logits, and each bound's multipliers in the units of f."""
        multipliers = np.zeros(len(self.low))
        for temperature in self._temperatures(scores, alpha):
            base = scores / temperature
            tilts = self._newton(base, multipliers / temperature)
            multipliers = tilts * temperature
        each = torch.from_numpy(multipliers / self.scales).split([*map(math.prod, self.shapes)])
        shaped = [x.view(shape) for x, shape in zip(each, self.shapes, strict=True)]
        return torch.from_numpy(self._tilted(base.numpy(), self._tilt(tilts))), shaped

    def _temperatures(self, scores: Tensor, alpha: float) -> Iterator[float]:
        """A cold dual is nearly piecewise linear, so each solution starts a colder search."""
        tables = [log_probs(kind, x) for kind, x in blocks(self.equation.kinds, scores)]
        gaps = torch.cat([(x.amax(2, keepdim=True) - x).flatten() for x in tables])
        gaps = gaps[(gaps > 0) & (gaps < 1e4 * max(alpha, 1))]  # larger ones are masks
        spread = float(gaps.mean()) if len(gaps) else alpha or 1.0
        coldest, temperature = max(alpha, _COLDEST * spread), spread
        while temperature > 10 * coldest:
            yield temperature
            temperature /= 10
        yield coldest

    def _newton(self, base: Tensor, multipliers: Array) -> Array:
        """Damped Newton steps, which stop where a multiplier would change its sign."""
        equation, logits, parts = self.equation, base.numpy(), self.parts
        tables = [log_probs(kind, block) for kind, block in blocks(equation.kinds, base)]

        def evaluate(multipliers: Array) -> tuple[Array, Array, Array]:
            """Each part's dual and its rounding error, and how far each mean is from its bound."""
            tilt = self._tilt(multipliers)
            log_z, marginals = equation.plan.sweep(self._tilted(logits, tilt), True)
            equation.refuse_impossible(torch.from_numpy(log_z == -math.inf))
            size = 1 + np.abs(log_z) + np.abs(tilt).sum(1)
            for table, (kind, x) in zip(
                tables, blocks(equation.kinds, torch.from_numpy(tilt)), strict=True
            ):
                if kind.binary:
                    log_z += torch.logaddexp(table[..., 0], table[..., 1] + x).sum(1).numpy()
                else:
                    log_z += (table + x.view_as(table)).logsumexp(2).sum(1).numpy()
            means = self.means(marginals)
            nearest = np.where(multipliers < 0, self.high, means.clip(self.low, self.high))
            gaps = means - np.where(multipliers > 0, self.low, nearest)
            return self._value(multipliers, log_z), 1e-13 * self._value(0 * gaps, size), gaps

        value, _, gaps = evaluate(multipliers)
        damping = np.full(self.count, 1e-3)
        for step in range(_MAX_STEPS):
            unsolved = self._by_part(np.abs(gaps) > self.tolerance) > 0
            if not unsolved.any():
                return multipliers
            if step % 4 == 3:
                self._refuse_unreachable(logits, multipliers, unsolved)
            signs = np.where(multipliers == 0, -np.sign(gaps), np.sign(multipliers))
            tilted = self._tilted(logits, self._tilt(multipliers))
            direction = self._direction(tilted, multipliers, gaps, signs * unsolved[parts], damping)
            trial = multipliers + direction
            new, rounding, new_gaps = evaluate(trial)
            nearer = self._by_part(self.sizes * (new_gaps**2 - gaps**2)) < 0
            better = (new < value - rounding) | ((new <= value + rounding) & nearer)
            multipliers = np.where(better[parts], trial, multipliers)
            value, gaps = np.where(better, new, value), np.where(better[parts], new_gaps, gaps)
            damping = np.where(better, damping / 8, damping * 16).clip(1e-13, 1e13)
        raise RuntimeError(
            f"The bounds' multipliers did not converge in {_MAX_STEPS} steps. Loosen bounds that "
            "can only just be met, or raise alpha."
        )

    def _direction(
        self, logits: Array, multipliers: Array, gaps: Array, signs: Array, damping: Array
    ) -> Array:
        products = [self.equation.plan.covariance(logits, g, False) for g in self.features]
        hessian = self._matrix(np.einsum("arc,brc->abr", self.features, np.stack(products)))
        hessian += sparse.diags_array(damping[self.parts] * self.sizes)
        free, direction = signs != 0, np.zeros_like(gaps)
        while True:  # a multiplier that would change its sign goes to zero, and the rest adapt
            kept = np.flatnonzero(free)
            direction[kept] = 0
            slopes = self.sizes * gaps + hessian @ direction
            direction[kept] = spsolve(hessian[kept][:, kept], -slopes[kept])
            crossing = ((multipliers + direction) * signs < 0) & (self.low < self.high)
            if not crossing.any():
                return direction
            direction[crossing], free[crossing] = -multipliers[crossing], False

    def _refuse_unreachable(self, logits: Array, multipliers: Array, unsolved: Array) -> None:
        """If even the outcomes with the most λ·g fall short of λ·bound, no teacher can meet it."""
        plan, kinds, tilt = self.equation.plan, self.equation.kinds, self._tilt(multipliers)
        best = torch.from_numpy(plan.top(np.where(np.isinf(logits), logits, tilt), 1)[0][:, 0])
        most = np.zeros(len(tilt))
        for values, (kind, x) in zip(
            best.split([kind.count for kind in kinds], 1),
            blocks(kinds, torch.from_numpy(tilt)),
            strict=True,
        ):
            if not kind.binary:
                x, values = x.unflatten(1, (-1, kind.size)).gather(2, values[..., None]), 1
            most += (x * values).flatten(1).sum(1).numpy()
        margin = self._by_part(self.sizes * np.abs(multipliers) * self.tolerance) / 2
        short = unsolved & (self._value(multipliers, most) < -margin)
        if short.any():
            blamed = (short[self.parts] & (multipliers != 0))[self.owners]
            rows = flagged(blamed.T, self.equation.student.batch_shape)
            numbers = ", ".join(f"#{i + 1}" for i in np.flatnonzero(blamed.any(1)))
            raise UnsatisfiableError(
                f"The bounds cannot be met in {name_rows(rows)}, by any distribution over the "
                f"outcomes that p and the other experience allow. Loosen bound {numbers}.",
                rows,
            )
