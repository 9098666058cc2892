"""Constraints on training itself: on a quantity that it computes, and on the parameters."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import UnsatisfiableError
from ..transforms import Lifting, eager_with
from .experience import Limit, interval

__all__ = ["Multiplier", "project_"]


def _if_fixed(call: Lifting) -> Tensor:
    if call.args[0].training and call.args[0].rate and torch.is_grad_enabled():
        raise NotImplementedError(
            "In training mode a Multiplier changes its weight, which torch.func forbids. Call "
            "eval() for the transform, and adapt the weight by a call outside it."
        )
    return call.lift()


class Multiplier(nn.Module):
    """A penalty whose weight adapts until at_least ≤ value ≤ at_most. Add its result to the loss.

    It is the augmented Lagrangian. Past a bound by v, the value is pushed back with strength
    λ + stiffness * v. Each call in training mode, with gradients on, adds rate * v to λ, which
    falls back to zero where the bound is slack.

    Args:
        at_least, at_most: Numbers, or tensors in the shape of the value.
        rate: How fast λ adapts. It must be slow beside the optimiser.
        stiffness: Damps the swings of λ. It must be at least the rate.

    Attributes:
        weight: λ, a buffer. It is positive where `at_least` binds, and negative at `at_most`.

    Example:
        >>> x, limit = torch.zeros((), requires_grad=True), Multiplier(at_most=1.0)
        >>> optimizer = torch.optim.SGD([x], lr=0.1)
        >>> for _ in range(300):
        ...     optimizer.zero_grad()
        ...     ((x - 3) ** 2 + limit(x)).backward()
        ...     optimizer.step()
        >>> round(x.item(), 3), round(limit.weight.item(), 3)  # λ balances the slope at 1
        (1.0, -4.0)
    """

    low: Tensor
    high: Tensor
    weight: Tensor

    def __init__(
        self,
        *,
        at_least: Limit = None,
        at_most: Limit = None,
        rate: float = 0.1,
        stiffness: float = 1.0,
    ) -> None:
        super().__init__()
        if not (0 <= rate <= stiffness and 0 < stiffness < math.inf):
            raise ValueError(
                "stiffness must be finite and positive, and the rate from 0 to the stiffness, but "
                f"got rate={rate} and stiffness={stiffness}."
            )
        self.rate, self.stiffness = rate, stiffness
        low, high = interval(at_least, at_most)
        self.register_buffer("low", low.clone(), persistent=False)
        self.register_buffer("high", high.clone(), persistent=False)
        self.register_buffer("weight", torch.zeros_like(low))

    def extra_repr(self) -> str:
        ends = f"at_least={self.low.tolist()!s:.80}, at_most={self.high.tolist()!s:.80}"
        return f"{ends}, rate={self.rate}, stiffness={self.stiffness}"

    @eager_with(_if_fixed)
    def forward(self, value: Tensor) -> Tensor:
        if value.shape != self.weight.shape:
            raise ValueError(
                f"The value has shape {tuple(value.shape)}, and the bounds "
                f"{tuple(self.weight.shape)}. Reduce it, or give a bound for each entry."
            )
        if not value.isfinite().all():
            raise ValueError("The bounded value is not finite. Look for a diverged network.")
        low, high, weight = (x.to(value.device) for x in (self.low, self.high, self.weight))
        shifted = value.to(weight.dtype) - weight / self.stiffness
        push = self.stiffness * (shifted.detach().clamp(low, high) - shifted)
        penalty = (push.square() - weight.square()).sum() / (2 * self.stiffness)
        if self.training and self.rate and torch.is_grad_enabled():
            self.weight.lerp_(push.detach().to(self.weight), self.rate / self.stiffness)
        return penalty.to(value.dtype)


@torch.no_grad()
def project_(
    parameter: Tensor, matrix: Tensor, *, at_least: Limit = None, at_most: Limit = None
) -> Tensor:
    """Move a parameter, in place, to the nearest point where at_least ≤ matrix @ x ≤ at_most.

    Call it after each optimiser step. It is exact up to the parameter's rounding.

    Args:
        parameter: `[..., n]`. Each vector along the last axis is an x.
        matrix: `[m, n]`.
        at_least, at_most: Numbers or `[m]`. Equal ends make an equality, and infinite ones none.

    Example:
        >>> project_(torch.tensor([1.0, 3.0, 2.0]), torch.eye(3).diff(dim=0), at_least=0)  # rising
        tensor([1.0000, 2.5000, 2.5000])
    """
    low, high = interval(at_least, at_most)
    a = torch.as_tensor(matrix).to("cpu", torch.float64).numpy()
    if a.ndim != 2 or a.shape[1:] != parameter.shape[-1:] or low.shape not in ((), a.shape[:1]):
        raise ValueError(
            "Expected a parameter [..., n], a matrix [m, n] and bounds [m], but got "
            f"{tuple(parameter.shape)}, {a.shape} and {tuple(low.shape)}."
        )
    points = parameter.to("cpu", torch.float64, copy=True).reshape(-1, a.shape[1]).numpy()
    if not (np.isfinite(a).all() and np.isfinite(points).all()):
        raise ValueError("The parameter and the matrix must be finite.")
    # As half-spaces, normals @ x >= ends, whose normals have length one.
    ends = torch.cat([low.expand(len(a)), -high.expand(len(a))]).numpy()
    normals, ends = np.vstack([a, -a])[ends > -math.inf], ends[ends > -math.inf]
    lengths = np.linalg.norm(normals, axis=1)
    lengths[lengths == 0] = 1
    normals, ends = normals / lengths[:, None], ends / lengths
    for point in points:
        point += _shortest(normals, ends - normals @ point, 1e-12 * np.linalg.norm(point))
    return parameter.copy_(torch.from_numpy(points).view(parameter.shape))


def _shortest(normals: np.ndarray, needs: np.ndarray, rounding: float) -> np.ndarray | float:
    """The shortest x with normals @ x ≥ needs, by Lawson and Hanson's least-distance method."""
    from scipy.optimize import nnls

    scale = needs.max(initial=0)
    if scale <= rounding:
        return 0.0
    # Rounding must not make two halves of an equality, or repeated ones, contradict each other.
    system = np.vstack([normals.T, (needs - rounding / 100) / scale - 1e-13])
    target = np.zeros(len(system))
    target[-1] = 1
    residual = system @ nnls(system, target, maxiter=30 * len(needs))[0] - target
    if residual[-1] > -1e-13:
        raise UnsatisfiableError("The bounds cannot be met: no point satisfies all of them.")
    return residual[:-1] * (-scale / residual[-1])
