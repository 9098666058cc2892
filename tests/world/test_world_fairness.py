"""The classifier of a latent fair label."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from worlds import NAN, everything, hidden, moments

from suchthat.world import FairClassifier

BIAS = np.array([[0.4, 0.9], [0.1, 0.8]])  # P(label | group, fair label)


def biased(count, features, shares=(0.7, 0.3)):
    random = np.random.default_rng(0)
    group, fair = random.choice(len(shares), count, p=shares), random.integers(2, size=count)
    chances = random.uniform(0.05, 0.95, (len(shares), 2, features))
    x = np.c_[group, random.random((count, features)) < chances[group, fair]]
    return x, 1 * (random.random(count) < BIAS[group % 2, fair]), fair


def gap(values, groups):
    return np.ptp(pd.Series(values).groupby(groups).mean())


def test_it_recovers_the_fair_label_and_the_bias():
    x, label, fair = biased(12_000, 15)
    model = FairClassifier(0).fit(x[:8000], label[:8000])
    plain = LogisticRegression().fit(x[:8000], label[:8000])
    x, fair = x[8000:], fair[8000:]
    assert model.score(x, fair) > plain.score(x, fair) + 0.02
    assert_allclose(model.bias_, BIAS, atol=0.04)
    assert gap(model.predict(x), x[:, 0]) < 0.04 < gap(plain.predict(x), x[:, 0])
    scores = model.predict_proba(x)[:, 1]
    outcomes = scores, model.predict(x), scores > 0.5
    assert_allclose(model.gaps(x), [gap(outcome, x[:, 0]) for outcome in outcomes], atol=1e-12)


@pytest.mark.parametrize("shares", [(0.7, 0.3), (0.5, 0.3, 0.2)])
def test_coarse_features_keep_parity_where_one_threshold_does_not(shares):
    x, label, _ = biased(30_000, 2, shares)
    model = FairClassifier(0, random_state=0).fit(x, label)
    assert model.gaps_.decisions <= 0.005
    assert model.gaps_.thresholded > 0.05
    assert gap(model.predict(x), x[:, 0]) < 0.015
    assert np.array_equal(model.predict(x), pickle.loads(pickle.dumps(model)).predict(x))
    scores = model.predict_proba(x)[:, 1]
    assert np.array_equal(model.set_params(parity=False).predict(x), scores > 0.5)
    w, some = model.world_, np.c_[x[:20, :1], hidden(x[:20, 1:])]
    fair = everything(w)[0][:, -1]
    expected = moments(w, np.c_[some, np.full((20, 2), NAN)], fair)[0]
    assert_allclose(model.predict_proba(some)[:, 1], expected)
    by_group = moments(w, np.c_[range(len(shares)), np.full((len(shares), 4), NAN)], fair)[0]
    assert np.ptp(by_group) < 1e-6


def test_it_is_an_estimator_of_tables():
    x, label, fair = biased(900, 4)
    frame = pd.DataFrame(hidden(x[:, 1:], 0.1), columns=[*"abc", "label"])
    frame["score"] = fair + np.random.default_rng(0).normal(0, 0.4, 900)
    frame["sex"], answers = np.array(["m", "f"])[x[:, 0]], np.array(["no", "yes"])
    model = FairClassifier("sex", max_iter=50)
    assert cross_val_score(clone(model), frame, answers[label], cv=2).min() > 0.6
    assert model.fit(frame, answers[label]).score(frame, answers[fair]) > 0.85
    assert model.groups_.tolist() == ["f", "m"]
    assert model.feature_names_in_.tolist() == [*frame.columns]


def test_bad_input_is_named():
    x, label, _ = biased(50, 3)
    with pytest.raises(NotFittedError):
        FairClassifier(0).predict(x)
    for rows, y, message in [
        (x, label[1:], "50 rows, but y has 49"),
        (x, label + x[:, 1], "y has 3 classes"),
        (x, np.r_[NAN, label[1:]], "label of row 0 is missing"),
        (x * [0, 1, 1, 1], label, "Column 0 needs two or more groups"),
        (np.r_[[[NAN] * 4], x[1:]], label, "sensitive column 0 is missing in row 0"),
        (np.c_[range(50), x], label, "Column 0 has 50 distinct values"),
        (x[:, :1], label, "a column besides"),
    ]:
        with pytest.raises(ValueError, match=message):
            FairClassifier(0).fit(rows, y)
    with pytest.raises(ValueError, match="no column 'sex'"):
        FairClassifier("sex").fit(x, label)
    with pytest.raises(ValueError, match=r"Column 0 has 2\.0 in row 0"):
        FairClassifier(0).fit(x, label).predict([[2, 0, 0, 0]])
