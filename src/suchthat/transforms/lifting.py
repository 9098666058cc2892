"""A public call under `torch.func`: from its arguments to one `Operation`, and back."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, constraints, kl_divergence, register_kl

from ..common.values import Solutions
from .contents import contents, replaced
from .levels import CAPTURED, survey, untraced
from .operation import Axis, Operation, Tape, Tensors

# Each of their tensors leads with the batch shape. Ours that do say `stacks = True`.
_STACKING = (
    distributions.Bernoulli,
    distributions.Categorical,
    distributions.Independent,
    distributions.MixtureSameFamily,
    distributions.Normal,
    distributions.OneHotCategorical,
    distributions.Uniform,
)
_ESCAPED = "functorch", "vmap", "data pointer", "TensorWrapper"  # words of PyTorch's own errors


@dataclass(frozen=True)
class Lifting:
    """A function and its arguments, which may hold tensors of any transform.

    Attributes:
        batch: The shape that the results and the tensor arguments lead with, if the function
            treats each row alone. `vmap` then makes one call on more rows, and otherwise loops.
        random: Whether it draws random numbers.
    """

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    batch: Sequence[int] | None = None
    random: bool = False

    @untraced
    def lift(self) -> Any:
        """The function's result, as the transforms need it. A distribution is `Deferred`."""
        run = _Run(self)
        standings, records = survey(run.tensors)
        run.followed = [x.followed for x in standings]
        tensors = [
            given if x.followed else x.plain
            for given, x in zip(run.tensors, standings, strict=True)
        ]
        moving, followed = [x.moving for x in standings], list(run.followed)
        if run.random:  # vmap refuses this draw or maps over it, as its `randomness` says
            tensors, moving, followed = (
                [*tensors, torch.rand(0)],
                [*moving, False],
                [*followed, True],
            )
        seeds = _Seeds.now() if run.random else None
        outputs = Operation.apply(Tape(run, moving, followed, records), *tensors)
        if isinstance(run.result, _Outline):
            copies = {id(x): x.clone() for x in run.tensors}  # in case they change in place
            args, kwargs = replaced((self.args, self.kwargs), copies)
            return Deferred(replace(self, args=args, kwargs=kwargs), run.result, seeds)
        return replaced(run.result, dict(zip(map(id, _tensors(run.result)), outputs, strict=True)))


def _tensors(value: Any) -> list[Tensor]:
    return [x for x in contents(value) if isinstance(x, Tensor)]


@dataclass(frozen=True, eq=False)
class _Seeds:
    """The states of PyTorch's generators."""

    states: list[tuple[torch.Generator, Tensor]]

    @classmethod
    def now(cls) -> "_Seeds":
        generators = torch.default_generator, *torch.cuda.default_generators
        return cls([(generator, generator.get_state()) for generator in generators])

    def restore(self) -> None:
        for generator, state in self.states:
            generator.set_state(state)


class _Outline(NamedTuple):
    """What a distribution is like, without its tensors."""

    kind: type
    batch_shape: torch.Size
    event_shape: torch.Size
    has_rsample: bool


class _Run:
    """A call as a function of plain tensors that lead with the axes of any `vmap`.

    Attributes:
        result: The latest, which shows where the outputs belong.
        replays: For the seeds of each `Deferred` that drew, how far making it again has got.
    """

    followed: list[bool]
    result: Any

    def __init__(self, call: Lifting) -> None:
        self.call, found = call, list(contents((call.args, call.kwargs)))
        self.tensors = [x for x in found if isinstance(x, Tensor)]
        self.laws = [x for x in found if isinstance(x, Distribution)]
        self.replays = {x.seeds: x.seeds for x in self.laws if isinstance(x, Deferred) and x.seeds}
        self.random = call.random or bool(self.replays)

    def __call__(self, axes: Sequence[Axis], tensors: Tensors) -> Tensors:
        tensors = tensors[: len(self.tensors)]
        if not axes:
            return self._once(tensors)
        if not (self.random and any(axis.same for axis in axes)) and (rows := self._rows()):
            with suppress(ValueError):  # the loop raises it again, with the example's own rows
                return self._stacked([axis.size for axis in axes], tensors, rows)
        (size, same), *rest = axes
        columns = [
            x.unbind() if own else [x] * size for x, own in zip(tensors, self.followed, strict=True)
        ]
        seeds, replays, results = _Seeds.now(), dict(self.replays), []
        for i in range(size):
            if self.random and same:
                seeds.restore()
                self.replays |= replays
            results.append(self(rest, [column[i] for column in columns]))
        return [torch.stack(each) for each in zip(*results, strict=True)]

    def _rows(self) -> set[int]:
        """The ids of the tensors that have rows, if the examples can be stacked as more rows."""
        batch = self.call.batch
        if batch is None or not all(
            type(x) in _STACKING or getattr(x, "stacks", 0) for x in self.laws
        ):
            return set()
        rows = _with_rows((self.call.args, self.call.kwargs))
        shapes = [x.shape for x in rows] + [x.batch_shape for x in self.laws]
        ids, pairs = {*map(id, rows)}, zip(self.tensors, self.followed, strict=True)
        fits = all(shape[: len(batch)] == tuple(batch) for shape in shapes)
        return ids if fits and all(id(x) in ids for x, followed in pairs if followed) else set()

    def _stacked(self, sizes: list[int], tensors: Tensors, rows: set[int]) -> Tensors:
        first = tuple(self.call.batch or ())[:1]
        count = math.prod((*sizes, *first))
        stacked = [
            x
            if id(given) not in rows
            else (x if own else x.expand(*sizes, *x.shape)).flatten(0, len(sizes) + len(first) - 1)
            for given, x, own in zip(self.tensors, tensors, self.followed, strict=True)
        ]
        outputs = self._once(stacked, lambda shape: torch.Size((count, *shape[len(first) :])))
        if isinstance(self.result, _Outline):
            shape = torch.Size((*first, *self.result.batch_shape[1:]))
            self.result = self.result._replace(batch_shape=shape)
        return [y.unflatten(0, (*sizes, *first)) for y in outputs]

    def _once(self, tensors: Tensors, reshape: Callable[[Any], Any] = torch.Size) -> Tensors:
        def finish(law: Any) -> Distribution:
            if isinstance(law, Deferred):
                return self._remade(law)
            law._batch_shape = reshape(law.batch_shape)
            return law

        new = dict(zip(map(id, self.tensors), tensors, strict=True))
        try:
            args, kwargs = replaced((self.call.args, self.call.kwargs), new, finish)
            result = self.call.function(*args, **kwargs)
        except RuntimeError as error:
            if any(word in str(error) for word in _ESCAPED):
                raise NotImplementedError(CAPTURED) from error
            raise
        if isinstance(result, Distribution):
            result = _Outline(
                type(result), result.batch_shape, result.event_shape, result.has_rsample
            )
        self.result = result
        return _tensors(result)

    def _remade(self, law: "Deferred") -> Distribution:
        """From the draws that first made it, so that all of its queries share one estimate."""
        if not law.seeds:
            return law._function(*law._args, **law._kwargs)
        outside = _Seeds.now()
        self.replays[law.seeds].restore()
        try:
            return law._function(*law._args, **law._kwargs)
        finally:
            self.replays[law.seeds] = _Seeds.now()
            outside.restore()


def _with_rows(value: Any) -> list[Tensor]:
    """The tensors among some arguments and their distributions' parameters, but no module's."""
    if isinstance(value, Deferred):
        value = value._args, value._kwargs
    elif isinstance(value, Distribution):
        value = [x for x in vars(value).values() if isinstance(x, Tensor | Distribution)]
    if isinstance(value, tuple | list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [x for part in parts for x in _with_rows(part)]
    return [value] if isinstance(value, Tensor) else []


def query(call: Lifting, name: str) -> Any:
    """Lift a query of the distribution that is the call's first argument."""
    law, *given = *call.args, *call.kwargs.values()
    shape = (*law.batch_shape, *law.event_shape)
    # Sample axes would come before the rows.
    by_row = all(
        x.shape == shape
        if isinstance(x, Tensor)
        else x.batch_shape == law.batch_shape
        if isinstance(x, Distribution)
        else name != "expand" and isinstance(x, tuple | list) and not x
        for x in given
    )
    batch = law.batch_shape if by_row else None
    return replace(call, batch=batch, random=name in ("sample", "rsample")).lift()


def _forwarded(name: str) -> Any:
    return property(lambda self: self.__getattr__(name))


class Deferred(Distribution):
    """A distribution that was made under a transform. Each query makes it again, and asks it."""

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    mean, mode, variance, stddev = map(_forwarded, ("mean", "mode", "variance", "stddev"))
    sample, rsample, expand = map(_forwarded, ("sample", "rsample", "expand"))
    log_prob, entropy, cdf, icdf = map(_forwarded, ("log_prob", "entropy", "cdf", "icdf"))

    def __init__(self, call: Lifting, outline: _Outline, seeds: _Seeds | None) -> None:
        self._function, self._args, self._kwargs = call.function, call.args, call.kwargs
        self.stacks, self.seeds = call.batch is not None, seeds
        self._kind, self.has_rsample = outline.kind, outline.has_rsample
        super().__init__(outline.batch_shape, outline.event_shape, validate_args=False)

    def __repr__(self) -> str:
        shapes = f"batch_shape: {tuple(self.batch_shape)}, event_shape: {tuple(self.event_shape)}"
        return f"Deferred({self._kind.__name__}, {shapes})"

    @property
    def support(self) -> constraints.Constraint:
        return Solutions(self, Lifting(lambda q: q.support.is_discrete, (self,), {}).lift())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if inspect.isfunction(getattr(self._kind, name, None)):
            return partial(self._ask, name)
        return query(Lifting(lambda law: getattr(law, name), (self,), {}), name)

    def _ask(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return query(Lifting(getattr(self._kind, name), (self, *args), kwargs), name)


@register_kl(Deferred, Distribution)
def lifted_kl(p: Distribution, q: Distribution) -> Tensor:
    return query(Lifting(kl_divergence, (p, q), {}), "kl")
