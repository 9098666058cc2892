"""Loaders of the public data. Splits are fixed, so that no seed trains or tunes on a test row."""

import gzip
from typing import NamedTuple

import numpy as np
import torch
from harness import data_folder


class Rows(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor


class Splits(NamedTuple):
    train: Rows
    valid: Rows
    test: Rows


def mnist():
    """Pixels in [0, 1], `[n, 784]`, and digits: 3,600 to train, 500 to validate, 900 to test."""
    table = torch.from_numpy(_read("mnist", "mnist_5k.csv.gz", dtype=np.float32))
    return Splits(*_split(table[:, :-1] / 255, table[:, -1].long(), [3600, 500, 900]))


def magic():
    """Telescope events, labelled 1 for a gamma ray, split 70/10/20."""
    table = _read("weak", "magic04.data.gz", skiprows=1)
    x, y = _features(table[:, :-1]), torch.from_numpy(table[:, -1] == "g").float()
    return _standardise(*_split(x, y, [13314, 1902, 3804]))


def adult():
    """Census rows, labelled 1 for an income over $50K. The test set is the official one."""
    train, test = _read("uci", "adult.data.gz"), _read("uci", "adult.test.gz", skiprows=1)
    table, n = np.char.strip(np.concatenate([train, test]), " ."), len(train)
    x, y = _features(table[:, :-1]), torch.from_numpy(table[:, -1] == ">50K").float()
    return _standardise(*_split(x[:n], y[:n], [n - 4000, 4000]), Rows(x[n:], y[n:]))


def musk():
    """Features `[476, 166]` of conformations, the molecule of each, and 92 molecules' labels."""
    table = _read("weak", "musk1.data.gz")
    _, first, molecule = np.unique(table[:, 0], return_index=True, return_inverse=True)
    x = _features(table[:, 2:])
    return x[:, :-1], torch.from_numpy(molecule), x[first, -1]


def uci(name):
    """The 20 splits of a regression set, stacked, and the deviation of each one's targets.

    A ninth of each training set validates. Inputs and targets are in units of the rest.
    """
    with np.load(data_folder("uci") / f"{name}.npz") as file:
        x, y, masks = (torch.from_numpy(file[key]) for key in ("X", "y", "test_mask"))
    table = torch.column_stack([x[:, x.amin(0) < x.amax(0)], y]).double()
    generator = torch.Generator().manual_seed(0)
    rest = torch.stack([table[~m][torch.randperm((~m).sum(), generator=generator)] for m in masks])
    valid, train = rest.tensor_split([rest.shape[1] // 9], 1)
    deviation, mean = torch.std_mean(train, 1, keepdim=True)
    parts = train, valid, torch.stack([table[mask] for mask in masks])
    parts = [((part - mean) / deviation).float() for part in parts]
    return Splits(*(Rows(part[..., :-1], part[..., -1]) for part in parts)), deviation[:, 0, -1]


def scaled(x, like):
    """`x` in units of the mean and deviation of `like`. Binary columns stay as they are."""
    binary = ((like == 0) | (like == 1)).all(0)
    return torch.where(binary, x, (x - like.mean(0)) / like.std(0))


def _read(folder, name, dtype=str, **options):
    with gzip.open(data_folder(folder) / name, "rt") as file:
        return np.loadtxt(filter(str.strip, file), dtype=dtype, delimiter=",", **options)


def _features(table):
    """Numbers as they are, and words one-hot."""
    blocks = []
    for column in table.T[..., None]:
        try:
            blocks.append(column.astype(float))
        except ValueError:
            blocks.append(column == np.unique(column))
    return torch.from_numpy(np.hstack(blocks)).float()


def _split(x, y, sizes):
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    return [Rows(x[rows], y[rows]) for rows in order.split(sizes)]


def _standardise(*splits):
    return Splits(*(Rows(scaled(x, splits[0].x), y) for x, y in splits))
