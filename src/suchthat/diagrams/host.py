"""What OxiDD needs from the process: managers, and a thread with a deep stack."""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache
from typing import TypeVar

from oxidd.bdd import BDDManager

from ..budget import Meter

T = TypeVar("T")

SMALL = 2**18
_STACK_FOR_A_LEVEL = 1024
_STARTING = threading.Lock()  # the size of a new stack is one setting for the whole process


def manager(capacity: int) -> BDDManager:
    """A manager with room for this many nodes. Past that, its operations raise `MemoryError`."""
    if capacity > SMALL:
        return _new_manager(capacity)
    small = _small_manager(os.getpid())
    if small.approx_num_inner_nodes() > SMALL // 4:
        small.gc()
    return small


@cache
def _small_manager(process: int) -> BDDManager:
    """Most diagrams are small, and a manager starts two threads, so each process keeps one."""
    return _new_manager(SMALL)


def _new_manager(capacity: int) -> BDDManager:
    # Its worker is never used, but by default reserves a gigabyte of address space for a stack.
    unset = "OXIDD_STACK_SIZE" not in os.environ
    os.environ.setdefault("OXIDD_STACK_SIZE", str(2**20))
    try:
        return BDDManager(capacity, capacity // 2, 1)
    finally:
        if unset:
            os.environ.pop("OXIDD_STACK_SIZE", None)


def run_deep(work: Callable[[], T], levels: int, meter: Meter) -> T:
    """Run diagram operations, which recurse once a level and cannot be interrupted, on a thread."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    with _STARTING:
        usual = threading.stack_size(2**20 * (8 + levels * _STACK_FOR_A_LEVEL // 2**20))
        try:
            threading.Thread(target=run, name="suchthat-compile", daemon=True).start()
        finally:
            threading.stack_size(usual)
    try:
        while not wait([future], timeout=0.1).done:
            meter.check()
    except BaseException:
        # The thread stops after the operation that it is in. Until then, that blocks its manager.
        meter.deadline = -math.inf
        if not wait([future], timeout=1).done:
            _small_manager.cache_clear()
        raise
    return future.result()
