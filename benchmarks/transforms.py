"""What `torch.func` costs beside an ordinary step, and gradients for each example."""

import time

import torch
from harness import milliseconds
from torch import func
from torch.distributions import Categorical, Normal

from suchthat import constraint, constraint_loss
from suchthat.distributions import Spline
from suchthat.losses import label_proportion_loss
from suchthat.nn import KSubset

ROWS = 256
adds_up, balanced = constraint_loss(lambda y: y.sum() == 9), constraint(lambda z: z.sum() == 0)
triangle, subset = constraint(lambda y: y.sum() <= 1), KSubset(10)


def region(x):
    p = Spline(x[..., :14].exp(), x[..., 14:], x[..., 0, 0], (0, 1))
    return triangle.condition(p).log_prob(torch.full((len(x), 2), 0.25)).sum()


LOSSES = {
    "2 digits add up": ((2, 10), lambda x: adds_up(Categorical(logits=x))),
    "A proportion of 100": ((100,), lambda x: label_proportion_loss(x, 0.1)),
    "`KSubset`, 10 of 100": ((100,), lambda x: (subset(x) * x).sum()),
    "100 reals sum to 0": ((100,), lambda x: balanced.condition(Normal(x, 1.0)).mean.norm()),
    "A spline in a triangle": ((8, 2, 28), region),
}


def times(loss, x):
    def step(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(loss(x), x)

    each = func.vmap(func.grad(loss), randomness="different")
    return milliseconds(
        lambda: step(x),
        lambda: func.grad(loss)(x),
        lambda: func.jvp(loss, (x,), (x,)),
        lambda: each(x[:, None]),
        lambda: [step(row) for row in x[:, None]],
        clock=time.process_time,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Loss | autograd | `grad` | `jvp` | `vmap(grad)` | A loop of autograd |")
    print("|---|---|---|---|---|---|")
    for name, (shape, loss) in LOSSES.items():
        found = times(loss, torch.randn(ROWS, *shape))
        print(f"| {name} | {' | '.join(f'{t:.3g}' for t in found)} |")
