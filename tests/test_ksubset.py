"""KSubset against enumeration of the subsets."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd.functional import jacobian
from torch.testing import assert_close

from suchthat import UnsatisfiableError
from suchthat.nn import KSubset


def subsets(logits, k):
    """Every k-hot value, and its log-probability."""
    every = [y for y in itertools.product((0, 1), repeat=len(logits)) if sum(y) == k]
    values = torch.tensor(every, dtype=logits.dtype).reshape(len(every), len(logits))
    return values, (values @ logits).log_softmax(0)


def marginals(logits, k):
    values, log_probs = subsets(logits, k)
    return log_probs.exp() @ values


def kl_to_uniform(logits, k):
    _, log_probs = subsets(logits, k)
    return (log_probs.exp() * log_probs).sum() + math.log(len(log_probs))


@settings(max_examples=40)
@given(st.lists(st.floats(-8, 8), min_size=1, max_size=7), st.data())
def test_jacobian_and_kl_match_enumeration(numbers, data):
    logits, k = torch.tensor(numbers, dtype=torch.float64), data.draw(st.integers(0, len(numbers)))
    layer = KSubset(k)
    assert_close(jacobian(layer, logits), jacobian(lambda x: marginals(x, k), logits))
    assert_close(layer.distribution(logits).marginals, marginals(logits, k))
    values, log_probs = subsets(logits, k)
    assert_close(layer.distribution(logits).log_prob(values), log_probs)
    assert layer(logits).sum() == k
    assert_close(layer.kl_to_uniform(logits), kl_to_uniform(logits, k))
    expected = jacobian(lambda x: kl_to_uniform(x, k), logits)
    assert_close(jacobian(layer.kl_to_uniform, logits), expected)
    assert_close(layer.eval()(logits) @ logits, logits.topk(k).values.sum())


def test_samples_are_exact_where_gumbel_top_k_is_not():
    logits, draws = torch.tensor([2.0, 1.0, 0.0, -1.0, -2.0]), 40_000
    values, log_probs = subsets(logits, 2)
    probs, many = log_probs.exp(), logits.expand(draws, -1)

    def deviations(samples):
        frequencies = (samples[:, None] == values).all(-1).float().mean(0)
        return ((frequencies - probs).abs() / (probs * (1 - probs) / draws).sqrt()).max()

    perturbed = many - torch.empty(many.shape).exponential_().log()
    assert deviations(KSubset(2)(many)) < 4 < 8 < deviations(KSubset(2).eval()(perturbed))


@pytest.mark.parametrize("scale", [120.0, 1e6])
@pytest.mark.parametrize("size", [3, 7, 10])
def test_any_length_and_large_logits(size, scale):
    logits = (torch.randn(size).sign() * scale + torch.randn(size)).requires_grad_()
    for k in range(size + 1):
        values, weights = KSubset(k)(logits), torch.randn(size)
        assert values.sum() == k
        expected = torch.autograd.grad(marginals(logits.double(), k), logits, weights.double())
        assert_close(torch.autograd.grad(values, logits, weights), expected)


@pytest.mark.parametrize("training", [True, False])
def test_ragged_rows_equal_a_loop(training):
    sizes, k = torch.tensor([3, 0, 2000, 1, 5, 0]), torch.tensor([2, 0, 40, 1, 0, 0])
    index = torch.repeat_interleave(sizes)[torch.randperm(sizes.sum())]
    flat = torch.randn(len(index), dtype=torch.float64, requires_grad=True)
    rows, layer = [flat[index == row] for row in range(6)], KSubset(k).train(training)
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=math.nan)
    mask, weights = ~padded.isnan(), torch.randn_like(flat)
    order = index.argsort(stable=True)
    looped = torch.cat([layer(row, count) for row, count in zip(rows, k, strict=True)])
    masked = layer(padded, mask=mask)
    assert (masked[~mask] == 0).all()
    for values in (layer(flat, index=index)[order], masked[mask]):
        assert_close(torch.zeros(6).double().index_add(0, index[order], values), k.double())
        if training:
            found, expected = (
                torch.autograd.grad(y, flat, weights, retain_graph=True) for y in (values, looped)
            )
            assert_close(found, expected)
        else:
            assert_close(values, looped)
    expected = torch.stack([layer.kl_to_uniform(*pair) for pair in zip(rows, k, strict=True)])
    assert_close(layer.kl_to_uniform(flat, index=index), expected)
    assert_close(layer.kl_to_uniform(padded, mask=mask), expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(4,), (2, 3, 4), (0, 4)])
def test_results_follow_the_input(shape, dtype):
    logits, layer = torch.randn(shape, dtype=dtype, requires_grad=True), KSubset(2)
    for values in (layer(logits), KSubset(2).eval()(logits), layer.distribution(logits).sample()):
        assert_close(values.sum(-1), torch.full(shape[:-1], 2, dtype=dtype))
    divergence = layer.kl_to_uniform(logits)
    assert (divergence.shape, divergence.dtype) == (shape[:-1], dtype)
    (divergence.sum() + layer(logits)[..., 0].sum()).backward()
    assert logits.grad.isfinite().all()


def test_a_small_kl_keeps_its_digits_in_float32():
    logits = 1e-3 * torch.randn(12)
    expected = kl_to_uniform(logits.double(), 6).float()
    assert_close(KSubset(6).kl_to_uniform(logits), expected, rtol=1e-5, atol=0)


def test_infinite_logits_force_items():
    logits = torch.tensor([[math.inf, -math.inf, 0, 0]]).repeat(50, 1).requires_grad_()
    values = KSubset(2)(logits)
    assert (values[:, :2] == torch.tensor([1, 0])).all()
    values[:, 2].sum().backward()
    assert_close(logits.grad[0], torch.tensor([0, 0, 0.25, -0.25]))
    assert_close(KSubset(2).kl_to_uniform(logits[0]), torch.tensor(math.log(3)))
    with pytest.raises(UnsatisfiableError, match="rows 0, 2") as caught:
        KSubset(torch.tensor([0, 3, 4]))(logits[:3])
    assert caught.value.rows == [0, 2]


@pytest.mark.parametrize(
    ("k", "options", "message"),
    [
        (torch.tensor([1, 4]), {}, "whole number from 0 .* row 1"),
        (-1, {}, "rows 0, 1"),
        (1.5, {}, "whole number"),
        (2, {"mask": torch.tensor([[True, False, False], [True] * 3])}, "row 0"),
        (torch.ones(3), {}, r"k has shape \(3,\)"),
        (1, {"mask": torch.ones(2, 2).bool()}, "mask= has shape"),
        (1, {"index": torch.tensor([0, 1])}, "must be flat"),
    ],
)
def test_bad_input(k, options, message):
    with pytest.raises(ValueError, match=message):
        KSubset(k)(torch.zeros(2, 3), **options)


def test_nan_names_its_row():
    logits = torch.zeros(2, 2, 3)
    logits[1, 0, 2] = math.nan
    with pytest.raises(ValueError, match=r"NaN.* row \(1, 0\)"):
        KSubset(1)(logits)
    with pytest.raises(ValueError, match=r"NaN.* row 2"):
        KSubset(1)(logits.flatten(), index=torch.arange(12) // 3)
