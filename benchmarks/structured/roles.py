"""Universal Propositions: the semantic role of each word near a predicate, from few labels."""

import gzip
import zlib
from typing import NamedTuple

import torch
from harness import data_folder
from torch import nn
from torch.distributions import Categorical
from torch.nn.utils.rnn import pad_sequence

from suchthat import constraint
from suchthat.rules import implies

from .task import Examples, Output, Task

CORE, REFERENCES = "ARG0 ARG1 ARG2 ARG3 ARG4".split(), ["R-ARG0", "R-ARG1", "C-ARG1"]
MODIFIERS = "ADJ ADV CAU DIR DIS EXT LOC LVB MNR MOD NEG PRD PRP PRR TMP".split()
ROLES = ["_", *CORE, *REFERENCES, *(f"ARGM-{name}" for name in MODIFIERS), "rare"]
BUCKETS = 2**12


@constraint
def is_frame(roles):
    """No core role is filled twice, and a reference or a continuation needs its argument."""
    has = {name: roles == ROLES.index(name) for name in CORE + REFERENCES}
    unique = all(has[name].sum() <= 1 for name in CORE)
    return unique and all(implies(has[name].any(), has[name[2:]].any()) for name in REFERENCES)


class Word(NamedTuple):
    lemma: str
    tag: str
    head: int
    link: str
    sense: str
    roles: list[str]


def sentences(split):
    with gzip.open(data_folder("srl") / f"en_ewt-up-{split}.conllu.gz", "rt") as file:
        blocks = file.read().strip().split("\n\n")
    for block in blocks:
        lines = (line.split("\t") for line in block.split("\n"))
        cells = (line for line in lines if line[0].isdigit())
        yield [Word(c[2], c[4], int(c[6]) - 1, c[7], c[10], c[11:]) for c in cells]


def candidates(words, at):
    """The children, head and siblings of the predicate in the given parse, with their features."""
    verb = words[at]
    passive = any(word.head == at and word.link.endswith(":pass") for word in words)
    for i, word in enumerate(words):
        kin = {at: "child", verb.head: "sibling"}.get(word.head, "head" if i == verb.head else None)
        if kin and i != at:
            path = (kin, word.link, kin == "child" or verb.link)
            marker = [w.lemma for w in words if w.head == i and w.link in ("case", "mark")]
            details = (i < at, passive, marker, word.tag, verb.tag)
            features = [word.lemma, verb.lemma, marker, *((path, each) for each in details)]
            yield word, [zlib.crc32(repr(each).encode()) % BUCKETS for each in enumerate(features)]


def load(split):
    x, y = [], []
    for words in sentences(split):
        predicates = [i for i, word in enumerate(words) if word.sense not in ("_", "")]
        for column, at in enumerate(predicates):
            if found := [*candidates(words, at)]:
                names = (word.roles[column] for word, _ in found)
                x.append(torch.tensor([features for _, features in found]))
                y.append(torch.tensor([ROLES.index(n if n in ROLES else "rare") for n in names]))
    y = pad_sequence(y, batch_first=True, padding_value=-1)
    return Examples(pad_sequence(x, batch_first=True), y.clamp(min=0), mask=y >= 0)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Embedding(BUCKETS, 32)
        nn.init.normal_(self.features.weight, std=0.05)
        self.roles = nn.Sequential(nn.ReLU(), nn.Linear(32, len(ROLES)), Output(Categorical))

    def forward(self, x):
        return self.roles(self.features(x).sum(2))


def metrics(distribution, examples):
    found, true = distribution.mode * examples.mask, examples.y
    hits = ((found == true) & (true > 0)).sum()
    f1 = 2 * hits / (found.count_nonzero() + true.count_nonzero())
    return {"F1": 100 * f1, "Exact match": 100 * (found == true).all(1).float().mean()}


def task():
    labelled, unlabelled, valid = load("dev").split(400, 3500, 1000)
    return Task(
        title="Semantic roles",
        train=labelled[labelled.ask(is_frame.check, labelled.y)],
        unlabelled=unlabelled,
        valid=valid,
        test=load("test"),
        network=Network,
        rule=is_frame,
        metrics=metrics,
        epochs=30,
        batch=50,
        optimiser={"lr": [0.01, 0.03], "decay": [0.1, 1]},
    )
