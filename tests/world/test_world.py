"""Learning a world, and its queries."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import chisquare
from worlds import (
    NAN,
    PSDD,
    density,
    everything,
    hidden,
    learned,
    moments,
    people,
    posterior,
    rows,
    written,
)

from suchthat import UnsatisfiableError, world
from suchthat.world import learning
from suchthat.world.weighted import kernels

SIZES = (2, 3, 2, 4, 2)
WORLDS = {
    "bits": lambda: learned((2,) * 7),
    "categories": lambda: learned(SIZES),
    "plain tree": lambda: learned(SIZES, hidden=False, states=None),
    "one state": lambda: learned(SIZES, states=1),
    "one column": lambda: learned((3,)),
}


@pytest.fixture(params=WORLDS)
def w(request):
    return WORLDS[request.param]()


def some_rows(w, count=37):
    table, _ = everything(w)
    return hidden(table[np.random.default_rng(0).integers(len(table), size=count)])


def test_queries_match_enumeration(w):
    (table, p), x = everything(w), some_rows(w)
    assert p.sum() == pytest.approx(1, abs=1e-12)
    assert_allclose(w.log_prob(x).exp(), posterior(w, x).sum(1), 1e-12)
    narrow = w.log_prob(torch.tensor(x).float())
    assert narrow.dtype == torch.float32
    assert_allclose(narrow, w.log_prob(x), atol=2e-6)
    q, (mean, variance) = w.given(x), moments(w, x, table)
    assert_allclose(q.mean, mean, atol=1e-12)
    assert_allclose(q.variance, variance, atol=1e-12)
    by_value = np.stack([moments(w, x, table == k)[0] for k in range(int(table.max()) + 1)], 2)
    assert_allclose(q.marginals, by_value[..., 1] if table.max() == 1 else by_value, atol=1e-12)
    joint = posterior(w, x)
    assert_allclose(q.log_prob(table[:, None]).exp().T, joint / joint.sum(1)[:, None], 1e-10)
    assert_allclose(w.mean, p @ table)


def test_conditional_samples_have_the_right_frequencies():
    w = learned(SIZES)
    x = np.array([[1, NAN, NAN, 3, NAN], [NAN, 0, NAN, NAN, 1]])
    samples, table = w.given(x).sample((20_000,)).numpy(), everything(w)[0]
    for own, p in zip(samples.swapaxes(0, 1), posterior(w, x), strict=True):
        counts = (own[:, None] == table).all(2).sum(0)
        assert chisquare(counts[p > 0], p[p > 0] / p.sum() * 20_000).pvalue > 1e-3


def test_shapes_follow_the_rows():
    w, x = learned(SIZES), hidden(rows(SIZES, 6)).reshape(2, 3, 5)
    assert w.log_prob(x).shape == (2, 3)
    assert w.log_prob(x[0, 0]).shape == ()
    assert w.log_prob(x[0, :0]).shape == (0,)
    assert w.sample((4,)).shape == (4, 5)
    assert w.given(x[0, :0]).sample((4,)).shape == (4, 0, 5)
    q = w.given(x, columns=[3, 0])
    assert q.sample((4,)).shape == (4, 2, 3, 2)
    assert torch.equal(q.mean, w.given(x).mean[..., [3, 0]])
    assert q.log_prob(q.sample()).isfinite().all()


def test_a_wide_world_does_not_underflow():
    random = np.random.default_rng(0)
    w = world.learn(random.random((40, 600)) < 0.01, states=4, epochs=1)
    x = np.ones((1, 600))
    assert w.log_prob(x) < -1500
    assert_allclose(w.log_prob(x.astype(np.float32)), w.log_prob(x), 1e-6)


def test_a_plain_tree_is_the_chow_liu_tree():
    random = np.random.default_rng(0)
    chain = np.cumsum(random.random((2000, 4)) < 0.2, 1) % 2
    w = world.learn(chain[:, [2, 0, 3, 1]], hidden=False, pseudocount=1e-9)
    table = everything(w)[0][:, [1, 3, 0, 2]]

    def share(*columns):
        return (table[:, None, columns] == chain[:, columns]).all(2).mean(1)

    expected = share(0, 1) * share(1, 2) * share(2, 3) / share(1) / share(2)
    assert_allclose(everything(w)[1], expected, 1e-8)


def test_expected_counts_are_the_gradient_of_the_likelihood():
    w = learned(SIZES)
    x, amounts = hidden(rows(SIZES, 150)), np.random.default_rng(0).random(150)
    arrays = (a.astype(np.float32) for a in (w.columns.leaves, x, amounts))
    counts, _ = kernels.count(w.form.arrays(np.float32), *arrays, np.empty(150))
    weights = w.form.weights
    for edge in np.flatnonzero(np.repeat(w.form.lengths > 1, w.form.lengths))[::7]:
        moved = type(w.form)(w.form.circuit, weights + 1e-7 * (np.arange(len(weights)) == edge))
        logs = [np.log(posterior(v, x).sum(1)) for v in (w, world.World(w.columns, moved))]
        assert counts[edge] == pytest.approx(amounts @ (logs[1] - logs[0]) / 1e-7, rel=1e-3)


@pytest.mark.parametrize("share", [0, 0.4])
def test_learning_recovers_a_world(share):
    truth = learned(SIZES, epochs=20)
    p = everything(truth)[1]
    found = world.learn(hidden(truth.sample((6000,)), share), states=8)
    assert p @ np.log(p / everything(found)[1]) < 0.04


def test_the_rows_held_out_for_stopping_rejoin():
    x = np.zeros((100, 2))
    for row in range(0, 100, 3):
        rare = x.copy()
        rare[row] = 1
        assert world.learn(rare, seed=0, epochs=3).log_prob([1, NAN]).exp() > 0.004


def test_continuous_columns_have_a_density():
    frame, w = people()
    assert [column.continuous for column in w.columns] == [True, False, False, False, True]
    x = w.sample((50,)).numpy()
    assert_allclose(w.log_prob(x), np.log(density(w, x)), 1e-10)
    assert_allclose(w.log_prob(w.frame(x)), w.log_prob(x))
    ages = np.linspace(-60, 140, 2001)
    line = np.tile(x[0], (len(ages), 1))
    line[:, 0], x[0, 0] = ages, NAN
    p, q = density(w, line) * 0.1, w.given(x[0])
    assert w.log_prob(x[0]).exp() == pytest.approx(p.sum(), rel=1e-6)
    mean, samples = p @ ages / p.sum(), q.sample((20_000,))
    assert q.mean[0] == pytest.approx(mean)
    assert q.variance[0] == pytest.approx(p @ (ages - mean) ** 2 / p.sum())
    assert_allclose([samples[:, 0].mean(), samples[:, 0].std()], [mean, q.stddev[0]], 0.02)
    assert (samples[:, 1:] == torch.tensor(x[0, 1:])).all()
    imputed = w.given(frame.assign(income=NAN)).mean[:, 4].numpy()
    assert (
        np.std(imputed - frame.income) < 7000
    )  # the noise is 6,000, and the column's spread 13,400


def test_learning_ignores_units():
    x = people()[0][["age", "income"]].to_numpy()
    plain, moved = (world.learn(rows, states=4, seed=0, epochs=5) for rows in (x, x / 64 + 2**30))
    assert_allclose(moved.log_prob(x / 64 + 2**30) - np.log(64**2), plain.log_prob(x), atol=1e-2)


def test_odd_columns_are_learned():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "constant": 2.5,
            "zeros": 0,
            "spike": np.where(random.random(200) < 0.9, 0, random.exponential(1e4, 200)),
            "outlier": np.append(random.normal(size=199), 1e30),
            "tenths": random.choice([0.1, 0.7], 200),
            "nullable": pd.array([1, None, 3, 4] * 50, "Int64"),
            "kind": pd.Categorical(["b", None] * 100, ["c", "b", "a"]),
        }
    )
    w = world.learn(frame, epochs=3)
    categories = [(2.5,), (0, 1), (), (), (0.1, 0.7), (1, 3, 4), ("a", "b", "c")]
    assert [column.categories for column in w.columns] == categories
    assert w.log_prob(frame).isfinite().all()
    assert torch.equal(w.log_prob(frame[frame.columns[::-1]]), w.log_prob(frame))
    assert torch.equal(w.log_prob(frame.astype({"tenths": "float32"})), w.log_prob(frame))
    assert w.log_prob(frame.iloc[3]) == w.log_prob(frame)[3]
    assert world.learn([[1.5, "a"]]).log_prob([[1.5, "a"]]).isfinite()


def test_threads_and_seeds_repeat_a_world():
    x, before = rows((2,) * 30, 3000), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        a, b = (world.learn(x, seed=1, epochs=1) for _ in range(2))
    finally:
        torch.set_num_threads(before)
    assert np.array_equal(a.form.weights, b.form.weights)
    assert torch.equal(pickle.loads(pickle.dumps(a)).log_prob(x), a.log_prob(x))


def test_progress_shows_the_held_out_likelihood(capsys, monkeypatch):
    world.learn(rows(SIZES), epochs=2)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(learning, "QUIET_SECONDS", 0)
    world.learn(rows(SIZES), epochs=2)
    assert "Learning a world" in capsys.readouterr().err
    world.learn(rows(SIZES), epochs=2, progress=False)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(**{"home town": "Rome"}), r"'home town' has 'Rome' in row 0.*'Lima'"),
        (lambda f: f.assign(rooms=[1, 2, 3, 5]), r"'rooms' has 3.0 in row 2.*continuous="),
        (lambda f: f.assign(age=[1, np.inf, 3, 4]), r"'age' has inf in row 1"),
        (lambda f: f.assign(age=[1, 2, "?", 4]), r"'age' is continuous, but has '\?' in row 2"),
        (lambda f: f.assign(**{"home town": 1}), r"'home town' has 1.0 in row 0"),
        (lambda f: f.drop(columns="owns"), "lack column 'owns'"),
        (lambda f: f.assign(label=1), "no column 'label'"),
        (lambda f: f.rename(columns={"age": "owns"}), "several columns named 'owns'"),
        (lambda f: np.zeros((2, 4)), "Expected 5 columns .'age'.*got 4"),
    ],
)
def test_bad_rows_are_named(change, message):
    frame, w = people()
    for query in w.log_prob, w.given:
        with pytest.raises(ValueError, match=message):
            query(change(frame[:4]))


def test_impossible_evidence_is_named(tmp_path):
    w, x = world.read_psdd(written(tmp_path, PSDD)), [[1, 1, NAN], [0, NAN, 1]]
    assert_allclose(w.log_prob(x).exp(), [0.4, 0])
    with pytest.raises(
        UnsatisfiableError, match="probability zero to the values of row 1"
    ) as error:
        w.given(x)
    assert error.value.rows == [1]
    with pytest.raises(ValueError, match=r"Column 2 has 0\.5 in row 0"):
        w.log_prob(torch.tensor([[1, 1, 0.5]]))


@pytest.mark.parametrize(
    ("train", "options", "message"),
    [
        ([1, 0], {}, r"\[rows, columns\]"),
        (np.zeros((0, 2)), {}, r"\[rows, columns\]"),
        ([[1, NAN], [0, NAN]], {}, "Column 1 has no value"),
        ([[1.5], [2.5], [np.inf]], {}, "Column 0 has inf in row 2"),
        ([[1.5], ["?"]], {}, r"Column 0 has text such as '\?' among numbers"),
        (pd.DataFrame({"day": pd.to_datetime(["2020"])}), {}, "'day' holds Timestamp"),
        ("rows.csv", {}, "Expected rows"),
        ([[1, 0]], {"valid": [[1]]}, "Expected 2 columns"),
        ([[str(i)] * 2 for i in range(3000)], {"hidden": False}, "Columns 1 and 0 .*too many"),
        ([[1, 0]], {"states": 10**4}, "states must be at most"),
        ([[1, 0]], {"states": 0}, "states must"),
        ([[1, 0]], {"pseudocount": 0}, "pseudocount must"),
        ([[1, 0]], {"categorical": ["age"]}, "no column 'age'"),
        ([[1, 0]], {"categorical": [0], "continuous": [0]}, "both"),
    ],
)
def test_bad_training_sets_are_named(train, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        world.learn(train, **options)


def test_it_loads_on_first_use_and_needs_no_extra():
    script = """
import sys, suchthat
assert "suchthat.world" not in sys.modules
sys.modules.update(sklearn=None, pandas=None, matplotlib=None)
assert suchthat.world.learn
try:
    suchthat.world.FairClassifier
except ModuleNotFoundError as error:
    print(error)
"""
    assert ".[world]" in subprocess.check_output([sys.executable, "-c", script], text=True)
