"""Find the few pixels that are enough for boosted trees to tell a 3 from a 5."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import train_test_split

from suchthat import world

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="explain two images only")
    count = 2 if parser.parse_args().quick else 6
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    chosen = np.isin(digits, [3, 5])
    x, x_test, y, y_test = train_test_split(pixels[chosen] > 7, digits[chosen], random_state=0)
    model = GradientBoostingClassifier(n_estimators=20, max_features=8, random_state=0).fit(x, y)
    images = world.learn(x)
    print(f"Held-out accuracy, %: {100 * model.score(x_test, y_test):.1f}")

    figure, axes = plt.subplots(1, count, figsize=(1.8 * count, 2.1), layout="constrained")
    print(f"{'':9}{'digit':>7}{'pixels':>8}{'probability':>13}{'at least':>10}")
    for number, ax in enumerate(axes):
        found = world.sufficient_explanation(model, images, x_test[number], probability=0.99)
        found.plot(ax=ax).title.set_size(10)
        cells = f"{len(found.features):8}{found.probability:13.3f}{found.bound:10.3f}"
        print(f"Image {number}  {found.decision:7}{cells}")
    figure.savefig("sufficient_pixels.png")
    print("Saved sufficient_pixels.png")
