"""The discrete side of a hybrid constraint.

Each block of coordinates has a case for each region that the discrete values can give it. To the
circuit that case is one more categorical variable, whose weights are those regions' masses.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..common.values import log_sum, unpack
from ..common.variables import variables
from ..discrete.argument import Discrete
from ..discrete.conditioned import Conditioned
from ..discrete.posterior import Posterior
from ..plan import Plan

Weights = Sequence[list[Tensor]]


class Choices:
    """Its methods take a log-weight for each case of each block, `[..., rows, components]`."""

    def __init__(self, arguments: dict[str, Discrete], plan: Plan | None) -> None:
        self.arguments, self._plan = arguments, plan

    def _posterior(self, weights: Sequence[Tensor], rows: Tensor) -> Posterior:
        """For these rows, given `[len(rows), cases]` for each block."""
        assert self._plan is not None
        random = {
            name: argument.with_parameter(argument.parameter.double().cpu()[rows])
            for name, argument in self.arguments.items()
        }
        for number, logs in enumerate(weights):
            if logs.shape[1] > 1:
                logs = logs.masked_fill((logs == -math.inf).all(1, keepdim=True), 0).cpu()
                kind = variables((), logs.shape[1])
                random[f"block {number}"] = Discrete(logs, False, False, logs.shape[:1], kind)
        return Posterior(random, self._plan.take(rows.numpy()))

    def _for_all(self, weights: Weights) -> tuple[Posterior, torch.Size]:
        shape = torch.broadcast_shapes(*(cases[0].shape for cases in weights))
        rows = torch.arange(shape[-2], device="cpu")[:, None].expand(shape).flatten()
        logs = [torch.stack([x.expand(shape).flatten() for x in cases], 1) for cases in weights]
        return self._posterior(logs, rows), shape

    def log_total(self, weights: Weights) -> Tensor:
        """The sum over valid discrete values of their probability times their cases' weights."""
        first, *rest = (log_sum(torch.stack(x, -1)) if len(x) > 1 else x[0] for x in weights)
        total = sum(rest, first)
        if self._plan is None:
            return total
        posterior, shape = self._for_all(weights)
        return total + posterior.log_prob().view(shape).to(total.device)

    def marginals(self, weights: Weights) -> list[Tensor]:
        """Each argument's, `[rows, components, ...]`."""
        posterior, shape = self._for_all(weights)
        found = unpack(Conditioned(posterior).marginals, posterior.random)
        return [found[name].unflatten(0, shape) for name in self.arguments]

    def pick(
        self, weights: Sequence[Tensor], rows: Tensor, best: bool = False
    ) -> tuple[dict[str, Tensor], np.ndarray]:
        """Values for some rows and the cases that go with them, given `[len(rows), cases]`."""
        cases = np.zeros((len(rows), len(weights)), np.int64)
        if self._plan is None:
            return {}, cases
        posterior = self._posterior(weights, rows)
        conditioned = Conditioned(posterior)
        found = unpack(conditioned.mode if best else conditioned.sample(), posterior.random)
        for number in range(len(weights)):
            cases[:, number] = found.get(f"block {number}", 0)
        values = {name: found[name] for name in self.arguments}
        for name, argument in self.arguments.items():
            dtype = argument.parameter.dtype if values[name].is_floating_point() else None
            values[name] = values[name].to(argument.parameter.device, dtype)
        return values, cases

    def log_prior(self, values: dict[str, Tensor]) -> Tensor:
        """The log-probability of `[samples, rows, ...]` values, without the constraint."""
        total = torch.zeros((), dtype=torch.float64, device="cpu")
        for name, argument in self.arguments.items():
            indices, valid = argument.decode(values[name])
            logs = (
                argument.log_probs().expand(len(indices), -1, -1, -1).gather(3, indices[..., None])
            )
            total = total + logs[..., 0].masked_fill(~valid, -math.inf).sum(-1)
        return total
