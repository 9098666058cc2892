"""Transforms in combination, the batching behind `vmap`, and what must raise."""

import os
import shutil

import pytest
import torch
from subjects import adds_up, envelope_of_a_network, learned_world, spline, sums_to, triangle
from torch import func
from torch.autograd.function import once_differentiable
from torch.distributions import Bernoulli, Categorical, Normal, kl_divergence
from torch.testing import assert_close

import suchthat
from suchthat import UnsatisfiableError, constraint, constraint_loss, losses
from suchthat.distributions import PoissonBinomial
from suchthat.nn import PAL, KSubset
from suchthat.teach import Multiplier
from suchthat.transforms import eager, lifting

pytestmark = [
    pytest.mark.usefixtures("mappable"),
    # PyTorch's own forward mode and compiler set these off.
    pytest.mark.filterwarnings("ignore:`torch.jit.", "ignore:The .grad attribute of a Tensor"),
]

BITS = torch.cartesian_prod(*[torch.tensor([0.0, 1.0], dtype=torch.float64)] * 4)
TWO = torch.tensor([2])


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def ours(x):
    return adds_up.log_prob(Bernoulli(logits=x[None]), TWO)[0]


def enumerated(x):
    valid = BITS[(BITS[:, 0] + 2 * BITS[:, 1] + BITS[:, 2] == 2) | (BITS[:, 3] == 1)]
    return (valid @ x).logsumexp(0) - (BITS @ x).logsumexp(0)


def over_directions(f, x):
    """A transform around the derivative, inside a `vmap` that maps the seeds alone."""
    slope = func.grad(lambda x, v: func.vjp(f, x)[1](v.sum())[0] @ v)
    return func.vmap(slope, (None, 0))(x, torch.eye(4, dtype=x.dtype) + 1)


NESTED = {
    "hessian": lambda f, x: func.hessian(f)(x),
    "jacrev of jacrev": lambda f, x: func.jacrev(func.jacrev(f))(x),
    "jacfwd of jacfwd": lambda f, x: func.jacfwd(func.jacfwd(f))(x),
    "jacrev of jacfwd": lambda f, x: func.jacrev(func.jacfwd(f))(x),
    "vmap of hessian": lambda f, x: func.vmap(func.hessian(f))(torch.stack([x, -x, 2 * x])),
    "jacrev of vmap": lambda f, x: func.jacrev(func.vmap(f))(torch.stack([x, -x])),
    "jacfwd of vmap": lambda f, x: func.jacfwd(func.vmap(f))(torch.stack([x, -x])),
    "vmap of vmap of grad": lambda f, x: func.vmap(func.vmap(func.grad(f), 1), 2)(
        x[:, None, None] * torch.arange(6).view(2, 3)
    ),
    "over directions": over_directions,
    "autograd around grad": lambda f, x: torch.autograd.grad(
        func.grad(lambda x: f(x).sin())(x.requires_grad_()).square().sum(), x
    ),
    "vmap without gradients": lambda f, x: torch.inference_mode()(func.vmap(f))(x.expand(2, 4)),
    "grad inside no_grad": lambda f, x: torch.no_grad()(func.grad(f))(x),
}


@pytest.mark.parametrize("name", NESTED)
def test_nested_transforms_equal_those_of_enumeration(name):
    x = randn(4)
    assert_close(NESTED[name](ours, x.clone()), NESTED[name](enumerated, x.clone()))


@pytest.mark.parametrize("jacobian", [func.jacrev, lambda f: func.jacfwd(f, randomness="same")])
def test_a_subset_has_the_covariance_for_its_jacobian(jacobian):
    x, valid = randn(4), BITS[BITS.sum(1) == 2]
    expected = valid.T.cov(correction=0, aweights=(valid @ x).softmax(0))
    assert_close(jacobian(KSubset(2))(x), expected)


def test_each_example_has_the_gradient_of_its_own_sample():
    def energy(x):
        y = KSubset(2)(x)
        return (y * y).sum(), y

    x = randn(200, 4)
    gradients, y = func.vmap(func.grad(energy, has_aux=True), randomness="different")(x)
    (expected,) = torch.autograd.grad(KSubset(2)(x.requires_grad_()), x, 2 * y)
    assert_close(gradients, expected)
    assert len(y.unique(dim=0)) == 6


def test_samples_differ_although_no_input_is_mapped():
    x = torch.zeros(30)
    y = func.vmap(lambda _: KSubset(10)(x), randomness="different")(torch.zeros(5))
    assert len(y.unique(dim=0)) == 5


ENVELOPE, LAYER = envelope_of_a_network().double(), PAL(3, triangle, (0, [1, 1]), 3, 2).double()
STACKED = {
    "loss": lambda x, k: constraint_loss(adds_up)(Categorical(logits=x), k),
    "mask": lambda x, k: sums_to.log_prob(Bernoulli(logits=x[..., 0]), k, mask=x[..., 1] < 1),
    "gaussian": lambda x, k: sums_to.condition(Normal(x[..., 0], 1.0), k).mean,
    "kl": lambda x, k: kl_divergence(*(sums_to.condition(Bernoulli(logits=y), k) for y in (x, -x))),
    "bags": lambda x, k: losses.label_proportion_loss(x[..., 0], k / 4),
    "one bag": lambda x, k: losses.multiple_instance_loss(x[0, 0], k[0] > 1),
    "entropy": lambda x, k: losses.entropy_loss(Categorical(logits=x)),
    "subsets": lambda x, k: KSubset(1).eval()(x[..., 0], k) + KSubset(2).kl_to_uniform(x[0, 0]),
    "count": lambda x, k: PoissonBinomial(logits=x[..., 0]).log_prob(k),
    "spline": lambda x, k: spline(x).log_prob(x[:, 0, :2].sigmoid()),
    "pal": lambda x, k: LAYER(x[0, 0]).log_prob(x[0, 1, :2].sigmoid() / 2),
    "envelope": lambda x, k: ENVELOPE(x[0, 0]),
}


@pytest.mark.parametrize("name", STACKED)
def test_vmap_makes_no_more_calls_for_more_examples(name, monkeypatch):
    calls, once = [], lifting._Run._once
    monkeypatch.setattr(lifting._Run, "_once", lambda *args: calls.append(0) or once(*args))
    x, k = randn(9, 3, 4, 3), torch.randint(3, (9, 3))
    x[..., :2, 1] = 0
    assert_close(func.vmap(STACKED[name])(x, k), torch.stack([*map(STACKED[name], x, k)]))
    assert 0 < len(calls) < len(x)


def test_a_shared_tensor_is_never_taken_for_rows():
    rule = constraint(lambda y, weights: (y * weights).sum() == 2, shared="weights")
    x, weights = randn(2, 4, 4), torch.tensor([[1, 1, 2, 0], [2, 2, 1, 1]])

    def log_prob(x, weights):
        return rule.log_prob(Bernoulli(logits=x), weights)

    assert_close(func.vmap(log_prob)(x, weights), torch.stack([*map(log_prob, x, weights)]))
    assert_close(func.vmap(log_prob, (0, None))(x, weights[0])[1], log_prob(x[1], weights[0]))


def test_an_error_under_vmap_names_the_examples_own_rows():
    p, totals = Bernoulli(logits=randn(2, 4)), torch.tensor([[1, 2], [2, 3], [0, 9]])
    with pytest.raises(UnsatisfiableError, match="in row 1:"):
        func.vmap(lambda total: sums_to.condition(p, total).mean)(totals)


def test_a_distribution_from_outside_works_unless_its_gradient_would_be_lost():
    loc, z = randn(1, 4).requires_grad_(), randn(1, 4)
    q, frozen = (sums_to.condition(Normal(x, 1.0), TWO) for x in (loc, loc.detach()))
    assert_close(func.grad(lambda z: frozen.expected_l2(z).sum())(z), 2 * (z - frozen.mean))
    with pytest.raises(NotImplementedError, match="inside the transformed function"):
        func.vmap(q.expected_l2)(z[None])
    with torch.no_grad():
        assert_close(func.vmap(q.expected_l2)(z[None])[0], q.expected_l2(z))


@pytest.mark.parametrize("transform", [func.vmap, func.jacrev, func.jacfwd])
def test_a_predicate_cannot_capture_a_transformed_tensor(transform):
    p, total = Normal(randn(1, 2), 1.0), randn(1)

    def log_prob(total):
        return constraint(lambda z: z.sum() == total).log_prob(p)

    log_prob(total)  # nor may it take the form that this compiles
    with pytest.raises(NotImplementedError, match="Pass it as an argument"):
        transform(log_prob)(total)


def test_a_backward_pass_without_a_graph_is_never_taken_for_zero():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(once_differentiable(lambda ctx, upstream: 2 * upstream))

    doubled, x = eager(lambda x: Doubled.apply(x)), randn()
    assert func.grad(doubled)(x) == 2
    with pytest.raises(NotImplementedError, match="no jvp"):
        func.jvp(doubled, (x,), (x,))


def test_sampled_moments_refuse_a_gradient():
    q = adds_up.condition(Bernoulli(logits=randn(1, 4).requires_grad_()), TWO, solver="sample")
    for statistic in (q.mean, q.marginals, q.entropy()):
        with pytest.raises(NotImplementedError, match="no gradient"):
            statistic.sum().backward()


def test_the_queries_of_a_sampled_distribution_share_one_estimate():
    def queries(logits):
        q = adds_up.condition(Bernoulli(logits=logits), TWO, solver="sample")
        y = q.sample((3,))
        return q.log_prob(y).sum(), (y, q.log_prob(y), q.estimate.log_prob, torch.rand(1))

    logits = randn(1, 4).requires_grad_()
    torch.manual_seed(1)
    total, results = queries(logits)
    torch.manual_seed(1)
    found = func.grad(queries, has_aux=True)(logits.detach())
    torch.testing.assert_close(found, (*torch.autograd.grad(total, logits), results))


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_mapped_estimates_follow_the_randomness(mappable, randomness):
    def twice(logits):
        q = adds_up.condition(Bernoulli(logits=logits), TWO, solver="sample")
        return q.estimate.log_prob, q.estimate.log_prob

    first, second = func.vmap(twice, randomness=randomness)(torch.zeros(4, 1, 4))
    assert first.equal(second) and (len(first.unique()) == 1) == (randomness == "same")


def test_a_multiplier_cannot_adapt_under_a_transform():
    limit = Multiplier(at_most=1.0)
    with pytest.raises(NotImplementedError, match="training mode"):
        func.grad(limit)(torch.tensor(3.0))
    assert func.grad(limit.eval())(torch.tensor(3.0)) == 2 and limit.weight == 0


def test_a_world_refuses_a_gradient():
    law, rows = learned_world(), torch.ones(2, 4, requires_grad=True)
    for result in (law.log_prob(rows), law.given(rows).mean):
        with pytest.raises(NotImplementedError, match="no gradient"):
            (result.sum() + rows.sum()).backward()


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.loss = torch.nn.Linear(4, 4), constraint_loss(adds_up)

    def forward(self, x, totals):
        return 2 * self.loss(Bernoulli(logits=self.linear(x).tanh(), validate_args=False), totals)


@pytest.fixture
def head():
    torch.compiler.reset()
    return Head()


@pytest.mark.skipif(not shutil.which("c++"), reason="inductor needs a C++ compiler")
def test_inductor(head):
    x, totals = torch.randn(3, 4), torch.tensor([0, 1, 2])
    found, expected = torch.compile(head)(x, totals), head(x, totals)
    assert_close(*((y, torch.autograd.grad(y, head.linear.weight)) for y in (found, expected)))


def test_a_compiled_step_holds_the_network_alone_and_follows_new_values(head):
    graphs = []

    def step(x, totals):
        head.zero_grad()
        head(x, totals).backward()
        return head.linear.weight.grad

    compiled = torch.compile(step, backend=lambda graph, _: graphs.append(graph) or graph)
    counts = set()
    for total in range(4):
        x, totals = torch.randn(3, 4), torch.full((3,), total)
        assert_close(compiled(x, totals), step(x, totals))
        counts.add(len(graphs))
    assert len(counts) == 1 and "linear" in graphs[0].code
    traces = [node.stack_trace or "" for graph in graphs for node in graph.graph.nodes]
    assert not any(os.path.dirname(suchthat.__file__) in trace for trace in traces)


def test_compile_around_a_transform(head):
    x = randn(3, 4)
    compiled = torch.compile(func.vmap(func.grad(ours)), backend="aot_eager")
    assert_close(compiled(x), func.vmap(func.grad(enumerated))(x))


@pytest.mark.parametrize(
    "whole",
    [
        lambda head, args: torch.compile(head, backend="eager", fullgraph=True)(*args),
        lambda head, args: torch.export.export(head, args),
        lambda head, args: torch.jit.trace(head, args),
        lambda head, args: func.functionalize(head)(*args),
    ],
    ids=["fullgraph", "export", "jit.trace", "functionalize"],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_what_needs_one_graph_raises(head, whole):
    with pytest.raises(
        RuntimeError, match=r"suchthat (reads|does)" if torch.__version__ >= "2.7" else None
    ):
        whole(head, (torch.randn(3, 4), torch.tensor([0, 1, 2])))
