"""A seeded sample of each fuzzer, and the faults that they and the limits have shown."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import fuzz_files
import fuzz_tracer
import numpy as np
import pytest
import shapely
import torch

from suchthat import UnsupportedError, read, world
from suchthat.files.counting import count
from suchthat.rules import inside

REAL = "(declare-const x Real)"


def boxes(*corners):
    rings = [shapely.box(*corner).exterior.coords[:] for corner in corners]
    return json.dumps({"type": "MultiPolygon", "coordinates": [[ring] for ring in rings]})


def test_traced_predicates_agree_with_plain_execution():
    outcomes = Counter(map(fuzz_tracer.compare, range(400)))
    assert outcomes["agreed"] > 200 and outcomes["agreed"] + outcomes["agreed, constant"] > 390


def test_damaged_files_are_read_or_refused_by_name(tmp_path):
    outcomes = Counter(fuzz_files.attempt(seed, tmp_path) for seed in range(2400))
    for name, *_ in fuzz_files.SAMPLES:
        assert outcomes[name, "read"] and outcomes[name, "refused"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.cnf", lambda: f"p cnf 1 0\nw 1 {'9' * 10**6}x", "at most 4,000 digits"),
        ("a.smt2", lambda: f"{REAL}(assert (< x {'9' * 5000}))", "at most 4,000 digits"),
        ("a.smt2", lambda: f"{REAL}(assert (< x {'9' * 10**6}x))", "not declared"),
        ("a.geojson", lambda: boxes((0, 0, 1, 7)).replace("7.0", "9" * 5000), "finite"),
        ("a.geojson", lambda: boxes((0, 0, 1e308, 1e308), (-1e308, 1, 1, 1e307)), "finite"),
        (
            "a.geojson",
            lambda: boxes((0, 0, 1, 1)).replace("[[[[", "[" + "[[[0, 0]]]," * 10**5 + "[[["),
            "100,005 vertices",
        ),
    ],
)
def test_huge_input_is_refused_by_name(tmp_path, name, text, message):
    (path := tmp_path / name).write_text(text())
    with pytest.raises(ValueError, match=f"{name}, line .*{message}"):
        count(path, weighted=True) if name == "a.cnf" else read(path)


def test_a_number_past_the_floats_is_refused(tmp_path):
    (path := tmp_path / "a.smt2").write_text(f"{REAL}(assert (< x 1e999))")
    with pytest.raises(UnsupportedError, match="too large for a float"):
        read(path).check(torch.ones(1, 1))


@pytest.mark.parametrize("last", [301, 150])
def test_a_wide_conjunction_is_checked_across_its_halves(tmp_path, last):
    literals = "".join(f"L {variable}\n" for variable in (last, *range(300, 0, -1)))
    gate = " ".join(map(str, range(301)))
    (path := tmp_path / "a.nnf").write_text(f"nnf 302 301 303\n{literals}A 301 {gate}\n")
    if last == 301:
        assert count(path) == 4
    else:
        with pytest.raises(ValueError, match="have variable 150"):
            count(path)


def test_a_node_keeps_its_score_however_its_number_is_written(tmp_path):
    tables = []
    for text in (fuzz_files.CIRCUIT, fuzz_files.CIRCUIT.replace("T 0 0", "()\nT 00 0")):
        (path := tmp_path / "a.glc").write_text(text)
        tables.append(world.read_regression_circuit(path).scored(np.ones((1, 2))))
    assert tables[0] == tables[1] == 0.25 - 1 + 1.5 + 0.5


def test_threads_share_a_polygon_from_its_first_use():
    def count_inside(polygon):
        ready.wait()
        return int(inside(points, polygon).sum())

    angles, points, ready = (
        np.linspace(0, 6.28, 50_000),
        torch.rand(50, 2) / 2,
        threading.Barrier(4),
    )
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            disc = shapely.Polygon(np.c_[np.cos(angles), np.sin(angles)])
            assert [*pool.map(count_inside, [disc] * 4)] == [50] * 4
