"""PoissonBinomial against the plain recurrence and the binomial."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from laws import assert_same_function
from torch.distributions import Binomial
from torch.nn.functional import pad
from torch.testing import assert_close

from suchthat.distributions import PoissonBinomial


def recurrence(probs):
    law = probs.new_ones(1)
    for p in probs:
        law = pad(law, (0, 1)) * (1 - p) + pad(law, (1, 0)) * p
    return law


@settings(max_examples=40)
@given(st.lists(st.floats(0.001, 0.999) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=9))
def test_values_and_gradients_at_any_probabilities(numbers):
    probs = torch.tensor(numbers, dtype=torch.float64, requires_grad=True)
    count, law, counts = PoissonBinomial(probs), recurrence(probs), torch.arange(len(probs) + 1)
    for found in (count.log_probs, count.log_prob(counts)):
        assert_close(found, law.log())
        assert_same_function(found[law > 0], law[law > 0].log(), probs)
    assert_close(PoissonBinomial(logits=probs.logit()).log_probs, law.log())
    assert_close(count.mean, law @ counts.double())
    assert_close(count.variance, law @ (counts - count.mean) ** 2)
    assert_close(count.entropy(), -law.xlogy(law).sum())
    assert_close(law[count.mode.long()], law.max())


def test_far_tails_in_float32():
    probs, counts = torch.full((3000,), 0.01), torch.arange(3001)
    expected = Binomial(3000, probs[0].double()).log_prob(counts.double()).float()
    count = PoissonBinomial(probs)
    assert_close(count.log_probs, expected, rtol=2e-7, atol=0)
    assert_close(count.log_prob(torch.tensor(2900)), expected[2900], rtol=2e-7, atol=0)


@pytest.mark.parametrize("scale", [1, 30, 1e4])
def test_the_two_algorithms_agree_on_long_rows(scale):
    logits = (scale * torch.randn(2, 400, dtype=torch.float64)).requires_grad_()
    count, counts = PoissonBinomial(logits=logits), torch.arange(0, 401, 25)
    table, single = count.log_probs[:, counts], count.log_prob(counts[:, None]).T
    assert_close(table, single, rtol=1e-11, atol=0)
    assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (table, single)))


def test_the_least_float_serves_as_padding():
    logits = torch.cat([torch.randn(20), torch.full((300,), torch.finfo().min)])
    logits = logits[torch.randperm(320)].double().requires_grad_()
    padded, plain = (PoissonBinomial(logits=x).log_probs for x in (logits, logits[logits > -9]))
    assert padded.isfinite().all()
    assert_same_function(padded[:21], plain, logits)


def test_log_prob_has_two_derivatives():
    logits = torch.randn(2, 4, dtype=torch.float64, requires_grad=True)
    value = torch.tensor([1, 3])
    assert torch.autograd.gradgradcheck(lambda x: PoissonBinomial(logits=x).log_prob(value), logits)


@pytest.mark.parametrize("name", ["probs", "logits"])
def test_masks_shapes_and_samples(name):
    mask = torch.tensor([[True, False, True], [False] * 3])
    parameter = torch.rand(2, 3).masked_fill(~mask, math.nan).requires_grad_()
    count = PoissonBinomial(**{name: parameter}, mask=mask).expand((4, 2))
    rows = [PoissonBinomial(**{name: x[kept]}) for x, kept in zip(parameter, mask, strict=True)]
    tables = [pad(row.log_probs, (0, 4 - len(row.log_probs)), value=-math.inf) for row in rows]
    expected = torch.stack(tables).expand(4, 2, 4)
    assert_close(count.log_probs, expected)
    assert_close(count.log_prob(torch.arange(4.0)[:, None, None]).movedim(0, -1), expected)
    assert_close(count.mean[0], torch.stack([row.mean for row in rows]))
    frequencies = (count.sample((4000,))[..., None] == torch.arange(4)).float().mean(0)
    assert_close(frequencies, expected.exp(), atol=0.035, rtol=0)
    (count.log_probs[..., 0] + count.variance + count.entropy()).sum().backward()
    assert parameter.grad.isfinite().all()


def test_bad_input():
    with pytest.raises(ValueError, match="either probs or logits"):
        PoissonBinomial()
    with pytest.raises(ValueError, match=r"outside 0 to 1, in row 1"):
        PoissonBinomial(torch.tensor([[0.5], [1.5]]))
    with pytest.raises(ValueError, match="support"):
        PoissonBinomial(torch.rand(3)).log_prob(torch.tensor(4))
    lenient = PoissonBinomial(torch.rand(3), validate_args=False)
    assert lenient.log_prob(torch.tensor([-1, 0.5, 4, math.nan])).isneginf().all()
