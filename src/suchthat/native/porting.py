"""A CPU kernel as a CUDA kernel, from the same source.

Each function that the kernel reaches is copied with other globals, in which a primitive that
`scalars.py` defines takes the place of its namesake. A thread then calls the copy on one row.
"""

from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import cuda
from numba.extending import is_jitted

from . import lanes, routines, scalars

__all__ = ["port"]


@cache
def port(kernel: Any, itemsize: int, count: int) -> Any:
    """The CUDA kernel for floats of this size, and this many arrays with one row an example."""
    body, cut = _copy(kernel.py_func, itemsize), _cutter(count)
    empty_room = _copy(scalars.empty_room, itemsize)

    @cuda.jit
    def each_row(
        constants: Any, arrays: Any, options: Any, results: Any, floats: Any, integers: Any
    ) -> None:
        thread, threads = cuda.grid(1), floats.shape[1]
        if thread < threads:
            for row in range(thread, len(results), threads):
                room = (empty_room(floats, integers, thread),)
                _record(results, row, body(*(constants + cut(arrays, row) + options + room)))

    return each_row


@cuda.jit(device=True)
def _record(results: Any, row: int, result: Any) -> None:
    if result is not None:
        results[row] = result


@cache
def _cutter(count: int) -> Any:
    """`tuple(x[row : row + 1] for x in arrays)`, in terms that numba can type."""
    if count == 1:
        return cuda.jit(lambda arrays, row: (arrays[0][row : row + 1],), device=True)
    rest, last = _cutter(count - 1), count - 1
    return cuda.jit(
        lambda arrays, row: rest(arrays, row) + (arrays[last][row : row + 1],),  # noqa: RUF005
        device=True,
    )


@cache
def _copy(function: FunctionType, itemsize: int) -> Any:
    """A device function with the same code, which calls such copies in its turn."""
    used = function.__code__.co_names
    scope = _translate(function.__globals__, used, itemsize)
    if function.__module__ == scalars.__name__:
        limits = np.finfo(f"f{itemsize}")
        scope |= {"real": limits.dtype.type, "whole": np.dtype(f"i{itemsize}").type}
        scope |= {"FRACTION_BITS": limits.nmant, "BIAS": limits.maxexp - 1}
    scope["__name__"] = function.__module__
    copy = FunctionType(function.__code__, scope, argdefs=function.__defaults__)
    # A device function may not return a view, so the allocators join their callers.
    inline = "always" if function.__name__.startswith("allocate") else "never"
    return cuda.jit(copy, device=True, inline=inline)


def _translate(names: dict[str, Any], used: tuple[str, ...], itemsize: int) -> dict[str, Any]:
    translated = {}
    for name in names.keys() & used:
        value = names[name]
        if name in vars(scalars) and any(vars(m).get(name) is value for m in (lanes, routines)):
            value = vars(scalars)[name]
        if is_jitted(value) or isinstance(value, FunctionType):
            value = _copy(getattr(value, "py_func", value), itemsize)
        elif isinstance(value, ModuleType) and value.__name__.startswith("suchthat."):
            members = _translate(vars(value), used, itemsize)
            value = ModuleType(value.__name__)
            vars(value).update(members)
        translated[name] = value
    return translated
