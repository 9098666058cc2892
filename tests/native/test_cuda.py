"""The CUDA kernels give the CPU's answers.

They run on numba's simulator, which interprets them, and in a second process as compiled by
numba-cuda (see `driverless.py`). `make test-gpu` runs the same tests on a real GPU.
"""

import math
import os
import subprocess
import sys
import warnings
from types import SimpleNamespace

import driverless
import numpy as np
import pytest
import test_devices
import torch
from accelerator import SIMULATED, Accelerator, Uploads
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit
from torch.distributions import Bernoulli, Categorical, OneHotCategorical
from torch.testing import assert_close

from suchthat import UnsatisfiableError, constraint, constraint_loss, losses
from suchthat.count import CountPlan
from suchthat.count.tilting import tilt
from suchthat.count.tree import _lay_out, most_lines
from suchthat.native import gpu, sites
from suchthat.nn import KSubset

SIMULATOR = os.environ["NUMBA_ENABLE_CUDASIM"] == "1"
DRIVERLESS = "SUCHTHAT_TEST_DRIVERLESS" in os.environ
INF = math.inf


@pytest.fixture
def device(monkeypatch):
    """A GPU or its stand-in, with the kernels switched on."""
    pytest.importorskip("numba_cuda")
    monkeypatch.setenv(sites.SWITCH, "1")
    if not (SIMULATOR or DRIVERLESS):
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
        yield torch.device("cuda", torch.cuda.device_count() - 1)
        return
    monkeypatch.setattr(sites, "_GPU_TYPE", SIMULATED.type)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(gpu, "_BLOCK", 2)
    if SIMULATOR:
        monkeypatch.setattr(gpu, "_LEAST_BLOCKS", 1)
        monkeypatch.setattr(gpu, "_view", lambda tensor: tensor.content.numpy())
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, of arithmetic on infinities
    else:
        driverless.install(monkeypatch)
    with Accelerator(), Uploads():
        yield SIMULATED


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels that have run on the device."""
    names, run = [], gpu.Gpu.run

    def recorded(site, kernel, *args):
        names.append(f"{kernel.__module__.split('.')[1]}.{kernel.__name__}")
        return run(site, kernel, *args)

    monkeypatch.setattr(gpu.Gpu, "run", recorded)
    return names


def assert_agrees(device, logits, results):
    """`results(logits)`, and the gradient of a random mix of them, equal those on the CPU."""
    answers = []
    for x in (logits.to(device).requires_grad_(), logits.clone().requires_grad_()):
        torch.manual_seed(1)
        found = results(x)
        total = sum((y * torch.randn(y.shape).to(y)).sum() for y in found if y.requires_grad)
        found = [*found, *torch.autograd.grad(total, x)]
        assert all(y.device == x.device for y in found)
        answers.append([y.cpu() for y in found])
    tolerance = 1e-10 if logits.dtype is torch.float64 else 2e-5
    assert_close(*answers, atol=tolerance, rtol=tolerance)


def training_queries(rule, p, *observed, **options):
    q = rule.condition(p, *observed, **options)
    loss = constraint_loss(rule)(p, *observed, **options)
    sample = q.rsample() if q.has_rsample else q.sample()
    return [loss, rule.log_prob(p, *observed, **options), q.marginals, sample]


weighted = constraint(lambda y: y[0] + 2 * y[1] + y[2] * y[3] != y[4] + 1)
adds_up = constraint(lambda digits, total: digits.sum() == total)
rises = constraint(lambda y: y[0].argmax() < y[1].argmax())
between = constraint(lambda y, low, high: low <= y.sum() <= high)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_circuit_over_bits(device, launches, dtype):
    logits = 3 * torch.randn(3, 5, dtype=dtype)
    logits[1, 0], logits[1, 2], logits[2, 1] = INF, -INF, -300
    assert_agrees(device, logits, lambda x: training_queries(weighted, Bernoulli(logits=x)))
    assert set(launches) == {"circuit.sweep", "circuit.covariance", "circuit.sample"}


def test_circuit_over_classes_with_evidence(device, launches):
    logits, totals = 2 * torch.randn(3, 2, 4), torch.tensor([0, 3, 5])
    logits[1, 0, 2] = -INF

    def results(x):
        sums = training_queries(adds_up, Categorical(logits=x), totals.to(x.device))
        return sums + training_queries(rises, OneHotCategorical(probs=x[::2].softmax(-1)))

    assert_agrees(device, logits, results)
    assert launches.count("circuit.sample") == 2


def test_circuit_goes_to_float64_for_a_vast_loss(device):
    logits = torch.tensor([[[0.0, -1e5, -2e5], [0.0, -1e5 - 0.5, -2e5]]])
    total = torch.tensor([3])
    assert_agrees(device, logits, lambda x: training_queries(adds_up, Categorical(logits=x), total))


def test_second_derivatives(device):
    def results(x):
        loss = constraint_loss(weighted)(Bernoulli(logits=x))
        return torch.autograd.grad(loss, x, create_graph=True)

    assert_agrees(device, torch.randn(2, 5), results)


COUNTS = {  # bits, the logits' scale, and each row's interval
    "mixed": (7, 2, [(3, 3), (0, 0), (1, 7), (2, 5), (7, 7)]),
    "tilted": (12, 30, [(1, 1), (11, 12)]),
    "vast logits": (6, 1e4, [(1, 1), (5, 5)]),
    "nearly certain": (24, 0.3, [(1, 23), (2, 24), (0, 24), (12, 12)]),
    "trimmed windows": (200, 3, [(100, 100)]),
    "one bit": (1, 1, [(1, 1), (0, 1)]),
}


@pytest.mark.parametrize("case", COUNTS)
def test_counts(device, launches, case):
    size, scale, intervals = COUNTS[case]
    low, high = np.array(intervals).T
    plan, (logits, vector) = CountPlan(low, high, size), torch.randn(2, len(low), size).double()
    logits, seeds = scale * logits, np.arange(plan.rows)
    if case == "mixed":
        logits[0, 0], logits[3, 1], logits[4, 2] = INF, -INF, -INF  # the last row is impossible

    def answers(x, v):
        found = [*plan.sweep(x, True, relative=True), plan.covariance(x, v, relative=False)]
        if size < 100:
            found += [*plan.sweep(x, True), plan.sweep(x, False)[0], plan.covariance(x, v, True)]
        return [torch.as_tensor(y).cpu() for y in (*found, plan.sample(x, seeds, 2))]

    found = answers(logits.to(device), vector.to(device))
    expected = answers(logits.numpy(), vector.numpy())
    assert_close(found, expected, atol=1e-11, rtol=1e-9)
    assert_close(found[0], expected[0], atol=0, rtol=1e-9)  # a tiny loss keeps its digits
    assert set(launches) == {"count.sweep", "count.covariance", "count.sample"}


def test_layers_and_losses_on_counts(device, launches):
    def results(x):
        mask = torch.arange(6, device=x.device) < torch.tensor([[6], [4], [5]], device=x.device)
        index, labels = torch.arange(18, device=x.device) % 2, torch.tensor([1.0, 0.0, 1.0])
        return [
            KSubset(2)(x, mask=mask),
            KSubset(3)(x.flatten(), index=index),
            KSubset(2).kl_to_uniform(x),
            losses.label_proportion_loss(x, labels / 2),
            losses.multiple_instance_loss(x, labels, mask=mask, reduction="none"),
            *training_queries(constraint(lambda y: y.sum() >= 2), Bernoulli(logits=x)),
        ]

    assert_agrees(device, torch.randn(3, 6), results)
    assert set(launches) == {"count.sweep", "count.covariance", "count.sample"}


@pytest.mark.parametrize("rule", [weighted, constraint(lambda y: y.sum() == 2)])
class TestBothEngines:
    def test_only_one_number_a_row_leaves_the_device(self, device, rule, monkeypatch):
        if device != SIMULATED:
            pytest.skip("only the stand-in counts transfers")
        x, sizes = torch.randn(3, 5).to(device).requires_grad_(), []
        dispatch = Accelerator.__torch_dispatch__

        def counted(mode, operation, types, args=(), kwargs=None):
            result = dispatch(mode, operation, types, args, kwargs)
            if isinstance(result, torch.Tensor) and result.is_cpu and args:
                sizes.append(result.numel() * (getattr(args[0], "device", None) == device))
            return result

        monkeypatch.setattr(Accelerator, "__torch_dispatch__", counted)
        sum(y.sum() for y in training_queries(rule, Bernoulli(logits=x))).backward()
        assert max(sizes) == len(x)

    def test_a_thread_takes_several_rows_when_memory_is_short(self, device, rule, monkeypatch):
        monkeypatch.setattr(gpu, "_MOST_BYTES", 2500)
        logits = torch.randn(7, 5)
        assert_agrees(device, logits, lambda x: training_queries(rule, Bernoulli(logits=x)))

    @pytest.mark.parametrize("rows", [0, 1])
    def test_few_rows(self, device, rule, rows):
        logits = torch.randn(5, rows).T
        assert_agrees(device, logits, lambda x: training_queries(rule, Bernoulli(logits=x)))

    def test_other_queries_go_through_the_host(self, device, rule):
        def results(x):
            q = rule.condition(Bernoulli(logits=x))
            certain = Bernoulli(x.sigmoid() * (torch.arange(5, device=x.device) > 0))
            found = [q.entropy(), q.log_prob(q.mode), q.sample((3,)), *q.topk(2)]
            return [*found, rule.log_prob(certain)]

        assert_agrees(device, torch.randn(2, 5), results)

    def test_bad_rows_are_named(self, device, rule):
        for row, error in (([math.nan] * 5, ValueError), ([INF] + [-INF] * 4, UnsatisfiableError)):
            logits = torch.tensor([[0.0] * 5, row, [0.0] * 5]).to(device)
            with pytest.raises(error, match="row 1"):
                constraint_loss(rule)(Bernoulli(logits=logits, validate_args=False))

    def test_half_precision(self, device, rule):
        logits = torch.randn(2, 5).bfloat16()
        found = rule.condition(Bernoulli(logits=logits.to(device))).marginals
        assert_close(found.cpu(), rule.condition(Bernoulli(logits=logits)).marginals)

    def test_many_rows_on_a_side_stream(self, device, rule):
        if device == SIMULATED:
            pytest.skip("needs a CUDA device")
        with torch.cuda.stream(torch.cuda.Stream(device)):
            logits = torch.randn(20_000, 5, dtype=torch.float64)
            assert_agrees(device, logits, lambda x: training_queries(rule, Bernoulli(logits=x)))


@pytest.mark.skipif(SIMULATOR, reason="too slow to interpret; it runs compiled")
def test_what_builds_on_the_discrete_engines(device):
    test_devices.test_hybrid_regions(device)
    test_devices.test_teaching(device)
    for name in "weak_labels grouped mixture poisson_binomial hybrid_samples k_subset".split():
        test_devices.test_every_layer_loss_and_distribution(device, name)
    for padding in ("mask", "index"):
        test_devices.test_queries(device, "one-hot", padding)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # by PyTorch's own jvp
def test_transforms(device):
    def results(x):
        def marginals(x):
            return weighted.condition(Bernoulli(logits=x, validate_args=False)).marginals

        def loss(x):
            return constraint_loss(weighted)(Bernoulli(logits=x, validate_args=False))

        plain = x.detach()
        each = torch.func.vmap(torch.func.grad(loss))(plain[:, None])
        return [loss(x), each, *torch.func.jvp(marginals, (plain,), (plain.flip(0),))]

    assert_agrees(device, torch.randn(2, 5), results)


def test_the_kernels_wait_for_the_switch(device, launches, monkeypatch):
    p = Bernoulli(logits=torch.zeros(1, 5).to(device))
    monkeypatch.delenv(sites.SWITCH)
    weighted.log_prob(p)
    monkeypatch.setenv(sites.SWITCH, "0")
    weighted.log_prob(p)
    monkeypatch.setenv(sites.SWITCH, "yes")
    with pytest.raises(ValueError, match="Set it to 1"):
        weighted.log_prob(p)
    monkeypatch.setenv(sites.SWITCH, "1")
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[cu1[23]\]"):
        weighted.log_prob(p)
    assert not launches


@njit
def tree_lines(logits, low, high):
    return _lay_out(tilt(logits, low, high, logits), logits)[1]


@pytest.mark.skipif(not SIMULATOR, reason="it runs with the simulator's tests")
@settings(max_examples=150)
@given(st.integers(1, 5000), st.floats(0, 1), st.floats(0, 1), st.sampled_from([0, 0.1, 3]))
def test_a_count_tree_fits_its_room(size, start, length, scale):
    """A GPU checks no index, so a tree that outgrew its bound would overwrite other memory."""
    low = round(start * size)
    high = low + round(length**4 * (size - low))
    logits = scale * np.random.default_rng(size).normal(size=(1, size))
    assert tree_lines(logits, np.array([low]), np.array([high])) <= most_lines(
        size, min(high, size - low)
    )


@pytest.mark.skipif(not SIMULATOR, reason="this process has the real compiler")
def test_compiled_kernels_pass_these_tests():
    """The simulator accepts code that the compiler refuses, and has NumPy's arithmetic."""
    pathfinder = pytest.importorskip("cuda.pathfinder")
    try:
        pathfinder.load_nvidia_dynamic_lib("nvvm")
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip("needs NVVM, from the CUDA toolkit or the cu13 extra")
    switches = {"NUMBA_ENABLE_CUDASIM": "0", "SUCHTHAT_TEST_DRIVERLESS": "1"}
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", __file__]
    done = subprocess.run(command, env=os.environ | switches, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
