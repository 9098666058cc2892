"""From a batch with boxed arguments to its queries."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..batches.arguments import Batch
from ..common.ragged import Group, group_rows
from ..common.values import base_of
from ..common.variables import reals_in
from ..discrete.argument import Discrete
from ..errors import UnsupportedError
from ..polytope.argument import Boxed
from ..polytope.conditioned import (
    SAMPLE,
    SECOND_REGION,
    ConditionedRegion,
    Parts,
    advising,
    refuse_invalid,
)
from ..polytope.posterior import Posterior

__all__ = ["region_queries"]


def region_queries(batch: Batch, resolve: Callable[..., Any]) -> Parts:
    given = [
        x for x in map(base_of, batch.arguments.values.values()) if isinstance(x, ConditionedRegion)
    ]
    if given and (len(batch.random) > 1 or batch.masks):
        raise UnsupportedError(SECOND_REGION)
    floats = [torch.finfo(x.dtype).eps for x in batch.observed.values() if x.is_floating_point()]
    parts, baselines = [], []
    for whole in group_rows(batch.masks, batch.rows) if batch.rows else ():
        kinds = sorted(batch.variables.items(), key=lambda item: bool(item[1].real))
        random = {name: kind.reshaped(whole.shape(name, kind.shape)) for name, kind in kinds}
        observed = {n: whole.unpad(n, x) if batch.masks else x for n, x in batch.observed.items()}
        for rows, _, bound in resolve(random, observed, len(whole.rows)):
            group = whole if rows is None else whole.take(rows)
            arguments = {name: _own(name, x, group, batch) for name, x in batch.random.items()}
            condition = replace(
                bound, holds=partial(_holds, batch, group), epsilon=max(floats, default=0)
            )
            if given:
                condition = given[0].posterior.condition.within(condition, group.rows)
                baselines.append(given[0].posterior.log_total[group.rows])
            with advising("integrate over", SAMPLE):
                parts.append((group, Posterior(arguments, condition)))
    return Parts(batch.random, parts, baselines)


def _own(name: str, argument: Boxed | Discrete, group: Group, batch: Batch) -> Boxed | Discrete:
    """A group's rows of an argument, without their padding."""
    if isinstance(argument, Discrete):
        rows = argument.parameter.reshape(batch.rows, *argument.parameter.shape[len(batch.shape) :])
        kind = argument.variables.reshaped(group.shape(name, argument.variables.shape))
        own = group.unpad(name, rows)
        return replace(argument, parameter=own, batch_shape=own.shape[:1], variables=kind)
    if group.masks or len(group.rows) < batch.rows:
        argument = argument.changed(partial(group.unpad, name))
    refuse_invalid(name, argument, group.rows, batch.shape)
    return argument


def _holds(batch: Batch, group: Group, rows: Tensor, values: Sequence[Tensor]) -> Tensor:
    real = reals_in(batch.variables)
    tensors = {
        n: x if n in real else x.long() for n, x in zip(batch.variables, values, strict=True)
    }
    for name, x in batch.observed.items():
        tensors[name] = group.unpad(name, x.detach())[rows].to(values[0].device)
    return batch.holds(tensors, real).cpu()
