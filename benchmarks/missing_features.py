"""Expected predictions beside imputation, as features go missing (Khosravi et al., 2019)."""

import warnings
from collections import defaultdict

import data
import numpy as np
import torch
import xgboost
from harness import data_folder, header
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge

from suchthat import world

SHARES = 0.1, 0.3, 0.5, 0.7, 0.9
TREES = {"n_estimators": 50, "max_depth": 4, "n_jobs": 1}


def hide(x, share, seed):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


def regression(name):
    """The first ten of the usual splits."""
    file = np.load(data_folder("uci") / f"{name}.npz")
    x, y = file["X"], file["y"].ravel()
    for test in file["test_mask"][:10]:
        yield x[~test], y[~test], x[test], y[test]


def classification(splits):
    """One split, with each third of the first 3,000 test rows as a repeat."""
    (x, y), _, test = ([part.double().numpy() for part in rows] for rows in splits)
    for rows in np.split(np.arange(3000), 3):
        yield x, y, test[0][rows], test[1][rows]


def margins(model, x):
    if isinstance(model, xgboost.XGBModel):
        return model.predict(x, output_margin=True)
    return x @ model.coef_.ravel() + model.intercept_


def compare(name, repeats, models, score):
    scores = defaultdict(list)
    for seed, (x, y, x_test, y_test) in enumerate(repeats):
        # Every column with more than two values is a measurement, so a test row may have a new one.
        real = [i for i, column in enumerate(x.T) if len(set(column)) > 2]
        w = world.learn(x, continuous=real, seed=seed, progress=False)
        imputers = {"mean": SimpleImputer().fit(x), "iterative": IterativeImputer().fit(x)}
        gaps = [hide(x_test, share, seed) for share in SHARES]
        filled = {key: [*map(imputer.transform, gaps)] for key, imputer in imputers.items()}
        for kind, model in models.items():
            model.fit(x, y)
            found = [world.expected_prediction(model, w, rows).numpy() for rows in gaps]
            scores[kind, "expected"].append([score(outputs, y_test) for outputs in found])
            for key, tables in filled.items():
                found = [margins(model, rows) for rows in tables]
                scores[kind, key].append([score(outputs, y_test) for outputs in found])
    for kind in models:
        show(f"{name}, {kind}", [np.mean(scores[kind, key], 0) for key in ("expected", *imputers)])


def show(name, methods):
    cells = (" / ".join(f"{x:#.3g}" for x in scores) for scores in zip(*methods, strict=True))
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def rmse(outputs, y):
    return np.sqrt(np.mean((outputs - y) ** 2))


def accuracy(margins, y):
    return 100 * np.mean((margins > 0) == y)


def digits():
    """The authors' circuit and trees. With no training images, the means are the circuit's."""
    folder = data_folder("mnist35")
    w, trees = (
        world.read_psdd(folder / "mnist35.psdd.gz"),
        world.read_xgboost_dump(folder / "xgboost.json.gz"),
    )
    test = np.load(folder / "test.npz")
    gaps = [hide(test["X"], share, 0) for share in SHARES]
    filled = [np.where(np.isnan(x), w.mean.round(), x) for x in gaps]  # the trees split at 0.5
    outputs = (
        [world.expected_prediction(trees, w, x).numpy() for x in own] for own in (gaps, filled)
    )
    show("MNIST 3 or 5, trees", [[accuracy(x, test["y"]) for x in own] for own in outputs])


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", ConvergenceWarning)
    shares = [f"{share:.0%}" for share in SHARES]
    header("RMSE", *shares)
    for name in "boston", "concrete", "energy":
        models = {"linear": Ridge(), "trees": xgboost.XGBRegressor(**TREES)}
        compare(name.title(), regression(name), models, rmse)
    header("Accuracy, %", *shares)
    models = {"linear": LogisticRegression(), "trees": xgboost.XGBClassifier(**TREES)}
    compare("MAGIC", classification(data.magic()), models, accuracy)
    digits()
