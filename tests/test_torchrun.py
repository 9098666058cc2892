"""Two processes under `torchrun` get the gradients of one. This file is also what they run."""

import os
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from subjects import SUBJECTS, Model, adds_up, below, sums_to
from torch import distributed, nn
from torch.distributions import Bernoulli, Categorical, Normal
from torch.nn.parallel import DistributedDataParallel

from suchthat import constraint, constraint_loss, load, losses
from suchthat.nn import PAL

STEPS, ROWS = 2, 6
HALVES = slice(0, 3), slice(3, 6)


def bits(x):
    return Bernoulli(logits=x[..., 0])


by_value = constraint(lambda y, k: y[:k].sum() >= 1, specialize="k")
by_range = constraint(lambda y, k: y[0] * k + y[1] >= 2)
spared = constraint(lambda y, k: k < 4 or y[0] != y[1], specialize="k")
saved = load(Path(__file__).with_name("saved") / "1" / "count.suchthat")

# Each takes `[rows, 4, 3]` numbers, a layer, and `k`: 1 to 3 in one process, 4 to 6 in the other.
LOSSES = {
    "evidence": lambda x, _, k: constraint_loss(adds_up)(Categorical(logits=x), k),
    "by value": lambda x, _, k: constraint_loss(by_value)(bits(x), k),
    "by range": lambda x, _, k: constraint_loss(by_range)(Categorical(logits=x), k),
    "always true in one": lambda x, _, k: constraint_loss(spared)(bits(x), k),
    "impossible in one": lambda x, _, k: (
        constraint_loss(sums_to, reduction="sum", skip_impossible=True)(bits(x), k + 1) / len(k)
    ),
    "ragged": lambda x, _, k: constraint_loss(lambda y: y[0] == y[-1])(
        bits(x), mask=torch.arange(4) < k[:, None]
    ),
    "t-norm": lambda x, _, k: constraint_loss(adds_up, "product")(bits(x), k),
    "proportions": lambda x, _, k: losses.label_proportion_loss(x[..., :2].flatten(1), k / 8),
    "equality": lambda x, _, k: (
        sums_to.condition(Normal(x[..., 0], x[..., 1].exp()), k).mean.square().mean()
    ),
    "region of each row": lambda x, pal, k: (
        -pal(x[:, 0], k / 4).log_prob(x.new_full((len(k), 2), 0.1)).mean()
    ),
    "loaded": lambda x, _, k: constraint_loss(saved)(Bernoulli(logits=x[:, :2].flatten(1)), k),
}


class Rowwise(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name, self.linear = name, nn.Linear(3, 3)
        self.layer = PAL(3, below, (0, [1, 1]), knots=3, components=2) if "region" in name else None

    def forward(self, x, k):
        return (LOSSES[self.name](self.linear(x), self.layer, k),)


def gradients(name, wrap, shares):
    """Those of each step. With several shares of the batch, their mean."""
    torch.manual_seed(0)
    model = wrap((Rowwise if name in LOSSES else Model)(name).double())
    batches, found = torch.randn(STEPS, ROWS, 4, 3, dtype=torch.float64), []
    for x in batches:
        model.zero_grad()
        for rows in shares:
            torch.manual_seed(rows.start)
            outputs = model(x[rows], *[torch.arange(1, ROWS + 1)[rows]] * (name in LOSSES))
            total = sum(y.sum() if name in LOSSES else y.sin().sum() for y in outputs)
            (total / len(shares)).backward()
        found.append([p.grad.clone() for p in model.parameters() if p.requires_grad])
    return found


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    command = [sys.executable, "-m", "torch.distributed.run", *options, __file__, folder]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment = os.environ | loopback | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [torch.load(folder / str(rank), weights_only=True) for rank in range(2)]


@pytest.mark.parametrize("name", LOSSES)
def test_ranks_with_different_observed_values_get_the_whole_batchs_gradient(name, ranks):
    expected = gradients(name, lambda model: model, [slice(0, ROWS)])
    assert all(step[0].any() for step in expected)
    for rank in ranks:
        torch.testing.assert_close(rank[name], expected)


@pytest.mark.parametrize("name", SUBJECTS)
def test_every_layer_and_distribution_gets_the_mean_of_its_shares(name, ranks):
    expected = gradients(name, lambda model: model, HALVES)
    for rank in ranks:
        torch.testing.assert_close(rank[name], expected)


if __name__ == "__main__":
    distributed.init_process_group("gloo", timeout=timedelta(minutes=5))
    own = [HALVES[distributed.get_rank()]]
    results = {name: gradients(name, DistributedDataParallel, own) for name in [*LOSSES, *SUBJECTS]}
    torch.save(results, Path(sys.argv[1], str(distributed.get_rank())))
    distributed.destroy_process_group()
