"""A structured prediction task: data, a network, a constraint and metrics."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from training import percent

from suchthat import Constraint


@dataclass
class Examples:
    """Inputs, labels, the rule's observed arguments, and a mask if rows are padded."""

    x: Tensor
    y: Tensor
    observed: tuple[Tensor, ...] = ()
    mask: Tensor | None = None

    def __len__(self):
        return len(self.x)

    def __getitem__(self, rows):
        observed = tuple(values[rows] for values in self.observed)
        mask = None if self.mask is None else self.mask[rows]
        return Examples(self.x[rows], self.y[rows], observed, mask)

    def split(self, *sizes):
        """Random parts, which are the same for every seed."""
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))
        return [self[rows] for rows in order[: sum(sizes)].split(sizes)]

    def ask(self, query, outputs):
        """A constraint's query or loss, on `outputs` for these examples."""
        return query(outputs, *self.observed, mask=self.mask)


@dataclass(kw_only=True)
class Task:
    title: str
    train: Examples
    valid: Examples
    test: Examples
    unlabelled: Examples | None = None  # where the penalties apply, if not to the labelled batch
    network: Callable[[], nn.Module]  # from inputs to a distribution over the labels
    mixture: Callable[[], nn.Module] | None = None  # the same with a mixture as its last layer
    rule: Constraint
    metrics: Callable[..., dict[str, float]]  # of a distribution and examples; the first decides
    methods: tuple[str, ...] | None = None  # if not all
    epochs: int
    batch: int
    optimiser: dict[str, list[float]]  # four settings of `lr` and `decay`


class Output(nn.Module):
    """Logits to a distribution of some `family`, for outputs of some `shape`."""

    def __init__(self, family, *shape):
        super().__init__()
        self.family, self.shape = family, shape or (-1,)

    def forward(self, logits):
        return self.family(logits=logits.unflatten(-1, self.shape))


def likeliest(distribution):
    """The mode. PyTorch gives NaN for a bit whose probability is one half."""
    return distribution.mode.nan_to_num()


def matches(distribution, examples):
    """The share of whole examples, and of single labels, that the mode gets right."""
    right = (likeliest(distribution) == examples.y).flatten(1)
    return {"Exact match": percent(right.all(1)), "Single labels": percent(right)}
