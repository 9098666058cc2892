"""The site of CUDA tensors. PyTorch owns all memory, and kernels join its current stream."""

import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import cuda
from torch import Tensor

from ..plan import Array, Matrix
from .porting import port

__all__ = ["Gpu"]

_BLOCK = 32  # threads. Rows are few beside a GPU's cores, so they spread as widely as warps allow.
_LEAST_BLOCKS = 128  # numba warns of fewer, and a block without rows ends at once
_MOST_BYTES = 2**30  # of scratch memory. Past that, each thread takes several rows in turn.
_TYPES = {np.float64: torch.float64, np.int64: torch.int64}
_constants: dict[tuple[int, torch.device], Any] = {}


class Gpu:
    """A `Site` that gives each row to one thread."""

    library: Any = torch

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Tensor:
        return torch.empty(shape, dtype=_TYPES.get(dtype, dtype), device=self.device)

    def hold(self, array: Matrix, dtype: Any = None) -> Tensor:
        if isinstance(array, np.ndarray):
            array = torch.tensor(np.ascontiguousarray(array), device=self.device)
        return array.detach().to(_TYPES.get(dtype, dtype) or array.dtype).contiguous()

    def fetch(self, array: Tensor) -> Array:
        return array.cpu().numpy()

    def run(
        self,
        kernel: Any,
        constants: Sequence[Any],
        arrays: Sequence[Matrix],
        options: Sequence[float],
        cost: int,
        needs: Callable[[], tuple[int, int]],
    ) -> list[Any]:
        logits, (lines, triples) = arrays[0], needs()
        threads = _MOST_BYTES // (lines * logits.itemsize + (triples + 1) * 24)
        threads = max(min(threads, len(logits)), 1)
        results = self.empty(len(logits), np.float64)
        floats = self.empty((lines, threads), logits.dtype)
        integers = self.empty((triples + 1, 3, threads), np.int64)
        blocks = max(-(-threads // _BLOCK), _LEAST_BLOCKS)
        held = [*map(self.hold, arrays)]
        handle = torch.cuda.current_stream(self.device).cuda_stream
        with cuda.gpus[self.device.index or 0]:
            stream = _stream(handle, self.device)
            port(kernel, logits.itemsize, len(arrays))[blocks, _BLOCK, stream](
                self._resident(tuple(constants)),
                tuple(map(_view, held)),
                tuple(options),
                *map(_view, (results, floats, integers)),
            )
        if kernel.py_func.__annotations__["return"] is None:
            return []  # and the host need not wait
        found = self.fetch(results)
        return [found.min(), found.max()] if len(found) else [0]

    def _resident(self, constant: Any) -> Any:
        """A copy on the device, which lasts as long as the original."""
        if isinstance(constant, tuple):
            return tuple(map(self._resident, constant))
        key = id(constant), self.device
        if key not in _constants:
            _constants[key] = _view(self.hold(constant))
            weakref.finalize(constant, _constants.pop, key, None)
        return _constants[key]


def _view(tensor: Tensor) -> Any:
    return cuda.as_cuda_array(tensor, sync=False)


@cache
def _stream(handle: int, device: torch.device) -> Any:
    """One object for each stream, by which numba finds its launch configuration again."""
    return cuda.external_stream(handle) if handle else 0
