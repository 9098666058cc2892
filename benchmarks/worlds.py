"""Learning and querying a world beside cirkit, and the cost of predictions and explanations."""

import copy
import importlib.util
import math
import statistics
import time
from functools import partial

import numpy as np
import torch
import xgboost
from harness import data_folder, header, milliseconds
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

from suchthat import constraint, world

STATES, BATCH = 16, 512


def timed(step, *args, **options):
    start = time.process_time()
    return step(*args, **options), time.process_time() - start


def splits(name):
    file = np.load(data_folder("density") / f"{name}.npz")
    return [torch.from_numpy(file[part]).long() for part in ("train", "valid", "test")]


def cirkit_tree(train, valid, epochs):
    """The same hidden Chow-Liu tree, by Adam until three epochs bring no gain, and its epochs."""
    from cirkit.pipeline import PipelineContext
    from cirkit.templates.data_modalities import tabular_data

    symbolic = tabular_data(
        "chow-liu-tree",
        data=train,
        input_layers={"name": "categorical", "args": {"num_categories": 2}},
        num_input_units=STATES,
        sum_product_layer="cp",
        num_sum_units=STATES,
    )
    context = PipelineContext(backend="torch", semiring="lse-sum", fold=True, optimize=True)
    circuit, scores = context.compile(symbolic), []
    optimizer = torch.optim.Adam(circuit.parameters(), 0.1)
    while len(scores) < epochs and (not scores or len(scores) - np.argmax(scores) <= 3):
        for batch in train[torch.randperm(len(train))].split(BATCH):
            optimizer.zero_grad()
            (-circuit(batch).mean()).backward()
            optimizer.step()
        with torch.no_grad():
            scores.append(circuit(valid).mean().item())
        if scores[-1] == max(scores):
            best = copy.deepcopy(circuit.state_dict())
    circuit.load_state_dict(best)
    return circuit, len(scores)


def likelihoods():
    header("Test log-likelihood", "Columns", "Chow-Liu tree", "Default", "Seconds")
    for name in "nltcs", "plants", "jester":
        train, valid, test = splits(name)
        plain = world.learn(train, valid, hidden=False).log_prob(test).mean()
        w, seconds = timed(world.learn, train, valid, progress=False)
        cells = f"{plain:.3f} | {w.log_prob(test).mean():.3f} | {seconds:.2f}"
        print(f"| {name} | {train.shape[1]} | {cells} |")


def beside_cirkit(name):
    from cirkit.backend.torch.queries import IntegrateQuery

    train, valid, test = splits(name)
    w, ours = timed(world.learn, train, valid, states=STATES, progress=False)
    (circuit, epochs), theirs = timed(cirkit_tree, train, valid, 40)
    query, cells = IntegrateQuery(circuit), []
    for rows in 1, 1024:
        x, hidden = test[:rows], torch.rand(rows, test.shape[1]) < 0.5
        gaps = x.float().masked_fill(hidden, math.nan)
        with torch.no_grad():
            a, b = milliseconds(partial(w.log_prob, gaps), partial(query, x, integrate_vars=hidden))
        cells.append(f"{a:.3f} / {b:.2f} ({b / a:.0f}x)")
    with torch.no_grad():
        scores = f"{w.log_prob(test).mean():.3f} / {circuit(test).mean():.3f}"
    training = f"{ours:.2f} / {theirs:.1f} ({theirs / ours:.0f}x)"
    print(f"| {name} | {scores} | {training} | {epochs} | {' | '.join(cells)} |")


def predictions():
    file = np.load(data_folder("uci") / "concrete.npz")
    x, y = file["X"], file["y"].ravel()
    w, gaps = (
        world.learn(x),
        np.where(np.random.default_rng(0).random(x.shape) < 0.3, np.nan, x)[:200],
    )
    header("ms", "One row", "A row of 200", "With variance", "1,000 samples")
    for name, model in {
        "Ridge": Ridge(),
        "XGBoost, 100 trees of depth 4": xgboost.XGBRegressor(max_depth=4, n_jobs=1),
        "Random forest, 100 full trees": RandomForestRegressor(),
    }.items():
        model.fit(x, y)

        cost = partial(cost_of_a_row, model, w)
        exact = f"{cost(gaps[:20], variance=True):.3g}" if "forest" not in name else "not run"
        cells = f"{cost(gaps[1:2]):.3g} | {cost(gaps):.3g} | {exact}"
        print(f"| {name} | {cells} | {cost(gaps, method='sample'):.3g} |")


def cost_of_a_row(model, w, rows, **options):
    world.expected_prediction(model, w, rows[:2], **options)
    return 1e3 * timed(world.expected_prediction, model, w, rows, **options)[1] / len(rows)


def explanations():
    folder = data_folder("mnist35")
    w, trees = (
        world.read_psdd(folder / "mnist35.psdd.gz"),
        world.read_xgboost_dump(folder / "xgboost.json.gz"),
    )
    images = np.load(folder / "test.npz")["X"][:20]
    world.sufficient_explanation(trees, w, images[0], size=1)
    header("20 images", "Pixels", "Probability", "Bound", "Mean seconds", "Slowest")
    for name, probability in ("Up to 30 pixels", None), ("Until 95%", 0.95):
        runs = [
            timed(world.sufficient_explanation, trees, w, x, probability=probability)
            for x in images
        ]
        means = np.mean([(len(e.features), e.probability, e.bound) for e, _ in runs], 0)
        seconds = [taken for _, taken in runs]
        cells = "{:.1f} | {:.4f} | {:.3f}".format(*means)
        print(f"| {name} | {cells} | {statistics.mean(seconds):.2f} | {max(seconds):.2f} |")


def constraints():
    train, valid, test = splits("plants")
    w = world.learn(train, valid, progress=False)
    q = w.given(test[:256].float().masked_fill(torch.rand(256, 69) < 0.9, math.nan))
    header("On plants", "First call, ms", "256 rows, ms")
    constraint(lambda y: y[1] != y[2]).log_prob(q)
    for name, rule in {
        "`y[0] or y[30] or not y[60]`": constraint(lambda y: y[0] or y[30] or not y[60]),
        "`y.sum() <= 20`": constraint(lambda y: y.sum() <= 20),
        "`y[:30].sum() > y[30:].sum()`": constraint(lambda y: y[:30].sum() > y[30:].sum()),
    }.items():
        first, later = (1e3 * timed(rule.log_prob, q)[1] for _ in range(2))
        print(f"| {name} | {first:.0f} | {later:.1f} |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    world.learn(splits("nltcs")[0], epochs=1)  # compiles the kernels
    likelihoods()
    if importlib.util.find_spec("cirkit"):
        cirkit_tree(*splits("nltcs")[:2], 1)
        header(
            "Ours / cirkit",
            "Test log-likelihood",
            "Training, s",
            "Its epochs",
            "1 marginal, ms",
            "1,024, ms",
        )
        for name in "nltcs", "plants", "jester":
            beside_cirkit(name)
    else:
        print("\nSkipped cirkit, which is not installed. docs/benchmarks.md has the command.")
    for table in predictions, explanations, constraints:
        table()
