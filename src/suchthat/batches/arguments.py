"""Sorting a call's arguments into random, observed and constant ones."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.distributions import Distribution, MultivariateNormal, Normal

from ..common.ragged import Mask, assign_masks, spread
from ..common.values import base_of, require_batch
from ..common.variables import Reals, Variables, variables
from ..discrete.argument import Discrete, declared_batch_dims
from ..errors import flagged, name_rows
from ..polytope.argument import Boxed, is_boxed

__all__ = ["Arguments", "Batch", "Parameters"]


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

    def bind(
        self, args: Sequence[Any], kwargs: dict[str, Any], mask: Any, index: Any
    ) -> tuple[Arguments, Any, Any]:
        """The arguments, the mask and the index. A predicate's own `mask` or `index` goes to it."""
        if mask is None and index is None:
            return self._bind(args, kwargs), None, None
        options, given = {"mask": mask, "index": index}, self.names[: len(args)]
        own = {n: x for n, x in options.items() if x is not None and n in self.signature.parameters}
        own = {name: options.pop(name) for name in own if name not in given}
        if all(options.get(name) is not None for name in ("mask", "index")):
            raise ValueError("Give mask= for padded arguments or index= for flat ones, not both.")
        return self._bind(args, kwargs | own), options.get("mask"), options.get("index")

    def spread(
        self, args: Sequence[Any], kwargs: dict[str, Any], random: Sequence[str] | None
    ) -> tuple[Any, dict[str, Any]]:
        """Arguments whose first is a tuple, with one value for each of the `random` ones."""
        values, *rest = args
        if (
            random is None
            or len(random) != len(values)
            or not {*random} <= {*self.signature.parameters}
        ):
            return (*values, *rest), kwargs
        others = [name for name in self.names if name not in random and name not in kwargs]
        if len(rest) > len(others):
            raise TypeError(f"The predicate takes {self.signature}: too many arguments.")
        return (), kwargs | dict(zip(random, values, strict=True)) | dict(
            zip(others, rest, strict=False)
        )

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        if not kwargs and self.required <= len(args) <= len(self.names):
            return Arguments(dict(zip(self.names, args, strict=False)), len(args))
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"The predicate takes {self.signature}: {error}.") from None
        names = [*self.names, *(f"argument {i}" for i in range(len(self.names), len(bound.args)))]
        return Arguments(dict(zip(names, bound.args, strict=False)) | bound.kwargs, len(bound.args))


def require_random(names: Collection[str]) -> None:
    if not names:
        raise TypeError(
            "No argument is a distribution, so nothing is random. Wrap the network's output: "
            "Bernoulli(logits=x) for bits or Categorical(logits=x) for classes, from "
            "torch.distributions. To test plain values, use check()."
        )


def _is_real(distribution: Distribution) -> bool:
    return isinstance(base_of(distribution), (Normal, MultivariateNormal))


def _real_variables(name: str, distribution: Distribution, batch_dims: int) -> Variables:
    if not _is_real(distribution):
        raise TypeError(
            f"Argument {name!r} is a {type(distribution).__name__}, beside a Normal or a "
            "MultivariateNormal. For exact answers, random arguments must be all Gaussian or "
            "none: use a Uniform or a Spline for the real ones, or solver='sample'."
        )
    require_batch(name, distribution.batch_shape, batch_dims)
    shape = distribution.batch_shape + distribution.event_shape
    return variables(tuple(shape[batch_dims:]), 0, False, False, distribution.mean.dtype)


class Batch:
    """The arguments of one query.

    Attributes:
        shape: The batch's axes. Everything else counts its rows in row-major order.
        random: Each random argument: a `Discrete`, a `Boxed`, or the user's Gaussian.
        observed: Each observed tensor, on the CPU, as `[rows, ...]`.
        masks: The mask of each padded argument, as `[rows, ...]`.
        holds: Runs the predicate on `[rows, ...]` values, given the names of the real ones.
    """

    holds: Callable[[Mapping[str, Tensor], Reals], Tensor]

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
        require_random(distributions)
        declared = [
            dims for dims in map(declared_batch_dims, distributions.values()) if dims is not None
        ]
        dims = declared[0] if declared else 1
        gaussian = any(map(_is_real, distributions.values()))
        self.boxed = not gaussian and any(map(is_boxed, distributions.values()))
        self.real = gaussian or self.boxed
        self.random: dict[str, Any] = {}
        self.variables: dict[str, Variables] = {}
        for name, value in distributions.items():
            if gaussian:
                self.random[name], self.variables[name] = value, _real_variables(name, value, dims)
            else:
                self.random[name] = (Boxed if is_boxed(value) else Discrete).of(name, value, dims)
                self.variables[name] = self.random[name].variables
        shapes = [argument.batch_shape[:dims] for argument in self.random.values()]
        self.shape, self.rows = shapes[0], shapes[0].numel()
        if len(shapes) > 1 and (len(set(shapes)) > 1 or len(set(declared)) > 1):
            found = ", ".join(
                f"{name!r} has {tuple(d.batch_shape[: declared_batch_dims(d) or dims])}"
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
        tensor = tensor.cpu() if self.real else tensor.detach().cpu()
        return (
            tensor
            if len(self.shape) == 1
            else tensor.reshape(self.rows, *tensor.shape[len(self.shape) :])
        )

    def _read_masks(self, mask: Tensor | Mapping[str, Tensor]) -> None:
        shapes = {name: v.shape for name, v in self.variables.items()}
        shapes |= {name: tuple(tensor.shape[1:]) for name, tensor in self.observed.items()}
        self.masks = assign_masks(mask, self.shape, shapes)
        # Padding may hold anything, NaN included, so it is replaced before any arithmetic.
        for name, present in self.masks.items():
            if name in self.observed:
                tensor = self.observed[name]
                self.observed[name] = tensor.masked_fill(~spread(present, tensor.ndim), 0)
            elif not self.real:
                argument = self.random[name]
                parameter = argument.parameter
                absent = spread(~present.reshape(*self.shape, *present.shape[1:]), parameter.ndim)
                argument.parameter = parameter.masked_fill(absent.to(parameter.device), 0.5)

    def refuse_nan(self, name: str, rows: Tensor) -> None:
        bad = rows.isnan()
        if bad.any():
            where = name_rows(flagged(bad.reshape(self.rows, -1), self.shape))
            raise ValueError(
                f"Argument {name!r} has NaN in {where}. Look for a diverged network or missing "
                "data, or leave those entries out with mask=."
            )
