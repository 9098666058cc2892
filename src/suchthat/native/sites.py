"""Where a plan's arrays lie and its kernels run: on the host, or on a GPU for those who ask."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from ..common.extras import require
from ..plan import Array, Matrix, Plan
from .threads import share

__all__ = ["Site", "gpu_for", "site_of"]

SWITCH = "SUCHTHAT_CUDA_KERNELS"
_GPU_TYPE = "cuda"


def gpu_for(plan: Plan, device: torch.device) -> torch.device | None:
    """The device, if the plan should run there and not on the host."""
    if device.type != _GPU_TYPE or not getattr(plan, "runs_on_cuda", False):
        return None
    choice = os.environ.get(SWITCH) or "0"
    if choice == "0":
        return None
    if choice != "1":
        raise ValueError(f"{SWITCH} is {choice!r}. Set it to 1 for the CUDA kernels, or to 0.")
    require("numba_cuda", "cu12" if (torch.version.cuda or "").startswith("12") else "cu13")
    return device


class Site(Protocol):
    """A `dtype` is NumPy's, or that of another array at the same site."""

    library: Any  # NumPy or PyTorch, for the functions in which they agree

    def empty(self, shape: int | Sequence[int], dtype: Any, /) -> Matrix:
        """An uninitialised array here."""

    def hold(self, array: Matrix, dtype: Any = None, /) -> Matrix:
        """The array, here and contiguous."""

    def fetch(self, array: Matrix, /) -> Array:
        """The array on the host."""

    def run(
        self,
        kernel: Any,
        constants: Sequence[Any],
        arrays: Sequence[Matrix],
        options: Sequence[float],
        cost: int,
        needs: Callable[[], tuple[int, int]],
    ) -> list[Any]:
        """Call `kernel(*constants, *arrays, *options, room)` on slices of the arrays' rows.

        Returns some of the calls' results, among them the least and the greatest.

        Args:
            constants: NumPy arrays that never change, or tuples of them.
            arrays: The first has the kernel's float type.
            cost: Of a block of rows, as for `share`.
            needs: How many lines and integers the kernel allocates for one row, at most.
        """


class _Host:
    library: Any = np
    empty: Any = staticmethod(np.empty)
    hold: Any = staticmethod(np.ascontiguousarray)
    fetch: Any = staticmethod(np.asarray)

    def run(
        self, kernel: Any, constants: Any, arrays: Any, options: Any, cost: int, needs: Any
    ) -> list[Any]:
        return share(kernel, constants, arrays, (*options, arrays[0]), cost)


_HOST = _Host()


def site_of(array: Matrix) -> Site:
    if isinstance(array, np.ndarray):
        return _HOST
    from .gpu import Gpu  # numba's CUDA target is slow to import

    return Gpu(array.device)
