"""Proving that a network is monotone throughout a box, or finding two inputs that show otherwise.

The network is monotone exactly if no region in which it is linear slopes the wrong way. Sweeping
some lines finds most violations at once, and branch and bound settles the rest.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from ..budget import Budget, Clock
from ..errors import TooComplexError
from ..plan import Array
from .extremes import given_up, most_nodes, sweep_lines
from .kernels.branching import IMPRECISE, OUT_OF_TIME, search
from .kernels.layers import Packed
from .network import Network
from .problem import Bounds, Directions, Problem, refuse_unbounded, state
from .reading import read
from .refutation import confirmed_gaps, inside

_LINES = 256  # random lines along each feature, in one round
_ROUNDS = 1000
_MOST_UNCONFIRMED = 4096  # falling regions that the model fails to show, before giving up
_WORK_BETWEEN_CLOCKS = 2**20  # lines times the size of the network


@dataclass(frozen=True)
class Verdict:
    """What `verify` found.

    Attributes:
        status: `"monotone"`, `"violated"` or `"unknown"`.
        reason: The same in a sentence.
        counterexample: If violated, inputs `(a, b)` that differ in one feature, where `b` should
            score at least as high as `a`, and yet `model(a) > model(b)`.
    """

    status: Literal["monotone", "violated", "unknown"]
    reason: str
    counterexample: tuple[Tensor, Tensor] | None = None

    def __bool__(self) -> bool:
        """True only for a proof."""
        return self.status == "monotone"


@torch.no_grad()
def verify(
    model: nn.Module, directions: Directions, bounds: Bounds, *, budget: Budget | None = None
) -> Verdict:
    """Decide whether the model itself is monotone everywhere within the bounds.

    Arguments are those of `Envelope`, but every input needs finite bounds, and the budget is for
    the whole call. When it runs out, the status is `"unknown"`.

    Example:
        >>> class Valley(nn.Module):
        ...     def forward(self, x):
        ...         return (x[:, 0] - 1).abs()
        >>> [verify(Valley(), {0: 1}, ([low], [3])).status for low in (0, 1)]
        ['violated', 'monotone']
    """
    problem = state(model, directions, bounds, budget)
    refuse_unbounded(range(problem.inputs), problem.low, problem.high)
    verifier = _Verifier(model, read(model, problem.inputs), problem)
    try:
        return verifier.decide()
    except TooComplexError as error:
        return Verdict("unknown", str(error))


class _Verifier:
    """Works in flipped inputs, with which the output should rise."""

    def __init__(self, model: nn.Module, network: Network, problem: Problem) -> None:
        self.model, self.network, self.problem = model, network, problem
        self.flips, self.low, self.high = problem.oriented(1)
        self.net: Packed = network.pack(self.flips, network.sign)
        varying = np.flatnonzero(self.low < self.high)
        self.features = np.intersect1d(problem.features, varying)
        self.free = np.concatenate([self.features, np.setdiff1d(varying, self.features)])
        self.random = np.random.default_rng(0)
        self.deadline = Clock.now() + problem.budget.seconds

    def decide(self) -> Verdict:
        if not len(self.features):
            return Verdict("monotone", "The bounds let no monotone feature vary.")
        if (verdict := self.refute(self.random_points())) is not None:
            return verdict
        if not self.network.resolves(self.free, self.low, self.high):
            raise given_up(IMPRECISE, self.problem.budget)
        with suppress(TooComplexError):
            return self.settle(share=0.05)
        # A proof is hard, and the search is slow to reach a violation that lies far off its path.
        enough = 0.85 * self.seconds_left()
        for _ in range(min(_ROUNDS, most_nodes(self.problem.budget) // _ROUNDS)):
            if self.seconds_left() < enough:
                break
            if (verdict := self.refute(self.random_points())) is not None:
                return verdict
        return self.settle(share=1)

    def random_points(self) -> Array:
        """Trained networks go wrong most where data is thinnest, so half are mostly on faces."""
        shares = self.random.random((_LINES, len(self.low)))
        shares[::2] = np.clip(3 * shares[::2] - 1, 0, 1)
        return np.clip((1 - shares) * self.low + shares * self.high, self.low, self.high)

    def settle(self, share: float) -> Verdict:
        """Search the whole box, in a share of the time that is left."""
        wanted = 1
        while len(points := self.falling_points(wanted, share * self.seconds_left())):
            if (verdict := self.refute(points)) is not None:
                return verdict
            if len(points) < wanted or wanted >= _MOST_UNCONFIRMED:
                return Verdict(
                    "unknown",
                    f"The network slopes the wrong way in places, but rounding to "
                    f"{self.network.dtype} or a flat final activation hides it in the output. Try "
                    "model.double(), or the model without that activation.",
                )
            wanted *= 16
        return Verdict("monotone", "No linear region in the box slopes the wrong way.")

    def falling_points(self, wanted: int, seconds: float) -> Array:
        """A point in each region that slopes the wrong way, up to `wanted` of them."""
        count, found = np.zeros(1), np.empty((1, wanted, len(self.free)))
        box = self.high[None], self.low[None, self.free]
        options = self.free, len(self.features), seconds, most_nodes(self.problem.budget)
        if status := Clock.run(search, self.net, *box, count, found, *options):
            raise given_up(status, self.problem.budget)
        points = np.tile(self.low, (int(count[0]), 1))
        points[:, self.free] = found[0, : len(points)]
        return points

    def refute(self, points: Array) -> Verdict | None:
        """The deepest fall on the lines through the points, if the model confirms one."""
        step = max(1, _WORK_BETWEEN_CLOCKS // len(self.net.weights))
        for start in range(0, len(points), step):
            pairs = np.concatenate(
                [self.falls(points[start : start + step], i) for i in self.features], 1
            )
            gaps = confirmed_gaps(self.model, self.network, *pairs)
            if gaps.any():
                a, b = pairs[:, int(gaps.argmax())]
                i = (a != b).argmax()
                reason = (
                    f"The output falls by {gaps.max():.3g} as feature {i} goes from {a[i]:.7g} to "
                    f"{b[i]:.7g}."
                )
                pair = torch.from_numpy(np.stack([a, b])).to(
                    self.network.device, self.network.dtype
                )
                return Verdict("violated", reason, (pair[0], pair[1]))
        return None

    def falls(self, points: Array, feature: int) -> Array:
        """`[2, points, inputs]`: the top and bottom of each line's deepest fall, unflipped."""
        self.seconds_left()
        x = inside(self.network, self.problem, points * self.flips) * self.flips
        x[:, feature] = high = self.high[feature]
        lows = np.full((len(x), 1), self.low[feature])
        _, places = sweep_lines(self.net, x, lows, feature, high, self.problem.budget)
        pairs = np.stack([x, x])
        pairs[:, :, feature] = places[:, 1:].T
        return inside(self.network, self.problem, pairs * self.flips)

    def seconds_left(self) -> float:
        if (seconds := self.deadline - Clock.now()) <= 0:
            raise given_up(OUT_OF_TIME, self.problem.budget)
        return seconds
