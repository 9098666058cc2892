"""GeoJSON and SMT-LIB files, and geometry that users build."""

import json
import pickle

import pytest
import shapely
import torch
from torch.distributions import Bernoulli, Uniform

import suchthat
from suchthat.rules import bezier, inside, nurbs

BOX = Uniform(torch.zeros(1, 2).double(), 4)
SHELL, HOLE = [[0, 0], [3, 0], [3, 3], [0, 3], [0, 0]], [[1, 1], [2, 1], [2, 2], [1, 2], [1, 1]]
YARD = {"type": "Polygon", "coordinates": [SHELL, HOLE]}
SHED = {"type": "MultiPolygon", "coordinates": [[[[2, 2, 7], [4, 2, 7], [4, 4, 7], [2, 2, 7]]]]}
BOW = {"type": "Polygon", "coordinates": [[[0, 0], [1, 1], [1, 0], [0, 1], [0, 0]]]}


def feature(geometry):
    return {"type": "Feature", "properties": {"name": "café"}, "geometry": geometry}


def collection(*geometries):
    return {"type": "FeatureCollection", "features": [*map(feature, geometries)]}


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return suchthat.read(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("content", "area"),
    [
        (YARD, 8),
        (feature(YARD), 8),
        ({"type": "GeometryCollection", "geometries": [YARD, YARD]}, 8),
        (collection(YARD, None, {"type": "Point", "coordinates": [9, 9]}, SHED), 9.5),
    ],
)
def test_geojson(read, content, area):
    rule = read("Map.GeoJSON", "\ufeff" + json.dumps(content, indent=1).replace("\n", "\r\n"))
    for own in (rule, pickle.loads(pickle.dumps(rule))):
        assert own.log_prob(BOX).exp().item() == pytest.approx(area / 16)
        assert own.check(torch.tensor([[0.5, 0.5], [1.5, 1.5]])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"type":\n"Polygon",\n"coordinates": [[0, 0],', "line 3: this is not JSON"),
        ("[1, 2]", "line 1: expected a GeoJSON"),
        (json.dumps(collection(YARD, BOW)).replace("}}, ", "}},\n"), "line 2.*Self-intersection"),
        ('\n{"type": "Polygon", "coordinates": [[[0, 0], [1, NaN], [1, 0]]]}', "line 2.*finite"),
        ('{"type": "Polygon", "coordinates": [[0, 0], [1, 1]]}', "line 1: this polygon"),
        ('{"type": "Polygon"}', "no polygon"),
        (json.dumps(collection()), "no polygon"),
    ],
)
def test_bad_geojson(read, text, message):
    with pytest.raises(ValueError, match=message):
        read("map.geojson", text)


SCRIPT = """; a comment (with a bracket
(set-info :source |two
lines|)
(declare-fun x () Real) (declare-const |the y| Real)
(define-fun near ((a Real) (b Real)) Bool (<= (abs (- a b)) 1.0))
(assert (let ((s (+ x |the y|))) (! (or (near x |the y|) (< s (/ 1 2))) :named band)))
(check-sat)
"""


@pytest.mark.parametrize("text", [SCRIPT, "\ufeff" + SCRIPT.upper().replace("\n", "\r\n")])
def test_a_script_is_a_constraint(read, text):
    rule = read("band.smt2", text)
    for own in (rule, pickle.loads(pickle.dumps(rule))):
        assert own.log_prob(BOX).exp().item() == pytest.approx(7 / 16)
        assert own.check(torch.tensor([[1.5, 2], [0.5, 2]])).tolist() == [True, False]
    half = suchthat.constraint(lambda y: rule(y) and y[0] <= y[1])
    assert half.log_prob(BOX).exp().item() == pytest.approx(3.5 / 16)
    assert half.check(half.condition(BOX).sample((30,))).all()
    with pytest.raises(ValueError, match=r"shape \(2,\) in each row"):
        rule.log_prob(Uniform(torch.zeros(1, 3), 1))


def test_a_script_with_booleans(read):
    rule = read("gate.smt2", "(declare-const a Bool) (declare-const x Real) (assert (= a (> x 1)))")
    p = Uniform(torch.zeros(1, 1), 4), Bernoulli(torch.tensor([[0.25]]))
    assert rule.log_prob(*p).exp().item() == pytest.approx(2 * 0.25 * 0.75)
    assert rule.check(rule.condition(*p).sample((30,))).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("(assert (< x 1)", "never closed"),
        ("(assert (< x 1)))", "no partner"),
        ("(assert (< y 1))", "'y' is not declared"),
        ("(assert (< (* x x) 1))", "non-linear"),
        ("(assert (< (/ 1 x) 1))", "non-linear"),
        ("(assert x)", "expected a Bool"),
        ("(assert (not))", "cannot take 0"),
        ("(declare-const n Int)", "Real or Bool"),
        ("(declare-const x Real)", "new name"),
        ("(push 1)", "expected"),
        ("(define-fun f () Bool f) (assert f)", "defined by itself"),
        ("(assert " + "(not " * 5000 + "true" + ")" * 5001, "nests too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_scripts(read, line, message):
    with pytest.raises(ValueError, match=f"line 3: .*{message}"):
        read("bad.smt2", f"; first\n(declare-const x Real)\n{line}\n")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: shapely.geometry.shape(BOW), ValueError, "Self-intersection.*make_valid"),
        (lambda: shapely.Point(0, 0), TypeError, "buffer"),
        (lambda: [(0, 0), (1, 0), (0, 1)], TypeError, "shapely Polygon"),
        (lambda: bezier([[(0, 0), (1, 1), (2, 0)]]), ValueError, "not closed"),
        (lambda: nurbs(SHELL, [0, 1]), ValueError, "knots"),
        (lambda: nurbs(SHELL, range(7), [1, 0, 1, 1, 1]), ValueError, "positive"),
    ],
)
def test_bad_geometry(make, error, message):
    with pytest.raises(error, match=message):
        geometry = make()
        suchthat.constraint(lambda y: inside(y, geometry)).log_prob(BOX)


def test_inside_takes_many_points_and_observed_ones():
    yard = shapely.geometry.shape(YARD)
    rule = suchthat.constraint(lambda path, start: inside(path, yard).all() and inside(start, yard))
    found = rule.log_prob(Uniform(torch.zeros(2, 3, 2), 4), torch.tensor([[0.5, 0.5], [1.5, 1.5]]))
    assert found.exp().tolist() == pytest.approx([1 / 8, 0])


def test_the_drone_scenes(data):
    for path in (data / "drone").glob("*.geojson"):
        geometry = shapely.from_geojson(path.read_text())
        low, high = torch.tensor(geometry.bounds, dtype=torch.float64).view(2, 1, 2)
        area = suchthat.read(path).condition(Uniform(low, high)).entropy().exp()
        assert area.item() == pytest.approx(geometry.area, rel=1e-12)
