"""Loss plus gradient on the public circuits, beside KLay in the same run."""

import argparse
import multiprocessing
import statistics

import klay
import torch
from harness import data_folder, extra_megabytes, milliseconds
from torch.distributions import Bernoulli
from torch.nn.functional import logsigmoid

import suchthat

BATCHES = (1, 128, 1024)
LARGE = 100  # megabytes that KLay needs on a large case


def ours(path):
    loss = suchthat.constraint_loss(suchthat.read(path))
    return lambda logits: loss(Bernoulli(logits=logits))


def theirs(path, compiled=False, device="cpu"):
    circuit = klay.Circuit()
    circuit.add_sdd_from_file(str(path))
    module = circuit.to_torch_module("log", compile=compiled).to(device)
    return lambda logits: -module(logsigmoid(logits), logsigmoid(-logits)).mean()


def make_logits(path, batch):
    leaves = [
        line for line in path.with_suffix(".vtree").read_text().splitlines() if line[0] == "L"
    ]
    return torch.randn(batch, len(leaves), requires_grad=True)


def make_step(loss, logits):
    def step():
        logits.grad = None
        loss(logits).backward()
        return logits.grad

    return step


def compare_time(paths, threads, compiled):
    torch.set_num_threads(threads)
    print(f"\n{threads} thread(s). Milliseconds: suchthat / KLay (ratio)\n")
    print("| Circuit |", " | ".join(f"Batch {batch}" for batch in BATCHES), "|")
    print("|---" * (1 + len(BATCHES)) + "|")
    ratios = []
    for path in paths:
        torch.compiler.reset()
        losses, cells = (ours(path), theirs(path, compiled)), []
        for batch in BATCHES:
            logits = make_logits(path, batch)
            steps = [make_step(loss, logits) for loss in losses]
            torch.testing.assert_close(*(step() * batch for step in steps), atol=1e-3, rtol=0)
            mine, other = milliseconds(*steps)
            ratios.append(other / mine)
            cells.append(f"{mine:.3g} / {other:.4g} ({other / mine:.0f}x)")
        print(f"| {path.stem} |", " | ".join(cells), "|", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x")


def peak_memory(make_loss, path):
    """Of one step at the largest batch, after a step at batch 1 has loaded all code."""
    torch.set_num_threads(1)
    loss = make_loss(path)
    make_step(loss, make_logits(path, 1))()
    return extra_megabytes(make_step(loss, make_logits(path, BATCHES[-1])))


def compare_memory(paths):
    print(f"\nPeak extra megabytes at batch {BATCHES[-1]}, where KLay needs over {LARGE}\n")
    print("| Circuit | suchthat | KLay |\n|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for path in paths:
            if (other := pool.apply(peak_memory, (theirs, path))) > LARGE:
                print(
                    f"| {path.stem} | {pool.apply(peak_memory, (ours, path)):.1f} | {other:.0f} |"
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="circuits to run, by default all")
    parser.add_argument("--compiled", action="store_true", help="give KLay torch.compile")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    torch.manual_seed(0)
    files = sorted(data_folder("circuits").glob("*.sdd"))
    files = [path for path in files if path.stem in options.names or not options.names]
    for count in options.threads:
        compare_time(files, count, options.compiled)
    compare_memory(files)
