"""Read digits from 20 labels, and the rule that no digit repeats on an unlabelled card of eight."""

import argparse

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.distributions import Categorical
from tqdm import trange

from suchthat import constraint, rules
from suchthat.teach import Labels, student_loss, teacher

no_repeats = constraint(lambda digits: rules.all_different(digits))


def deal(labels, count):
    """The places of the images on each card, `[count, 8]`."""
    digits = torch.rand(count, 10).argsort(1)[:, :8]
    return (digits.reshape(-1, 1) == labels).float().multinomial(1).view(count, 8)


def train(lessons, steps, score, title):
    """Each lesson is some images and the experience about them. The step is the same for all."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer, history = torch.optim.Adam(net.parameters(), lr=0.01), []
    for _ in trange(steps, desc=title):
        optimizer.zero_grad()
        for images, experience in lessons:
            p = Categorical(logits=net(images))
            student_loss(teacher(p, experience), p).backward()
        optimizer.step()
        history.append(score(net))
    return history


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 60 if parser.parse_args().quick else 200
    torch.manual_seed(0)
    data, order = load_digits(), torch.randperm(1797)
    images, labels = torch.tensor(data.data).float()[order] / 16, torch.tensor(data.target)[order]
    few = torch.cat([(labels[:1300] == digit).nonzero()[:2, 0] for digit in range(10)])
    labelled = images[few][None], Labels(labels[few][None])
    cards = images[deal(labels[:1300], 300)], no_repeats

    def score(net):
        return 100 * (net(images[1300:]).argmax(1) == labels[1300:]).float().mean().item()

    figure, axis = plt.subplots(figsize=(5, 3.5), layout="constrained")
    for title, lessons in {"labels": [labelled], "labels and the rule": [labelled, cards]}.items():
        history = train(lessons, steps, score, title)
        print(f"Held-out accuracy from {title}: {history[-1]:.1f}%")
        axis.fill_between(range(steps), history, alpha=0.6, zorder=-len(lessons), label=title)
    axis.set(xlabel="Step", ylabel="Held-out accuracy, %", ylim=(0, 100))
    axis.legend(loc="lower right")
    figure.savefig("labels_and_a_rule.png")
    print("Saved labels_and_a_rule.png")
