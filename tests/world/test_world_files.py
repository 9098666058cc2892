"""Saved worlds, PSDDs and regression circuits, and the authors' own files."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from worlds import NAN, PSDD, everything, hidden, learned, moments, people, rows, written

from suchthat import UnsupportedError, world
from suchthat.common.archives import Format

FIXTURE = Path(__file__).parents[1] / "fixtures" / "version1.world"

# 0.5 + (x1 ? 1 + (x2 ? 10 + 100 x3 : 3) : -2 + 20 x2), and twice that.
CIRCUIT = """Regression Circuit
T 0 0 1 0.25 0.5
F 1 0 1 0 0
T 2 2 2 0 0
F 3 2 2 0 0
T 4 4 3 0 0
F 5 4 3 0 0
D 6 3 4 (2 4 110 220) (2 5 10 20) (3 4 3 6) (3 5 3 6)
D 7 3 4 (2 4 20 40) (2 5 20 40) (3 4 0 0) (3 5 0 0)
D 8 1 2 (0 6 0.75 1.5) (1 7 -2 -4)
B 0.5 1
"""


def test_a_saved_world_is_the_same_world(tmp_path):
    frame, w = people()
    w.save(tmp_path / "people")
    again = world.load(tmp_path / "people")
    assert again.columns == w.columns
    assert torch.equal(again.log_prob(frame), w.log_prob(frame))


def test_version_1_opens():
    w = world.load(FIXTURE)
    assert w.columns.names == ["town", "rooms", "age"]
    town, rooms, age = w.columns
    assert (town.categories, rooms.categories, age.means) == (("Lima", "Åre"), (1, 2.5), (30, 60))
    # Half are in Lima, aged N(30, 5), and 3 in 4 have 1 room. Half are in Åre, aged N(60, 10).
    assert w.log_prob([["Lima", 1, 30]]).exp() == pytest.approx(0.375 / 5 / np.sqrt(2 * np.pi))
    assert_allclose(w.mean, [0.5, 1.9375, 45])


def test_a_changed_file_is_refused_or_is_still_a_distribution(tmp_path):
    path, kind, random = tmp_path / "world", Format("world", 1), np.random.default_rng(0)
    with kind.load(FIXTURE) as archive:
        pass
    refused = 0
    for name, array in archive.arrays.items():
        for place in range(len(array)):
            changed = array.copy()
            changed[place] = random.choice([0, 1, 7, 9, 2**31, 2**32 - 1])
            for arrays in {name: changed}, {name: np.delete(array, place)}:
                kind.save(path, archive.fields, archive.arrays | arrays)
                try:
                    w = world.load(path)
                except ValueError as error:
                    refused += "damaged" in str(error)
                else:
                    assert w.log_prob(w.sample((3,))).isfinite().all()
                    assert w.log_prob([NAN] * 3) == pytest.approx(0)
    assert refused > 45


@pytest.mark.parametrize(
    "change",
    [{"deviations": [5, -1]}, {"means": [1]}, {"means": [1, NAN]}, {"name": "town"}, {"new": 1}],
)
def test_a_changed_column_is_refused(tmp_path, change):
    with Format("world", 1).load(FIXTURE) as archive:
        archive.fields["columns"][2] |= change
    Format("world", 1).save(tmp_path / "world", archive.fields, archive.arrays)
    with pytest.raises(ValueError, match="damaged"):
        world.load(tmp_path / "world")


def test_newer_and_other_files_are_refused(tmp_path):
    Format("world", 2).save(tmp_path / "world", {}, {})
    with pytest.raises(ValueError, match="Upgrade"):
        world.load(tmp_path / "world")
    with pytest.raises(ValueError, match="not a saved world"):
        world.load(written(tmp_path, PSDD))


@pytest.mark.parametrize(
    "text",
    [
        PSDD,
        "\ufeff" + PSDD.lower().replace("\n", " \r\n\r\n").replace(" ", " \t"),
        PSDD.replace("3 -1.386", "3 -0.2876820724517809 -1.386"),
        PSDD.replace("D 6 3 1 2 3 0.0", "D 6 3 2 2 5 -Infinity 2 3 0.0"),
    ],
)
def test_a_psdd_means_what_it_says(tmp_path, text):
    (tmp_path / "a.psdd.gz").write_bytes(gzip.compress(text.encode()))
    for path in written(tmp_path, text), tmp_path / "a.psdd.gz":
        w = world.read_psdd(path)
        assert_allclose(w.log_prob(everything(w)[0]).exp(), [0.3, 0, 0.3, 0, 0, 0, 0.3, 0.1])
    w.save(tmp_path / "saved")
    assert torch.equal(world.load(tmp_path / "saved").marginals, w.marginals)


def test_a_tiny_probability_keeps_its_digits(tmp_path):
    w = world.read_psdd(written(tmp_path, "psdd 1\nT 0 0 1 -600"))
    assert w.log_prob(torch.ones(1, 1)).item() == -600


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("psdd 11", "sdd 11", "line 2: expected the header"),
        ("L 5 4 -3", "L 5 4 0", "line 8: variables run from 1"),
        ("L 5 4 -3", "L 5 4 -9", "variable 4 of 9 never occurs"),
        ("L 5 4 -3", "L 4 4 -3", "line 8: node 4 is defined twice"),
        ("L 5 4 -3", "X 5 4 -3", "line 8: a PSDD node is"),
        ("L 5 4 -3", "L 5 4 -2", "line 11: .*same variables, each once"),
        ("1 2 3 0.0", "1 2 99 0.0", "line 9: node 99 must be defined"),
        ("1 2 3 0.0", "1 2 3 -0.5", "line 9: .*sum to 1"),
        ("1 2 3 0.0", "1 2 3 nan", "line 9: .*sum to 1"),
        ("1 2 3 0.0", "2 2 3 0.0", "line 9: expected 'D id"),
        ("-1.3862943611198906", "0.25", "line 6: .*logarithms"),
        ("-1.3862943611198906", "-1,38", "line 6: expected numbers"),
        (PSDD[PSDD.index("D 8") :], "", "line 9: node 6 is never used"),
        (PSDD[PSDD.index("D 7") :], "", "line 9: the last node must cover all 3"),
        (PSDD[PSDD.index("L 0") :], "", "has no nodes"),
    ],
)
def test_a_bad_psdd_names_its_line(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        world.read_psdd(written(tmp_path, PSDD.replace(old, new)))


def test_a_regression_circuit_has_exact_moments(tmp_path):
    circuit = world.read_regression_circuit(written(tmp_path, CIRCUIT, "a.glc"))
    psdd = world.read_psdd(written(tmp_path, PSDD))
    for w in psdd, world.learn(rows((2, 2, 2)), like=circuit, states=3, epochs=2):
        table, x = everything(w)[0], hidden(w.sample((20,)))
        a, b, c = table.T
        outputs = np.outer(0.5 + np.where(a, 1 + np.where(b, 10 + 100 * c, 3), 20 * b - 2), [1, 2])
        assert_allclose(circuit(table), outputs)
        found = world.expected_prediction(circuit, w, x, variance=True)
        assert_allclose(found[:2], moments(w, x, outputs), atol=1e-9)


def test_a_regression_circuit_must_fit(tmp_path):
    def read(text):
        return world.read_regression_circuit(written(tmp_path, text, "a.glc"))

    with pytest.raises(ValueError, match="exactly one element"):
        read(CIRCUIT.replace("(3 4 0 0)", "(2 4 0 0)"))
    with pytest.raises(ValueError, match="B bias"):
        read(CIRCUIT.replace("B 0.5 1", ""))
    with pytest.raises(ValueError, match="3 variables, but there are 7"):
        world.expected_prediction(read(CIRCUIT), learned((2,) * 7), [NAN] * 7)
    other = read(
        CIRCUIT.replace(" 0 1 0", " 0 9 0").replace(" 2 2 0 0", " 2 1 0 0").replace(" 9 ", " 2 ")
    )
    with pytest.raises(UnsupportedError, match="like=circuit"):
        world.expected_prediction(other, world.read_psdd(written(tmp_path, PSDD)), [NAN] * 3)


def test_the_mnist_reference(data):
    folder = data / "mnist35"
    reference, test = (
        json.loads((folder / "reference.json").read_text()),
        np.load(folder / "test.npz"),
    )
    w, x = world.read_psdd(folder / "mnist35.psdd.gz"), test["X"]
    trees = world.read_xgboost_dump(folder / "xgboost.json.gz")
    assert w.log_prob(x).mean() == pytest.approx(reference["mean_test_log_likelihood"], rel=1e-9)
    assert_allclose(w.log_prob(x[:10]), reference["first_log_likelihoods"], 1e-9)
    margins = world.expected_prediction(trees, w, x).numpy()
    assert_allclose(margins[:10], reference["first_margins"], 1e-9)
    assert ((margins > 0) == test["y"]).mean() == reference["accuracy"]
    nothing = world.expected_prediction(trees, w, [NAN] * 784)
    assert nothing == pytest.approx(reference["expected_margin_no_evidence"], rel=1e-9)
    for case in reference["cases"]:
        row = np.where(np.isin(range(784), case["observed"]), x[case["row"]], NAN)
        assert w.log_prob(row) == pytest.approx(case["log_prob"], rel=1e-9)
        found = world.expected_prediction(trees, w, row)
        assert found == pytest.approx(case["expected_margin"], rel=1e-9)


@pytest.mark.parametrize("name", ["compas", "adult", "german"])
def test_the_fair_circuits_reference(data, name):
    reference = json.loads((data / "fairpc/reference.json").read_text())[name]["fold1"]
    table, w = (
        np.load(data / f"fairpc/{name}.npz"),
        world.read_psdd(data / f"fairpc/{name}-fold1.psdd.gz"),
    )
    names, test = table["columns"].tolist(), table["data"][table["split"][0] == 2].astype(float)
    group, label = (test[:, names.index(table[key])] == 1 for key in ("sensitive", "decision"))
    test[:, names.index(table["decision"])] = test[:, -1]
    x = np.column_stack([test[:, :-1], label, np.full(len(test), NAN)])
    likelihood = w.log_prob(x).mean().item()
    x[:, -2] = NAN
    p = w.given(x).marginals[:, -1].numpy()
    found = {
        "log_likelihood": likelihood,
        "accuracy": ((p >= 0.5) == label).mean(),
        "discrimination_prob": p[~group].mean() - p[group].mean(),
        "discrimination_thresholded": (p[~group] >= 0.5).mean() - (p[group] >= 0.5).mean(),
    }
    assert found == pytest.approx({key: reference[key] for key in found}, rel=1e-9)
