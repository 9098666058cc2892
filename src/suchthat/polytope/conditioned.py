"""The distribution of outputs in a box, given that they lie in a region."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints, register_kl

from ..common.ragged import Group
from ..common.values import (
    Solutions,
    Values,
    describe,
    leading_shape,
    non_negative,
    pack,
    safe_sqrt,
    unpack,
)
from ..discrete.argument import Discrete
from ..errors import TooComplexError, UnsupportedError, name_rows, positions, refuse_impossible
from ..transforms import eager_queries
from . import drawing
from .argument import Boxed, OnBox
from .posterior import Posterior
from .transport import shifts

__all__ = ["ConditionedRegion", "Parts", "advising"]

Named = dict[str, Tensor]

SAMPLE = (
    "Give log_prob(), the loss or condition() solver='sample', which reports its standard error "
    "and whose samples are still valid"
)


@contextmanager
def advising(task: str, remedy: str) -> Iterator[None]:
    """Shapes are built once a batch shows its box, so a query too can run out of budget."""
    try:
        yield
    except TooComplexError as error:
        raise TooComplexError(
            f"The region is too complex to {task} exactly: {error}. {remedy}. Or allow more: "
            "constraint(..., budget=Budget(seconds=..., nodes=...))."
        ) from None


def refuse_invalid(name: str, argument: Boxed, rows: Tensor, batch_shape: torch.Size) -> None:
    if (invalid := argument.invalid()) is not None:
        where = name_rows(positions(rows[invalid.reshape(len(rows), -1).any(1)], batch_shape))
        raise ValueError(
            f"Argument {name!r} has an unbounded or empty box in {where}. Give it finite bounds, "
            "with low < high."
            if argument.knots is None
            else f"Argument {name!r} has NaN or infinite parameters in {where}. "
            "Look for a diverged network, or leave padding out with mask=."
        )


class Parts:
    """A batch, as a posterior for each shape that its masks leave and for each compiled form.

    Args:
        arguments: Those of the whole batch, with their padding.
        baselines: For each part, the log-mass without the constraint, if that is not the box's.
    """

    def __init__(
        self,
        arguments: Mapping[str, Boxed | Discrete],
        parts: Sequence[tuple[Group, Posterior]],
        baselines: Sequence[Tensor] = (),
    ) -> None:
        self.arguments, self.parts, self._baselines = arguments, parts, baselines
        self.batch_shape = next(iter(arguments.values())).batch_shape
        likes = [x.like if isinstance(x, Boxed) else x.parameter for x in arguments.values()]
        self.like = likes[0].new_empty(
            0, dtype=reduce(torch.promote_types, (x.dtype for x in likes))
        )

    def each_row(self, results: Sequence[Tensor], lead: Sequence[int] = ()) -> Tensor:
        """`[*lead, rows]`, from each part's."""
        if len(results) == 1:
            return results[0].to(self.like)
        whole = self.like.new_zeros(*lead, self.batch_shape.numel())
        for (group, _), result in zip(self.parts, results, strict=True):
            whole = whole.index_copy(-1, group.rows.to(whole.device), result.to(whole))
        return whole

    def padded(self, name: str, results: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        """An argument's `[samples, rows, ...]` of this shape, from each part's."""
        if len(results) == 1 and results[0].shape == tuple(shape):
            return results[0]
        whole = (results[0] if results else self.like).new_zeros(*shape[1:], shape[0])
        for (group, _), result in zip(self.parts, results, strict=True):
            own = group.pad(name, result.movedim(0, -1), whole.shape[1:])
            whole = whole.index_copy(0, group.rows.to(whole.device), own)
        return whole.movedim(-1, 0)

    def log_prob(self) -> Tensor:
        baselines = self._baselines or [part.density.log_total() for _, part in self.parts]
        logs = (part.log_total - x for (_, part), x in zip(self.parts, baselines, strict=True))
        logs = (x.masked_fill(~(x > -math.inf), -math.inf) for x in logs)
        return self.each_row([-non_negative(-x) for x in logs]).reshape(self.batch_shape)

    def condition(self) -> "ConditionedRegion":
        refuse_impossible(
            self.each_row([part.log_total.detach() for _, part in self.parts]).reshape(
                self.batch_shape
            ),
            "Within the bounds the region is empty, or has no volume, as an equality has none.",
        )
        return ConditionedRegion(self, self.batch_shape)


@eager_queries
class ConditionedRegion(OnBox):
    """A `Uniform` or a `Spline` inside a region, with any discrete arguments that shape it.

    `Constraint.condition` and `nn.PAL` make it. It can be another constraint's random argument,
    whose `log_prob` is then the probability of a second region. With several random arguments,
    values are tuples in argument order, and `event_shape` is empty. Masked entries are zero in
    results and ignored in values.

    Its density is p(y) / P(C) inside the region, and zero outside.

    Example:
        >>> from suchthat import constraint
        >>> square = torch.distributions.Uniform(torch.zeros(1, 2), 1.0)  # [*batch, *event]
        >>> q = constraint(lambda y: y.sum() <= 1).condition(square)
        >>> q.mean, q.log_prob(q.mean).exp()  # a triangle's centre, and one over its area
        (tensor([[0.3333, 0.3333]]), tensor([2.]))
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(self, parts: Parts, batch_shape: torch.Size) -> None:
        self._parts, self._like = parts, parts.like
        self._posteriors = [posterior for _, posterior in parts.parts]
        kinds = {name: argument.variables for name, argument in parts.arguments.items()}
        self._events = {name: kind.event_shape for name, kind in kinds.items()}
        self.has_rsample = all(kind.real or kind.binary or kind.one_hot for kind in kinds.values())
        first, *others = self._events.values()
        super().__init__(batch_shape, torch.Size(() if others else first), validate_args=False)

    def __repr__(self) -> str:
        return describe("ConditionedRegion", self.batch_shape, self._events)

    @property
    def support(self) -> constraints.Constraint:
        return Solutions(self, is_discrete=False)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "ConditionedRegion":
        return ConditionedRegion(
            self._parts, torch.empty(self.batch_shape).expand(batch_shape).shape
        )

    def boxed(self, batch_dims: int) -> Boxed:
        argument, *others = self._parts.arguments.values()
        whole = len(self._parts.parts) == 1 and not self._parts.parts[0][0].masks
        same = self.batch_shape == self._parts.batch_shape and batch_dims == len(self.batch_shape)
        if others or not (whole and same and isinstance(argument, Boxed)):
            raise UnsupportedError(SECOND_REGION)
        return argument

    @property
    def posterior(self) -> Posterior:
        """The only one, where `boxed` allows."""
        return self._posteriors[0]

    # Moments

    @property
    def mean(self) -> Values:
        return self._moment(second=False)

    @property
    def variance(self) -> Values:
        """Right to about 1e-15 of the square of the box's width."""
        return self._moment(second=True)

    @property
    def stddev(self) -> Values:
        return pack(safe_sqrt(x) for x in unpack(self.variance, self._events).values())

    @property
    def marginals(self) -> Values:
        """The law of each variable of the discrete arguments, in the shape of their `probs`."""
        arguments = self._parts.arguments.items()
        dims = len(self._parts.batch_shape)
        shapes = {n: x.parameter.shape[dims:] for n, x in arguments if isinstance(x, Discrete)}
        if not shapes:
            raise NotImplementedError(
                "Only discrete arguments have marginals. Use mean or sample()."
            )
        return self._of_each_row(Posterior.marginals, shapes)

    def _moment(self, second: bool) -> Values:
        with advising("take moments in", SAMPLE):
            return self._of_each_row(lambda part: part.moment(second))

    def entropy(self) -> Tensor:
        """For `Uniform` arguments, the logarithm of the region's volume."""
        if any(getattr(x, "knots", True) is not None for x in self._parts.arguments.values()):
            raise NotImplementedError(
                "Only a Uniform has an exact entropy in a region. Estimate it: "
                "-q.log_prob(q.sample((n,))).mean(0)."
            )
        logs = [x.log_total + (x.high - x.low).log().sum(1).to(x.device) for x in self._posteriors]
        return self._parts.each_row(logs).reshape(self._parts.batch_shape).expand(self.batch_shape)

    # Values

    @property
    def mode(self) -> Values:
        """A valid value whose density is within a millionth of the greatest, before rounding."""
        with advising("find the mode in", "Take the likeliest of many samples instead"):
            return self._of_each_row(drawing.mode)

    def sample(self, sample_shape: Sequence[int] = ()) -> Values:
        """Exact, independent samples. Each passes `check`."""
        with torch.no_grad():
            return self._draw(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Values:
        """Exact samples with a gradient.

        In a convex polygon, a box, or a convex chain or tree, it is unbiased for any loss.
        Elsewhere samples follow the exact mean and covariance, so it is unbiased for a quadratic
        loss. Bits follow their exact marginals.
        """
        if not self.has_rsample:
            raise NotImplementedError(
                "A Categorical's values are integers, which carry no gradient. "
                "Use OneHotCategorical for rsample(), or call sample()."
            )
        return self._draw(sample_shape)

    def _draw(self, sample_shape: Sequence[int]) -> Values:
        layout = _Layout((*sample_shape, *self.batch_shape), self._parts.batch_shape)

        def draw(part: Posterior) -> Named:
            points, values = drawing.sample(part, layout.samples)
            if torch.is_grad_enabled() and part.log_total.requires_grad and points.numel():
                moving = part.values_at(points + shifts(part, points)) | part.marginals()
                values = {
                    name: x + (moving[name] - moving[name].detach()) for name, x in values.items()
                }
            return values

        with advising("sample from", SAMPLE):
            return self._gathered(draw, layout, self._events)

    def log_prob(self, value: Values) -> Tensor:
        """The log-density, `[..., *batch]`. It is `-inf` outside the box and outside the region."""
        named = unpack(value, self._events)
        leads = (leading_shape(n, x, self.batch_shape, self._events[n]) for n, x in named.items())
        layout = _Layout(np.broadcast_shapes(self.batch_shape, *leads), self._parts.batch_shape)
        for name, x in named.items():
            if self._parts.arguments[name].variables.real and not x.is_floating_point():
                x = x.to(self._like.dtype)
            named[name] = layout.flatten(x, self._events[name])
        logs = []
        for group, part in self._parts.parts:
            own = named
            if group.masks or len(self._posteriors) > 1:
                own = {n: group.unpad(n, x.movedim(0, -1)).movedim(-1, 0) for n, x in named.items()}
            for name, x in own.items():
                if x.isnan().any():
                    raise ValueError(f"A value of {name!r} has NaN. Leave padding out with mask=.")
            logs.append(part.log_prob(own))
        return layout.restore(self._parts.each_row(logs, [layout.samples]))

    def _of_each_row(self, answer: Callable[[Posterior], Named], shapes: Any = None) -> Values:
        own, shapes = self._parts.batch_shape, shapes or self._events
        found = self._gathered(
            lambda part: {name: x[None] for name, x in answer(part).items()},
            _Layout(own, own),
            shapes,
        )
        return pack(
            x.expand((*self.batch_shape, *shapes[n])) for n, x in unpack(found, shapes).items()
        )

    def _gathered(
        self, answer: Callable[[Posterior], Named], layout: "_Layout", shapes: Any
    ) -> Values:
        results, lead = [*map(answer, self._posteriors)], (layout.samples, layout.rows)
        return pack(
            layout.restore(
                self._parts.padded(name, [own[name] for own in results], (*lead, *shape))
            )
            for name, shape in shapes.items()
        )


SECOND_REGION = (
    "A conditioned distribution can be an argument only with one batch axis, and without a mask "
    "or other random arguments. Join the two predicates with 'and', and subtract the first's "
    "log_prob() from theirs."
)


class _Layout:
    """Some axes that a batch broadcasts to, as an axis of samples and an axis of its rows."""

    def __init__(self, axes: Sequence[int], batch_shape: torch.Size) -> None:
        own = (1,) * (len(axes) - len(batch_shape)) + tuple(batch_shape)
        self._axes, self._order = tuple(axes), sorted(range(len(axes)), key=lambda i: own[i] != 1)
        self.rows = batch_shape.numel()
        self.samples = math.prod(size for size, ours in zip(axes, own, strict=True) if ours == 1)

    def flatten(self, x: Tensor, event: Sequence[int]) -> Tensor:
        x = x.expand((*self._axes, *event)).movedim(self._order, [*range(len(self._axes))])
        return x.reshape(self.samples, self.rows, *event)

    def restore(self, x: Tensor) -> Tensor:
        x = x.reshape((*(self._axes[i] for i in self._order), *x.shape[2:]))
        return x.movedim([*range(len(self._axes))], self._order)


@register_kl(ConditionedRegion, Distribution)
def _kl(p: ConditionedRegion, q: Distribution) -> Tensor:
    raise NotImplementedError(
        "There is no exact KL in a region. Estimate it: y = p.sample((n,)); "
        "(p.log_prob(y) - q.log_prob(y)).mean(0)."
    )
