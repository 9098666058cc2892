"""Each example, run as a user runs it, in a folder of its own."""

import os
import re
import runpy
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


# Each example has a function of its name in `claims/`, which takes what `run` returns.
CLAIMS = {
    name: claim
    for path in Path(__file__).with_name("claims").glob("*.py")
    for name, claim in runpy.run_path(path).items()
}


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_a_quick_run_learns_and_draws(name, tmp_path):
    assert name in CLAIMS, "State what the new example's output must show."
    CLAIMS[name](run(name, tmp_path, "--quick"))


def test_the_demo_reads_97_percent_of_held_out_digits(tmp_path):
    assert run("digit_sums", tmp_path)["Held-out digit accuracy"][0] >= 97
