"""Sharing a batch's rows among PyTorch's number of threads.

The kernels release the GIL, so any threads serve. PyTorch's own are best: they spin for some
milliseconds after each of its operations, and would take the cores from any others. numba's pool
would also reset PyTorch's thread count, and does not survive a fork.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

_BLOCK = 16  # rows that a kernel handles at once, at most
_WORTH_A_THREAD = 25_000  # edge visits, each for a block of rows, that outweigh waking a thread
_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_FIRST_PROCESS = os.getpid()


@cache
def _team(process: int) -> Callable[[Callable[[Any], None], int], None]:
    """What runs a task on some threads at once. OpenMP's threads do not survive a fork."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel and process == _FIRST_PROCESS:
        return lambda task, threads: parallel(_TASK(task), None, threads, 0)
    pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="suchthat")

    def run(task: Callable[[Any], None], threads: int) -> None:
        list(pool.map(task, range(threads)))

    return run


def share(
    kernel: Callable[..., Any],
    before: Sequence[Any],
    arrays: Sequence[Any],
    after: Sequence[Any],
    cost: int,
) -> list[Any]:
    """Call `kernel(*before, *arrays, *after)` on slices of the rows. Each block costs `cost`."""
    rows = len(arrays[0])
    blocks = -(-rows // _BLOCK)
    threads = min(blocks * cost // _WORTH_A_THREAD, blocks)
    if threads < 2 or (threads := min(threads, torch.get_num_threads())) < 2:
        return [kernel(*before, *arrays, *after)]
    step = -(-blocks // threads) * _BLOCK
    starts = range(0, rows, step)
    waiting, results, errors = iter(starts), [], []

    def task(_: Any) -> None:
        try:
            for start in waiting:
                results.append(kernel(*before, *(x[start : start + step] for x in arrays), *after))
        except BaseException as error:  # it cannot cross OpenMP
            errors.append(error)

    # A team of another size than PyTorch's would make OpenMP restart its threads.
    _team(os.getpid())(task, torch.get_num_threads())
    if len(results) < len(starts) or errors:
        raise errors[0] if errors else KeyboardInterrupt
    return results
