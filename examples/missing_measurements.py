"""Diagnose tumours with a forest that needs 30 measurements, when most were never taken."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from suchthat import world

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use a small forest")
    trees = 10 if parser.parse_args().quick else 50
    x, y = load_breast_cancer(return_X_y=True, as_frame=True)
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.3, random_state=0)
    forest = RandomForestClassifier(trees, max_depth=5, random_state=0).fit(x, y)
    tumours = world.learn(x, seed=0)

    random, shares, accuracies = np.random.default_rng(0), [0, 30, 50, 70, 80, 90], []
    print(f"{'Accuracy, %':14}{'expected':>10}{'mean imputed':>15}")
    for share in shares:
        gaps = x_test.mask(100 * random.random(x_test.shape) < share)
        expected = world.expected_prediction(forest, tumours, gaps).numpy().argmax(1)
        imputed = forest.predict(gaps.fillna(x.mean()))
        accuracies.append([100 * (guess == y_test).mean() for guess in (expected, imputed)])
        print("{:14}{:10.1f}{:15.1f}".format(f"{share}% missing", *accuracies[-1]))

    one = world.expected_prediction(forest, tumours, gaps.iloc[0], variance=True)
    print(f"From {gaps.iloc[0].count()} measurements, the first is benign with {one.mean[1]:.2f},")
    print(f"which the others would move by about {one.variance[1].sqrt():.2f}.")

    figure, ax = plt.subplots(figsize=(5, 3.4), layout="constrained")
    ax.plot(shares, accuracies, "o-", label=["Expected prediction", "Mean imputation"], linewidth=3)
    ax.set(xlabel="Measurements missing, %", ylabel="Held-out accuracy, %")
    ax.legend()
    figure.savefig("missing_measurements.png")
    print("Saved missing_measurements.png")
