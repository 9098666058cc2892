"""The count engine against enumeration in many digits, and against closed forms."""

import itertools
import math
from decimal import MIN_EMIN, Decimal, localcontext

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from suchthat.count import CountPlan

MODERATE = st.floats(-6, 6, width=32)
EXTREME = st.sampled_from([0, 30, -30, 120, -120, 1e6, -1e6, math.inf, -math.inf])


@st.composite
def batches(draw, logit=MODERATE | EXTREME):
    rows, size = draw(st.sampled_from([1, 2, 9])), draw(st.integers(0, 5))

    def array(element, *shape):
        count = math.prod(shape)
        return np.reshape(draw(st.lists(element, min_size=count, max_size=count)), shape)

    low = array(st.integers(-1, size + 1), rows)
    high = low + array(st.sampled_from([0, 0, 1, 2, 9, -1]), rows)
    present = array(st.booleans(), rows, size).astype(bool) if draw(st.booleans()) else None
    return CountPlan(low, high, size, present), array(logit, rows, size).astype(float)


def one_row(low, high, size):
    return CountPlan(np.array([low]), np.array([high]), size)


class Truth:
    """One row, by enumeration in 400 digits."""

    def __init__(self, plan, logits, row=0):
        size, logits = plan.variables, logits[row]
        if plan.present is not None:
            logits = np.where(plan.present[row], logits, -math.inf)
        every = np.array([*itertools.product((0, 1), repeat=size)], int).reshape(2**size, size)
        values = every[(plan.low[row] <= every.sum(1)) & (every.sum(1) <= plan.high[row])]
        with localcontext(prec=400, Emin=MIN_EMIN):
            odds = [(Decimal(-abs(x)).exp(), x > 0) for x in logits]
            pairs = [(e / (1 + e), 1 / (1 + e))[:: 1 if up else -1] for e, up in odds]
            weights = np.array(
                [math.prod(p[v] for p, v in zip(pairs, y, strict=True)) for y in values], object
            )
            self.values, weights = values[weights > 0], weights[weights > 0]
            total = Decimal(sum(weights))
            self.log_prob = float(total.ln())
            self.marginals = self.gradient = np.zeros(size)
            self.covariance = self.hessian = np.zeros((size, size))
            if total:
                probs, prior = weights / total, np.array([p for _, p in pairs])
                marginals = probs @ self.values.astype(object)
                centred = self.values.astype(object) - marginals
                covariance = (centred.T * probs) @ centred
                self.probs, self.marginals = probs.astype(float), marginals.astype(float)
                self.gradient = (marginals - prior).astype(float)
                self.covariance = covariance.astype(float)
                self.hessian = (covariance - np.diag(prior * (1 - prior))).astype(float)


@settings(max_examples=80)
@given(batches())
def test_values_and_two_derivatives(batch):
    plan, logits = batch
    vector = np.random.default_rng(0).normal(size=logits.shape)
    log_prob, marginals = plan.sweep(logits, True)
    found = {
        "marginals": marginals,
        "gradient": plan.sweep(logits, True, relative=True)[1],
        "covariance": plan.covariance(logits, vector, False),
        "hessian": plan.covariance(logits, vector, True),
    }
    assert_allclose(plan.sweep(logits, False)[0], log_prob, rtol=1e-13)
    for row in range(plan.rows):
        truth = Truth(plan, logits, row)
        assert_allclose(log_prob[row], truth.log_prob, rtol=1e-12, atol=1e-300)
        for name, result in found.items():
            expected = getattr(truth, name)
            expected = expected @ vector[row] if expected.ndim == 2 else expected
            assert_allclose(result[row], expected, atol=1e-13, err_msg=name)


@settings(max_examples=40)
@given(batches(MODERATE | st.sampled_from([math.inf, -math.inf])))
def test_samples_and_ranking(batch):
    plan, logits = batch
    draws = 2000
    samples = plan.sample(logits, np.arange(plan.rows), draws)
    ranked, found = plan.top(logits, 2**plan.variables + 1)
    for row in range(plan.rows):
        truth = Truth(plan, logits, row)
        assert found[row] == len(truth.values)
        if found[row]:
            hits = (samples[row][:, None] == truth.values).all(-1)
            assert hits.any(1).all()
            spread = np.sqrt(truth.probs * (1 - truth.probs) / draws)
            assert (abs(hits.mean(0) - truth.probs) <= 5 * spread + 2 / draws).all()
            places = (ranked[row, : found[row], None] == truth.values).all(-1)
            assert (places.sum(0) == 1).all()
            assert (np.diff(places @ truth.probs) <= 1e-12).all()
            assert plan.take(np.full(draws, row)).contains(samples[row]).all()


@pytest.mark.parametrize("interval", [(0, 0), (1, 1), (2, 2), (3, 3), (1, 5), (0, 3), (2, 3)])
@pytest.mark.parametrize("others", [(0.3, -1, 2), (-230, 0.5, -2), (230, -230, 1)])
def test_nearly_certain_bits_keep_their_digits(interval, others):
    plan, logits = one_row(*interval, 5), np.array([[230.0, -230.0, *others]])
    vector, truth = np.array([[0.3, -1.1, 0.7, 1.9, -0.5]]), Truth(plan, logits)
    for found, expected in (
        (plan.sweep(logits, True, relative=True)[1], truth.gradient),
        (plan.covariance(logits, vector, False), truth.covariance @ vector[0]),
        (plan.covariance(logits, vector, True), truth.hessian @ vector[0]),
    ):
        assert_allclose(found[0, :2] / 1e-100, expected[:2] / 1e-100, rtol=1e-9, atol=1e-12)


def log_binomial(size, count, logit):
    ways = math.lgamma(size + 1) - math.lgamma(count + 1) - math.lgamma(size - count + 1)
    return ways - count * np.logaddexp(0, -logit) - (size - count) * np.logaddexp(0, logit)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("size", "count", "logit"),
    [
        (3000, 2900, -4.595),
        (3000, 0, 5),
        (3000, 3000, -5),
        (5000, 7, 1e6),
        (700, 2, -3e38),
        (100_000, 31_234, 0.2),
    ],
)
def test_equal_bits_are_binomial(size, count, logit, dtype):
    plan, logits = one_row(count, count, size), np.full((1, size), logit, dtype)
    log_prob, marginals = plan.sweep(logits, True)
    assert_allclose(log_prob, log_binomial(size, count, float(logits[0, 0])), rtol=1e-11)
    assert marginals.dtype == dtype
    assert_allclose(marginals, count / size, rtol=1e-7 if dtype is np.float32 else 1e-12)
    assert plan.sample(logits, np.zeros(1, np.int64), 1).sum() == count


def log_table(logits):
    """The whole law of each row's count, by the plain recurrence."""
    table = np.full((len(logits), logits.shape[1] + 2), -np.inf)
    table[:, 0] = 0
    for x in logits.T[..., None]:
        table = np.logaddexp(table - np.logaddexp(0, x), np.roll(table, 1, 1) - np.logaddexp(0, -x))
    return table[:, :-1]


@pytest.mark.parametrize("rows", [1, 11])
@pytest.mark.parametrize("scale", [0.3, 4, 200])
def test_long_rows_lose_nothing_to_trimmed_windows(rows, scale):
    random, size = np.random.default_rng(rows), 777
    logits = np.sort(scale * random.normal(size=(rows, size)) + random.normal(size=(rows, 1)))
    low = random.integers(1, size, rows)
    plan = CountPlan(low, low + random.choice([0, 3, size], rows), size)

    def within(table, shift=0):
        counts = np.arange(table.shape[1]) + shift
        inside = (plan.low[:, None] <= counts) & (counts <= plan.high[:, None])
        return np.logaddexp.reduce(np.where(inside, table, -np.inf), 1)

    log_prob, marginals = plan.sweep(logits, True)
    assert_allclose(log_prob, within(log_table(logits)), rtol=1e-12, atol=1e-11)
    with_first = within(log_table(logits[:, 1:]), 1) - np.logaddexp(0, -logits[:, 0])
    assert_allclose(marginals[:, 0], np.exp(with_first - log_prob), rtol=1e-8, atol=1e-300)
    vector = random.normal(size=logits.shape)
    above, below = (plan.sweep(logits + h * vector, True)[1] for h in (1e-5, -1e-5))
    assert_allclose(plan.covariance(logits, vector, False), (above - below) / 2e-5, atol=1e-8)
    samples = plan.sample(logits, np.arange(rows), 200)
    assert all(plan.contains(samples[:, draw]).all() for draw in range(200))
    assert (
        abs(samples.mean(1) - marginals) < 6 * np.sqrt(marginals * (1 - marginals) / 200) + 0.02
    ).all()


def test_at_least_one_is_accurate_at_both_ends():
    plan = one_row(1, 50, 50)
    assert_allclose(plan.sweep(np.full((1, 50), -900.0), False)[0], math.log(50) - 900, rtol=1e-15)
    log_prob, gradient = plan.sweep(np.full((1, 50), math.log(9)), True, relative=True)
    assert_allclose(log_prob, -1e-50, rtol=1e-12)
    assert_allclose(gradient, 0.9e-50, rtol=1e-12)


@pytest.mark.parametrize(("low", "high"), [(1, 300), (0, 200), (100, 230), (125, 175), (135, 165)])
def test_likely_intervals_keep_their_digits(low, high):
    logits, counts = np.zeros((1, 300)), np.arange(301)
    law = np.array([math.comb(300, k) / 2**300 for k in range(301)])
    outside = law * ((counts < low) | (counts > high))
    log_prob, gradient = one_row(low, high, 300).sweep(logits, True, relative=True)
    assert_allclose(log_prob, math.log1p(-outside.sum()), rtol=1e-11)
    slope = outside @ (0.5 - counts / 300) / (1 - outside.sum())
    assert_allclose(gradient, slope, atol=1e-11 * outside.sum(), rtol=0)
    assert_allclose(one_row(low, high, 300).sweep(logits, True)[1], 0.5 + slope, rtol=1e-12)


def test_any_integers_bound_an_interval():
    least, most = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    plan = CountPlan(np.array([least, most, least]), np.array([most, most, least]), 3)
    assert_array_equal(plan.sweep(np.zeros((3, 3)), True, True)[0], [0, -np.inf, -np.inf])
    assert plan.take(np.array([0])).same_as(one_row(0, 3, 3))
    assert not plan.take(np.array([0])).same_as(one_row(0, 2, 3))


def test_nan_raises_unless_absent():
    logits, counts = np.array([[0, np.nan]]), np.array([1])
    with pytest.raises(FloatingPointError):
        CountPlan(counts, counts, 2).sweep(logits, False)
    plan = CountPlan(counts, counts, 2, np.array([[True, False]]))
    assert_array_equal(plan.sweep(logits, True)[1], [[1, 0]])
    assert_array_equal(plan.covariance(logits, logits, True), [[0, 0]])


def test_threads_change_no_answer():
    logits, counts = np.random.default_rng(0).normal(size=(70, 300)), np.arange(70) * 4
    plan, before, results = CountPlan(counts, counts + 1, 300), torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        queries = plan.covariance(logits, logits, True), plan.sample(logits, counts, 2)
        results.append((*plan.sweep(logits, True), *queries, *plan.top(logits, 3)))
    torch.set_num_threads(before)
    for alone, shared in zip(*results, strict=True):
        assert_array_equal(alone, shared)


def test_a_rows_samples_depend_on_its_own_seed_alone():
    logits, counts = np.random.default_rng(0).normal(size=(20, 150)), np.arange(20) * 7
    plan, seeds, kept = CountPlan(counts, counts + 2, 150), np.arange(20), np.array([13, 2])
    alone = plan.take(kept).sample(logits[kept], seeds[kept], 5)
    assert_array_equal(alone, plan.sample(logits, seeds, 5)[kept])
