"""The one form to which every model is reduced: layers of leaky rectifiers, in float64."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..plan import Array
from .kernels.layers import BLOCK, LINE, Packed

_WIDEST = 1e7  # the kernels ignore 1e-13 of a unit's range, which must stay under 1e-6 of its scale


class Layer(NamedTuple):
    """Units that each compute a weighted sum z, and give z above zero and `leak * z` below."""

    weights: dict[int, Tensor]  # by source, [its width, units]; 0 is the input and i is layer i - 1
    bias: Tensor
    leak: Tensor


class Curve(NamedTuple):
    """A final activation, `scale * function(z) + shift`. The function never falls."""

    function: Callable[[Tensor], Tensor]
    name: str
    scale: Tensor
    shift: Tensor


@dataclass(frozen=True)
class Network:
    """A model at one moment. Its tensors lead back to the model's parameters under autograd."""

    inputs: int
    layers: Sequence[Layer]  # the last is linear and has one unit: the score
    curves: Sequence[Curve]  # from the score to the output
    shape: tuple[int, ...]  # of one row's output
    dtype: torch.dtype  # the model's own
    device: torch.device

    @property
    def sign(self) -> int:
        """1 if the output rises with the score, and -1 if it falls."""
        return (-1) ** sum(curve.scale.item() < 0 for curve in self.curves)

    def sums(self, x: Tensor) -> list[Tensor]:
        """Each layer's weighted sums, `[rows, units]`."""
        values, sums = [x], []
        for weights, bias, leak in self.layers:
            sums.append(z := sum((values[i] @ weight for i, weight in weights.items()), bias))
            values.append(torch.where(z > 0, z, leak * z))
        return sums

    def outputs(self, x: Tensor) -> Tensor:
        return self.finish(self.sums(x)[-1][:, 0])

    def finish(self, score: Tensor) -> Tensor:
        for function, _, scale, shift in self.curves:
            score = scale * function(score) + shift
        return score

    def resolves(self, features: Array, low: Array, high: Array) -> bool:
        """Whether float64 can tell the units' kinks apart while the features cross their bounds."""
        reach = np.maximum(-low, high)[features]
        for weights, bias, _ in self.layers:
            if 0 in weights:
                ranges = reach @ np.abs(weights[0].numpy(force=True)[features])
                if (ranges > _WIDEST * (1 + np.abs(bias.numpy(force=True)))).any():
                    return False
        return True

    def pack(self, flips: Array, sign: int) -> Packed:
        """The kernels' form of `x -> sign * score(flips * x)`."""
        starts, table, lines = [0, _padded(self.inputs)], [], 0
        for weights, bias, _ in self.layers:
            source, start = starts[min(weights)], starts[-1]
            starts.append(start + _padded(bias.shape[0]))
            table.append((source, start, starts[-1], lines))
            lines += (start - source) * (starts[-1] - start) // LINE
        flat, (biases, leaks) = _aligned(lines), np.zeros((2, starts[-1]))
        for (weights, bias, leak), (source, start, end, first) in zip(
            self.layers, table, strict=True
        ):
            units, matrix = bias.shape[0], np.zeros((start - source, end - start))
            for i, weight in weights.items():
                block = weight.numpy(force=True) if i else flips[:, None] * weight.numpy(force=True)
                matrix[starts[i] - source :][: len(block), :units] = block
            blocks = matrix.reshape(start - source, -1, BLOCK).swapaxes(0, 1)
            flat[first : first + matrix.size // LINE].reshape(blocks.shape)[:] = blocks
            biases[start : start + units] = bias.numpy(force=True)
            leaks[start : start + units] = leak.numpy(force=True)
        flat[first:] *= sign
        biases[start] *= sign
        sizes = np.abs(flat, out=_aligned(lines))
        endings = sum(curve.scale.item() + curve.shift.item() for curve in self.curves)
        if not np.isfinite(sizes.max() + biases.sum() + leaks.sum() + endings):
            raise ValueError(
                "The model has NaN or infinite weights. Its training has probably diverged: lower "
                "the learning rate, or standardise the inputs."
            )
        return Packed(np.array(table), flat, sizes, biases, leaks)


def _padded(units: int) -> int:
    return -(-units // BLOCK) * BLOCK


def _aligned(lines: int) -> Array:
    """PyTorch's memory begins at a cache line, and NumPy's need not."""
    return torch.empty(lines, LINE, dtype=torch.float64, device="cpu").numpy()
