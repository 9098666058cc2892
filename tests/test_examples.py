"""Each example, run as a user runs it, in a folder of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, folder, *flags):
    """The numbers on each line of the example's output, by the words that begin the line."""
    command = [sys.executable, EXAMPLES / f"{name}.py", *flags]
    environment = os.environ | {"MPLBACKEND": "agg", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    assert done.stdout.endswith(f"Saved {name}.png\n")
    assert imread(folder / f"{name}.png")[..., :3].std() > 0.1  # a blank page has none
    lines = (re.split(r": |\s{2,}", line) for line in done.stdout.splitlines())
    return {
        label: [float(number) for number in re.findall(r"\d[\d.e+-]*", " ".join(cells))]
        for label, *cells in lines
    }


def digit_sums(figures):
    assert figures["Held-out digit accuracy"][0] > 90


def downscaling(figures):
    assert max(figures["Constrained"][1:]) < 1e-3 < min(figures["Unconstrained"][1:])


def learning_to_explain(figures):
    learned, random = (
        figures[f"Held-out accuracy from 6 {kind} pixels"][0] for kind in ("learned", "random")
    )
    assert learned > random + 20


def subset_vae(figures):
    baseline = figures["Held-out loss of independent pixels"][0]
    assert figures["Held-out loss of the VAE (-ELBO)"][0] < baseline - 1


def weak_labels(figures):
    for task in ("proportions", "bags", "positives"):
        assert figures[f"Held-out accuracy from {task}"][0] > 80


CLAIMS = {
    claim.__name__: claim
    for claim in (digit_sums, downscaling, learning_to_explain, subset_vae, weak_labels)
}


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_a_quick_run_learns_and_draws(name, tmp_path):
    assert name in CLAIMS, "State what the new example's output must show."
    CLAIMS[name](run(name, tmp_path, "--quick"))


def test_the_demo_reads_97_percent_of_held_out_digits(tmp_path):
    assert run("digit_sums", tmp_path)["Held-out digit accuracy"][0] >= 97
