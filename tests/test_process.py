"""The library is a good guest in its process."""

import cProfile
import multiprocessing
import pstats
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from oracle import bits
from subjects import adds_up, below, spline, sums_to
from torch.distributions import Bernoulli, Normal
from torch.testing import assert_close

from suchthat import constraint

spaced = constraint(lambda y: y.sum() + y[0] == 20)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_importing_loads_no_solver_and_compiles_nothing():
    compiled = "suchthat.circuit.kernels.sweep.signatures"
    script = f"import sys, suchthat; print('oxidd' in sys.modules, {compiled})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False []"


def test_the_core_needs_no_extra_and_a_missing_one_is_named():
    script = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "pandas", "shapely", "sklearn"]))
import subjects, suchthat, torch
for name in subjects.SUBJECTS:
    subjects.Model(name).double()(torch.randn(3, 4, 3).double())
assert "torch._dynamo" not in sys.modules
try:
    suchthat.plot.density(subjects.Model("pal").layer(torch.zeros(3)))
except ModuleNotFoundError as error:
    print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent)
    assert b"matplotlib" in printed and b"pip install" in printed


STEPS = {
    "circuit": lambda x, k: adds_up.condition(Bernoulli(logits=x), k).rsample(),
    "count": lambda x, k: sums_to.condition(Bernoulli(logits=x), k).rsample(),
    "gaussian": lambda x, k: sums_to.condition(Normal(x, 1.0), k).rsample(),
    "region": lambda x, k: below.log_prob(spline(x[..., None].expand(-1, 4, 3)), 1.0),
}


@pytest.mark.parametrize("name", STEPS)
def test_no_python_loop_runs_over_the_rows(name):
    def calls(rows):
        x, k = torch.randn(rows, 4, requires_grad=True), torch.arange(rows) % 4
        STEPS[name](x, k).sum().backward()
        with cProfile.Profile() as profile:
            STEPS[name](x, k).sum().backward()
        return pstats.Stats(profile).total_calls

    assert calls(400) < calls(8) + 200


def test_compiling_leaves_the_random_state_alone():
    state = torch.get_rng_state()
    constraint(lambda y: y[0] != y[3]).log_prob(bits(4))
    constraint(lambda z: z[0] == z[3]).log_prob(torch.distributions.Normal(torch.zeros(1, 4), 1))
    assert torch.equal(torch.get_rng_state(), state)


def queries(logits):
    torch.manual_seed(0)
    q = spaced.condition(Bernoulli(logits=logits))
    return q.marginals, q.sample((2,)), q.mode


def test_threads_change_no_result(two_threads):
    logits = torch.randn(1003, 50)
    shared = queries(logits)
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)
    assert_close(shared, queries(logits), rtol=0, atol=0)


def test_calls_from_several_threads(two_threads):
    def log_prob(k):
        return constraint(lambda y: y.sum() + y[1] == k).log_prob(bits(30, rows=500))

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(log_prob, range(12))), list(map(log_prob, range(12))))


def test_threads_leave_the_warning_filters_alone():
    first_is_in, filters = threading.Event(), list(warnings.filters)

    def check(seconds):  # the second call starts within the first, and would end after it
        rule = constraint(lambda y: first_is_in.set() or time.sleep(seconds) or y.any())
        return rule.check(torch.ones(100, 2))

    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(check, 0.05), first_is_in.wait() and pool.submit(check, 0.1)]
    assert all(call.result().all() for call in calls) and warnings.filters == filters


def in_a_child(_):
    torch.set_num_threads(2)
    p = Bernoulli(logits=torch.zeros(600, 50))
    return constraint(lambda y: y.sum() + y[2] == 20).log_prob(p)[0].item()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_compiles_and_runs_threads(two_threads):
    expected = spaced.log_prob(Bernoulli(logits=torch.zeros(600, 50)))[0].item()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(in_a_child, [0]).get(timeout=300) == pytest.approx(expected)


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_compiling_inside_a_mode(mode):
    weights = torch.tensor([257.0, 1.0, float(len(repr(mode)))])
    rule = constraint(lambda y: y.float() @ weights == 258)
    with mode():
        found = rule.log_prob(Bernoulli(torch.full((1, 3), 0.5)))
    assert_close(found.exp(), torch.tensor([1 / 8]))
    rule.log_prob(bits(3)).sum().backward()
