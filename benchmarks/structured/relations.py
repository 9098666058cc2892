"""SciERC: the types of two marked entities and the relation between them, from few labels."""

import functools
import gzip
import json

import torch
from harness import data_folder
from sklearn.metrics import f1_score
from torch import nn
from torch.distributions import Categorical
from training import mlp, percent

from suchthat import constraint

from .task import Examples, Task

TYPES = "Generic Material Method Metric OtherScientificTerm Task".split()
RELATIONS = "COMPARE CONJUNCTION EVALUATE-FOR FEATURE-OF HYPONYM-OF PART-OF USED-FOR".split()
ENCODER, WIDTH = "sentence-transformers/all-MiniLM-L6-v2", 384


def sentences(split):
    """The words of each sentence, and its relations as two spans and three labels."""
    with gzip.open(data_folder("scierc") / f"{split}.json.gz") as file:
        documents = [*map(json.loads, file)]
    for document in documents:
        types = {(a, b): TYPES.index(name) for found in document["ner"] for a, b, name in found}
        start = 0
        for words, relations in zip(document["sentences"], document["relations"], strict=True):
            spans = torch.tensor([relation[:4] for relation in relations]) - start
            labels = [(types[a, b], RELATIONS.index(r), types[c, d]) for a, b, c, d, r in relations]
            if labels:
                yield words, spans, torch.tensor(labels)
            start += len(words)


@functools.cache
@torch.no_grad()
def load(split):
    """A frozen encoder's mean over each entity, and over the words between them by their order."""
    from transformers import AutoModel, AutoTokenizer

    found = [*sentences(split)]
    tokenizer, encoder = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)
    features = []
    for words, spans, _ in found:
        tokens = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        vectors = encoder(**tokens).last_hidden_state[0, 1:-1]
        word = torch.tensor(tokens.word_ids()[1:-1])
        a, b, c, d = spans.T[..., None]
        ranges = [(a, b), (c, d), (b + 1, c - 1), (d + 1, a - 1)]
        inside = torch.stack([(first <= word) & (word <= last) for first, last in ranges], 1)
        features.append(inside / inside.sum(2, keepdim=True).clamp(min=1) @ vectors)
    return Examples(torch.cat(features), torch.cat([labels for *_, labels in found]))


class Network(nn.Module):
    """Logits `[3, 7]` for subject, relation and object. There is no seventh type of entity."""

    def __init__(self):
        super().__init__()
        self.entity, self.relation = mlp(WIDTH, 32, len(TYPES)), mlp(4 * WIDTH, 32, len(RELATIONS))

    def forward(self, x):
        types = nn.functional.pad(self.entity(x[:, :2]), (0, 1), value=-torch.inf)
        logits = [types[:, 0], self.relation(x.flatten(1)), types[:, 1]]
        return Categorical(logits=torch.stack(logits, 1))


def metrics(distribution, examples):
    """Over half of all relations are USED-FOR, so the mean F1 of the seven is given too."""
    found, true = distribution.mode, examples.y
    right = found == true
    return {
        "Triples": percent(right.all(1)),
        "Entities": percent(right[:, ::2]),
        "Relations": percent(right[:, 1]),
        "Their mean F1": 100 * f1_score(true[:, 1], found[:, 1], average="macro"),
    }


def task(labels):
    """`labels` pairs of each relation are labelled. The ontology is every triple in training."""
    (pool,) = load("train").split(len(load("train")))
    allowed = torch.zeros(7, 7, 7, dtype=torch.bool)
    allowed[*pool.y.T] = True
    labelled = torch.cat([torch.where(pool.y[:, 1] == r)[0][:labels] for r in range(7)])
    return Task(
        title=f"SciERC, {labels} labels a relation",
        train=pool[labelled],
        unlabelled=pool,
        valid=load("dev"),
        test=load("test"),
        network=Network,
        rule=constraint(lambda y: allowed[y[0], y[1], y[2]]),
        metrics=metrics,
        epochs=100,
        batch=35,
        optimiser={"lr": [0.001, 0.01], "decay": [0.1, 1]},
    )
