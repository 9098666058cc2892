"""On a GPU: the CUDA kernels beside the trip through the host and KLay, and PAL beside Gaussians.

A time is one step, forward and backward, from float32 logits on the device to their gradient there.
"""

import argparse
import os
import sys
import time

import torch
from circuits import make_logits, make_step, ours, theirs
from gaussian_mixtures import Mixture, PlainMixture
from harness import data_folder, milliseconds
from torch.distributions import Categorical
from training import header, row

from suchthat import constraint_loss
from suchthat.losses import label_proportion_loss
from suchthat.nn import PAL, KSubset

CIRCUITS = ("sudoku4", "grid4", "hmc_fun")
FEATURES = 64


def timed(*steps):
    def finished(step):
        return lambda: (step(), torch.get_device_module(DEVICE).synchronize())

    return milliseconds(*map(finished, steps), seconds=options.seconds)


def both_ways(loss, logits):
    """A step on the CUDA kernels and one through the host, once they have agreed."""
    plain = make_step(loss, logits)

    def switched(choice):
        def step():
            os.environ["SUCHTHAT_CUDA_KERNELS"] = choice
            return plain()

        return step

    steps = switched("1"), switched("0")
    assert_agree(*steps)
    return steps


def assert_agree(*steps):
    gradients = []
    for step in steps:
        torch.manual_seed(0)
        gradients.append(step().clone())
    first, *others = gradients
    for gradient in others:
        torch.testing.assert_close(gradient, first, atol=1e-3 * first.abs().max().item(), rtol=0)


def beside(own, other):
    return f"{other:.3g}", f"{other / own:.2f}x"


def digit_sums(rows):
    loss = constraint_loss(lambda digits, total: digits.sum() == total)
    totals = torch.randint(37, (rows,), device=DEVICE)
    return (4, 10), lambda x: loss(Categorical(logits=x), totals)


def proportions(rows):
    shares = torch.randint(129, (rows,), device=DEVICE) / 128
    return (128,), lambda x: label_proportion_loss(x, shares)


def subsets(n, k):
    def case(rows):
        layer, weights = KSubset(k), torch.randn(rows, n, device=DEVICE)
        return (n,), lambda x: (layer(x) * weights).sum()

    return case


def layers():
    cases = {
        "Sum of 4 digits": digit_sums,
        "Label proportions, bags of 128": proportions,
        "SIMPLE, 10 of 20": subsets(20, 10),
        "SIMPLE, 50 of 1,000": subsets(1000, 50),
    }
    header("Case", "Batch", "Kernels, ms", "Through the host", "Ratio", "First steps, s")
    for name, case in cases.items():
        for rows in options.batches:
            shape, loss = case(rows)
            logits = torch.randn(rows, *shape, device=DEVICE, requires_grad=True)
            start = time.perf_counter()
            steps = both_ways(loss, logits)
            first = time.perf_counter() - start
            own, host = timed(*steps)
            row(name, rows, f"{own:.3g}", *beside(own, host), f"{first:.1f}")


def densities():
    header("Batch", "PAL, ms", "100 Gaussians", "Ratio", "By hand", "Ratio")
    region = PAL(FEATURES, lambda y: y.sum() <= 0.8 or y[0] - y[1] >= 0.3, ([0, 0], [1, 1]))
    models = [region, Mixture(FEATURES, 2, 100), PlainMixture(FEATURES, 2, 100)]
    for rows in options.batches:
        features = torch.randn(rows, FEATURES, device=DEVICE)
        targets = 0.4 * torch.rand(rows, 2, device=DEVICE)

        def step(model, features=features, targets=targets):
            model.to(DEVICE)
            return lambda: model(features).log_prob(targets).mean().backward()

        own, library, by_hand = timed(*map(step, models))
        row(rows, f"{own:.3g}", *beside(own, library), *beside(own, by_hand))


def circuits():
    """KLay's time is the lesser of its eager mode and its compiled one, with CUDA graphs."""
    folder = data_folder("circuits")
    header("Circuit", "Batch", "Kernels, ms", "Through the host", "Ratio", "KLay's best", "Ratio")
    for name in options.circuits:
        path = folder / f"{name}.sdd"
        loss = ours(path)
        for rows in options.batches:
            torch.compiler.reset()  # so that KLay compiles for this very shape
            logits = make_logits(path, rows).detach().to(DEVICE).requires_grad_()
            steps = both_ways(loss, logits)
            modes = [False] if options.eager else [False, True]
            peers = [make_step(theirs(path, mode, DEVICE), logits) for mode in modes]
            for _ in range(3):  # a CUDA graph is recorded after some plain runs
                assert_agree(steps[0], *peers)
            own, host, *others = timed(*steps, *peers)
            row(name, rows, f"{own:.3g}", *beside(own, host), *beside(own, min(others)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--circuits", nargs="*", default=CIRCUITS)
    parser.add_argument("--batches", type=int, nargs="+", default=[128, 1024, 16384])
    parser.add_argument("--seconds", type=float, default=0.2, help="for each timing round")
    parser.add_argument("--eager", action="store_true", help="spare KLay's long compilation")
    parser.add_argument("--device", default="cuda", help="cpu only tries out this script")
    options = parser.parse_args()
    DEVICE = torch.device(options.device)
    if DEVICE.type == "cuda":
        if not torch.cuda.is_available():
            print("Skipped: PyTorch finds no CUDA device.")
            sys.exit()
        torch.cuda.set_device(DEVICE.index or 0)
        print(f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}")
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads on the host")
    print("A ratio above 1 is in favour of the first column of times.")
    torch.manual_seed(0)
    layers()
    densities()
    circuits()
