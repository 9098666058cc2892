"""Monotone envelopes beside a HiGHS MILP and z3's optimiser, and the time that `verify` takes."""

import statistics
import sys
import time
from fractions import Fraction
from pathlib import Path

import torch
import z3
from harness import data_folder, milliseconds
from training import header, mlp, row

from suchthat.monotone import Envelope, verify

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from relu_networks import big_m_program, highs_extreme, released, search_box

Z3_ROWS, HIGHS_SECONDS = 5, 5


def timed(function, *args, **options):
    start = time.process_time()
    return function(*args, **options), 1e3 * (time.process_time() - start)


def highs(model, low, high):
    """The maximum, and the time to solve for it. Building the program is not counted."""
    program = big_m_program(model, low, high, "upper")
    return timed(highs_extreme, *program, "upper", time_limit=HIGHS_SECONDS)


def smt(model, low, high):
    """The same by optimisation modulo linear real arithmetic, as COMET does it."""
    solver, values = z3.Optimize(), []
    for i, ends in enumerate(zip(low, high, strict=True)):
        least, most = (z3.RealVal(Fraction(end)) for end in ends)
        values.append(least if ends[0] == ends[1] else z3.Real(f"x{i}"))
        solver.add(least <= values[-1], values[-1] <= most)
    for layer in model[::2]:
        sums = [
            z3.Sum([z3.RealVal(Fraction(w)) * v for w, v in zip(weights, values, strict=True)])
            + z3.RealVal(Fraction(bias))
            for weights, bias in zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)
        ]
        values = [z3.If(z >= 0, z, 0) for z in sums]
    solver.maximize(sums[0])
    _, taken = timed(solver.check)
    return float(solver.model().eval(sums[0]).as_fraction()), taken


def peer(solve, envelope, x):
    """The mean time of a query, and whether all finished. Those that did must agree with ours."""
    boxes = (search_box(one, envelope.directions, envelope.bounds, "upper") for one in x.numpy())
    values, times = zip(*(solve(envelope.model, *box) for box in boxes), strict=True)
    errors = (torch.tensor(values, dtype=x.dtype) - envelope(x)[:, 0]).abs()
    assert errors.nan_to_num().max() < 1e-5, errors
    return statistics.mean(times), not errors.isnan().any()


@torch.no_grad()
def compare(name, envelope, x):
    batch, ten = milliseconds(lambda: envelope(x), lambda: [envelope(one) for one in x[:10]])
    ours, peers = batch / len(x), (peer(highs, envelope, x), peer(smt, envelope, x[:Z3_ROWS]))
    cells = (f"{theirs:,.1f} ({theirs / ours:,.0f}x)" for theirs, _ in peers)
    row(name, len(envelope.directions), f"{ours:.4f}", f"{ten / 10:.2f}", *cells)


@torch.no_grad()
def stretch(name, envelope, x):
    times = [timed(envelope, one)[1] for one in x]
    theirs, finished = peer(highs, envelope, x[:1])
    ours = (f"{value:,.1f}" for value in (statistics.mean(times), max(times), times[0]))
    row(name, len(envelope.directions), *ours, f"{theirs:,.0f}" if finished else "unfinished")


def trained(*widths):
    """A network fitted to a wavy function of inputs in [-2, 2]."""
    model, x = mlp(*widths).double(), torch.rand(2000, widths[0]).double() * 4 - 2
    y = (x @ torch.randn(widths[0], 3).double() / 2).sin().sum(1, keepdim=True)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for batch in torch.randint(len(x), (500, 64)):
        optimizer.zero_grad()
        (model(x[batch]) - y[batch]).square().mean().backward()
        optimizer.step()
    return model


def tilted(*widths, margin):
    """A trained network, tilted until its least sampled slope along feature 0 is `margin`."""
    model = trained(*widths)
    x = (torch.rand(20_000, widths[0]).double() * 8 - 4).clamp(-2, 2).requires_grad_()
    (slopes,) = torch.autograd.grad(model(x).sum(), x)
    tilt = margin - slopes[:, 0].min().item()
    model.register_forward_hook(lambda _, inputs, output: output + tilt * inputs[0][:, :1])
    return model


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    networks = [released(data_folder("comet") / f"{name}.json") for name in ("auto_mpg", "heart")]
    header("Network", "Features", "In a batch", "One row a call", "HiGHS", "z3")
    questions = []
    for model, bounds, record in networks:
        x = torch.tensor(record["test_x"], dtype=torch.float64)
        for case in (record["envelopes"][i] for i in (0, -2, -1)):
            directions = dict(zip(case["features"], case["directions"], strict=True))
            compare(record["name"], Envelope(model, directions, bounds), x)
        questions.append((record["name"], model, directions, bounds))

    header("Network", "Features", "Mean", "Slowest row", "First row", "HiGHS, first row")
    deep = trained(8, 128, 128, 128, 1)
    for name, model, features in [
        ("3x128", deep, 1),
        ("3x128", deep, 3),
        ("3x128, untrained", mlp(8, 128, 128, 128, 1).double(), 3),
        ("3x128", deep, 5),
        ("2x64", trained(8, 64, 64, 1), 5),
        ("2x32", trained(8, 32, 32, 1), 8),
    ]:
        envelope = Envelope(model, dict.fromkeys(range(features), 1), (-2, 2))
        stretch(name, envelope, torch.rand(32, 8).double() * 4 - 2)

    positive = mlp(20, 128, 128, 128, 1)
    for layer in positive[::2]:
        layer.weight.data.abs_()
    questions.append(("3x128, positive weights", positive, dict.fromkeys(range(20), 1), (-2, 2)))
    for *widths, margin in [
        (20, 32, 0.1),
        (4, 64, 64, 0.1),
        (4, 64, 64, 0.5),
        (8, 32, 32, 0.5),
        (8, 128, 128, 128, 0.5),
    ]:
        name = f"{len(widths) - 1}x{widths[1]}, tilted to {margin}"
        questions.append((name, tilted(*widths, 1, margin=margin), {0: 1}, (-2, 2)))
    header("Network", "Inputs", "Features", "Verdict", "ms")
    for name, model, directions, bounds in questions:
        verdict, taken = timed(verify, model, directions, bounds)
        row(name, model[0].in_features, len(directions), verdict.status, f"{taken:,.0f}")
