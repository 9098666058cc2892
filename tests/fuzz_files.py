"""The readers on damaged files. A long run: `python tests/fuzz_files.py FIRST LAST`."""

import json
import random
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from itertools import product
from pathlib import Path

import torch

from suchthat import read
from suchthat.files.counting import count
from suchthat.world import read_psdd, read_regression_circuit, read_xgboost_dump

CNF = """c t pwmc
p cnf 4 3
c p show 1 2 3 4 0
c p weight 1 0.25 0
w -2 1/3
1 -2 0 3
4 0
-1 -3 2 0
"""
C2D = "nnf 7 6 4\nL 1\nL -3\nA 2 0 1\nL -1\nL 2\nA 2 3 4\nO 1 2 2 5\n"
D4 = "o 1 0\na 2 0\nt 3 0\nf 4 0\n2 3 2 0\n1 3 1 -3 0\n1 2 -1 0\n1 4 1 3 0\n"
SDD = """sdd 10
L 1 0 2
L 2 4 -1
L 3 0 -2
L 4 6 3
L 5 4 1
F 6
T 7
D 8 5 2 2 4 5 6
D 9 5 2 2 7 5 4
D 0 3 2 1 8 3 9
"""
VTREE = "vtree 7\nL 0 2\nL 2 4\nI 1 0 2\nL 4 1\nL 6 3\nI 5 4 6\nI 3 1 5\n"
PSDD = """psdd 5
L 0 0 1
L 1 0 -1
T 2 2 2 -0.5
T 3 2 2 -0.69315 -0.69315
D 4 1 2 0 2 -1.38629 1 3 -0.28768
"""
CIRCUIT = """Regression Circuit
T 0 0 1 0.25
F 1 0 1 0
T 2 2 2 -1
F 3 2 2 0
D 4 1 4 (0 2 1.5) (0 3 2) (1 2 3) (1 3 -4)
B 0.5
"""
SCRIPT = """(set-info :source |a b|) ; a comment
(declare-fun x () Real) (declare-const y Real)
(declare-const p Bool)
(define-const half Real (/ 1 2))
(define-fun near ((a Real) (b Real)) Bool (<= (abs (- a b)) 1.0))
(define-fun weight () Real (ite p (^ x 2) (* x y 3)))
(assert (let ((s (+ x (* 2 y)))) (! (or (near x y) (< s half 4)) :named band)))
(assert (=> (xor p true) (distinct x (ite (= p (> y 0)) 0.5 y)) (not (and p (>= x 9)))))
"""
SHELL, HOLE = [[0, 0], [4, 0], [4, 4.5], [0, 4], [0, 0]], [[1, 1], [2, 1], [1, 2], [1, 1]]
SHAPES = [
    {"type": "Polygon", "coordinates": [SHELL, HOLE]},
    {"type": "MultiPolygon", "coordinates": [[[[3, 3, 0], [6, 3, 0], [6, 6, 0], [3, 3, 0]]]]},
    {"type": "GeometryCollection", "geometries": [{"type": "Point", "coordinates": [1, 2]}]},
]
MAP = {
    "type": "FeatureCollection",
    "features": [{"type": "Feature", "geometry": x} for x in SHAPES],
}
LEAVES = [{"nodeid": 1, "leaf": 0.5}, {"nodeid": 2, "leaf": -1}]
TREE = {"nodeid": 0, "split": "f0", "split_condition": 0.5, "yes": 1, "no": 2, "children": LEAVES}

NUMBERS = [*"0123457", "-1", "-2", "-0", "+1", "01", "1_0", "٣", "²", "1.5", "1/0", "1000001"]
NUMBERS += [str(2**63), "9" * 400, "9" * 5000, "0." + "3" * 5000, "1e308", "-1e308", "1e999"]
NUMBERS += ["1e-320", "nan", "inf", "-inf", "NaN", "Infinity", "-700"]
OTHERS = [*'()[]{}|";%#\0\n ', "", "()", "[]", "[[]]", "{}", "null", "true", '"1"', "\ufeff"]
TOKEN = re.compile(r'"[^"]*"|[^\s()\[\]{},]+|\s+|.')


def mutated(text, chance):
    """The text with one line, bracketed group or word changed, or cut short."""
    by_line = chance.random() < 0.2
    parts = (text.splitlines(keepends=True) if by_line else TOKEN.findall(text)) or [""]
    filled = [at for at, part in enumerate(parts) if part.strip()] or [0]

    def group():
        start = stop = chance.choice(filled)
        depth = 0
        for stop in range(start, len(parts)):
            depth += (parts[stop] in ("(", "[", "{")) - (parts[stop] in (")", "]", "}"))
            if depth <= 0:
                break
        return slice(start, stop + 1)

    here, there = group(), group()
    if chance.random() < 0.02:
        return "".join(parts[: here.start])
    words = [chance.choice(NUMBERS)], [chance.choice(NUMBERS[:9])], [chance.choice(OTHERS)]
    twice = [*parts[here], " ", *parts[here]]
    parts[here] = chance.choice(
        [[], twice, parts[there], parts[there], *(() if by_line else words)]
    )
    return "".join(parts)


def every_row(bits):
    return torch.tensor([*product((0, 1), repeat=bits)]).view(2**bits, bits)


def use_bits(path):
    rule, total = read(path), count(path)
    if rule.predicate.count <= 8 and getattr(rule.predicate.source, "shown", None) is None:
        assert total == sum(bool(rule.predicate(y)) for y in every_row(rule.predicate.count))
    if path.suffix == ".cnf":
        count(path, weighted=True)


def use_psdd(path):
    world = read_psdd(path)
    assert abs(world.log_prob(every_row(len(world.columns)).double()).logsumexp(0)) < 1e-5


def use_script(path):
    predicate = read(path).predicate
    sizes = len(predicate.reals), len(predicate.booleans)
    predicate(*(torch.ones(size) for size in sizes if size))


def use_map(path):
    predicate = read(path).predicate
    predicate(torch.ones(2))
    assert predicate.geometry.is_valid and 0 < predicate.geometry.area < torch.inf


SAMPLES = [  # the file to damage, its text, and what to do with it
    ("sample.cnf", CNF, use_bits),
    ("sample.cnf", CNF.replace("c p show", "c"), use_bits),
    ("sample.nnf", C2D, use_bits),
    ("sample.nnf", D4, use_bits),
    ("sample.sdd", SDD, use_bits),
    ("sample.vtree", VTREE, lambda path: use_bits(path.with_suffix(".sdd"))),
    ("alone.sdd", SDD, use_bits),
    ("sample.psdd", PSDD, use_psdd),
    ("sample.glc", CIRCUIT, read_regression_circuit),
    ("sample.smt2", SCRIPT, use_script),
    ("sample.geojson", json.dumps(MAP), use_map),
    ("sample.json", json.dumps([TREE]), read_xgboost_dump),
]


def attempt(seed, folder):
    """Use one damaged file. It must work, or be refused by its name. Says which."""
    chance, (name, text, use) = random.Random(seed), SAMPLES[seed % len(SAMPLES)]
    for _ in range(chance.choice([1, 1, 2, 3]) if seed >= len(SAMPLES) else 0):
        text = mutated(text, chance)
    beside = {"sample.sdd": {"sample.vtree": VTREE}, "sample.vtree": {"sample.sdd": SDD}}
    for file, content in (beside.get(name, {}) | {name: text}).items():
        (folder / file).write_text(content, encoding="utf-8")
    with warnings.catch_warnings(action="error"):
        try:
            use(folder / name)
        except ValueError as error:
            if str(folder) not in str(error) or len(str(error)) > 600:
                raise
            return name, "refused"
    return name, "read"


if __name__ == "__main__":
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(*map(int, sys.argv[1:])):
            started = time.process_time()
            try:
                outcomes[attempt(seed, Path(folder))] += 1
            except Exception as error:
                print(f"seed {seed}, {SAMPLES[seed % len(SAMPLES)][0]}: {error!r:.150}")
            if (seconds := time.process_time() - started) > 1:
                print(f"seed {seed} took {seconds:.1f} s")
    print(sorted(outcomes.items()))
