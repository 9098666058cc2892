"""The gradient of an envelope's score.

The optimum usually sits on kinks, which move with the weights and the other inputs. So the model's
own gradient there is wrong, from either side. The right one is that of a Lagrangian, with one
multiplier for each unit at its kink, chosen to make the optimum stationary.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..plan import Array
from ..transforms import final, untraced
from .network import Layer, Network
from .problem import Problem

_ON_A_KINK = 1e-10  # a weighted sum this small beside its terms
_ONE_DERIVATIVE = "An envelope has one derivative. For a second, take a finite difference."


def attach(
    network: Network, problem: Problem, rows: Tensor, scores: Array, points: Array
) -> Tensor:
    """The scores that `rows` have at `points`, as a tensor with their gradient."""
    tensors = [t for weights, bias, leak in network.layers for t in (*weights.values(), bias, leak)]
    return _Score.apply(network, problem, scores, points, rows, *tensors)


class _Score(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        ctx.network, ctx.problem, scores, ctx.points, *tensors = args
        ctx.save_for_backward(*tensors)
        return torch.from_numpy(scores)

    @staticmethod
    @untraced
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        problem, points = ctx.problem, torch.from_numpy(ctx.points)
        rows, *tensors = ctx.saved_tensors
        leaves = [tensor.detach().requires_grad_() for tensor in (points, *tensors)]
        rest = iter(leaves[1:])
        layers = [
            Layer({i: next(rest) for i in layer.weights}, next(rest), next(rest))
            for layer in ctx.network.layers
        ]
        network, s = replace(ctx.network, layers=layers), problem.features
        low, high, best = (
            torch.from_numpy(a[..., s]) for a in (problem.low, problem.high, ctx.points)
        )
        near = _ON_A_KINK * (high - low)
        follows = (best - rows[:, s]).abs() <= near
        inside = ~follows & (best - low > near) & (high - best > near)
        with torch.enable_grad():
            sums = network.sums(leaves[0])
            everything = torch.cat(sums, 1)
        with torch.no_grad():
            multipliers = _multipliers(network, points, sums, s, inside)
        if graph := torch.is_grad_enabled():
            multipliers = final(multipliers, rows, *tensors, message=_ONE_DERIVATIVE)
        of_points, *grads = torch.autograd.grad(
            everything, leaves, multipliers * grad[:, None], create_graph=graph, allow_unused=True
        )
        # A monotone feature counts only where the optimum follows it, and never the wrong way.
        rising = grad[:, None] * torch.from_numpy(problem.directions[s]) * network.sign
        counts = torch.ones_like(points, dtype=torch.bool)
        counts[:, s] = follows & (of_points[:, s] * rising > 0)
        return None, None, None, None, of_points * counts, *grads


def _multipliers(
    network: Network, points: Tensor, sums: list[Tensor], features: Array, inside: Tensor
) -> Tensor:
    """`[rows, units]`: 1 for the score, and what cancels its slope along the features `inside`."""
    sizes = [points.abs()]
    slopes = [inside[:, :, None] * points.new_ones(network.inputs).diag()[features]]
    normals = []
    for (weights, bias, leak), z in zip(network.layers, sums, strict=True):
        size = sum((sizes[i] @ weight.abs() for i, weight in weights.items()), bias.abs())
        slope = torch.stack([slopes[i] @ weight for i, weight in weights.items()]).sum(0)
        factor = torch.where(z > 0, 1.0, leak)
        sizes.append((factor * z).abs())
        slopes.append(slope * factor[:, None])
        normals.append(slope * ((z.abs() <= _ON_A_KINK * size) & (leak != 1))[:, None])
    multipliers = -(torch.cat(normals, 2).pinverse(1e-12) @ slope)[..., 0]
    multipliers[:, -1] = 1
    return multipliers
