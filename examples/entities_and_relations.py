"""Learn the types of entities from a dozen labelled facts, unlabelled ones, and an ontology."""

import argparse

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.distributions import Categorical
from tqdm import trange

from suchthat import constraint, constraint_loss
from suchthat.losses import entropy_loss

PERSON, COMPANY, CITY = range(3)
ONTOLOGY = {
    "works for": (PERSON, COMPANY),
    "lives in": (PERSON, CITY),
    "is based in": (COMPANY, CITY),
    "owns": (COMPANY, COMPANY),
}
SIGNATURES = torch.tensor([*ONTOLOGY.values()])


@constraint
def well_typed(types, relation):
    return types == SIGNATURES[relation]


def facts(count):
    """Two mentions, on the spiral arms of their types, and a noisy cue to their relation."""
    relations = torch.arange(count) % 4
    types, radius = SIGNATURES[relations], 0.3 + 2 * torch.rand(count, 2)
    mentions = torch.view_as_real(torch.polar(radius, 2 * radius + 2 * torch.pi * types / 3))
    cues = torch.normal(torch.eye(4)[relations], 0.2)
    return torch.normal(mentions, 0.08), cues, types, relations


class Extractor(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3)
        self.entity, self.relation = nn.Sequential(*layers), nn.Linear(4, 4)

    def forward(self, mentions, cues):
        return Categorical(logits=self.entity(mentions)), Categorical(logits=self.relation(cues))


def train(labelled, unlabelled, steps, weight):
    net, (*inputs, types, relations) = Extractor(), labelled
    optimizer = torch.optim.Adam(net.parameters(), lr=0.02)
    for step in trange(steps, desc=f"Weight {weight}"):
        p_types, p_relation = net(*inputs)
        loss = -p_types.log_prob(types).mean() - p_relation.log_prob(relations).mean()
        if weight:
            guesses = net(*unlabelled)
            penalty = constraint_loss(well_typed)(*guesses)
            penalty += 0.1 * entropy_loss(well_typed.condition(*guesses))
            loss += weight * step / steps * penalty  # slowly, or one fact would fit everything
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return net.requires_grad_(False)


def draw(axis, title, net, mentions, types, known):
    x, y = torch.meshgrid(*[torch.linspace(-2.6, 2.6, 150)] * 2, indexing="xy")
    axis.pcolormesh(x, y, net.entity(torch.stack([x, y], 2)).argmax(2), cmap="brg", alpha=0.2)
    axis.scatter(*mentions.flatten(0, 1).T, c=types.flatten(), s=3, cmap="brg")
    axis.scatter(*known.flatten(0, 1).T, s=50, color="none", edgecolors="black")
    axis.set(title=title, xticks=[], yticks=[])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 150 if parser.parse_args().quick else 500
    torch.manual_seed(0)
    labelled, unlabelled, (mentions, cues, types, _) = facts(12), facts(300)[:2], facts(500)

    figure, axes = plt.subplots(1, 2, figsize=(8, 4.4), layout="constrained")
    figure.suptitle("Mentions of people, companies and cities. Only the ringed ones have labels")
    for axis, (name, weight) in zip(axes, [("Labels alone", 0), ("With ontology", 1)], strict=True):
        net = train(labelled, unlabelled, steps, weight)
        guesses = [p.mode for p in net(mentions, cues)]
        right, valid = (guesses[0] == types).float().mean(), well_typed.check(*guesses)
        print(f"{name}: {right:.1%} of types right, {valid.float().mean():.1%} of facts well typed")
        draw(axis, f"{name}: {right:.1%}", net, mentions, types, labelled[0])
    figure.savefig("entities_and_relations.png")
    print("Saved entities_and_relations.png")
