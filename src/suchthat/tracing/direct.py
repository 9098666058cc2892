"""Rules that enter the formula whole, for an engine to build directly."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from .tensors import lift
from .values import Symbolic, Traced


def direct(rule: Hashable, values: Sequence[Any]) -> Traced:
    """Whether a rule holds of all entries of some tensors or numbers, of which one is traced."""
    run = next(value.run for value in values if isinstance(value, Symbolic))
    nodes = [node for value in values for node in lift(run, value).nodes()]
    return Traced.of(run, [run.formula.rule(nodes, rule)], (), torch.bool)
