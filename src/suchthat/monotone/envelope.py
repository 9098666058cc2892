"""The monotone envelope of a network, as a module."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ..budget import Budget
from ..transforms import Lifting, eager_with
from .extremes import extremes
from .gradient import attach
from .problem import Bounds, Directions, Side, sign_of, state
from .reading import read
from .standin import Refusal, StandIn


def _by_row(call: Lifting) -> Tensor:
    _, x = *call.args, *call.kwargs.values()
    return replace(call, batch=x.shape[:-1] if isinstance(x, Tensor) else None).lift()


class Envelope(nn.Module):
    """A ReLU network's predictions, changed as little as makes them monotone from one side.

    The upper envelope at x is the largest f(x') over the x' that should score no higher than x:
    those within the bounds whose monotone features are all no better, and whose other features are
    the same. The lower envelope is the least f(x') over those that should score no lower
    (Sivaraman et al., 2020). Monotone features outside their bounds are clamped.

    Args:
        model: f, from `[batch, features]` to one output a row. It is shared, not copied, and is
            read afresh at every call.
        directions: For each monotone feature's index, 1 if the output rises with it or -1 if it
            falls.
        bounds: `(low, high)`, each a number or a vector with an entry for every input.
        side: `"upper"` or `"lower"`.
        budget: What the search for one row may spend before it raises `TooComplexError`.

    Example:
        >>> class Valley(nn.Module):
        ...     def forward(self, x):
        ...         return (x[:, 0] - 1).abs()
        >>> x = torch.tensor([[0.0], [1.0], [2.0], [3.0]])
        >>> Envelope(Valley(), {0: 1}, ([0], [3]))(x)
        tensor([1., 1., 1., 2.])
    """

    def __init__(
        self,
        model: nn.Module,
        directions: Directions,
        bounds: Bounds,
        side: Side = "upper",
        *,
        budget: Budget | None = None,
    ) -> None:
        super().__init__()
        self._problem = state(model, directions, bounds, budget)
        self.model, self.side, self.training = model, side, model.training
        sign_of(side)

    @property
    def directions(self) -> dict[int, int]:
        return {int(i): int(self._problem.directions[i]) for i in self._problem.features}

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return torch.tensor(self._problem.low), torch.tensor(self._problem.high)

    @eager_with(_by_row)
    def forward(self, x: Tensor) -> Tensor:
        """From `[..., features]` to the shape that the model gives, in the type of `x`."""
        if isinstance(x, StandIn):
            raise Refusal("is an envelope, which is monotone already. Its network is `.model`")
        problem = self._problem
        rows, network = problem.rows(x), read(self.model, problem.inputs)
        clamped = problem.clamp(rows.numpy(force=True))
        scores, points = extremes(network, problem, clamped, sign_of(self.side))
        # Rounding once, at the end, keeps the order that float32 arithmetic would blur.
        output = network.finish(attach(network, problem, rows, scores, points))
        dtype = x.dtype if x.is_floating_point() else network.dtype
        return output.reshape((*x.shape[:-1], *network.shape)).to(x.device, dtype)

    def extra_repr(self) -> str:
        return f"directions={self.directions}, side={self.side!r}"
