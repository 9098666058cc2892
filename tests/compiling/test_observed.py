"""Observed values enter one compilation as evidence where they can, and by value otherwise."""

import math

import pytest
import torch
from oracle import assert_compiles_right, bits, classes
from torch.distributions import Categorical
from torch.testing import assert_close

from suchthat import constraint

WHOLE = torch.tensor([[0, 2, 1], [3, 1, 1], [2, 0, 3], [1, 1, 0]])
FLOAT = torch.tensor([[0.5, 2.0, -1.0], [3.0, 1.0, 0.25], [2.5, 0.0, math.inf], [1.0, 1 / 3, 4.0]])
TABLE = torch.tensor([2, 0, 1, 1])


def by_value(predicate, observed):
    assert_compiles_right(predicate, classes(3, 3, rows=4), observed)
    return "for each value" in constraint(predicate).summary(classes(3, 3, rows=4), observed)


def spends(y, x):
    left = x.sum()
    for value in y:
        left = left - value
        if left < 0:
            return False
    return True


@pytest.mark.parametrize(
    ("predicate", "observed"),
    [
        (lambda y, x: y == x, WHOLE),
        (lambda y, x: y.sum() == x.sum() * 10**12 // 10**12, WHOLE),
        (lambda y, x: y.sum() - x[0] + x[1] == 0, WHOLE),
        (lambda y, x: (y.sum() - x[0]).abs() <= 1, WHOLE),
        (lambda y, x: y @ x >= x.max(), WHOLE),
        (lambda y, x: y[x.argmax()] == TABLE[x[0]], WHOLE),
        (lambda y, x: (x == 0) | (y == x - 1), WHOLE),
        (lambda y, x: y[x > 0].sum() == x.nonzero().sum(), WHOLE),
        (lambda y, x: y[0] == 1 if x[0] > x[1] else y[1] == 2, WHOLE),
        (lambda y, x: x[0] > 2 or y[x[0]] == 1, WHOLE),
        (lambda y, x: y.sum() == int(x[0]) % 2 + x[1].item(), WHOLE),
        (lambda y, x: torch.cat([y, x]).max() == 2, WHOLE.to(torch.uint8)),
        (lambda y, x: (y * x).sum() == 2, WHOLE > 1),
        (lambda y, on: not on[0] or y.sum() == 2, WHOLE > 1),
        (lambda y, x: (y * x).sum() == 2, WHOLE.float()),
        (lambda y, x: y <= x, FLOAT),
        (lambda y, x: (y == x).any() or y.sum() > x[0], FLOAT),
        (lambda y, x: y.float().mean() <= x[1], FLOAT),
        (lambda y, x: y[0] == (x[:2].softmax(0).norm() > 0.8), FLOAT),
        (lambda y, x: int(y[0]) < x[0].item() and float(x[1]) > 0.3, FLOAT),
        (spends, WHOLE),
    ],
)
def test_evidence(predicate, observed):
    assert not by_value(predicate, observed)


def digits_of(y, x):
    total, count = x[0] * 40, 0
    while total > 0:
        total, count = total // 3, count + 1
    return y.sum() == count


@pytest.mark.parametrize(
    ("predicate", "observed"),
    [
        (lambda y, x: y[: x[0]].sum() == 2, WHOLE),
        (lambda y, x: all(y[i] for i in range(x[1])), WHOLE),
        (lambda y, x: y @ x > 1500, WHOLE * 500),
        (lambda y, x: (y[:2] * x[:2]).sum() < 2, FLOAT),
        (lambda y, x: x[1] == 0 or y[0] == 2 // x[1], WHOLE),
        (digits_of, WHOLE),
    ],
)
def test_by_value(predicate, observed):
    assert by_value(predicate, observed)


def test_a_later_batch_may_leave_the_range_of_the_first():
    for scale in (1, 5, -3, 1000, 1):
        assert_compiles_right(lambda y, x: y @ x > x.sum(), classes(3, 3, rows=4), WHOLE * scale)


def test_an_error_in_one_row_is_raised_and_spares_other_batches():
    rule = constraint(lambda y, i: y[i] == 1)
    rule.log_prob(bits(3), torch.tensor([0, -3]))
    with pytest.raises(IndexError, match="i=3"):
        rule.log_prob(bits(3), torch.tensor([0, 3]))
    assert "for each value" not in rule.summary(bits(3), torch.tensor([2, 1]))


def test_shared_and_specialised_arguments():
    def predicate(y, weights, total, scale=1):
        return y @ weights == total * scale

    weights, totals, p = torch.tensor([1, 2, 3]), torch.tensor([3, 1]), bits(3)
    expected = constraint(predicate).log_prob(p, weights.expand(2, 3), totals)
    rule = constraint(shared="weights", specialize=["total"])(predicate)
    assert_close(rule.log_prob(p, total=totals, weights=weights), expected)
    assert "for each value of: total" in rule.summary()
    assert_close(rule.log_prob(p, 2 * weights, totals, scale=2), expected)
    assert rule.check(torch.tensor([[1, 1, 0], [0, 1, 0]]), weights, totals).tolist() == [
        True,
        False,
    ]


def test_fifteen_digit_addition_compiles_once_for_every_total():
    places = 10 ** torch.arange(14, -1, -1)
    rule = constraint(lambda digits, total: (digits * places).sum() == total)
    p, size = Categorical(logits=torch.zeros(3, 2, 15, 10, dtype=torch.float64)), 10**15
    for totals in ([0, 1, 7], [size - 1, size, 123456789012345], [2 * size - 2, 2 * size - 1, -1]):
        ways = [max(min(total + 1, 2 * size - 1 - total), 0) for total in totals]
        expected = torch.tensor(ways, dtype=torch.float64).log() - 30 * math.log(10)
        assert_close(rule.log_prob(p, torch.tensor(totals)), expected)
    assert "compilations: 1" in rule.summary()


def test_sudoku_givens_are_evidence():
    def sudoku(y, givens):
        boxes = y.reshape(2, 2, 2, 2).transpose(1, 2).reshape(4, 4)
        distinct = all(len(group.unique()) == 4 for group in (*y, *y.T, *boxes))
        return distinct and ((givens == 0) | (y + 1 == givens)).all()

    givens = torch.zeros(3, 4, 4, dtype=torch.int64)
    givens[1, 0] = torch.arange(1, 5)
    givens[2, 0, :2] = 3
    rule, p = constraint(sudoku), Categorical(logits=torch.zeros(3, 4, 4, 4))
    assert (rule.log_prob(p, givens).double().exp() * 4**16).round().tolist() == [288, 12, 0]
    assert "for each value" not in rule.summary()
