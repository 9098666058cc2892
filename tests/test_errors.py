"""Bad input raises an error that names the cause."""

import io
import math
import random

import numpy as np
import pytest
import torch
from oracle import bits, classes
from torch.distributions import Bernoulli, Categorical, Poisson, kl_divergence

from suchthat import Budget, TooComplexError, UnsupportedError, constraint, constraint_loss

adds_up = constraint(lambda digits, total: digits.sum() == total)
TOTALS = torch.tensor([1, 2])


def with_nan(kind, *shape):
    logits = torch.zeros(shape)
    logits[1, 0] = math.nan
    return kind(logits=logits, validate_args=False)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((torch.zeros(2, 3), TOTALS), TypeError, r"Bernoulli\(logits=x\)"),
        ((Poisson(torch.ones(2, 3)), TOTALS), TypeError, "'digits' is a Poisson"),
        ((bits(3),), TypeError, "missing a required argument: 'total'"),
        ((bits(3), torch.tensor([1, 2, 3])), ValueError, r"shape \(3,\).*batch shape \(2,\)"),
        ((bits(3), torch.tensor(1)), ValueError, "shared='total'"),
        ((bits(3), bits(rows=3)), ValueError, r"'digits' has \(2,\), 'total' has \(3,\)"),
        ((Bernoulli(torch.ones(2, 3).long()), 1), TypeError, "torch.int64 parameters"),
        ((Bernoulli(0.5), 1), ValueError, "unsqueeze"),
        ((with_nan(Bernoulli, 2, 3), TOTALS), ValueError, "'digits' has NaN.*row 1"),
        ((with_nan(Categorical, 2, 3, 4), TOTALS), ValueError, "'digits' has NaN.*row 1"),
        (
            (Bernoulli(torch.full((2, 3), 1.5), validate_args=False), 1),
            ValueError,
            "outside 0 to 1",
        ),
        ((bits(3), torch.tensor([math.nan, 1])), ValueError, "'total' has NaN in row 0"),
        ((bits(3), torch.tensor([1, 2.0**24])), ValueError, "total is torch.float32.*int64"),
    ],
)
def test_bad_arguments(args, error, message):
    for query in (adds_up.log_prob, adds_up.condition, constraint_loss(adds_up)):
        with pytest.raises(error, match=message):
            query(*args)


def test_a_large_float_is_refused_in_later_batches_and_by_check():
    adds_up.log_prob(classes(2, 10), torch.tensor([1.0, 2.0]))
    with pytest.raises(ValueError, match="int64"):
        adds_up.log_prob(classes(2, 10), torch.tensor([1.0, 1e14]))
    with pytest.raises(ValueError, match="int64"):
        adds_up.check(torch.zeros(2, 2), torch.tensor([1.0, 1e14]))


def test_inverting_an_integer():
    rule = constraint(lambda y: ~y[0] | y[1])
    with pytest.raises(UnsupportedError, match="y == 0"):
        rule.log_prob(bits(2))
    for rows in (1, 100):
        with pytest.raises(UnsupportedError, match="y == 0"):
            rule.check(torch.zeros(rows, 2))


def test_an_unsupported_operation_is_named_with_its_line():
    def helper(y):
        return torch.linalg.det(y.float().view(2, 2))

    def predicate(y):
        return y[0] == 0 or helper(y) > 0

    line = helper.__code__.co_firstlineno + 1
    with pytest.raises(UnsupportedError, match=rf"(?s)linalg_det.*line {line}, in helper: return"):
        constraint(predicate).log_prob(bits(4))


LOG = []
BUFFER = torch.zeros(2)


def logs(y):
    if y[0]:
        LOG.append(1)
    return True


def fills_a_global(y):
    BUFFER[0] = y[0]
    return True


def fills_an_array(y):
    used = np.zeros(2, bool)
    for value in y:
        used[value] = True
    return used.all()


def writes_text(y):
    text = io.StringIO()
    if y.any():
        text.write("x")
    return text.getvalue() == "x"


def hides_a_change(y):
    state = {"count": [0]}

    def add():
        with torch.no_grad():
            state["count"][0] = 1

    if y.any():
        add()
    return state["count"][0] == 1


def resumes_an_iterator(y):
    values = iter(y)
    for value in values:
        if value:
            break
    return all(values)


def aliases(y):
    a, b = y[0] + 0, y[1] + 0
    chosen = a if y[2] else b
    chosen += 1
    return a == 1


def forgets_to_return(y):
    if y[0]:
        return True


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (logs, "under a condition"),
        (fills_a_global, "did not make"),
        (fills_an_array, "changes a ndarray"),
        (writes_text, "changes a StringIO"),
        (hides_a_change, "cannot be traced"),
        (resumes_an_iterator, "iterator is used again"),
        (aliases, "in-place change"),
        (forgets_to_return, "returned NoneType"),
        (lambda y: [y[0] == 1, y[1] == 1], "returned list"),
        (lambda y: y.numpy().sum() == 1, "NumPy"),
        (lambda y: y.sum() > 3 * random.random(), "random numbers"),
    ],
)
def test_predicates_that_are_refused(predicate, message):
    random.seed(0)
    with pytest.raises(UnsupportedError, match=message):
        constraint(predicate).log_prob(bits(3))
    assert not LOG and not BUFFER.any()


def test_sums_that_round_or_overflow_are_refused_when_large():
    weights = torch.rand(30)
    with pytest.raises(UnsupportedError, match="may round"):
        constraint(lambda y: y.float() @ weights < 5).log_prob(bits(30))
    with pytest.raises(UnsupportedError, match=r"may overflow torch\.int64"):
        constraint(lambda y: (y * 2**60).sum() > 0).log_prob(bits(30))


def asserts(y):
    assert y.sum() < 3, "too many"
    return True


@pytest.mark.parametrize(
    ("predicate", "error"),
    [
        (lambda y: y[5] == 1, IndexError),
        (lambda y: y[y.sum()] == 1, IndexError),
        (lambda y: 1 // y[0] == 1, ZeroDivisionError),
        (lambda y: y and True, RuntimeError),
        (asserts, AssertionError),
    ],
)
def test_a_predicate_that_can_raise_does(predicate, error):
    with pytest.raises(error, match=r"test_errors\.py, line \d+"):
        constraint(predicate).log_prob(bits(3))


def permutation(y):
    return (y.sum(0) == 1) & (y.sum(1) == 1)


def never_ends(y):
    while True:
        y = y.flip(0)


def recurses(y):
    return recurses(y)


@pytest.mark.parametrize(
    ("predicate", "budget"),
    [
        (permutation, Budget(nodes=20_000)),
        (permutation, Budget(seconds=0.3)),
        (never_ends, Budget(seconds=0.1)),
        (recurses, Budget()),
        (lambda y: hash(tuple(y.flatten().tolist())) % 2, Budget(seconds=0.3)),
    ],
)
def test_an_exhausted_budget_says_what_to_try_and_does_no_harm(predicate, budget):
    with pytest.raises(TooComplexError, match=r"(?s)Try splitting.*Budget"):
        constraint(predicate, budget=budget).log_prob(bits(24, 24))
    p = Bernoulli(torch.full((1, 3, 3), 0.5))
    assert constraint(permutation).log_prob(p).exp().item() == pytest.approx(6 / 2**9)


def test_bad_options():
    with pytest.raises(ValueError, match="no solver 'fast'"):
        constraint_loss(adds_up, solver="fast")
    with pytest.raises(ValueError, match="reduction"):
        constraint_loss(adds_up, reduction="median")
    with pytest.raises(ValueError, match=r"shared= names \['w'\]"):
        constraint(lambda y: y, shared="w")
    with pytest.raises(TypeError, match="plain values"):
        adds_up.check(bits(3), TOTALS)


def test_bad_values():
    q = adds_up.condition(bits(3), TOTALS)
    with pytest.raises(ValueError, match=r"shape \(2, 3\).*shape \(2, 4\)"):
        q.log_prob(torch.zeros(2, 4))
    with pytest.raises(ValueError, match="not whole"):
        adds_up.check(q.marginals, TOTALS)
    with pytest.raises(ValueError, match="at least 1"):
        q.topk(0)
    with pytest.raises(NotImplementedError, match="same constraint"):
        kl_divergence(q, adds_up.condition(bits(3), TOTALS + 1))
    assert (q.log_prob(torch.tensor([[2, -1, 0], [0.5, 0.5, 1]])) == -math.inf).all()
