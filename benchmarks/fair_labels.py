"""The latent fair label on synthetic and on public data (Choi, Dang and Van den Broeck, 2021)."""

import json
from collections import defaultdict

import numpy as np
import torch
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from harness import data_folder, header
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from suchthat.world import FairClassifier

BIAS = np.array([[0.4, 0.9], [0.1, 0.8]])  # P(label | group, fair label)


def synthetic(features, random, count=30_000):
    """Each group and fair label has a random tree over the features. The group is column 0."""
    group, fair = 1 * (random.random(count) < 0.3), random.integers(2, size=count)
    x = np.zeros((count, features), int)
    for rows in (np.flatnonzero(2 * group + fair == case) for case in range(4)):
        order = random.permutation(features)
        for done, column in enumerate(order):
            parent = x[rows, random.choice(order[:done])] if done else 0
            x[rows, column] = random.random(len(rows)) < random.uniform(0.1, 0.9, 2)[parent]
    return np.c_[group, x], 1 * (random.random(count) < BIAS[group, fair]), fair


def fairlearn_thresholds(x, y, test, s):
    model = ThresholdOptimizer(estimator=LogisticRegression(), predict_method="predict_proba")
    model.fit(x, y, sensitive_features=x[:, s])
    return model.predict(test, sensitive_features=test[:, s], random_state=0)


def fairlearn_reduction(x, y, test, s):
    model = ExponentiatedGradient(LogisticRegression(), DemographicParity())
    return model.fit(x, y, sensitive_features=x[:, s]).predict(test, random_state=0)


def gap(values, group):
    return values[group == 0].mean() - values[group == 1].mean()


def show(name, results, form="{:.3f} / {:+.3f}"):
    cells = (form.format(*np.mean(own, 0)) for own in results.values())
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def recovery(features):
    results = defaultdict(list)
    for seed in range(5):
        x, label, fair = synthetic(features, np.random.default_rng(seed))
        train, test = (x[:20_000], label[:20_000]), x[20_000:]
        boosting = HistGradientBoostingClassifier(random_state=0)
        models = FairClassifier(0, random_state=0, progress=False), LogisticRegression(), boosting
        decisions = [model.fit(*train).predict(test) for model in models]
        for method, own in enumerate([*decisions, fairlearn_thresholds(*train, test, 0)]):
            results[method].append(((own == fair[20_000:]).mean(), gap(own, test[:, 0])))
    show(f"{features} features", results)


def public(name):
    """Each fold trains on its training and validation rows. Returns what the model itself says."""
    file = np.load(data_folder("fairpc") / f"{name}.npz")
    names = file["columns"].tolist()
    y = file["data"][:, names.index(file["decision"])].astype(int)
    x = np.delete(file["data"], names.index(file["decision"]), 1).astype(float)
    s = [n for n in names if n != file["decision"]].index(file["sensitive"])
    results, own = defaultdict(list), []
    for held in file["split"] == 2:
        train, test = (x[~held], y[~held]), x[held]
        model = FairClassifier(s, random_state=0, progress=False).fit(*train)
        decisions = [model.predict(test)]
        decisions += [
            m.fit(*train).predict(test) for m in (DummyClassifier(), LogisticRegression())
        ]
        decisions += fairlearn_thresholds(*train, test, s), fairlearn_reduction(*train, test, s)
        for method, found in enumerate(decisions):
            results[method].append(((found == y[held]).mean(), gap(found, test[:, s])))
        p, rows = model.predict_proba(test)[:, 1], np.c_[test, y[held], np.full(len(test), np.nan)]
        likelihood, accuracy = model.world_.log_prob(rows).mean(), ((p > 0.5) == y[held]).mean()
        own.append((likelihood, accuracy, gap(p, test[:, s]), gap(p > 0.5, test[:, s])))
    show(name, results)
    return np.mean(own, 0)


if __name__ == "__main__":
    torch.set_num_threads(1)
    header(
        "Accuracy on the fair label / gap",
        "FairClassifier",
        "Logistic",
        "Boosting",
        "fairlearn, thresholds",
    )
    for features in 10, 20, 30:
        recovery(features)
    reference = json.loads((data_folder("fairpc") / "reference.json").read_text())
    header(
        "Accuracy on the label / gap",
        "FairClassifier",
        "Majority",
        "Logistic",
        "fairlearn, thresholds",
        "fairlearn, reduction",
    )
    ours = {name: public(name) for name in ("compas", "adult", "german")}
    header(
        "Ours / the authors'",
        "Log-likelihood",
        "Accuracy at 0.5",
        "Gap in probability",
        "Gap at 0.5",
    )
    keys = "log_likelihood", "accuracy", "discrimination_prob", "discrimination_thresholded"
    for name, own in ours.items():
        theirs = [reference[name]["mean_10_folds"][key] for key in keys]
        show(
            name,
            {key: [pair] for key, *pair in zip(keys, own, theirs, strict=True)},
            "{:.3f} / {:.3f}",
        )
