"""Predicates that only bound a count reach the count engine, and others do not."""

import math

import pytest
import torch
from laws import Case, DiscreteLaws, from_logits
from oracle import assert_compiles_right, bits
from torch.distributions import Bernoulli

from suchthat import constraint

K = torch.tensor([-1, 0, 1, 2, 4, 5, 6, 2**62])


class TestCounts(DiscreteLaws):
    @pytest.fixture(
        params=[
            lambda y, k: y.sum() == k,
            lambda y, k: y.sum() >= k,
            lambda y, k: k - 2 < y.sum() <= k,
        ]
    )
    def case(self, request):
        return Case(request.param, *from_logits(4, 5, observed=[torch.tensor([0, 2, 4, 5])]))


def counter(y, k):
    count = 0
    for value in y:
        if value:
            count += 1
    return count == k


def engine(predicate, *args):
    assert_compiles_right(predicate, *args)
    return constraint(predicate).summary(*args).split("engine: ")[1].split()[0]


@pytest.mark.parametrize(
    "predicate",
    [
        lambda y, k: y.sum() == 2,
        lambda y, k: y.sum() == 0,
        lambda y, k: y.sum() == 5,
        lambda y, k: y.sum() == 9,
        lambda y, k: y.any(),
        lambda y, k: not y.all(),
        lambda y, k: sum(y) > k,
        lambda y, k: (y == 0).sum() < k,
        lambda y, k: 1 <= y.count_nonzero() <= k,
        lambda y, k: 3 * y.sum() - 1 >= k,
        lambda y, k: y.sum() == k % 3 + 1,
        lambda y, k: y.float().mean() <= 0.5,
        lambda y, k: y.sum() <= k.clamp(max=9) / 2,
        lambda y, k: y.float().mean() == k / 5,
        lambda y, k: (y.sum() - k % 4).abs() <= 1,
        counter,
    ],
)
def test_counts(predicate):
    assert engine(predicate, bits(5, rows=len(K)), K) == "count"


@pytest.mark.parametrize(
    "predicate",
    [
        lambda y, k: y.sum() != 2,
        lambda y, k: y[1:].sum() == k,
        lambda y, k: y.sum() + y[0] == k,
        lambda y, k: y.sum() == 2 and y[0],
        lambda y, k: y.sum() % 2 == 0,
        lambda y, k: y[0] and not y[1:].any(),
    ],
)
def test_other_formulas(predicate):
    assert engine(predicate, bits(5, rows=len(K)), K) == "circuit"


def test_a_count_over_two_arguments():
    assert engine(lambda a, b: a.sum() + b.sum() == 3, bits(2, 2), bits(3, seed=1)) == "count"


def test_a_far_tail_in_float32():
    n, k, p = 3000, 2900, 0.01
    found = constraint(lambda y: y.sum() == k).log_prob(Bernoulli(torch.full((1, n), p)))
    expected = math.log(math.comb(n, k)) + k * math.log(p) + (n - k) * math.log1p(-p)
    assert found.dtype is torch.float32
    assert found.item() == pytest.approx(expected, rel=1e-6)
