"""Learn who was qualified from past hiring decisions that favoured one group."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from suchthat.world import FairClassifier

HIRED = np.array([[0.35, 0.9], [0.05, 0.6]])  # by group, and by whether qualified


def applicants(count, random):
    """Half of each group is qualified. Group B has fewer referrals and shorter careers."""
    group, qualified = 1 * (random.random(count) < 0.4), random.integers(2, size=count)
    frame = pd.DataFrame({"group": np.array(["A", "B"])[group]})
    frame["test score"] = random.normal(55 + 15 * qualified, 10)
    frame["years"] = random.gamma(2 + 2 * qualified, 2 - 0.7 * group)
    frame["referred"] = random.random(count) < 0.3 + 0.4 * qualified - 0.25 * group
    for task in "abcd":
        frame[f"passed task {task}"] = random.random(count) < 0.3 + 0.4 * qualified
    return frame, random.random(count) < HIRED[group, qualified], qualified == 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="learn from fewer applicants")
    random = np.random.default_rng(0)
    past, hired, _ = applicants(5_000 if parser.parse_args().quick else 20_000, random)
    new, _, qualified = applicants(5_000, random)

    fair = FairClassifier(sensitive="group", random_state=0).fit(past, hired)
    plain = LogisticRegression(max_iter=1000).fit(past.drop(columns="group"), hired)
    decisions = pd.DataFrame(
        {"Blind to group": plain.predict(new.drop(columns="group")), "Fair": fair.predict(new)}
    )
    rates = 100 * decisions.groupby(new.group).mean()
    print(f"{'':16}{'right, %':>10}{'A hired, %':>12}{'B hired, %':>12}")
    for name, own in decisions.items():
        right = 100 * (own == qualified).mean()
        print(f"{name:16}{right:10.1f}{rates[name].A:12.1f}{rates[name].B:12.1f}")
    print(f"Qualified and hired in the past, %: {100 * fair.bias_[:, 1].round(2)} of A and B")
    print("Gaps: {:.3f} in probabilities, {:.3f} in decisions".format(*fair.gaps(new)))

    figure, ax = plt.subplots(figsize=(5, 3.4), layout="constrained")
    rates.T.plot.bar(ax=ax, rot=0, ylabel="Hired, %")
    figure.savefig("fair_hiring.png")
    print("Saved fair_hiring.png")
