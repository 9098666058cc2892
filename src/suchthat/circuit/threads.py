"""Sharing a batch's rows among threads.

The kernels release the GIL, so plain threads serve. numba's own pool would reset PyTorch's
thread count, and does not survive a fork.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_BLOCK = 16  # rows that a kernel handles at once, at most
_WORTH_A_THREAD = 40_000  # edge visits, each for a block of rows, that outweigh waking a thread


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="suchthat")


def share(
    kernel: Callable[..., T],
    before: Sequence[Any],
    arrays: Sequence[Any],
    after: Sequence[Any],
    cost: int,
) -> list[T]:
    """Call `kernel(*before, *arrays, *after)` on slices of the arrays' rows. A block costs `cost`."""
    rows = len(arrays[0])
    blocks = -(-rows // _BLOCK)
    threads = min(blocks * cost // _WORTH_A_THREAD, blocks)
    if threads < 2 or (threads := min(threads, torch.get_num_threads())) < 2:
        return [kernel(*before, *arrays, *after)]
    step = -(-blocks // threads) * _BLOCK
    first, *rest = (
        (*before, *(array[start : start + step] for array in arrays), *after)
        for start in range(0, rows, step)
    )
    others = [_pool(os.getpid()).submit(kernel, *args) for args in rest]
    return [kernel(*first), *(other.result() for other in others)]
