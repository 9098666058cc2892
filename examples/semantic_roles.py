"""Tag who did what to whom, with spans that are well formed and no role that is filled twice."""

import argparse
import random

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.distributions import Categorical
from torch.nn.utils.rnn import pad_sequence
from tqdm import trange

from suchthat import constraint
from suchthat.rules import Automaton, matches

ROLES = ["agent", "patient", "place"]
TAGS = ["O", *(f"{kind}-{role}" for role in ROLES for kind in "BI")]
BIO = Automaton.bio(TAGS)
ADJECTIVES, NOUNS = "old small grey wild".split(), "cat fox owl goat barn boat".split()
WORDS = [*ADJECTIVES, *NOUNS, *"the chased found was by near".split()]


@constraint
def is_frame(tags):
    agents, patients, places = ((tags == TAGS.index(f"B-{role}")).sum() for role in ROLES)
    return matches(tags, BIO) and agents <= 1 and patients == 1 and places <= 1


def phrase(role, *start):
    words = [*start, "the", *random.sample(ADJECTIVES, random.randrange(4)), random.choice(NOUNS)]
    return [(word, f"{'I' if i else 'B'}-{role}") for i, word in enumerate(words)]


def sentence():
    verb, place = (random.choice(["chased", "found"]), "O"), phrase("place", "near")
    active = [*phrase("agent"), verb, *phrase("patient")]
    passive = [*phrase("patient"), ("was", "O"), verb, *phrase("agent", "by")]
    pairs = random.choice([active, passive]) + random.choice([place, []])
    return torch.tensor([(WORDS.index(word), TAGS.index(tag)) for word, tag in pairs])


def corpus(count):
    """Words, tags and a mask, each `[count, longest]`."""
    table = pad_sequence([sentence() for _ in range(count)], batch_first=True, padding_value=-1)
    return table[..., 0], table[..., 1].clamp(min=0), table[..., 0] >= 0


def train(words, tags, mask, steps):
    """An ordinary tagger, which sees three words to each side and knows nothing of the rule."""
    embed, read = nn.Embedding(len(WORDS) + 1, 16), nn.Conv1d(16, len(TAGS), 7, padding=3)

    def predict(words):
        return Categorical(logits=read(embed(words + 1).mT).mT)

    optimizer = torch.optim.Adam([*embed.parameters(), *read.parameters()], lr=0.01)
    for _ in trange(steps, desc="Learning to tag"):
        optimizer.zero_grad()
        (-predict(words).log_prob(tags)[mask].mean()).backward()
        optimizer.step()
    return predict


def draw(axis, words, taggings):
    colours = ["white", "#6baed6", "#c6dbef", "#fd8d3c", "#fdd0a2", "#74c476", "#c7e9c0"]
    cells = [[TAGS[tag] for tag in tags] for tags in taggings.values()]
    table = axis.table(
        cells,
        [[colours[TAGS.index(tag)] for tag in row] for row in cells],
        rowLabels=[*taggings],
        colLabels=[WORDS[word] for word in words],
        cellLoc="center",
        bbox=(0, 0, 1, 1),
    )
    table.auto_set_font_size(False)
    axis.axis("off")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 100 if parser.parse_args().quick else 300
    torch.manual_seed(0), random.seed(0)
    predict, (words, tags, mask) = train(*corpus(100), steps), corpus(300)

    p = predict(words)
    guesses = {"Word by word": p.mode * mask, "Conditioned": is_frame.condition(p, mask=mask).mode}
    for name, guess in guesses.items():
        valid, right = is_frame.check(guess, mask=mask).float(), (guess == tags).all(1).float()
        print(f"{name}: {valid.mean():.1%} valid, {right.mean():.1%} wholly right")

    figure, axes = plt.subplots(3, figsize=(12, 4), layout="constrained")
    figure.suptitle("The first short held-out sentences that break the rule, tagged word by word")
    broken = ~is_frame.check(guesses["Word by word"], mask=mask) & (mask.sum(1) <= 12)
    for axis, i in zip(axes, broken.nonzero()[:, 0], strict=False):
        draw(axis, words[i, mask[i]], {name: guess[i, mask[i]] for name, guess in guesses.items()})
    figure.savefig("semantic_roles.png")
    print("Saved semantic_roles.png")
