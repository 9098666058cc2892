"""Every public layer, loss and distribution, through all that PyTorch's users do with them."""

import copy
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from subjects import SUBJECTS, Model, answers
from torch import func
from torch.autograd import forward_ad
from torch.distributions import Distribution
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from suchthat.bayes import CollapsedClassifier, CollapsedRegressor
from suchthat.nn import PAL

pytestmark = [
    pytest.mark.usefixtures("mappable"),
    # PyTorch's own forward mode and compiler set these off.
    pytest.mark.filterwarnings(
        "ignore:`torch.jit.script", "ignore:The .grad attribute of a Tensor"
    ),
]

COLLAPSED = CollapsedClassifier, CollapsedRegressor
close = partial(assert_close, atol=1e-9, rtol=1e-6)
same = partial(assert_close, atol=0, rtol=0)


def build(name):
    torch.manual_seed(0)
    return Model(name).double()


@pytest.fixture(params=SUBJECTS)
def model(request):
    return build(request.param)


@pytest.fixture
def traits(model):
    return SUBJECTS[model.name]


@pytest.fixture
def x(model):
    return torch.randn(3, 4, 3, dtype=torch.float64)


def seeded(function, *args):
    torch.manual_seed(1)
    return function(*args)


def score(results):
    """One number, to which each entry of each result matters in its own way."""
    flat = torch.cat([y.flatten() for y in results if y.is_floating_point()]).double()
    return (flat + torch.arange(len(flat), device=flat.device)).sin().sum()


def trained(model):
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


def step(model, x):
    """By ordinary autograd: the results, and the gradients of the input and the parameters."""
    x = x.detach().requires_grad_()
    results = seeded(model, x)
    return results, torch.autograd.grad(score(results), [x, *trained(model).values()])


def objective(model):
    """The score as a pure function, and the parameters to call it with."""
    parameters = {name: p.detach() for name, p in trained(model).items()}
    return lambda x, parameters: score(func.functional_call(model, parameters, x)), parameters


def stacked(each):
    return tuple(map(torch.stack, zip(*each, strict=True)))


def difference(function, x, direction, size=1e-6):
    return (function(x + size * direction) - function(x - size * direction)) / (2 * size)


def test_every_public_layer_and_distribution_is_a_subject():
    def family(kind):
        return {kind}.union(*map(family, kind.__subclasses__()))

    covered = set()
    for model in map(build, SUBJECTS):
        made = model.made(torch.randn(3, 4, 3, dtype=torch.float64))
        covered.update(*(type(x).__mro__ for x in (made, model.layer, *model.modules())))
    ours = family(torch.nn.Module) | family(Distribution)
    missing = {k.__name__ for k in ours - covered if k.__module__.startswith("suchthat.")}
    assert missing == {"ConditionedComponents", "Deferred"}  # which others make on the way


def test_gradient_is_the_slope(model, traits, x):
    gradient, direction = step(model, x)[1][0], torch.randn_like(x)
    assert gradient.isfinite().all() and gradient.abs().max() > 1e-4
    if not traits.random:
        slope = difference(lambda x: score(model(x)), x, direction)
        assert_close((gradient * direction).sum(), slope, atol=1e-5, rtol=1e-4)


class TestTransforms:
    def test_grad(self, model, x):
        f, parameters = objective(model)
        of_x, of_parameters = seeded(func.grad(f, (0, 1)), x, parameters)
        close((of_x, *of_parameters.values()), step(model, x)[1])

    def test_jvp(self, model, x):
        f, parameters = objective(model)
        directions = torch.randn_like(x), {n: torch.randn_like(p) for n, p in parameters.items()}
        pairs = zip(step(model, x)[1], (directions[0], *directions[1].values()), strict=True)
        _, slope = seeded(func.jvp, f, (x, parameters), directions)
        close(slope, sum((gradient * direction).sum() for gradient, direction in pairs))

    def test_dual_tensors(self, model, x):
        direction = torch.randn_like(x)
        with forward_ad.dual_level():
            result = score(seeded(model, forward_ad.make_dual(x, direction)))
            slope = forward_ad.unpack_dual(result).tangent
        close(slope, (step(model, x)[1][0] * direction).sum())

    def test_vmap_and_autograd_around_it(self, model, x):
        examples = torch.stack([x, x.flip(0) / 2], 1).requires_grad_()
        found = seeded(func.vmap(model, 1, randomness="same"), examples)
        expected = stacked(seeded(model, each) for each in examples.unbind(1))
        close(found, expected)
        inputs = examples, *trained(model).values()
        close(*(torch.autograd.grad(score(y), inputs) for y in (found, expected)))

    def test_gradients_of_each_example(self, model, x):
        (f, parameters), examples = objective(model), torch.stack([x, x.flip(0) / 2])
        each = func.vmap(func.grad(f, (0, 1)), (0, None), randomness="same")
        of_x, of_parameters = seeded(each, examples, parameters)
        close((of_x, *of_parameters.values()), stacked(step(model, x)[1] for x in examples))

    def test_vmap_follows_its_randomness(self, model, traits, x):
        examples = x.expand(4, *x.shape)
        scores = func.vmap(lambda x: score(model(x)), randomness="different")(examples)
        assert (scores.std() > 1e-9) == traits.random
        if traits.random:
            with pytest.raises(RuntimeError, match="randomness"):
                func.vmap(model)(examples)

    def test_second_derivative_is_right_or_raises(self, model, traits, x):
        direction = torch.randn_like(x)

        def by_func():
            return seeded(func.jvp, func.grad(lambda x: score(model(x))), (x,), (direction,))[1]

        def by_autograd():
            return seeded(torch.autograd.functional.vhp, lambda x: score(model(x)), x, direction)[1]

        if traits.twice:
            expected = difference(lambda x: step(model, x)[1][0], x, direction)
            assert_close((by_func(), by_autograd()), (expected,) * 2, atol=1e-5, rtol=1e-4)
        else:
            for second in (by_func, by_autograd):
                with pytest.raises(NotImplementedError, match="derivative"):
                    second()


def test_compile(model, x):
    torch.compiler.reset()
    close(step(torch.compile(model, backend="aot_eager"), x), step(model, x))


class TestTypes:
    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
    def test_results_follow_the_inputs(self, model, traits, x, dtype):
        model, x = model.to(dtype), x.to(dtype)
        results, gradients = step(model, x)
        least = torch.float32 if isinstance(model.layer, COLLAPSED) else dtype
        assert {y.dtype for y in results if y.is_floating_point()} == {least}
        assert all(y.isfinite().all() for y in (*results, *gradients))
        assert gradients[0].any()
        if not traits.random:
            tolerance = 30 * torch.finfo(dtype).eps
            expected = model.double()(x.double())
            assert_close(results[0].double(), expected[0], atol=tolerance, rtol=tolerance)

    def test_autocast_changes_nothing_inside(self, model, x):
        model.float().linear = torch.nn.Identity()
        x = x.float().requires_grad_()
        with torch.autocast("cpu"):
            found = seeded(model, x)
        expected = seeded(model, x)
        if isinstance(model.layer, (PAL, *COLLAPSED)):  # their networks follow it, in value alone
            return assert_close(found, expected, atol=0.03, rtol=0.03)
        same(found, expected)
        same(*(torch.autograd.grad(score(y), x) for y in (found, expected)))

    def test_autocast_around_a_network(self, model, x):
        with torch.autocast("cpu"):
            results = model.float()(x.float())
        score(results).backward()
        assert model.linear.weight.grad.isfinite().all() and model.linear.weight.grad.any()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_modes_without_gradients(model, x, mode):
    with mode():
        found = seeded(model, x)
    assert not any(y.requires_grad for y in found)
    close(found, step(model, x)[0])


def test_checkpointing(model, x):
    results = seeded(partial(checkpoint, model, use_reentrant=False), x.requires_grad_())
    close(torch.autograd.grad(score(results), x)[0], step(model, x)[1][0])


def test_the_seed_decides(model, traits, x):
    same(step(model, x), step(model, x))
    state = torch.get_rng_state()
    scores = {score(model(x)).item() for _ in range(3)}
    assert (len(scores) > 1) == traits.random == (not torch.equal(torch.get_rng_state(), state))


class TestCopies:
    @pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
    def test_a_used_model_and_its_distribution(self, model, traits, x, clone):
        expected = step(model, x)
        same(step(clone(model), x), expected)
        with torch.no_grad():  # PyTorch copies no tensor that has a graph
            made = seeded(model.made, x)
        if isinstance(made, Distribution):
            expected = seeded(answers, made, traits.queries)
            same(seeded(answers, clone(made), traits.queries), expected)

    def test_state_dict(self, model, x):
        expected, file = step(model, x), io.BytesIO()
        torch.save(model.state_dict(), file)
        fresh = Model(model.name).double()
        fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        same(step(fresh, x), expected)


def test_repr(model, traits, x):
    for shown in (model.layer, model.made(x)):
        if isinstance(shown, torch.nn.Module | Distribution):
            text = repr(shown)
            assert text.startswith(type(shown).__name__ + "(") and " at 0x" not in text
            assert len(type(shown).__name__) + 2 < len(text) < 2000


def test_threads(model, traits, x):
    def run(x):
        x = x.clone().requires_grad_()
        results = model(x)
        return results, torch.autograd.grad(score(results), x)

    inputs = [x * (i + 1) / 8 for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(run, inputs))
    if traits.random:  # they share one generator
        assert all(y.isfinite().all() for pair in found for part in pair for y in part)
    else:
        same(found, list(map(run, inputs)))


class Steps(torch.utils.data.Dataset):
    def __init__(self):
        self.models, self.x = [*map(build, SUBJECTS)], torch.randn(3, 4, 3, dtype=torch.float64)

    def __len__(self):
        return len(self.models)

    def __getitem__(self, i):
        results, gradients = step(self.models[i], self.x)
        return [y.detach().numpy() for y in (*results, *gradients)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"] if sys.platform == "linux" else ["spawn"])
def test_data_loader_workers(start):
    steps = Steps()
    expected = [steps[i] for i in range(len(steps))]
    options = {"num_workers": 1, "multiprocessing_context": start, "timeout": 300}
    close(list(DataLoader(steps, batch_size=None, collate_fn=list, **options)), expected)
