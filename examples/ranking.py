"""Predict the finishing order of a race, as a distribution over whole rankings."""

import argparse

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.distributions import Categorical
from tqdm import trange

from suchthat import constraint
from suchthat.rules import all_different

RUNNERS = "ABCDEFGH"
is_ranking = constraint(lambda places: all_different(places))


def races(count):
    """Each runner's fitness and load, and the place in which they finish, with a little luck."""
    form = torch.randn(count, len(RUNNERS), 2)
    times = torch.normal(form[..., 1].abs() - form[..., 0], 0.1)
    return form, times.argsort().argsort()


def train(form, places, steps, conditioned):
    """The network sees one runner at a time, and gives a logit for each place."""
    net = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, len(RUNNERS)))

    def predict(form):
        p = Categorical(logits=net(form))
        return is_ranking.condition(p) if conditioned else p

    optimizer = torch.optim.Adam(net.parameters(), lr=0.05)
    for _ in trange(steps, desc="Learning to rank"):
        batch = torch.randint(len(form), (64,))
        optimizer.zero_grad()
        (-predict(form[batch]).log_prob(places[batch]).mean()).backward()
        optimizer.step()
    net.requires_grad_(False)
    return predict


def draw(axis, title, chances, places):
    axis.imshow(chances[places.argsort()], cmap="Blues", vmin=0, vmax=1)
    axis.set_xticks(range(len(RUNNERS)), range(1, len(RUNNERS) + 1))
    axis.set_yticks(range(len(RUNNERS)), spell(places))
    axis.set(title=title, xlabel="Place", ylabel="Runners, as they finished")


def spell(places):
    return "".join(RUNNERS[runner] for runner in places.argsort())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 150 if parser.parse_args().quick else 1000
    torch.manual_seed(0)
    training, (form, places) = races(2000), races(500)

    p, q = (train(*training, steps, conditioned)(form) for conditioned in (False, True))
    for name, guesses in {"Independent": p.mode, "Conditioned": q.mode}.items():
        valid, right = is_ranking.check(guesses).float(), (guesses == places).all(1).float()
        print(f"{name}: {valid.mean():.1%} are rankings, {right.mean():.1%} wholly right")

    figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
    draw(axes[0], "Independent places", p.probs[0], places[0])
    draw(axes[1], "Conditioned on a ranking", q.marginals[0], places[0])
    best, log_probs = q.topk(6)
    axes[2].barh([spell(each) for each in best[:, 0]], log_probs[:, 0].exp())
    axes[2].set(title="The likeliest rankings", xlabel="Probability")
    axes[2].invert_yaxis()
    figure.savefig("ranking.png")
    print("Saved ranking.png")
