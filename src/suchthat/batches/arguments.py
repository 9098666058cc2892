"""Sorting a call's arguments into random, observed and constant ones."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.distributions import Distribution

from ..discrete.argument import Discrete, declared_batch_dims
from ..errors import Row, name_rows
from .ragged import Mask, assign_masks, spread

__all__ = ["Arguments", "Batch", "Parameters", "positions"]


@dataclass(slots=True)
class Arguments:
    """A call's values by name, in the predicate's order. The first `positional` go by position."""

    values: dict[str, Any]
    positional: int

    def arrange(self, replacements: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments, with some replaced."""
        pairs = [(name, replacements.get(name, value)) for name, value in self.values.items()]
        return [value for _, value in pairs[: self.positional]], dict(pairs[self.positional :])


class Parameters:
    """Names a predicate's arguments."""

    def __init__(self, predicate: Callable[..., Any]) -> None:
        self.signature = inspect.signature(predicate)
        parameters = self.signature.parameters.values()
        self.names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        self.required = sum(
            p.default is p.empty
            for p in parameters
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        )

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        if not kwargs and self.required <= len(args) <= len(self.names):
            return Arguments(dict(zip(self.names, args, strict=False)), len(args))
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"The predicate takes {self.signature}: {error}.") from None
        names = [*self.names, *(f"argument {i}" for i in range(len(self.names), len(bound.args)))]
        return Arguments(dict(zip(names, bound.args, strict=False)) | bound.kwargs, len(bound.args))


def positions(rows: Any, batch_shape: Sequence[int]) -> list[Row]:
    """Flat row numbers as the user counts them."""
    flat = np.asarray(rows, np.int64)
    if len(batch_shape) < 2:
        return flat.tolist()  # type: ignore[no-any-return]
    return list(zip(*(axis.tolist() for axis in np.unravel_index(flat, batch_shape)), strict=True))


class Batch:
    """The arguments of one query.

    Attributes:
        shape: The batch's axes. Everything else counts its rows in row-major order.
        observed: Each observed tensor, on the CPU, as `[rows, ...]`.
        masks: The mask of each padded argument, as `[rows, ...]`.
    """

    __slots__ = ("arguments", "constants", "masks", "observed", "random", "rows", "shape")

    def __init__(self, arguments: Arguments, shared: Collection[str], mask: Mask) -> None:
        self.arguments = arguments
        distributions, tensors, self.constants = {}, {}, {}
        for name, value in arguments.values.items():
            if isinstance(value, Distribution):
                distributions[name] = value
            elif isinstance(value, Tensor) and name not in shared:
                tensors[name] = value
            else:
                self.constants[name] = value
        self._read_random(distributions)
        self.observed = {name: self._rows_of(name, tensor) for name, tensor in tensors.items()}
        self.masks: dict[str, Tensor] = {}
        if mask is not None:
            self._read_masks(mask)
        for name, tensor in self.observed.items():
            if tensor.is_floating_point():
                self.refuse_nan(name, tensor)

    def _read_random(self, distributions: dict[str, Distribution]) -> None:
        if not distributions:
            raise TypeError(
                "No argument is a distribution, so nothing is random. Wrap the network's output: "
                "Bernoulli(logits=x) for bits or Categorical(logits=x) for classes, from "
                "torch.distributions. To test plain values, use check()."
            )
        declared = [
            dims for dims in map(declared_batch_dims, distributions.values()) if dims is not None
        ]
        dims = declared[0] if declared else 1
        self.random = {
            name: Discrete.of(name, value, dims) for name, value in distributions.items()
        }
        shapes = [argument.batch_shape for argument in self.random.values()]
        self.shape, self.rows = shapes[0], shapes[0].numel()
        if len(shapes) > 1 and (len(set(shapes)) > 1 or len(set(declared)) > 1):
            found = ", ".join(
                f"{name!r} has {tuple(d.batch_shape[: dims if declared_batch_dims(d) is None else None])}"
                for name, d in distributions.items()
            )
            raise ValueError(f"Random arguments must have one batch shape, but {found}.")

    def _rows_of(self, name: str, tensor: Tensor) -> Tensor:
        if tensor.shape[: len(self.shape)] != self.shape:
            raise ValueError(
                f"Observed argument {name!r} has shape {tuple(tensor.shape)}, but must start with "
                f"the batch shape {tuple(self.shape)}. If all rows share it, say "
                f"constraint(shared={name!r})."
            )
        tensor = tensor.detach().cpu()
        return (
            tensor
            if len(self.shape) == 1
            else tensor.reshape(self.rows, *tensor.shape[len(self.shape) :])
        )

    def _read_masks(self, mask: Tensor | Mapping[str, Tensor]) -> None:
        shapes = {name: argument.variables.shape for name, argument in self.random.items()}
        shapes |= {name: tuple(tensor.shape[1:]) for name, tensor in self.observed.items()}
        self.masks = assign_masks(mask, self.shape, shapes)
        # Padding may hold anything, NaN included, so it is replaced before any arithmetic.
        for name, present in self.masks.items():
            if name in self.observed:
                tensor = self.observed[name]
                self.observed[name] = tensor.masked_fill(~spread(present, tensor.ndim), 0)
            else:
                argument = self.random[name]
                parameter = argument.parameter
                absent = spread(~present.reshape(*self.shape, *present.shape[1:]), parameter.ndim)
                argument.parameter = parameter.masked_fill(absent.to(parameter.device), 0.5)

    def refuse_nan(self, name: str, rows: Tensor) -> None:
        bad = rows.isnan()
        if bad.any():
            where = name_rows(
                positions(bad.reshape(self.rows, -1).any(1).nonzero()[:, 0], self.shape)
            )
            raise ValueError(
                f"Argument {name!r} has NaN in {where}. Look for a diverged network or missing "
                "data, or leave those entries out with mask=."
            )
