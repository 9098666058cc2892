"""A world as the random argument of a constraint."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import binom
from torch.distributions import Bernoulli
from worlds import NAN, PSDD, everything, hidden, learned, people, posterior, rows, written

import suchthat
from suchthat import (
    Budget,
    TooComplexError,
    UnsatisfiableError,
    UnsupportedError,
    constraint,
    world,
)

BITS, SIZES = (2,) * 7, (2, 3, 2, 4, 2)
RULES = [
    (BITS, lambda y, k: y.sum() == k + 2),
    (BITS, lambda y, k: y.sum() >= k),
    (BITS, lambda y, k: y[0] + 2 * y[5] != y[3] + k),
    (BITS, lambda y, k: y[k] == y[6] and (y[1] or y[4])),
    (SIZES, lambda y, k: (y[1] * y[3] + y[0]) % 3 == k),
    (SIZES, lambda y, k: y[3] > y[1] if k else True),
    (SIZES, lambda y, k: y[0] >= k),
]


@pytest.mark.parametrize(("sizes", "predicate"), RULES)
@pytest.mark.parametrize("specialize", [(), "k"])
def test_it_matches_enumeration(sizes, predicate, specialize):
    w, rule = learned(sizes), constraint(predicate, specialize=specialize)
    x, k, table = hidden(rows(sizes, 12), 0.7), torch.arange(12) % 3, everything(w)[0]
    holds = np.array([[bool(predicate(y, j)) for y in table.astype(int)] for j in k.tolist()])
    joint = posterior(w, x)
    expected = (joint * holds).sum(1) / joint.sum(1)
    assert_allclose(rule.log_prob(w.given(x), k).exp(), expected, 1e-10)
    assert_allclose(rule.log_prob(w, k).exp(), holds @ everything(w)[1], 1e-10)
    possible = expected > 0
    q, joint = rule.condition(w.given(x[possible]), k[possible]), (joint * holds)[possible]
    joint /= joint.sum(1, keepdims=True)
    assert_allclose(q.mean, joint @ table, atol=1e-12)
    assert_allclose(q.log_prob(table[:, None]).exp().T, joint, atol=1e-12)
    assert rule.check(q.sample((20,)), k[possible]).all()


def test_constraints_chain_and_come_from_files(tmp_path):
    w = world.read_psdd(written(tmp_path, PSDD))
    either = suchthat.read(written(tmp_path, "p cnf 3 1\n1 2 0\n", "either.cnf"))
    assert either.log_prob(w).exp().tolist() == pytest.approx([0.7])
    assert either.log_prob(w.given(np.zeros((0, 3)))).shape == (0,)
    third = constraint(lambda y: y[2] == 1)
    assert third.log_prob(either.condition(w)).exp() == pytest.approx(1 / 7)
    with pytest.raises(UnsatisfiableError, match="row 1"):
        third.condition(w.given([[1, NAN, NAN], [0, NAN, NAN]]))


def test_a_long_count_is_tractable():
    w = world.learn([[0] * 120, [1] * 120], states=1)
    found = constraint(lambda y: y.sum() <= 20).log_prob(w)
    assert found == pytest.approx(binom.logcdf(20, 120, 0.5), rel=1e-6)


def test_continuous_columns_are_given_or_sampled():
    frame, w = people()
    x = frame[:3].assign(owns=NAN, rooms=NAN, income=NAN)
    q = w.given(x, columns=["owns", "rooms"])
    found = constraint(lambda y: y[0] == 1 and y[1] == 5).log_prob(q)
    assert_allclose(found, q.log_prob([1, 5]), 1e-10)
    rule = constraint(lambda y: y[4] > 1100 * y[0])
    with pytest.raises(UnsupportedError, match=r"column 'age'.*columns=.*solver='sample'"):
        rule.log_prob(w)
    share = (w.sample((20_000,)) @ torch.tensor([-1100, 0, 0, 0, 1.0]).double() > 0).double().mean()
    estimate = rule.estimate(w)
    assert abs(estimate.log_prob - share.log()) < 4 * estimate.standard_error + 0.04
    assert rule.check(rule.condition(w, solver="sample").sample((10,))).all()


def test_what_is_not_tractable_says_so():
    w, p = learned(BITS), Bernoulli(torch.full((1, 7), 0.5))
    rule = constraint(lambda y, z: y[0] == z[0])
    with pytest.raises(UnsupportedError, match="only random argument"):
        rule.log_prob(w, p)
    assert rule.log_prob(w, p, solver="sample").exp() == pytest.approx(0.5, abs=0.2)
    chain = np.cumsum(np.random.default_rng(0).random((300, 40)) < 0.1, 1) % 2
    mirrored = constraint(lambda y: y == y.flip(0), budget=Budget(nodes=20_000))
    with pytest.raises(TooComplexError, match=r"far apart.*solver='sample'"):
        mirrored.log_prob(world.learn(chain, hidden=False))
