"""The count engine beside a log-space count table and CountLoss: forward and backward, float32.

Set COUNTLOSS to a checkout of github.com/UCLA-StarAI/CountLoss to compare with its code, which
needs SciPy. Without it, the losses are compared with the table in this file.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
from functools import partial
from pathlib import Path

import torch
from harness import extra_megabytes, milliseconds
from torch.nn.functional import logsigmoid, pad, softplus

from suchthat.losses import label_proportion_loss, multiple_instance_loss, positive_unlabeled_loss
from suchthat.nn import KSubset

SUBSETS = ((20, 10, 2000), (350, 10, 40), (1000, 50, 64))  # n, k, batch
BAGS, BAG_SIZES, LARGE_BAG = 16, (8, 32, 128, 512), 100_000
PRIOR = 0.3
LOG_ZERO = -1e30


def count_table(logits, most):
    """For each prefix of the bits, the log-weights of the counts 1 to `most`. That of 0 is zero."""
    table = [logits.new_full((len(logits), most), LOG_ZERO)]
    for logit in logits.T.unsqueeze(-1).unbind():
        taken = pad(table[-1], (1, -1)) + logit
        table.append(taken + softplus(table[-1] - taken))  # logaddexp's second derivative is NaN
    return table


def table_subset(k, logits):
    """SIMPLE: marginals by autograd, and a sample by walking the same table backwards."""
    table = count_table(logits, k)
    (marginals,) = torch.autograd.grad(table[-1][:, -1].sum(), logits, create_graph=True)
    with torch.no_grad():
        stacked = pad(torch.stack(table), (1, 0))
        skips = torch.rand(*logits.T.shape, 1).log() < stacked[:-1] - stacked[1:]
        left, bits = torch.full((len(logits), 1), k), []
        for take in reversed((~skips).long().unbind()):
            bits.append(take.gather(1, left))
            left = left - bits[-1]
    return torch.cat(bits[::-1], 1) + (marginals - marginals.detach())


def table_proportions(counts, logits):
    weights = pad(count_table(logits, int(counts.max()))[-1], (1, 0)).gather(1, counts[:, None])
    return -(weights[:, 0] + logsigmoid(-logits).sum(1)).mean()


def countloss(folder, path):
    """One of CountLoss's modules. Its projects each have a package named `utils`."""
    for name in [name for name in sys.modules if name.split(".")[0] == "utils"]:
        del sys.modules[name]
    root = Path(os.environ["COUNTLOSS"]) / folder
    sys.path.insert(0, str(root))
    module = importlib.import_module(path)
    sys.path.pop(0)
    return module


def make_step(function, logits, upstream=None):
    return lambda: torch.autograd.grad(function(logits), logits, upstream)[0]


def report(title, cases):
    """Time each pair of steps, and print a table."""
    print(f"\n| {title} | suchthat, ms | Baseline, ms | Ratio |\n|---|---|---|---|")
    ratios = []
    for name, steps in cases:
        mine, other = milliseconds(*steps)
        ratios.append(other / mine)
        print(f"| {name} | {mine:.3g} | {other:.4g} | {other / mine:.1f}x |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x")


def subset_cases():
    for n, k, batch in SUBSETS:
        logits, upstream = torch.randn(batch, n, requires_grad=True), torch.randn(batch, n)
        layers = KSubset(k), partial(table_subset, k)
        steps = [make_step(layer, logits, upstream) for layer in layers]
        assert all((layer(logits).sum(1) == k).all() for layer in layers)
        torch.testing.assert_close(*(step() for step in steps), atol=2e-3, rtol=0)
        yield f"{n}, {k}, {batch}", steps


def proportion_cases(baseline):
    for size in BAG_SIZES:
        logits = torch.randn(BAGS, size, requires_grad=True)
        counts = torch.randint(size + 1, (BAGS,))
        ours = make_step(partial(label_proportion_loss, proportions=counts / size), logits)
        exact = make_step(partial(table_proportions, counts), logits.double())
        torch.testing.assert_close(ours(), exact().float())
        yield size, (ours, make_step(partial(baseline, counts), logits))


def countloss_proportions(module, counts, logits):
    """As its training loop calls it. It computes P(sum <= k), so the values differ from ours."""
    table = module.prob_x_equals_k_final
    return -table(logsigmoid(logits), max(counts), counts.numpy(), logits.shape[1]).mean()


def instance_cases(module):
    """CountLoss has a closed form for this, which takes one bag a call."""
    labels = torch.arange(BAGS) % 2

    def theirs(logits):
        return -sum(map(module.mil_count_loss, logsigmoid(logits), labels.tolist())) / BAGS

    for size in BAG_SIZES:
        logits = (torch.randn(BAGS, size) - torch.tensor(size).log()).requires_grad_()
        losses = partial(multiple_instance_loss, labels=labels), theirs
        steps = [make_step(loss, logits) for loss in losses]
        torch.testing.assert_close(*(step() for step in steps))
        yield size, steps


def unlabeled_cases(module):
    """CountLoss takes one unlabelled batch a call, and divides the KL by its number of counts."""

    def ours(logits):
        return positive_unlabeled_loss(*logits, PRIOR, weight=1 / (logits.shape[1] + 1))

    def theirs(logits):
        positives, unlabeled = logsigmoid(logits)
        return module.dist_loss(unlabeled[None], len(unlabeled), PRIOR, "cpu") - positives.mean()

    for size in BAG_SIZES:
        logits = torch.randn(2, size, requires_grad=True)
        steps = [make_step(loss, logits) for loss in (ours, theirs)]
        torch.testing.assert_close(*(step() for step in steps), atol=1e-4, rtol=0)
        yield size, steps


def large_bag(proportions):
    """Milliseconds and peak extra megabytes, after a small bag has loaded all code."""
    torch.set_num_threads(1)
    loss = partial(label_proportion_loss, proportions=proportions)
    make_step(loss, torch.randn(10, requires_grad=True))()
    step = make_step(loss, torch.randn(LARGE_BAG, requires_grad=True))
    megabytes = extra_megabytes(step)
    return *milliseconds(step), megabytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    torch.set_num_threads(parser.parse_args().threads)
    torch.manual_seed(0)
    report("KSubset and the table: n, k, batch", subset_cases())
    if os.environ.get("COUNTLOSS"):
        released = partial(countloss_proportions, countloss("LLP", "utils.log_space_algo"))
        report(f"Proportions and CountLoss: {BAGS} bags of", proportion_cases(released))
        module = countloss("MIL/MNIST", "utils.log_space_algo")
        report(f"Multiple instances and CountLoss: {BAGS} bags of", instance_cases(module))
        module = countloss("PU", "count_loss_funcs.loss_func")
        report("Unlabelled and CountLoss: one batch of", unlabeled_cases(module))
    else:
        print("\nCOUNTLOSS is not set, so the next baseline is this file's table, not CountLoss.")
        report(f"Proportions and the table: {BAGS} bags of", proportion_cases(table_proportions))
    print(f"\n| One bag of {LARGE_BAG:,}: proportion | ms | Peak extra MB |\n|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for proportions in (0.1, 0.5, (0.4, 0.6)):
            time, megabytes = pool.apply(large_bag, (proportions,))
            print(f"| {proportions} | {time:.0f} | {megabytes:.0f} |")
