"""The package as users install it, each time in a new environment. `make package` runs this.

It needs a package index and a few minutes, so `make test` leaves it out. The git URL installs what
is committed.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path
from shutil import rmtree

import pytest

ROOT = Path(__file__).parents[1].resolve()
NEEDS_AN_EXTRA = {
    "geometry": "suchthat.read('empty.geojson')",
    "plot": "suchthat.plot.density(torch.distributions.Uniform(torch.zeros(2), torch.ones(2)))",
    "world": "suchthat.world.FairClassifier",
}


class Installation:
    def __init__(self, folder, requirement):
        self.folder = folder
        venv.create(folder / "venv", with_pip=True, symlinks=True)
        pins = ROOT / "requirements-dev.txt"
        self.run("pip", "install", "--quiet", "--no-compile", "--constraint", pins, requirement)
        self.package = next(folder.glob("venv/lib/*/site-packages/suchthat"))
        blocks = (ROOT / "README.md").read_text().split("```python\n")
        (folder / "first.txt").write_text(blocks[1].partition("```")[0])

    def run(self, program, *args, fails=False, **variables):
        inherited = {n: x for n, x in os.environ.items() if not n.startswith(("PYTHON", "NUMBA"))}
        command = [self.folder / "venv" / "bin" / program, *args]
        done = subprocess.run(
            command, cwd=self.folder, env=inherited | variables, capture_output=True, text=True
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    def run_the_first_example(self, **variables):
        output = self.run("python", "-m", "doctest", "-v", "first.txt", **variables)
        assert "constraint_loss" in output and "Test passed" in output


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder]
    subprocess.run([*pip, ROOT], check=True)
    yield Installation(folder, next(folder.glob("*.whl")))
    rmtree(folder)


def test_a_git_url_runs_the_first_example(tmp_path):
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    Installation(tmp_path, f"git+{ROOT.as_uri()}@{head}").run_the_first_example()
    rmtree(tmp_path)


def test_the_wheel_runs_the_first_example_and_the_command(wheel):
    wheel.run_the_first_example()
    (wheel.folder / "either.cnf").write_text("p cnf 2 1\n1 2 0\n")
    assert wheel.run("suchthat", "count", "either.cnf").split()[-1] == "3"


def test_the_wheel_has_every_source_file_and_py_typed(wheel):
    ours, theirs = (
        {
            path.relative_to(folder)
            for path in folder.rglob("*.*")
            if "__pycache__" not in path.parts
        }
        for folder in (ROOT / "src" / "suchthat", wheel.package)
    )
    assert ours == theirs and Path("py.typed") in theirs


@pytest.mark.parametrize("extra", NEEDS_AN_EXTRA)
def test_a_missing_extra_is_named_with_its_command(extra, wheel):
    script = f"import torch, suchthat; {NEEDS_AN_EXTRA[extra]}"
    assert f'pip install ".[{extra}]"' in wheel.run("python", "-c", script, fails=True)


@pytest.mark.parametrize("has_home", [True, False])
def test_a_read_only_install_works(has_home, wheel):
    """Permissions do not stop root, so a file stands wherever a cache's folder would be made."""
    for folder in {path.parent for path in wheel.package.rglob("*.py")}:
        rmtree(folder / "__pycache__", ignore_errors=True)
        (folder / "__pycache__").touch()
    home = wheel.folder / ("home" if has_home else "first.txt")
    wheel.run_the_first_example(HOME=str(home), XDG_CACHE_HOME=str(home / ".cache"))
    assert any(home.rglob("*.nbc")) == has_home
