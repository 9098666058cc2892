"""Files that are cut short, damaged, newer, or altered with their checksums made right again."""

import json
import os
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from saved_rules import FILE_ARGUMENTS, RULES

from suchthat import load
from suchthat.common.archives import Archive
from suchthat.saving import FORMAT
from suchthat.saving.circuits import decode_circuit

FIXTURES = Path(__file__).parents[1] / "saved" / "1"
ARGUMENTS = {name: args for name, (_, args, _) in RULES.items()} | FILE_ARGUMENTS
MUTANTS = int(os.environ.get("SUCHTHAT_SEEDS", "12"))
ODD = [None, True, -1, 0, 1, 2, 7, 2**31, -(2**63), 2**64, 0.5, "1/0", "1/3", "and", [], [0], {}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rule.suchthat"


def contents(name):
    with FORMAT.load(FIXTURES / f"{name}.suchthat") as archive:
        return archive.fields, archive.arrays


def test_a_cut_or_a_changed_byte_is_refused_or_harmless(path):
    whole, args = (FIXTURES / "sum.suchthat").read_bytes(), ARGUMENTS["sum"]
    expected = RULES["sum"][0].log_prob(*args)
    for position in range(0, len(whole), 13):
        path.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="is damaged"):
            load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            loaded = load(path)
        except ValueError as error:
            assert "is damaged" in str(error)
        else:  # a date, say
            torch.testing.assert_close(loaded.log_prob(*args), expected)


def test_a_newer_file_and_a_pickle_are_refused(path):
    FORMAT._replace(version=FORMAT.version + 1).save(path, *contents("sum"))
    with pytest.raises(ValueError, match="Upgrade suchthat"):
        load(path)
    torch.save(torch.ones(2), path)
    with pytest.raises(ValueError, match="is not a saved constraint"):
        load(path)


@pytest.mark.parametrize("function", ["print", "torch.save", "Tensor.as_strided", "Tensor.add_"])
def test_a_file_names_only_listed_functions(function, path):
    fields, arrays = contents("branches")
    fields["cases"][0]["steps"][1]["function"] = function
    FORMAT.save(path, fields, arrays)
    with pytest.raises(ValueError, match=f"calls {function}, which a file may not"):
        load(path)


def test_a_file_is_standard_json_and_arrays():
    for fixture in FIXTURES.glob("*.suchthat"):
        with zipfile.ZipFile(fixture) as archive:
            header = json.loads(archive.read("header.json"), parse_constant=pytest.fail)
            assert len(archive.namelist()) == 1 + len(header["arrays"])


def circuit(sizes, *nodes):
    pairs = np.array([edge for node in nodes for edge in node]).reshape(-1, 2)
    parts = {
        "sizes": sizes,
        "lengths": [*map(len, nodes)],
        "left": pairs[:, 0],
        "right": pairs[:, 1],
    }
    arrays = {f"c.{name}": np.array(x, np.uint32) for name, x in parts.items()}
    return decode_circuit({"arrays": "c", "random": len(sizes)}, Archive(1, {}, arrays))


def test_a_circuit_is_accepted_just_when_each_walk_meets_each_variable_once():
    generator, verdicts = random.Random(0), set()
    for _ in range(1500):
        walks, nodes = [{(0,)}, {(0,)}, {(1,)}, {(1,)}, {()}], []
        for _ in range(generator.randint(1, 3)):
            count = generator.choice([0, 1, 1, 2])
            nodes.append([generator.choices(range(len(walks)), k=2) for _ in range(count)])
            walks.append(
                {tuple(sorted(x + y)) for a, b in nodes[-1] for x in walks[a] for y in walks[b]}
            )
        accepted = False
        with suppress(ValueError):
            accepted = bool(circuit([2, 2], *nodes))
        assert accepted == (walks[-1] <= {(0, 1)}), nodes
        verdicts.add((accepted, bool(walks[-1])))
    assert len(verdicts) == 3


def test_a_circuit_cannot_loop_or_take_endless_steps():
    with pytest.raises(ValueError, match="before its inputs"):
        circuit([2], [(0, 3)])
    doubling = [[(node, node)] for node in range(2, 70)]
    with pytest.raises(ValueError, match="one value"):
        circuit([2], *doubling, [(0, 70)])


def places(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(item, dict | list):
            yield from places(item)


def mutate(fields, arrays, generator):
    if arrays and generator.random() < 0.3:
        array = generator.choice([*arrays.values()])
        position = generator.randrange(len(array))
        array[position] = generator.choice([0, 2**32 - 1, array[position] ^ 1, array[position - 1]])
        return
    every = [*places(fields)]
    (tree, key), (other, own) = generator.choices(every, k=2)
    change = generator.randrange(5)
    if change == 0:
        del tree[key]
    elif change < 3 and type(tree[key]) is int:
        tree[key] += generator.choice([-1, 1])
    else:
        tree[key] = json.loads(json.dumps(other[own] if change == 3 else generator.choice(ODD)))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_an_altered_file_is_refused_or_stays_in_bounds(name, path):
    generator, args, refused = random.Random(name), ARGUMENTS[name], 0
    random_args = [x for x in args if isinstance(x, torch.distributions.Distribution)]
    for _ in range(MUTANTS):
        fields, arrays = contents(name)
        mutate(fields, arrays, generator)
        FORMAT.save(path, fields, arrays)
        try:
            loaded = load(path)
        except ValueError as error:
            assert "is damaged" in str(error)
            refused += 1
            continue
        # It is another constraint now, which may not take these arguments.
        with suppress(ValueError, TypeError, RuntimeError):
            q = loaded.condition(*args)
            samples = q.sample((4,))
            for p, x in zip(
                random_args, samples if len(random_args) > 1 else [samples], strict=True
            ):
                assert p.support.check(x).all()
            assert not q.log_prob(samples).isnan().any()
            if hasattr(q, "topk"):
                q.topk(1)
    assert refused
