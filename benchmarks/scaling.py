"""Each engine's step on two threads, at ten times the size and over many steps, and cold starts."""

import gc
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from harness import milliseconds, resident_megabytes
from torch.distributions import Bernoulli, Normal
from training import header, row

import suchthat
from suchthat.nn import PAL, KSubset

LONG_RUN = 10_000


def circuit(rows, size):
    loss = suchthat.constraint_loss(lambda y: y[:-2] + y[1:-1] + y[2:] <= 2)
    logits = torch.randn(rows, size, requires_grad=True)
    return lambda: loss(Bernoulli(logits=logits, validate_args=False)).backward()


def count(rows, size):
    layer, logits = KSubset(10), torch.randn(rows, size, requires_grad=True)
    return lambda: layer(logits)[:, 0].sum().backward()


def gaussian(rows, size):
    rule = suchthat.constraint(lambda z: z.sum() == 0)
    loc = torch.randn(rows, size, requires_grad=True)
    return lambda: rule.condition(Normal(loc, 1.0)).rsample()[:, 0].sum().backward()


def region(rows, size):
    """The size is the number of cells."""
    layer = PAL(16, lambda y: y.norm() >= 0.5, ([0, 0], [1, 1]), knots=round(size**0.5) + 1)
    features, targets = torch.randn(rows, 16), torch.full((rows, 2), 0.75)
    return lambda: layer(features).log_prob(targets).sum().backward()


ENGINES = {
    "Circuit: no three ones in a row, of 200 bits": (circuit, 200),
    "`KSubset`: 10 of 200": (count, 200),
    "Gaussian: 200 reals sum to 0": (gaussian, 200),
    "`PAL`: outside a disc, 169 cells": (region, 169),
}


def first_call(step):
    gc.collect()
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def on_threads(count, step):
    torch.set_num_threads(count)
    return milliseconds(step, seconds=0.2)[0]


def engines():
    header(
        "Step",
        "4,096 rows, ms",
        "Gain from two threads",
        "10x the rows",
        "10x the size",
        "Its compiling",
        f"MB after {LONG_RUN:,} steps",
    )
    for name, (make, size) in ENGINES.items():
        make(2, size - 30)()
        two, one = (on_threads(threads, make(4096, size)) for threads in (2, 1))
        usual, tall, wide = make(256, size + 27), make(2560, size + 27), make(256, 10 * (size + 27))
        firsts = first_call(usual), first_call(wide)
        times = milliseconds(usual, tall, wide)
        step = make(4, size)
        milliseconds(step)
        before = resident_megabytes()
        for _ in range(LONG_RUN):
            step()
        growth = (times[1] / times[0], times[2] / times[0], firsts[1] / firsts[0])
        ratios = (f"{x:.1f}x" for x in (one / two, *growth))
        row(name, f"{one:.1f}", *ratios, f"{resident_megabytes() - before:+.1f}")


def cold_starts():
    header("In a new process, with kernels cached", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        clauses, script = Path(folder, "a.cnf"), Path(folder, "a.smt2")
        clauses.write_text("p cnf 3 2\n1 2 0\n-1 3 0\n")
        script.write_text("(declare-const x Real) (assert (< 0 x 1))")
        step = "import scaling; scaling.{}(8, 100)()"
        commands = {
            "`import torch`": ["-c", "import torch"],
            "`import suchthat`": ["-c", "import suchthat"],
            "A circuit's first step": ["-c", step.format("circuit")],
            "A PAL's first step": ["-c", step.format("region")],
            "`suchthat count`": ["-m", "suchthat", "count", clauses],
            "`suchthat integrate`": ["-m", "suchthat", "integrate", script],
        }
        for name, words in commands.items():

            def run(words=words):
                here = Path(__file__).parent
                subprocess.run([sys.executable, *words], check=True, capture_output=True, cwd=here)

            row(name, f"{min(first_call(run) for _ in range(2)):.1f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    engines()
    cold_starts()
