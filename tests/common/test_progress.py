"""Long compilations show their progress, and Ctrl-C stops them."""

import signal
import threading

import pytest
import torch
from oracle import bits, classes

from suchthat import Budget, constraint, rules
from suchthat.common import progress
from suchthat.files.counting import count

ENDLESS = Budget(seconds=60, nodes=10**8)
LITERALS = torch.randint(600, (900, 3), generator=torch.Generator().manual_seed(0))


def by_diagrams(_):
    lines = constraint(lambda y: (y.sum(0) == 1).all() & (y.sum(1) == 1).all(), budget=ENDLESS)
    lines.log_prob(torch.distributions.Bernoulli(logits=torch.zeros(1, 40, 40)))


def by_search(_):
    constraint(lambda y: (y[LITERALS // 2] == LITERALS % 2).any(1), budget=ENDLESS).log_prob(
        bits(300)
    )


def by_layers(_):
    constraint(rules.all_different, budget=ENDLESS).log_prob(classes(22, 22))


def counting(folder):
    clauses = ((LITERALS // 2 + 1) * (LITERALS % 2 * 2 - 1)).tolist()
    (folder / "hard.cnf").write_text(
        "p cnf 300 900\n" + "".join(f"{a} {b} {c} 0\n" for a, b, c in clauses)
    )
    count(folder / "hard.cnf", budget=ENDLESS)


@pytest.fixture(autouse=True)
def interruptible():
    """A job that a shell starts in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("work", [by_diagrams, by_search, by_layers, counting])
def test_a_long_compilation_shows_progress_and_stops(work, monkeypatch, capsys, tmp_path):
    update = progress.Progress.update

    def interrupt_once_shown(self, *args):
        update(self, *args)
        if self._bar is not None and threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(progress, "QUIET_SECONDS", 0.4)
        patch.setattr(progress.Progress, "update", interrupt_once_shown)
        with pytest.raises(KeyboardInterrupt):
            work(tmp_path)
    shown = capsys.readouterr()
    assert ("Compiling" in shown.err, "budget left" in shown.err, shown.out) == (True, True, "")
    for thread in threading.enumerate():
        if thread.name == "suchthat-compile":
            thread.join(120)
            assert not thread.is_alive()
    assert constraint(lambda y: y[0] < y[2]).log_prob(bits(3)).isfinite().all()


def test_a_short_compilation_is_silent(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 300)
    constraint(lambda y: y[1] < y[4]).log_prob(bits(5))
    assert capsys.readouterr() == ("", "")
