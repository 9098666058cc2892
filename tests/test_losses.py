"""The count losses and the entropy loss against enumeration and closed forms."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from laws import assert_same_function
from torch.distributions import Bernoulli, Binomial, Categorical, Independent, OneHotCategorical
from torch.nn.functional import logsigmoid
from torch.testing import assert_close

from suchthat import UnsatisfiableError, constraint
from suchthat.losses import (
    entropy_loss,
    label_proportion_loss,
    multiple_instance_loss,
    positive_unlabeled_loss,
)

BAGS = st.lists(st.floats(-8, 8), min_size=1, max_size=7)


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def law(logits):
    values = double([*itertools.product((0, 1), repeat=len(logits))])
    log_probs = logsigmoid((2 * values - 1) * logits).sum(1)
    return torch.stack([log_probs[values.sum(1) == k].logsumexp(0) for k in range(len(logits) + 1)])


@settings(max_examples=30)
@given(BAGS, st.data())
def test_proportions(numbers, data):
    logits, size = double(numbers).requires_grad_(), len(numbers)
    low, high = sorted(data.draw(st.integers(0, size)) for _ in range(2))
    exact, within = -law(logits)[low], -law(logits)[low : high + 1].logsumexp(0)
    for instances in (logits, Bernoulli(logits=logits), Bernoulli(probs=logits.sigmoid())):
        loss = label_proportion_loss(instances, torch.tensor(low) / size)
        assert_same_function(loss, exact, logits)
    assert_same_function(label_proportion_loss(logits, (low / size, high / size)), within, logits)
    middle, radius = (low + high) / 2 / size, (high - low + 0.5) / 2 / size
    assert_same_function(label_proportion_loss(logits, middle, tolerance=radius), within, logits)


@settings(max_examples=30)
@given(BAGS, st.sampled_from([0, 1, 0.2]))
def test_multiple_instances(numbers, label):
    logits = double(numbers).requires_grad_()
    expected = -label * law(logits)[1:].logsumexp(0) - (1 - label) * law(logits)[0]
    assert_same_function(multiple_instance_loss(logits, double(label)), expected, logits)


@settings(max_examples=30)
@given(BAGS, BAGS, st.sampled_from([0, 0.3, 0.55, 1]))
def test_positives_and_unlabeled(first, second, prior):
    inputs = positives, unlabeled = double(first).requires_grad_(), double(second).requires_grad_()
    size, ours = len(second), law(unlabeled)
    target = double(
        [math.comb(size, k) * prior**k * (1 - prior) ** (size - k) for k in range(size + 1)]
    )
    terms = {
        "distribution": (target.xlogy(target) - target * ours).sum(),
        "count": -ours[round(size * prior)],
    }
    for match, term in terms.items():
        found = positive_unlabeled_loss(*inputs, prior, match=match, weight=0.5)
        assert_same_function(found, 0.5 * term - logsigmoid(positives).mean(), inputs)
    assert_close(positive_unlabeled_loss(positives[:0], unlabeled, prior), terms["distribution"])


def test_a_proportion_is_an_exact_count_and_not_an_upper_bound():
    assert_close(label_proportion_loss(torch.zeros(4), 0.5).neg().exp(), torch.tensor(0.375))


def test_every_float32_proportion_finds_its_count():
    size = 997
    counts = torch.arange(size + 1)
    expected = -Binomial(size, logits=double(-4.0)).log_prob(counts.double())
    for shares in (counts / size, (counts / size).double(), 1 - counts.flip(0) / size):
        found = label_proportion_loss(torch.full((size + 1, size), -4.0), shares, reduction="none")
        assert_close(found, expected.float(), rtol=2e-7, atol=0)


def test_multiple_instances_at_both_extremes():
    logits = torch.tensor([[-300.0], [10.0], [300.0]]).repeat(1, 5).requires_grad_()
    losses = multiple_instance_loss(logits, torch.tensor([True, True, False]), reduction="none")
    rest = (1 + math.exp(10)) ** -5
    assert_close(losses, torch.tensor([300 - math.log(5), rest, 1500]), rtol=1e-6, atol=0)
    losses.sum().backward()
    assert_close(logits.grad[:, 0], torch.tensor([-0.2, -rest, 1]), rtol=1e-4, atol=0)


def test_a_probability_of_zero_keeps_its_gradient():
    probs = double([0, 0.5, 1]).requires_grad_()
    label_proportion_loss(Bernoulli(probs=probs), 2 / 3).backward()
    a, b, c = probs
    direct = -(a * b * (1 - c) + a * (1 - b) * c + (1 - a) * b * c).log()
    assert_close(probs.grad, torch.autograd.grad(direct, probs)[0])


LOSSES = {
    "proportion": lambda x, y, **kw: label_proportion_loss(x, y, tolerance=0.3, **kw),
    "instances": lambda x, y, **kw: multiple_instance_loss(x, y > 0.4, **kw),
    "soft": multiple_instance_loss,
    "kl": lambda x, y, **kw: positive_unlabeled_loss(double([1.0]), x, y, **kw),
    "count": lambda x, y, **kw: positive_unlabeled_loss(double([1.0]), x, y, match="count", **kw),
    "entropy": lambda x, y, **kw: entropy_loss(Bernoulli(logits=x, validate_args=False), **kw),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_ragged_bags_equal_a_loop(loss):
    sizes, shares = torch.tensor([3, 1500, 1, 2, 40]), double([0.3, 0.5, 1, 0, 0.2])
    index = torch.repeat_interleave(sizes)[torch.randperm(sizes.sum())]
    flat = torch.randn(len(index), dtype=torch.float64, requires_grad=True)
    bags = [flat[index == row] for row in range(5)]
    padded = torch.nn.utils.rnn.pad_sequence(bags, batch_first=True, padding_value=math.nan)
    expected = torch.stack([loss(bag[None], y) for bag, y in zip(bags, shares, strict=True)])
    extended, longer = torch.cat([flat, double([math.nan])]), torch.cat([index, index[:1]])
    for x, options in (
        (flat, {"index": index}),
        (padded, {"mask": ~padded.isnan()}),
        (extended, {"index": longer, "mask": ~extended.isnan()}),
    ):
        for name, reduce in (("none", torch.clone), ("mean", torch.mean), ("sum", torch.sum)):
            assert_same_function(loss(x, shares, reduction=name, **options), reduce(expected), flat)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_types_empty_batches_and_bad_reductions(loss, dtype):
    logits = torch.zeros(2, 4, dtype=dtype)
    assert loss(logits, torch.full((2,), 0.5), reduction="none").dtype is dtype
    assert loss(logits[:0], torch.zeros(0)) == 0
    assert loss(logits[0, :0], torch.zeros(0), index=torch.zeros(0).long()) == 0
    with pytest.raises(ValueError, match="reduction"):
        loss(logits, torch.ones(2), reduction="batchmean")
    logits[1, 2] = math.nan
    with pytest.raises(ValueError, match=r"NaN.* row 1"):
        loss(logits, torch.ones(2))


def test_independent_declares_the_bag():
    logits = torch.randn(2, 3, 4)
    found = label_proportion_loss(Independent(Bernoulli(logits=logits), 2), 0.25, reduction="none")
    assert_close(found, label_proportion_loss(logits.flatten(1), 0.25, reduction="none"))


@pytest.mark.parametrize(
    ("proportions", "options", "message"),
    [
        (torch.tensor([0.5, 0.3]), {}, "No whole number .* row 1.*tolerance="),
        (torch.tensor([0.5, 0.3]), {"tolerance": 0.01}, "No whole number"),
        ((0.75, 0.25), {}, "No whole number"),
        (torch.tensor([2, 1]), {}, "from 0 to 1.* row 0"),
        (torch.tensor([0.5, math.nan]), {}, "NaN.* row 1"),
        (0.5, {"tolerance": -0.1}, "tolerance must lie"),
        (torch.zeros(2, 1), {}, r"shape \(2, 1\)"),
        ((0, 0, 1), {}, r"\(low, high\)"),
        (0.5, {"mask": torch.tensor([[True], [False]])}, "empty in row 1"),
    ],
)
def test_bad_proportions(proportions, options, message):
    with pytest.raises(ValueError, match=message):
        label_proportion_loss(torch.zeros(2, 4), proportions, **options)


def test_other_bad_input():
    with pytest.raises(ValueError, match="empty in rows 1, 3"):
        multiple_instance_loss(torch.zeros(2), torch.ones(4), index=torch.tensor([2, 0]))
    with pytest.raises(ValueError, match=r"labels .* row 0"):
        multiple_instance_loss(torch.zeros(2, 3), torch.tensor([-1, 1]))
    with pytest.raises(TypeError, match="Bernoulli"):
        multiple_instance_loss(Categorical(logits=torch.zeros(2, 3)), torch.ones(2))
    with pytest.raises(ValueError, match="match"):
        positive_unlabeled_loss(torch.zeros(2), torch.zeros(2), 0.5, match="kl")
    certain = Bernoulli(probs=torch.tensor([[0.5, 0.5], [0.5, 1]]))
    with pytest.raises(UnsatisfiableError, match="row 1"):
        multiple_instance_loss(certain, torch.zeros(2))
    with pytest.raises(UnsatisfiableError, match="row 1"):
        positive_unlabeled_loss(torch.zeros(2), certain, 0.5)


@pytest.mark.parametrize("kind", [Bernoulli, Categorical, OneHotCategorical])
def test_entropy_sums_over_a_row(kind):
    logits = torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True)
    p = kind(logits=logits)
    assert_same_function(entropy_loss(p, reduction="none"), p.entropy().flatten(1).sum(1), logits)
    declared = Independent(p, len(p.batch_shape) - 2)
    assert_close(entropy_loss(declared, reduction="none"), declared.entropy())
    mask = torch.tensor([[True, False, True], [False] * 3])
    assert_close(entropy_loss(p, mask=mask, reduction="sum"), declared.entropy()[mask].sum())


@pytest.mark.parametrize(
    ("kind", "name", "values"),
    [
        (Bernoulli, "probs", [0.5, 0, 1]),
        (Bernoulli, "logits", [0, math.inf, -math.inf]),
        (Categorical, "probs", [0.5, 0, 0.5]),
        (Categorical, "logits", [1, -math.inf, 1]),
    ],
)
def test_entropy_of_impossible_values(kind, name, values):
    parameter = double([values]).requires_grad_()
    loss = entropy_loss(kind(**{name: parameter}))
    assert_close(loss, double(math.log(2)), rtol=1e-15, atol=0)
    assert torch.autograd.grad(loss, parameter)[0].isfinite().all()


def test_conditioned_entropy():
    q = constraint(lambda y: y[0] or y[1]).condition(Bernoulli(logits=torch.zeros(3, 2)))
    assert_close(entropy_loss(q, reduction="sum"), torch.tensor(3 * math.log(3)))
    with pytest.raises(ValueError, match="condition"):
        entropy_loss(q, mask=torch.ones(3, 2).bool())
    with pytest.raises(TypeError, match="Wrap logits"):
        entropy_loss(torch.zeros(3, 2))


def test_inputs_that_would_be_misread_are_refused():
    with pytest.raises(ValueError, match="squeeze"):
        positive_unlabeled_loss(torch.zeros(3, 1), torch.zeros(8, 1), 0.25)
    with pytest.raises(ValueError, match="last axis"):
        multiple_instance_loss(torch.zeros(2, 2, 1), torch.tensor([1, 0]))
    with pytest.raises(ValueError, match="too coarse"):
        label_proportion_loss(torch.zeros(1, 512), torch.tensor([0.25], dtype=torch.bfloat16))


def test_a_weight_of_zero_leaves_only_the_positives():
    loss = positive_unlabeled_loss(torch.zeros(2), torch.tensor([-math.inf, 0]), 0.5, weight=0)
    assert loss.item() == pytest.approx(math.log(2))
