"""Partial charges in metal-organic frameworks, with every crystal neutral (Raza et al., 2020).

A message-passing network gives each atom a Gaussian over its charge, and predicts its mean given
that the crystal's charges add up to zero. Each seed draws its own 70/10/20 split.
"""

import time
import warnings
from typing import NamedTuple

import numpy as np
import torch
from harness import data_folder
from torch import nn
from torch.distributions import Normal
from training import fit, header, over_seeds, parser, row, spread

from suchthat import constraint

ELEMENTS, EMBEDDING, WIDTH, ROUNDS = 74, 10, 30, 4
TARGET_ERROR, TARGET_NET_CHARGE = 0.030, 1e-4


@constraint
def neutral(charges):
    return charges.sum() == 0


class Crystal(NamedTuple):
    elements: torch.Tensor
    charges: torch.Tensor
    degrees: torch.Tensor
    neighbours: torch.Tensor  # those of atom 0, then those of atom 1, and so on


class Batch:
    """Crystals as one graph, with a sparse matrix of its bonds."""

    def __init__(self, crystals):
        self.elements, self.charges, degrees, neighbours = map(
            torch.cat, zip(*crystals, strict=True)
        )
        sizes = torch.tensor([len(crystal.elements) for crystal in crystals])
        self.crystal = torch.repeat_interleave(sizes)
        neighbours += (sizes.cumsum(0) - sizes)[self.crystal].repeat_interleave(degrees)
        starts = nn.functional.pad(degrees.cumsum(0), (1, 0))
        ones, shape = torch.ones(len(neighbours)), (len(degrees), len(degrees))
        with warnings.catch_warnings(action="ignore"):  # that this layout is in beta
            self.bonds = torch.sparse_csr_tensor(starts, neighbours, ones, shape)


class SumNeighbours(torch.autograd.Function):
    """`bonds @ states`. The matrix is symmetric, which saves the backward pass a transpose."""

    @staticmethod
    def forward(ctx, bonds, states):
        ctx.bonds = bonds
        return bonds @ states

    @staticmethod
    def backward(ctx, upstream):
        return None, ctx.bonds @ upstream


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(ELEMENTS, EMBEDDING)
        self.messages = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(ROUNDS))
        self.update = nn.GRUCell(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, batch):
        """Each atom's Gaussian, before the constraint."""
        states = nn.functional.pad(self.embedding(batch.elements).sigmoid(), (0, WIDTH - EMBEDDING))
        for message in self.messages:
            states = self.update(SumNeighbours.apply(batch.bonds, message(states)), states)
        mean, raw_variance = self.head(states.relu()).unbind(1)
        return Normal(mean, nn.functional.softplus(raw_variance).sqrt())


def predict(network, batch):
    return neutral.condition(network(batch), index=batch.crystal).mean


def error(network, batch):
    return (predict(network, batch) - batch.charges).abs().mean()


def load():
    with np.load(data_folder("mof") / "mof_all.npz") as file:
        atoms, bonds = (np.diff(file[f"{kind}_offset"]).tolist() for kind in ("node", "edge"))
        elements = torch.from_numpy(file["element_id"]).long().split(atoms)
        charges = torch.from_numpy(file["charge"]).float().split(atoms)
        edges = torch.from_numpy(file["edges"]).long().split(bonds)
    crystals = []
    for element, charge, pairs in zip(elements, charges, edges, strict=True):
        atom, neighbour = torch.cat([pairs, pairs.flip(1)]).unique(dim=0).T
        crystals.append(Crystal(element, charge, atom.bincount(minlength=len(element)), neighbour))
    return crystals


def split(crystals):
    """Training, validation and test crystals, shuffled until training has every element."""
    while True:
        shuffled = [crystals[i] for i in torch.randperm(len(crystals))]
        first, second = round(0.7 * len(crystals)), round(0.8 * len(crystals))
        if len(Batch(shuffled[:first]).elements.unique()) == ELEMENTS:
            return shuffled[:first], Batch(shuffled[first:second]), Batch(shuffled[second:])


def train(crystals, valid, epochs, batch=8, lr=0.01):
    """A fitted network and its validation error."""
    network = Network()
    return network, fit(
        network,
        lambda chosen: error(network, Batch([crystals[i] for i in chosen])),
        len(crystals),
        batch=batch,
        epochs=epochs,
        lr=lr,
        validate=lambda: error(network, valid),
    )


def run(crystals, epochs):
    start = time.process_time()
    training, valid, test = split(crystals)
    network, valid_error = train(training, valid, epochs)
    with torch.no_grad():
        totals = torch.bincount(test.crystal, predict(network, test).double())
        figures = valid_error, error(network, test), totals.abs().max()
    return *map(float, figures), time.process_time() - start


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--epochs", type=int, default=100)
    args = options.parse_args()
    valid_errors, errors, net_charges, seconds = over_seeds(run, args.seeds, load(), args.epochs)
    header("Figure", "Over seeds", "Target", "Published")
    row("Validation mean absolute error (e)", spread(valid_errors, 4), "", "")
    row("Test mean absolute error (e)", spread(errors, 4), f"{TARGET_ERROR:.3f}", "0.025")
    row(
        "Largest net charge of a test crystal (e)",
        f"{max(net_charges):.1e}",
        f"{TARGET_NET_CHARGE:.0e}",
        "",
    )
    row("CPU seconds a seed", spread(seconds, 0), "", "")
    if max(errors) > TARGET_ERROR or max(net_charges) > TARGET_NET_CHARGE:
        raise SystemExit("A seed missed a target.")
