"""PyTorch functions that are linear in one tensor, read off from their derivatives."""

from typing import Any

import torch
from torch import Tensor

from ..formula import Value
from .floats import encode
from .tensors import Call
from .values import Traced

LINEAR_MAPS = frozenset(
    """
    avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    conv1d conv2d conv3d linear einsum tensordot interpolate
    """.split()
)


def coefficients(call: Call, tensor: Traced) -> list[tuple[list[tuple[int, Value]], Value]]:
    """For each entry of the result: the tensor's entries with their factors, and a constant."""
    probe = torch.zeros(tensor.shape, dtype=torch.float64, device="cpu", requires_grad=True)

    def widened(value: Any) -> Any:
        return probe if value is tensor else value.double() if isinstance(value, Tensor) else value

    plain, rows = call.mapped(widened), []
    with torch.enable_grad():
        for output in plain.function(*plain.args, **plain.kwargs).flatten():
            slopes = torch.autograd.grad(output, probe, retain_graph=True)[0].flatten()
            used = slopes.nonzero()[:, 0]
            terms = zip(used.tolist(), map(encode, slopes[used].tolist()), strict=True)
            rows.append((list(terms), encode(output.item())))
            call.run.formula.meter.check()
    return rows
