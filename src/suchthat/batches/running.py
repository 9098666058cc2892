"""Running a predicate on plain values, which is what it means."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..tracing import check_integer_precision, check_inversion, largest_whole, verdict
from ..tracing.trees import leaves, map_leaves
from .arguments import Arguments

__all__ = ["run_all", "run_each"]

_COMPARISONS = frozenset("eq ne lt le gt ge equal sub rsub long".split())


class _Strict(TorchFunctionMode):
    """Raises for the two mistakes that compilation refuses.

    Args:
        large: The names of float arguments that may be too large to hold integers.
        on_host: Whether to bring captured tensors to the CPU, where the arguments are.
    """

    def __init__(self, large: list[str], on_host: bool) -> None:
        super().__init__()
        self.large, self.on_host = large, on_host

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "").strip("_")
        if name == "invert":
            check_inversion(args[0].dtype)
        if self.large and name in _COMPARISONS:
            floats = [x for x in args if isinstance(x, Tensor) and x.is_floating_point()]
            if len(floats) == 1 and all(isinstance(x, Tensor) for x in args):
                check_integer_precision(" or ".join(self.large), floats[0])
        if self.on_host and any(isinstance(x, Tensor) and not x.is_cpu for x in leaves(args)):
            args = map_leaves(lambda x: x.cpu() if isinstance(x, Tensor) else x, args)
        return function(*args, **kwargs or {})


class _Batchable(_Strict):
    """Gives up where running all rows at once might round or alias differently."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        result = super().__torch_function__(function, types, args, kwargs)
        rounds = isinstance(result, Tensor) and result.is_floating_point() and name != "__getitem__"
        in_place = name.startswith(("__i", "__set")) or (name.endswith("_") and name[0] != "_")
        if rounds or (in_place and name != "__invert__"):
            raise NotImplementedError
        return result


def _large_floats(tensors: Mapping[str, Tensor]) -> list[str]:
    floats = {name: x for name, x in tensors.items() if x.is_floating_point()}
    return [name for name, x in floats.items() if (x.abs() >= largest_whole(x.dtype)).any()]


def run_each(
    predicate: Callable[..., Any],
    arguments: Arguments,
    rows: Mapping[str, Tensor],
    on_host: bool = False,
) -> Iterator[bool]:
    """The predicate's answer for each row in turn."""
    mode = _Strict(_large_floats(rows), on_host)
    copies: Iterable[tuple[Tensor, ...]] = zip(
        *(x.detach().clone() for x in rows.values()), strict=True
    )
    for row in copies:
        args, kwargs = arguments.arrange(dict(zip(rows, row, strict=True)))
        with mode:
            result = predicate(*args, **kwargs)
        yield result if isinstance(result, bool) else bool(verdict(result))


def run_all(
    predicate: Callable[..., Any], arguments: Arguments, rows: Mapping[str, Tensor]
) -> Tensor:
    """The same as one tensor, with all rows at once if the predicate is integer tensor code."""

    def one_row(*row: Tensor) -> Tensor:
        args, kwargs = arguments.arrange(dict(zip(rows, row, strict=True)))
        with _Batchable(_large_floats(rows), on_host=False):
            result = predicate(*args, **kwargs)
        return verdict(result)

    first = next(iter(rows.values()))
    if len(first) > 16:
        try:
            with warnings.catch_warnings(action="ignore"):
                return torch.vmap(one_row)(*rows.values()).to(first.device)
        except Exception:  # a real error comes again below, from the row that has it
            pass
    return torch.tensor(
        list(run_each(predicate, arguments, rows)), dtype=torch.bool, device=first.device
    )
