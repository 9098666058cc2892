"""The functions of yeast genes from their expression. Each function implies its parents."""

import functools
import gzip

import networkx as nx
import numpy as np
import torch
from harness import data_folder
from torch import nn
from torch.distributions import Bernoulli, Categorical, Independent, MixtureSameFamily
from training import percent

from suchthat import Budget, constraint
from suchthat.rules import hierarchy

from .task import Examples, Output, Task, matches

HIDDEN, COMPONENTS = 128, 4


def load(name, split):
    """Examples, and the pairs of child and parent. A file lists only the most specific labels."""
    with gzip.open(data_folder("hierarchy") / f"cellcycle_{name}.{split}.arff.gz", "rt") as file:
        head, body = file.read().split("@DATA")
    entries = head.split()[-1].split(",")
    if name == "FUN":  # a label is its whole path
        graph = nx.DiGraph((label, label.rpartition("/")[0] or "root") for label in entries)
    else:  # parent/child, where every gene has the three labels under the root
        graph = nx.DiGraph(tuple(entry.split("/")[::-1]) for entry in entries)
        graph.remove_nodes_from([*graph.predecessors("root")])
    graph.remove_node("root")
    number = {label: i for i, label in enumerate(graph)}
    table = np.array([line.split(",") for line in body.replace("?", "nan").split()])
    y = torch.zeros(len(table), len(graph))
    for bits, labels in zip(y, table[:, -1], strict=True):
        for label in number.keys() & labels.split("@"):
            bits[[number[each] for each in (label, *nx.descendants(graph, label))]] = 1
    x = torch.from_numpy(table[:, :-1].astype(np.float32))
    return Examples(x, y), [(number[child], number[parent]) for child, parent in graph.edges]


def rare(labels):
    """A last layer that starts with every label unlikely."""
    layer = nn.Linear(HIDDEN, labels)
    nn.init.constant_(layer.bias, -3)
    return layer


class Mixture(nn.Module):
    """Independent labels in each of several components, which lets labels correlate."""

    def __init__(self, labels):
        super().__init__()
        self.weights = nn.Linear(HIDDEN, COMPONENTS)
        self.logits = rare(COMPONENTS * labels)

    def forward(self, x):
        components = Bernoulli(logits=self.logits(x).unflatten(1, (COMPONENTS, -1)))
        return MixtureSameFamily(Categorical(logits=self.weights(x)), Independent(components, 1))


def average_precision(scores, labels):
    """Over all pairs of a gene and a label. It sorts far faster than scikit-learn's."""
    ranked, true = np.sort(scores, axis=None), np.sort(scores[labels == 1])
    hits, taken = (len(each) - each.searchsorted(true) for each in (true, ranked))
    return 100 * np.mean(hits / taken)


def metrics(edges, distribution, examples):
    """A gene is ordered if no label is likelier than its parent, beyond rounding."""
    chances, (child, parent) = distribution.mean, torch.tensor(edges).T
    return {
        "Average precision": average_precision(chances.numpy(), examples.y.numpy()),
        "Exact match": matches(distribution, examples)["Exact match"],
        "Ordered": percent((chances[:, child] <= chances[:, parent] + 1e-6).all(1)),
    }


def task(name, **options):
    (train, edges), (valid, _), (test, _) = (load(name, s) for s in ("train", "valid", "test"))
    mean = train.x.nanmean(0)
    deviation = (train.x - mean).square().nanmean(0).sqrt()
    for examples in (train, valid, test):
        examples.x = ((examples.x - mean) / deviation).nan_to_num()
    labels = train.y.shape[1]

    def network(*last):
        return nn.Sequential(nn.Linear(77, HIDDEN), nn.ReLU(), nn.Dropout(0.7), *last)

    return Task(
        train=train,
        valid=valid,
        test=test,
        network=lambda: network(rare(labels), Output(Bernoulli)),
        mixture=lambda: network(Mixture(labels)),
        rule=constraint(lambda y: hierarchy(y, edges), budget=Budget(seconds=120)),
        metrics=functools.partial(metrics, edges),
        batch=64,
        optimiser={"lr": [0.003, 0.01], "decay": [0.3, 1]},
        **options,
    )


def funcat():
    return task("FUN", title="FunCat", epochs=40)


def ontology():
    """Its circuit has millions of nodes, so only the test set is conditioned."""
    return task("GO", title="Gene Ontology", epochs=20, methods=("No constraint", "Product t-norm"))
