"""Any discrete formula, as a circuit."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np

from ..circuit import Circuit
from ..circuit.plan import CircuitPlan
from ..common.variables import Variables
from ..formula import Formula, Node
from ..plan import Array

if TYPE_CHECKING:
    from ..diagrams import Evidence

__all__ = ["CircuitForm", "circuit_form", "has_solution", "sizes_of"]


class CircuitForm:
    """A circuit over the variables of some random arguments, and then over its evidence."""

    def __init__(
        self, circuit: Circuit, evidence: "Evidence | None", random: Iterable[Variables]
    ) -> None:
        self.circuit, self.size = circuit, circuit.edges
        self.slots: list[int] = evidence.slots.tolist() if evidence else []
        self._evidence = evidence if self.slots else None
        blocks, start = [], 0
        for variables in random:  # a bit's one logit is for its second leaf
            stop = start + variables.count * variables.size
            blocks.append(np.arange(start + variables.binary, stop, 1 + variables.binary))
            start = stop
        self._leaves = np.concatenate(blocks).astype(np.uint32)

    def describe(self) -> list[str]:
        circuit = self.circuit
        return [
            "engine: circuit",
            f"variables: {circuit.random_variables:,} random, {len(self.slots):,} evidence",
            f"size: {circuit.nodes:,} nodes, {circuit.edges:,} edges",
        ]

    def bind(self, observed: Array) -> CircuitPlan:
        evidence = self._evidence.digits(observed) if self._evidence else observed
        return CircuitPlan(self.circuit, evidence, self._leaves)


def circuit_form(random: Collection[Variables], formula: Formula, root: Node) -> CircuitForm:
    key = root, sizes_of(random)
    if key not in formula.circuits:
        formula.circuits[key] = _compile(formula, *key)
    circuit, evidence = formula.circuits[key]
    return CircuitForm(circuit, evidence, random)


def has_solution(random: Collection[Variables], formula: Formula, root: Node) -> bool:
    return _compile(formula, root, sizes_of(random))[0].edges > 0


def sizes_of(random: Iterable[Variables]) -> tuple[int, ...]:
    return tuple(variables.size for variables in random for _ in range(variables.count))


def _compile(formula: Formula, root: Node, sizes: tuple[int, ...]) -> tuple[Circuit, "Evidence"]:
    from ..diagrams import compile_formula  # only this loads the solver

    return compile_formula(formula, root, [*sizes])
