"""Losses on counts of binary outputs (Shukla et al., 2023), and on entropy.

Instances are logits `[..., n]` or a Bernoulli of that shape, whose last axis is a bag. Bags of
different sizes are padded, with `mask=` False where absent, or flat `[N]`, with `index=` giving
each instance's bag. `reduction` is `"mean"` or `"sum"` over the bags, or `"none"`.
"""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution, OneHotCategorical
from torch.nn.functional import binary_cross_entropy_with_logits

from .common.groups import Groups
from .common.ragged import assign_masks, spread
from .common.reductions import Reduction, reduced
from .common.values import base_of
from .count.bags import Bags, Instances, as_bits, check_mask, stackable
from .count.law import kl_from_binomial
from .count.shares import counts_within, outside_unit_interval
from .discrete.argument import Discrete, declared_batch_dims
from .discrete.queries import DiscreteQueries
from .errors import flagged, name_rows
from .plan import Array
from .transforms import Lifting, eager, eager_with

__all__ = [
    "entropy_loss",
    "label_proportion_loss",
    "multiple_instance_loss",
    "positive_unlabeled_loss",
]

Shares = Tensor | float


def _reduced_outside(call: Lifting, batch: Any) -> Tensor:
    """Under `torch.func` the reduction comes last, so that `vmap` can stack its examples."""
    each = replace(call, kwargs=call.kwargs | {"reduction": "none"}, batch=batch).lift()
    return reduced(each, call.kwargs.get("reduction", "mean"))


def _by_bag(call: Lifting) -> Tensor:
    return _reduced_outside(call, stackable(call.args[0], call.kwargs) if call.args else None)


@eager_with(_by_bag)
def label_proportion_loss(
    instances: Instances,
    proportions: Shares | tuple[Shares, Shares],
    *,
    tolerance: Shares = 0.0,
    mask: Tensor | None = None,
    index: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """-log P(y.sum() = proportion * n) for each bag of `n` instances.

    Args:
        proportions: `[...]`, each bag's share of positives, or a tuple `(low, high)` of bounds on
            it. A share that is no whole number of instances is an error, and is never rounded.
        tolerance: How far the true share may be from that: 0.005 for whole percentages. The loss is
            then -log P(the count is any of those within reach).

    Example:
        >>> label_proportion_loss(torch.zeros(1, 4), torch.tensor([0.5]))  # -log(6/16)
        tensor(0.9808)
        >>> label_proportion_loss(torch.zeros(1, 4), (0.2, 0.6))  # -log(10/16)
        tensor(0.4700)
    """
    bounds = proportions if isinstance(proportions, tuple) else (proportions,)
    if isinstance(proportions, tuple) and len(bounds) != 2:
        raise ValueError(
            f"A tuple of proportions is (low, high), but this has {len(bounds)} items."
        )
    bags = _bags(
        "instances",
        instances,
        mask,
        index,
        bounds[0] if len(bounds) == 1 else max(bounds, key=np.ndim),
    )
    shares = [_shares(bags, "proportions", bound) for bound in bounds]
    exact = isinstance(tolerance, float) and not tolerance
    reach = np.zeros(len(bags.sizes)) if exact else _shares(bags, "tolerance", tolerance)
    low, high, coarse = counts_within(
        shares[0], shares[-1], bags.sizes, reach, max(map(_rounding, bounds))
    )
    bags.refuse(
        coarse,
        "The proportion's float type is too coarse to tell one count from the next",
        "Pass proportions in float32, or for millions of instances in float64.",
    )
    bags.refuse(
        low > high,
        "No whole number of instances has the given proportion",
        "If proportions are rounded, say by how much with tolerance=, or pass bounds (low, high).",
    )
    return _count_loss(bags, low, high, reduction)


@eager_with(_by_bag)
def multiple_instance_loss(
    instances: Instances,
    labels: Tensor,
    *,
    mask: Tensor | None = None,
    index: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """The cross-entropy between each bag's label and P(y.sum() >= 1).

    Args:
        labels: `[...]`, 1 if the bag has a positive instance and 0 if not, or a soft label between.

    Example:
        >>> multiple_instance_loss(torch.zeros(2, 3), torch.tensor([1, 0]), reduction="none")
        tensor([0.1335, 2.0794])
    """
    bags = _bags("instances", instances, mask, index, labels)
    shares = _shares(bags, "labels", labels)
    some, surely = np.ceil(shares).astype(np.int64), shares.astype(np.int64)
    if not np.count_nonzero(some - surely):
        return _count_loss(bags, some, some * bags.sizes, reduction)
    # A hard label gives the same loss twice, so neither term is one that it rules out.
    losses = [_count_loss(bags, label, label * bags.sizes, "none") for label in (surely, some)]
    weight = torch.tensor(shares, device="cpu").reshape(bags.shape).to(losses[0])
    return reduced(torch.lerp(losses[0], losses[1], weight), reduction)


@eager
def positive_unlabeled_loss(
    positives: Instances,
    unlabeled: Instances,
    prior: Shares,
    *,
    match: Literal["distribution", "count"] = "distribution",
    weight: float = 1.0,
    mask: Tensor | None = None,
    index: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """The positives' mean cross-entropy, plus `weight` times a term for each unlabelled bag of `n`.

    Args:
        positives: Any shape. With no entries, their cross-entropy is zero.
        unlabeled: `[..., n]`, usually one minibatch `[n]`. `mask` and `index` describe these.
        prior: The share π of positives among the unlabelled, for all bags or for each.
        match: `"distribution"` for KL(Binomial(n, π) ‖ the law of y.sum()), or `"count"` for
            -log P(y.sum() = round(nπ)).
        weight: Worth tuning. The unlabelled term grows with `n`, so large bags may need far
            less than 1.

    Example:
        >>> positive_unlabeled_loss(torch.zeros(3), torch.zeros(4), 0.5)  # log(2) + 0
        tensor(0.6931)
    """
    if match not in ("distribution", "count"):
        raise ValueError(f"match must be 'distribution' or 'count', not {match!r}.")
    bags = _bags("unlabeled", unlabeled, mask, index, prior)
    shares = _shares(bags, "prior", prior)
    if len(bags.sizes) > 1 and (bags.sizes == 1).all():
        raise ValueError(
            "Every unlabelled bag has one instance, since the last axis is the bag. For a "
            "network's [n, 1] output, use squeeze(-1)."
        )
    if not weight:
        term = torch.zeros(bags.shape).to(bags.bits.parameter)
    elif match == "count":
        counts = np.rint(shares * bags.sizes)
        term = _count_loss(bags, counts, counts, "none")
    else:
        term = _kl_from_binomial(bags, shares)
    return reduced(_cross_entropy(positives).add(term, alpha=weight), reduction)


def _cross_entropy(positives: Instances) -> Tensor:
    """The mean of -log p. The count engine takes the awkward cases, and names any fault."""
    if isinstance(positives, Tensor) and positives.is_floating_point():
        loss = binary_cross_entropy_with_logits(positives, torch.ones_like(positives))
        if math.isfinite(loss.item()):
            return loss
    labelled = Bags("positives", as_bits("positives", positives, bag_dims=0))
    return _count_loss(labelled, labelled.sizes, labelled.sizes, "mean")


def _by_row(call: Lifting) -> Tensor:
    given, *options = *call.args, *call.kwargs.values()
    plain = not any(isinstance(x, Tensor) for x in options)
    return _reduced_outside(call, (plain and getattr(given, "batch_shape", ())[:1]) or None)


@eager_with(_by_row)
def entropy_loss(
    distribution: Distribution,
    *,
    mask: Tensor | None = None,
    index: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """The joint entropy of each row's outputs, in nats.

    For `constraint.condition(p)` it is the neuro-symbolic entropy H(y | C) (Ahmed et al., 2022),
    and `mask=` and `index=` go to `condition`. For a Bernoulli, Categorical or OneHotCategorical,
    it is summed over the axes after the first, or over `Independent`'s event. With `index=`, it is
    also summed over each group of the first axis.

    Example:
        >>> entropy_loss(Bernoulli(probs=torch.tensor([[0.5, 0.0, 1.0]])))
        tensor(0.6931)
    """
    if not isinstance(distribution, Distribution):
        raise TypeError(
            f"entropy_loss takes a distribution, not a {type(distribution).__name__}. Wrap logits "
            "as Bernoulli(logits=x) or Categorical(logits=x)."
        )
    if isinstance(base_of(distribution), Bernoulli | Categorical | OneHotCategorical):
        return reduced(_independent_entropy(distribution, mask, index), reduction)
    if mask is not None or index is not None:
        raise ValueError(
            f"A {type(distribution).__name__} has one entropy a row, so mask= and index= do not "
            "apply. Give them to condition()."
        )
    return reduced(distribution.entropy(), reduction)


def _independent_entropy(
    distribution: Distribution, mask: Tensor | None, index: Tensor | None
) -> Tensor:
    """PyTorch's own entropy clamps probabilities, and is NaN for a Bernoulli's infinite logit."""
    declared = declared_batch_dims(distribution)
    batch_dims = min(len(distribution.batch_shape), 1) if declared is None else declared
    argument = Discrete.of("distribution", distribution, batch_dims)
    given, batch_shape, shape = argument.parameter, argument.batch_shape, argument.variables.shape
    present = torch.ones((), dtype=torch.bool, device="cpu")
    if mask is not None:
        if isinstance(mask, Tensor) and mask.ndim > batch_dims:
            present = assign_masks(mask, batch_shape, {"distribution": shape})["distribution"]
            present = present.reshape(mask.shape)
        else:
            present = check_mask(mask, batch_shape).cpu()
        absent = ~spread(present, given.ndim).to(given.device)
        argument = argument.with_parameter(given.masked_fill(absent, 0.5))
    table = argument.log_probs()
    entropy = -(table.exp() * table.masked_fill(table.isinf(), 0)).sum(-1)
    entropy = entropy.reshape((*batch_shape, *shape))
    entropy = (entropy * spread(present, entropy.ndim)).reshape(table.shape[:2]).sum(1)
    if (bad := entropy.isnan()).any():
        raise ValueError(
            "The distribution has NaN, or a probability outside 0 to 1, in "
            f"{name_rows(flagged(bad, batch_shape))}. Look for a diverged "
            "network, or leave padding out with mask=."
        )
    entropy = entropy.reshape(batch_shape)
    if index is not None:
        groups = Groups(index)
        if batch_shape != (groups.entries,):
            raise ValueError(
                f"index= has {groups.entries} entries, but the batch is {tuple(batch_shape)}."
            )
        entropy = entropy.new_zeros(groups.count).index_add(0, index.cpu().long(), entropy)
    return entropy.to(given)


def _bags(
    name: str, instances: Instances, mask: Tensor | None, index: Tensor | None, per_bag: Any
) -> Bags:
    bags = Bags(name, as_bits(name, instances), mask, index, per_bag)
    bags.refuse(bags.sizes == 0, "The bag is empty", "Leave it out, or check mask= and index=.")
    return bags


def _shares(bags: Bags, name: str, values: Shares) -> Array:
    shares = bags.each(name, values)
    bags.refuse(
        outside_unit_interval(shares),
        f"{name} must lie from 0 to 1, but is NaN or outside",
        "Divide a count by the bag's size or a percentage by 100, and write a negative label as 0.",
    )
    return shares


def _rounding(values: Shares) -> float:
    if isinstance(values, Tensor) and values.is_floating_point():
        return torch.finfo(values.dtype).eps
    return 0.0


def _count_loss(bags: Bags, low: Array, high: Array, reduction: Reduction) -> Tensor:
    """-log P(low <= y.sum() <= high)."""
    queries = [*map(DiscreteQueries, bags.posteriors(low, high))]
    if len(queries) == 1 and reduction in ("mean", "sum"):
        total = queries[0].total(mean=reduction == "mean")
        if total is not None:
            return total
    return reduced(bags.join_bags(0.0 - each.log_prob() for each in queries), reduction)


def _kl_from_binomial(bags: Bags, shares: Array) -> Tensor:
    if bags.reach:
        for end in (bags.sizes * (shares == 1), bags.sizes * (shares > 0)):
            bags.refuse_impossible(end, end)
    return bags.join_bags(
        kl_from_binomial(bits, kept, shares[rows]) for bits, kept, rows, _ in bags.pieces
    )
