"""Where a person will go: PAL beside mixtures of Gaussians, on the Stanford Drone Dataset.

From five past positions, 0.4 s apart, a network predicts a later position of the track, drawn
evenly from those at least `--ahead` steps on. Tracks are split 70/15/15. Moments of standing still
are left out, as in the paper, and so are targets outside the walkable area.
"""

import json
import math

import numpy as np
import torch
from gaussian_mixtures import Mixture
from harness import data_folder
from torch import nn
from training import describe, fit, header, mlp, over_seeds, parser, row, spread

import suchthat
from suchthat.nn import PAL
from suchthat.solvers import Sample

torch.set_num_threads(1)

SCENES, PAST, WIDTH = (0, 2, 12, 18), 5, 256
STANDING = 1.2  # pixels between two positions: the published 0.1 a frame
STEPS, BATCH, CHECKS = 1200, 128, 12
RATES = 8e-4, 2e-3
GAUSSIAN = [{"means": means, "lr": lr} for means in ("absolute", "relative") for lr in RATES]
SPLINE = [{"knots": knots, "components": 16, "lr": lr} for knots in (20, 36) for lr in RATES]
SETTINGS = {"PAL": SPLINE, 50: GAUSSIAN, 100: GAUSSIAN}


class Scene:
    """Positions are in metres."""

    def __init__(self, number, ahead):
        path = data_folder("drone") / f"scene{number}.geojson"
        feature, walkable = json.loads(path.read_text()), suchthat.read(path)
        scale = feature["properties"]["metres_per_px"]
        self.rule, self.scale, self.ahead = walkable, scale, ahead
        self.size = torch.tensor(feature["bbox"][2:]).float()
        table = np.loadtxt(
            path.with_name(f"scene{number}_tracks.csv.gz"), delimiter=",", skiprows=1
        )
        table = torch.from_numpy(table[np.lexsort((table[:, 0], table[:, 1]))]).float()
        tracks = table[:, 2:4].split(table[:, 1].unique(return_counts=True)[1].tolist())
        tracks = [
            x[x.diff(dim=0, prepend=x[1:2]).norm(dim=1) > STANDING] for x in tracks if len(x) > PAST
        ]
        tracks = [x for x in tracks if len(x) > PAST]
        order = torch.from_numpy(np.random.default_rng(0).permutation(len(tracks)))
        parts = order.tensor_split([round(share * len(order)) for share in (0.7, 0.85)])
        self.train, valid, test = (self._windows([tracks[i] for i in part]) for part in parts)
        generator = torch.Generator().manual_seed(0)
        self.valid, self.test = (
            self.draw(x, count, generator) for x, count in ((valid, 1000), (test, 4000))
        )

    def _windows(self, tracks):
        """Each window of past positions, its range of possible targets, and all the targets."""
        pasts, ranges, targets = [], [], []
        for track in tracks:
            valid, before = self.rule.check(track), sum(map(len, targets))
            firsts = valid.cumsum(0)[PAST + self.ahead - 2 :]
            own = firsts < valid.sum()
            pasts.append(track.unfold(0, PAST, 1).mT[: len(own)][own])
            ranges.append(before + torch.stack([firsts, valid.sum().expand_as(firsts)], 1)[own])
            targets.append(track[valid])
        return torch.cat(pasts), torch.cat(ranges), torch.cat(targets)

    @staticmethod
    def draw(windows, count, generator=None):
        pasts, ranges, targets = windows
        rows = torch.randint(len(pasts), (count,), generator=generator)
        first, stop = ranges[rows].T
        return pasts[rows], targets[
            first + ((stop - first) * torch.rand(count, generator=generator)).long()
        ]


class Forecast(nn.Module):
    """One network under either output layer. It works in pixels."""

    def __init__(self, scene, kind, setting):
        super().__init__()
        self.scene, self.setting = scene, setting
        self.body = nn.Sequential(mlp(2 * PAST, WIDTH, WIDTH), nn.ReLU())
        if kind == "PAL":
            self.head = PAL(
                WIDTH, scene.rule, ([0, 0], scene.size), setting["knots"], setting["components"]
            )
        else:
            self.head = Mixture(WIDTH, 2, kind)

    def forward(self, past):
        place, moves = 4 * past[:, -1] / self.scene.size - 2, past.diff(dim=1) * self.scene.scale
        features = self.body(torch.cat([place, moves.flatten(1)], 1))
        if isinstance(self.head, PAL):
            return self.head(features)
        origin = past[:, -1:] if self.setting["means"] == "relative" else self.scene.size / 2
        return self.head(features, origin, self.scene.size.mean() / 8)

    def log_likelihood(self, past, target):
        """For a density in square metres."""
        return self(past).log_prob(target).mean() - 2 * math.log(self.scene.scale)


def train(scene, kind, setting):
    model = Forecast(scene, kind, setting)
    loss = fit(
        model,
        lambda _: -model.log_likelihood(*scene.draw(scene.train, BATCH)),
        STEPS // CHECKS,
        batch=1,
        epochs=CHECKS,
        lr=setting["lr"],
        validate=lambda: -model.log_likelihood(*scene.valid),
    )
    return model, loss


@torch.no_grad()
def scores(scene, model):
    """The test log-likelihood, and the percentage of mass outside the walkable area."""
    inside = scene.rule.log_prob(model(scene.test[0][:500]), solver=Sample(200, particles=0)).exp()
    return model.log_likelihood(*scene.test), 100 * (1 - inside.mean())


def run(scene, kind, setting):
    return scores(scene, train(scene, kind, setting)[0])


def tuned(scene, kind, seed):
    """The setting with the best validation loss, and its scores."""
    runs = []
    for setting in SETTINGS[kind]:
        torch.manual_seed(seed)
        runs.append((*train(scene, kind, setting), setting))
    model, _, setting = min(runs, key=lambda run: run[1])
    return setting, scores(scene, model)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--ahead", type=int, default=8, help="the nearest target, in steps")
    options.add_argument("--scenes", type=int, nargs="+", default=SCENES)
    given = options.parse_args()
    header("Scene", "Layer", "Test log-likelihood", "Mass on obstacles, %", "Chosen")
    for number in given.scenes:
        scene, (first, *others) = Scene(number, given.ahead), given.seeds
        for kind in SETTINGS:
            setting, own = tuned(scene, kind, first)
            more = over_seeds(run, others, scene, kind, setting) or [(), ()]
            likelihoods, wasted = ([x, *xs] for x, xs in zip(own, more, strict=True))
            name = kind if kind == "PAL" else f"{kind} Gaussians"
            row(number, name, spread(likelihoods, 2), spread(wasted), describe(setting))
