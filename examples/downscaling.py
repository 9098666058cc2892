"""Downscale a field so that the fine cells of every coarse cell keep its total."""

import argparse

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.distributions import Normal
from tqdm import trange

from suchthat import constraint


def totals(fine):
    """Each 4 by 4 block's sum, from `[..., 32, 32]` to `[..., 8, 8]`."""
    return fine.reshape(*fine.shape[:-2], 8, 4, 8, 4).sum((-3, -1))


@constraint
def conserves(fine, coarse):
    return totals(fine) == coarse


def fields(count):
    """Random fields that look like rainfall: wet patches on a dry ground."""
    frequency = torch.fft.fftfreq(32)[:, None].hypot(torch.fft.rfftfreq(32))
    spectrum = torch.fft.rfft2(torch.randn(count, 32, 32)) * (-((frequency / 0.1) ** 2)).exp()
    return nn.functional.softplus(24 * torch.fft.irfft2(spectrum)) / 4


class Downscaler(nn.Module):
    def __init__(self, constrained):
        super().__init__()
        self.constrained = constrained
        self.net = nn.Sequential(
            *(nn.Conv2d(1, 32, 3, padding=1, padding_mode="circular"), nn.GELU()),
            *(nn.Conv2d(32, 32, 3, padding=1, padding_mode="circular"), nn.GELU()),
            *(nn.Conv2d(32, 2 * 16, 1), nn.PixelShuffle(4)),
        )

    def forward(self, coarse):
        mean, raw_scale = self.net(coarse[:, None] / 16).unbind(1)
        p = Normal(mean, nn.functional.softplus(raw_scale) + 0.01)
        return conserves.condition(p, coarse) if self.constrained else p


def train(constrained, steps):
    """Fit by maximum likelihood, which also calibrates the spread of the samples."""
    torch.manual_seed(0)
    model = Downscaler(constrained)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in trange(steps, desc="With the constraint" if constrained else "Without it"):
        fine = fields(16)
        loss = -model(totals(fine)).log_prob(fine).sum() / fine.numel()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    return model.requires_grad_(False)


def draw(fine, means):
    figure, (top, bottom) = plt.subplots(2, 3, figsize=(9, 5.6), layout="constrained")
    shown = {"Truth": fine, **means, "Coarse input": totals(fine) / 16}
    for axis, (name, field) in zip([*top, bottom[0]], shown.items(), strict=True):
        image = axis.imshow(field, cmap="Blues", vmin=0, vmax=fine.max())
        axis.set(title=name, xticks=[], yticks=[])
    figure.colorbar(image, ax=top)
    errors = [totals(mean) - totals(fine) for mean in means.values()]
    limit = errors[0].abs().max()
    for axis, error in zip(bottom[1:], errors, strict=True):
        image = axis.imshow(error, cmap="RdBu", vmin=-limit, vmax=limit)
        axis.set(title=f"Totals off by up to {error.abs().max():.1g}", xticks=[], yticks=[])
    figure.colorbar(image, ax=bottom)
    figure.savefig("downscaling.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 30 if parser.parse_args().quick else 1200
    models = {"Unconstrained": train(False, steps), "Constrained": train(True, steps)}

    torch.manual_seed(1)
    fine, means = fields(200), {}
    coarse = totals(fine)
    print(f"{'':14}{'RMS error':>10}{'worst total, mean':>20}{'worst total, sample':>22}")
    for name, model in models.items():
        p = model(coarse)
        error, means[name] = (p.mean - fine).square().mean().sqrt(), p.mean[0]
        worst = [(totals(field) - coarse).abs().max() for field in (p.mean, p.sample())]
        print(f"{name:14}{error:10.4f}{worst[0]:20.1e}{worst[1]:22.1e}")
    draw(fine[0], means)
    print("Saved downscaling.png")
