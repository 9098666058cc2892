"""What a mixture needs of its conditioned components, beyond the public queries."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..budget import Budget
from ..common.values import Values
from .conditioned import Conditioned
from .likeliest import Search
from .posterior import Posterior

__all__ = ["ConditionedComponents"]


class ConditionedComponents(Conditioned):
    """Along the last batch axis, rows share their constraint and differ in their parameters.

    Weights are differences of large logarithms, so what goes into them is in float64.

    Attributes:
        log_masses: Each row's log P(C).
    """

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior)
        self._logs = posterior.log_prob(dtype=torch.float64)
        posterior.refuse_vast(self._logs.masked_fill(self._logs == -math.inf, 0))
        self._device, self.dtype = self._arguments[0].parameter.device, posterior.dtype
        self.log_masses = self._logs.view(self.batch_shape).to(self._device)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "ConditionedComponents":
        return ConditionedComponents(super().expand(batch_shape)._posterior)

    def _log_normaliser(self) -> Tensor:
        return self._logs

    def scores(self, value: Values, tested: bool = False) -> Tensor:
        """`log_prob` of values that are `tested` to hold, or else that all components share."""
        shape, indices, in_range = self._decode(value)
        logs, step = self._log_prob(indices, shape).view(shape), self.batch_shape[-1]
        if not tested:
            inside = self._contains(shape, indices, in_range, step).view(*shape[:-1], 1)
            logs = logs.masked_fill(~inside, -math.inf)
        return logs.to(self._device)

    def likeliest(self, log_weights: Tensor, k: int, budget: Budget) -> tuple[list[Tensor], Tensor]:
        """The mixture's best values, `[k, *batch, *event]`, and which of those places are empty."""
        *batch, components = self.batch_shape
        with torch.no_grad():
            offsets = (log_weights.cpu() - self._logs.view(self.batch_shape)).reshape(
                -1, components
            )
            tables = [x.unflatten(0, offsets.shape).numpy() for x in self._tables(self._arguments)]
        binary = [argument.binary for argument in self._arguments]
        search = Search(self._posterior.plan, tables, binary, offsets.numpy(), k)
        indices, scores = search.run(budget)
        values = self._encode(indices.repeat(components, 0), (k,))
        empty = torch.from_numpy(-math.inf == scores.T).reshape(k, *batch).to(self._device)
        return [x.select(len(batch) + 1, 0) for x in values], empty
