"""Expected predictions and explanations, against each library's own predictions."""

import itertools
from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost as xgb
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import ensemble, linear_model, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from torch import nn
from worlds import NAN, PSDD, density, everything, hidden, learned, moments, people, rows, written

from suchthat import TooComplexError, UnsatisfiableError, UnsupportedError, world
from suchthat.world import expectation, expected_prediction, sufficient_explanation
from suchthat.world.models import forest

SIZES = (2, 3, 2, 4, 2)
X = rows(SIZES)
REAL = X @ [1, -2, 0.5, 1, 0] + 2 * X[:, 0] * (X[:, 3] == 2) + np.sin(np.arange(len(X)))
TWO, THREE = REAL > 0.5, np.digitize(REAL, [-0.5, 1.5])
FEW = {"n_estimators": 6, "random_state": 0}
XGB, LGB = FEW | {"max_depth": 3, "n_jobs": 1}, FEW | {"num_leaves": 6, "n_jobs": 1, "verbose": -1}


def margins(model, x):
    if isinstance(model, xgb.Booster):
        return model.predict(xgb.DMatrix(x, enable_categorical=True), output_margin=True)
    last = model[-1] if hasattr(model, "steps") else model
    if isinstance(last, xgb.XGBModel):
        return model.predict(x, output_margin=True)
    if isinstance(last, lgb.LGBMModel | lgb.Booster):
        return model.predict(x, raw_score=isinstance(last, lgb.LGBMClassifier))
    names = "decision_function", "predict_proba", "predict"
    return next(getattr(model, name) for name in names if hasattr(model, name))(x)


def stopped_early():
    model = xgb.XGBRegressor(early_stopping_rounds=3, n_jobs=1)
    return model.fit(X, REAL, eval_set=[(X, -REAL)], verbose=False)


MODELS = {
    "ridge, two targets": lambda: linear_model.Ridge().fit(X, np.c_[REAL, TWO]),
    "logistic": lambda: linear_model.LogisticRegression().fit(X, TWO),
    "linear svm": lambda: svm.LinearSVC().fit(X, THREE),
    "one-hot ridge": lambda: make_pipeline(OneHotEncoder(), linear_model.Ridge()).fit(X, REAL),
    "tree": lambda: tree.DecisionTreeClassifier().fit(X, THREE),
    "stump": lambda: tree.DecisionTreeRegressor().fit(X, 0 * REAL + 3),
    "forest": lambda: ensemble.RandomForestClassifier(**FEW).fit(X, TWO),
    "extra trees": lambda: ensemble.ExtraTreesRegressor(**FEW).fit(X, np.c_[REAL, TWO]),
    "boosting": lambda: ensemble.GradientBoostingClassifier(**FEW).fit(X, THREE),
    "histograms": lambda: ensemble.HistGradientBoostingRegressor(
        max_iter=4, categorical_features=[1, 3]
    ).fit(X, REAL),
    "xgboost": lambda: xgb.XGBClassifier(**XGB).fit(X, THREE),
    "xgboost, dart": lambda: xgb.XGBRegressor(**XGB, booster="dart", rate_drop=0.5).fit(X, REAL),
    "xgboost, missing=1": lambda: xgb.XGBRegressor(**XGB, missing=1).fit(X, REAL),
    "xgboost, stopped": stopped_early,
    "xgboost booster": lambda: xgb.XGBClassifier(**XGB).fit(X, TWO).get_booster(),
    "lightgbm": lambda: lgb.LGBMClassifier(**LGB).fit(X, THREE),
    "lightgbm, zeros": lambda: lgb.LGBMRegressor(**LGB, zero_as_missing=True).fit(X, REAL),
    "lightgbm, forest": lambda: lgb.LGBMRegressor(
        **LGB, boosting_type="rf", colsample_bytree=0.6
    ).fit(X, REAL),
    "lightgbm booster": lambda: (
        lgb.LGBMRegressor(**LGB).fit(X, REAL, categorical_feature=[3]).booster_
    ),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", MODELS)
def test_moments_match_enumeration(name):
    model, w, x = MODELS[name](), learned(SIZES), hidden(X[:30])
    x[0], x[1] = NAN, X[1]
    mean, variance = moments(w, x, margins(model, everything(w)[0]))
    tolerance = 1e-5 if name.startswith("xgboost") else 1e-11
    assert_allclose(expected_prediction(model, w, x), mean, atol=tolerance)
    found = expected_prediction(model, w, x, variance=True)
    assert_allclose(found, [mean, variance, 0 * mean], atol=tolerance)


def encoded(last):
    parts = (OneHotEncoder(), ["home town", "rooms"]), (StandardScaler(), ["income", "age"])
    return make_pipeline(make_column_transformer(*parts, remainder="passthrough"), last)


ON_FRAMES = {
    "linear": lambda: encoded(linear_model.LinearRegression()),
    "forest": lambda: encoded(ensemble.RandomForestRegressor(**FEW, max_depth=4)),
    "encoded xgboost": lambda: encoded(xgb.XGBRegressor(**XGB)),
    "histograms": lambda: ensemble.HistGradientBoostingRegressor(max_iter=4),
    "xgboost": lambda: xgb.XGBRegressor(**XGB, enable_categorical=True),
    "lightgbm": lambda: lgb.LGBMRegressor(**LGB, min_data_per_group=5),
}


@pytest.mark.parametrize("name", ON_FRAMES)
def test_mixed_tables_match_integration(name):
    frame, w = people()
    towns = pd.CategoricalDtype(["Oslo", "Bern", "Lima"])
    table = frame[frame.columns[::-1]].astype({"home town": towns})
    target = frame.age / 10 + 3 * (frame["home town"] == "Oslo") + frame.rooms * frame.owns
    model = ON_FRAMES[name]().fit(table, target)
    assert_allclose(expected_prediction(model, w, frame), margins(model, table), atol=1e-5)
    grid = pd.MultiIndex.from_product([np.linspace(-40, 120, 8001), towns.categories])
    filled = table.iloc[[0] * len(grid)].reset_index(drop=True)
    filled[["age", "home town"]] = grid.to_frame(index=False)
    filled = filled.astype({"home town": towns})
    p, outputs = density(w, w.columns.read(filled).values), margins(model, filled)
    mean = p @ outputs / p.sum()
    x = frame[:1].assign(**{"age": NAN, "home town": None})
    found = expected_prediction(model, w, x, variance=True)
    assert_allclose(found[:2], [[mean], [p @ (outputs - mean) ** 2 / p.sum()]], 2e-3)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestRegressor(**FEW, max_depth=4),
        ensemble.HistGradientBoostingRegressor(max_iter=4),
        xgb.XGBRegressor(**XGB),
        lgb.LGBMRegressor(**LGB),
    ],
)
def test_values_on_a_threshold_go_the_library_s_way(model):
    x = np.random.default_rng(0).normal(size=(200, 1))
    w = world.learn(x, states=2, epochs=1)
    model.fit(x, x[:, 0] * 10)
    thresholds = expectation.read_model(model, w, "margin", "exact").exact().thresholds
    steps = np.array([0, 2e-16, 2e-8, 5e-8, 1e-7, 2e-7])
    near = np.outer(thresholds, 1 + np.r_[steps, -steps]).reshape(-1, 1)
    for rows_ in near, near.astype(np.float32):
        assert_allclose(expected_prediction(model, w, rows_), margins(model, rows_), atol=1e-4)


def test_a_dump_is_its_booster(tmp_path):
    w, x = learned(SIZES), hidden(X[:20])
    model = xgb.XGBRegressor(**XGB, base_score=0.25).fit(X, REAL)
    model.get_booster().dump_model(tmp_path / "dump.json", dump_format="json")
    dump = world.read_xgboost_dump(tmp_path / "dump.json", base_margin=0.25)
    assert_allclose(expected_prediction(dump, w, x), expected_prediction(model, w, x), atol=1e-5)
    model.save_model(tmp_path / "model.json")
    with pytest.raises(ValueError, match="save_model"):
        world.read_xgboost_dump(tmp_path / "model.json")


def test_linear_layers_are_exact():
    w, x, model = learned(SIZES), hidden(X[:20]), nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 1))
    outputs = model(torch.tensor(everything(w)[0]).float()).detach()
    found = expected_prediction(model, w, torch.tensor(x).float(), variance=True)
    assert found.mean.dtype == torch.float32
    assert_allclose(found[:2], moments(w, x, outputs), atol=1e-6)


def test_anything_else_is_sampled_by_name(monkeypatch):
    w, x = learned(SIZES), hidden(X[:40], 0.7)
    table, logistic = everything(w)[0], MODELS["logistic"]()
    network = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 2))
    neighbours = KNeighborsRegressor(400, weights="distance").fit(X + 0.1, REAL)
    curved = make_pipeline(PolynomialFeatures(), linear_model.Ridge()).fit(X, REAL)
    counts, booster = linear_model.PoissonRegressor().fit(X, THREE), MODELS["xgboost booster"]()
    monkeypatch.setattr(expectation, "_AT_ONCE", 1500)
    for model, options, outputs in [
        (network, {}, network(torch.tensor(table).float()).detach()),
        (logistic, {"output": "probability"}, logistic.predict_proba(table)),
        (logistic.predict_proba, {}, logistic.predict_proba(table)),
        (booster, {"output": "probability"}, expit(margins(booster, table))),
        (lambda y: y.sum(1), {"output": "probability"}, expit(table.sum(1))),
        (neighbours, {}, neighbours.predict(table)),
        (curved, {}, curved.predict(table)),
        (counts, {}, counts.predict(table)),
    ]:
        with pytest.raises(UnsupportedError, match="method='sample'"):
            expected_prediction(model, w, x, **options)
        some = x[:4] if model is neighbours else x
        found = expected_prediction(model, w, some, method="sample", draws=400, **options)
        mean, variance = moments(w, some, outputs)
        errors = np.sqrt(variance.clip(0) / 400)
        assert (abs(found.mean.numpy() - mean) <= 5 * errors + 1e-6).all()
        assert found.standard_error.mean() == pytest.approx(errors.mean(), rel=0.15)


def test_bad_calls_are_named(tmp_path, monkeypatch):
    (frame, mixed), w = people(), learned(SIZES)
    ridge = linear_model.Ridge()
    with pytest.raises(NotFittedError):
        expected_prediction(ridge, w, X)
    with pytest.raises(UnsupportedError, match="Cannot use a dict"):
        expected_prediction({}, w, X)
    with pytest.raises(ValueError, match="takes 3 columns, but the world has 5"):
        expected_prediction(ridge.fit(X[:, :3], REAL), w, X)
    with pytest.raises(UnsatisfiableError, match="row 1"):
        expected_prediction(ridge, world.read_psdd(written(tmp_path, PSDD)), [[1, 1, 1], [1, 0, 1]])
    with pytest.raises(ValueError, match="takes column 'height'"):
        expected_prediction(ridge.fit(pd.DataFrame({"height": [0, 1]}), [0, 1]), mixed, frame)
    with pytest.raises(ValueError, match=r"Column 1 has 7\.0 in row 0"):
        expected_prediction(MODELS["tree"](), w, [[0, 7, NAN, 0, 0]])
    with pytest.raises(ValueError, match="method must be"):
        expected_prediction(ridge, w, X, method="taylor")
    by_age = make_pipeline(OneHotEncoder(handle_unknown="ignore"), linear_model.Ridge())
    with pytest.raises(UnsupportedError, match="continuous column 'age'"):
        expected_prediction(by_age.fit(frame[["age"]].round(), frame.income), mixed, frame)

    class Clipped(linear_model.Ridge):
        def predict(self, X):
            return super().predict(X).clip(0)

    with pytest.raises(UnsupportedError, match="not those of its weights"):
        expected_prediction(Clipped().fit(X, REAL), w, X)
    monkeypatch.setattr(forest, "_MOST_WORK", 1000)
    with pytest.raises(TooComplexError, match=r"row 0.*method='sample'"):
        expected_prediction(MODELS["forest"](), w, [[NAN] * 5], variance=True)


@pytest.mark.parametrize("name", ["logistic", "forest", "boosting", "xgboost booster"])
def test_an_explanation_is_the_best_set_with_a_true_bound(name):
    model, w = MODELS[name](), learned(SIZES)
    table = everything(w)[0]
    outputs = margins(model, table).astype(float)
    outputs = np.c_[0 * outputs, outputs] if outputs.ndim == 1 else outputs
    subsets = [[*s] for size in range(3) for s in itertools.combinations(range(5), size)]
    for x in X[:3]:
        choice = outputs[(table == x).all(1)].argmax()
        given = np.array([np.where(np.isin(range(5), s), x, NAN) for s in subsets])
        leads = moments(w, given, np.delete(outputs[:, [choice]] - outputs, choice, 1))[0].min(1)
        found = sufficient_explanation(model, w, x, size=2, probability=None, draws=2000)
        own = subsets.index(sorted(found.features))
        assert found.decision == choice
        assert [found.expected_margin, leads[own]] == pytest.approx([leads.max()] * 2, abs=1e-5)
        kept = moments(w, given, outputs.argmax(1) == choice)[0][own]
        assert found.bound <= kept + 1e-6
        assert abs(found.probability - kept) <= 4 * found.standard_error + 2e-3


def test_an_explanation_stops_once_it_suffices():
    frame, w = people()
    approved = np.where((frame.age > 45) & (frame["home town"] == "Bern"), "yes", "no")
    model = encoded(tree.DecisionTreeClassifier()).fit(frame, approved)
    x = frame[approved == "yes"].iloc[0]
    found = sufficient_explanation(model, w, x, probability=1)
    assert found.values == {"age": x.age, "home town": "Bern"}
    assert (found.decision, found.probability, found.bound) == ("yes", 1, 1)
    assert "home town = 'Bern'" in str(found)
    sampled = sufficient_explanation(model, w, x, probability=1, method="sample", beam=2, draws=50)
    assert (sampled.probability, sampled.bound) == (1, 0)
    assert (
        sufficient_explanation(model, w, frame[approved == "no"][:1], probability=0.5).features
        == []
    )


def test_ties_go_to_the_likelier_values_and_the_picture_marks_them():
    x = np.random.default_rng(0).random((500, 4)) < [0.2, 0.6, 0.5, 0.5]
    model, w = tree.DecisionTreeClassifier().fit(x, x[:, 0] | x[:, 1]), world.learn(x, states=1)
    found = sufficient_explanation(model, w, [1, 1, 0, 0])
    assert found.features == [1]
    image = found.plot(ax=Figure().subplots()).images[0].get_array()
    assert (np.ptp(image, axis=2) > 0).tolist() == [[False, True], [False, False]]
    with pytest.raises(ValueError, match="4 pixels"):
        found.plot((3, 3))


def test_an_explanation_needs_one_decision():
    w, model = learned(SIZES), linear_model.Ridge().fit(X, REAL)
    with pytest.raises(ValueError, match="Give threshold="):
        sufficient_explanation(model, w, X[0])
    assert sufficient_explanation(model, w, X[0], threshold=99).decision == 0
    with pytest.raises(ValueError, match="one row, but x has 2"):
        sufficient_explanation(model, w, X[:2])
    with pytest.raises(ValueError, match="Column 2 is missing"):
        sufficient_explanation(model, w, [0, 0, NAN, 0, 0])


def test_a_booster_gives_probabilities_only_if_its_objective_does():
    law = world.learn(X, hidden=False)
    ask = partial(world.expected_prediction, output="probability", method="sample")
    for model in (
        xgb.XGBClassifier(**XGB, objective="multi:softmax").fit(X, THREE).get_booster(),
        xgb.XGBClassifier(**XGB, objective="binary:logitraw").fit(X, TWO).get_booster(),
        lgb.LGBMRegressor(**LGB).fit(X, REAL).booster_,
    ):
        with pytest.raises(ValueError, match="gives no probabilities"):
            ask(model, law, X[:2])
    model = lgb.LGBMClassifier(**LGB).fit(X, THREE).booster_
    assert_allclose(ask(model, law, X[:2]).mean, model.predict(X[:2]))
