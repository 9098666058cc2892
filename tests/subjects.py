"""Every public layer, loss and distribution, each as a small model that ends in it.

A subject takes `[3, 4, 3]` numbers and its layer, if it has one. It gives a tuple of tensors, or a
distribution, of which `answers` then asks everything.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Independent,
    MixtureSameFamily,
    MultivariateNormal,
    Normal,
    OneHotCategorical,
    Uniform,
    kl_divergence,
)

from suchthat import bayes, constraint, constraint_loss, losses, teach, world
from suchthat.distributions import PoissonBinomial, Spline
from suchthat.monotone import Envelope
from suchthat.nn import PAL, KSubset
from suchthat.solvers import Sample

SUBJECTS = {}
MOMENTS = "mean", "variance", "mode"
EXACT = *MOMENTS, "entropy", "kl", "log_prob"
LISTED = *EXACT, "marginals", "topk"


@dataclass
class Subject:
    """Attributes:
    queries: What to ask of a distribution.
    random: Whether it draws random numbers, so that no finite difference shows its gradient.
    twice: Whether it has a second derivative. Otherwise, asking for one must raise.
    """

    head: Callable
    layer: Callable | None = None
    queries: tuple = ()
    random: bool = False
    twice: bool = False


def subject(layer=None, **traits):
    def register(head):
        SUBJECTS[head.__name__] = Subject(head, layer, **traits)
        return head

    return register


class Model(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name, own = name, SUBJECTS[name]
        self.linear, self.layer = nn.Linear(3, 3), own.layer and own.layer()

    def made(self, x):
        return SUBJECTS[self.name].head(self.linear(x), self.layer)

    def forward(self, x):
        return answers(self.made(x), SUBJECTS[self.name].queries)


def answers(made, queries):
    if not isinstance(made, Distribution):
        return made if isinstance(made, tuple) else (made,)
    found = [QUERIES[name](made) if name in QUERIES else getattr(made, name) for name in queries]
    return tuple(y for x in found for y in (x if isinstance(x, tuple) else (x,)))


QUERIES = {
    "entropy": lambda q: q.entropy(),
    "kl": lambda q: kl_divergence(q.expand((2, *q.batch_shape)), q),
    "log_prob": lambda q: q.log_prob(q.mode),
    "density": lambda q: q.log_prob(torch.full_like(q.mean, 0.25)),
    "ones": lambda q: q.log_prob(torch.ones(q.event_shape)),
    "cdf": lambda q: q.cdf(q.mean + 0.25),
    "icdf": lambda q: q.icdf(torch.tensor(0.3)),
    "topk": lambda q: q.topk(2),
    "sample": lambda q: q.sample((2,)),
    "rsample": lambda q: q.rsample(),
    "expected_l1": lambda q: q.expected_l1(torch.ones_like(q.mean)),
}


@constraint
def adds_up(y, total):
    return y[0] + 2 * y[1] + y[2] == total or y[3] == 1


@constraint
def sums_to(y, total):
    return y.sum() == total


@constraint
def neighbours_differ(y):
    return (y[1:] != y[:-1]).any(-1).all()


@constraint
def conserved(z):
    return z[0] + z[1] == 1 and z[1] - z[2] == 0 and z[3] >= 0


@constraint
def below(y, height):
    return y[0] + y[1] <= height


@constraint
def gated(on, y):
    return (y <= on + 0.5).all() and on.any()


def triangle(y):
    return y[0] + y[1] <= 1


def totals(x):
    return torch.tensor([1, 2, 3], device=x.device)


def present(x):
    return torch.arange(4, device=x.device) <= totals(x)[:, None]


def bits(x):
    return Bernoulli(logits=x[..., 0])


def spline(x):
    values = x[:, :2].unsqueeze(1) + x[:, 2:, None]
    return Spline(values.exp(), values.flip(-1), x[:, 3, :2], (0, 1))


# Constraints and their losses


@subject(lambda: constraint_loss(adds_up), twice=True)
def circuit_loss(x, loss):
    return loss(Categorical(logits=x), totals(x))


@subject(lambda: constraint_loss(sums_to, reduction="sum"), twice=True)
def padded_count_loss(x, loss):
    return loss(bits(x), totals(x), mask=present(x))


@subject(lambda: constraint_loss(adds_up, "product"))
def fuzzy_loss(x, loss):
    return loss(bits(x), totals(x))


@subject(lambda: constraint_loss(adds_up, Sample(64)), random=True)
def sampled_loss(x, loss):
    return loss(bits(x), totals(x))


@subject(twice=True)
def log_prob_of_certain_bits(x, _):
    probs = x[..., 0].sigmoid() * torch.tensor([0, 1, 1, 1], device=x.device)
    return adds_up.log_prob(Bernoulli(probs), totals(x))


@subject(twice=True)
def gaussian_log_prob(x, _):
    return sums_to.log_prob(Normal(x[..., 0], x[..., 1].exp()), x[:, 0, 2])


@subject(twice=True)
def check(x, _):
    return adds_up.log_prob(bits(x), totals(x)), adds_up.check(x[..., 1] > 0, totals(x))


@subject(twice=True)
def weak_labels(x, _):
    shares = torch.tensor([0.25, 0.5, 1.0], device=x.device)
    return (
        losses.label_proportion_loss(x[..., 0], shares),
        losses.multiple_instance_loss(bits(x), shares, mask=present(x), reduction="none"),
        losses.positive_unlabeled_loss(x[0], x[..., 1], 0.5, match="count"),
        losses.entropy_loss(Categorical(logits=x)),
    )


@subject()
def positive_unlabeled(x, _):
    return losses.positive_unlabeled_loss(x[0], x[..., 1], 0.3)


@subject()
def conditioned_entropy(x, _):
    return losses.entropy_loss(adds_up.condition(bits(x), totals(x)))


# Distributions


@subject(queries=LISTED)
def conditioned(x, _):
    return adds_up.condition(Categorical(logits=x), totals(x))


@subject(queries=("sample", "rsample"), random=True)
def conditioned_samples(x, _):
    return neighbours_differ.condition(OneHotCategorical(logits=x))


@subject(queries=(*MOMENTS, "marginals", "entropy", "log_prob"))
def grouped(x, _):
    index = torch.arange(12, device=x.device) % 3
    return sums_to.condition(Bernoulli(logits=x[..., 0].flatten()), totals(x), index=index)


@subject(queries=(*MOMENTS, "marginals", "weights", "log_prob", "topk"))
def mixture(x, _):
    components = Independent(Bernoulli(logits=x.mT), 1)
    return adds_up.condition(MixtureSameFamily(Categorical(logits=x[:, 0]), components), totals(x))


@subject(queries=(*EXACT, "expected_l1"), twice=True)
def gaussian(x, _):
    return conserved.condition(Normal(x[..., 0], x[..., 1].exp()))


@subject(queries=("sample", "rsample"), random=True, twice=True)
def gaussian_samples(x, _):
    root = x[..., 1].exp().diag_embed() + x[..., 2:].expand(3, 4, 4).tril(-1)
    return sums_to.condition(MultivariateNormal(x[..., 0], scale_tril=root), x[:, 0, 0])


@subject(queries=("ones",), random=True)
def sampled(x, _):
    return adds_up.condition(bits(x), totals(x), solver=Sample(64))


@subject(queries=(*MOMENTS, "log_probs", "entropy", "log_prob"))
def poisson_binomial(x, _):
    return PoissonBinomial(logits=x[..., 0], mask=torch.ones_like(present(x)))


@subject(queries=(*MOMENTS[:2], "density"), twice=True)
def plain_spline(x, _):
    return spline(x)


@subject(queries=(*MOMENTS[:2], "density"), twice=True)
def region(x, _):
    return below.condition(spline(x), totals(x) / 4 + 0.5)


@subject(queries=("sample", "rsample"), random=True)
def region_samples(x, _):
    return below.condition(spline(x), totals(x) / 4 + 0.5)


@subject()
def moving_region(x, _):
    return below.log_prob(spline(x), x[:, 0, 0].sigmoid())


@subject()
def hybrid_log_prob(x, _):
    return gated.log_prob(bits(x), Uniform(0 * x[..., 1].detach(), 1.5 + x[..., 1].exp()))


@subject(queries=("marginals", "rsample"), random=True)
def hybrid_samples(x, _):
    return gated.condition(bits(x), Uniform(torch.zeros_like(x[..., 1]), 2.0))


# Layers


@subject(
    lambda: PAL(3, triangle, (0, [1, 1]), knots=3, components=2),
    queries=("density", "mean"),
    twice=True,
)
def pal(x, layer):
    return layer(x)


@subject(lambda: KSubset(2), random=True)
def k_subset(x, layer):
    return layer(x.mT), layer(x[0, :, 0]), layer(x[..., 0], totals(x), mask=present(x))


@subject(lambda: KSubset(2))
def k_subset_law(x, layer):
    return layer.kl_to_uniform(x.mT), layer.distribution(x[..., 0]).marginals


def envelope_of_a_network():
    network = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1), nn.Sigmoid())
    return Envelope(network, {0: 1}, (-3, 3))


@subject(envelope_of_a_network)
def envelope(x, layer):
    return layer(x)


def snapshots():
    network = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))
    taken = bayes.Snapshots(network)
    for _ in range(2):
        network[0].reset_parameters(), network[2].reset_parameters()
        taken.collect()
    return taken


@subject(
    lambda: bayes.CollapsedRegressor(snapshots()),
    queries=("mean", "variance", "density", "cdf"),
    twice=True,
)
def regressor(x, layer):
    return layer(x)


@subject(lambda: bayes.CollapsedRegressor(snapshots(), layer=-2), queries=("icdf",))
def hidden_quantiles(x, layer):
    return layer(x[0])


@subject(lambda: bayes.CollapsedRegressor(snapshots()), random=True, twice=True)
def regressor_samples(x, layer):
    q = layer(x[0])
    return q.mean * q.sample((2,)).round()


@subject(lambda: bayes.CollapsedClassifier(snapshots()), queries=("probs", "entropy"), twice=True)
def classifier(x, layer):
    return layer(x)


# Teaching


@subject(queries=LISTED)
def teacher(x, _):
    rule = teach.Rule(adds_up, totals(x), weight=x[:, 0, 2])
    return teach.teacher(bits(x), x[..., 1], rule, alpha=2)


@subject()
def objective(x, _):
    return teach.objective(bits(x), x[..., 1], teach.Rule(adds_up, totals(x)), alpha=2)


@subject(twice=True)
def student_loss(x, _):
    labels = teach.Labels(present(x).to(x))
    return teach.student_loss(teach.teacher(bits(x), labels), bits(x))


@subject(random=True)
def variational_objective(x, _):
    q = sums_to.condition(bits(x), totals(x))
    return teach.variational_objective(q, Bernoulli(logits=x[..., 1]), lambda y: y * x[..., 2])


@subject(lambda: teach.Multiplier(at_most=-1.0, rate=0), twice=True)
def multiplier(x, layer):
    return layer(x.mean())


# Worlds, which have no gradient


def learned_world():
    return world.learn([[0, 0, 1, 1], [1, 1, 0, 1], [0, 1, 0, 0], [1, 1, 1, 0]] * 5, hidden=False)


SCORE = nn.Linear(4, 1)
SCORE.load_state_dict({"weight": torch.arange(4.0)[None], "bias": torch.ones(1)})


@subject(learned_world, twice=True)
def world_queries(x, law):
    rows = (x[..., 0] > 0).to(x).where(present(x), torch.nan)
    q, predicted = law.given(rows), world.expected_prediction(SCORE, law, rows)
    found = law.log_prob(rows), q.mean, q.marginals, predicted, q.log_prob(rows)
    return x.square(), *(y.to(x) for y in found)
