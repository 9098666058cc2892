"""A formula with its negations pushed to the atoms, as a few steps that each make many truths.

Truths lie in numbered slots. Two constants come first, then two for each value of each variable
(that it is taken, and that it is not), then the observed bits, and then each step's results.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..common.variables import Variables
from ..errors import UnsupportedError
from ..formula import Formula, Node, Op, conjuncts, descendants
from ..formula.connectives import as_clause, is_branch, tidied
from ..plan import Array
from .atoms import Atom, atom_of, written_alone

__all__ = ["Atoms", "Compile", "Gates", "Program", "make_program"]

Compile = Callable[[Sequence[Variables], Formula, Node], Any]  # gives an exact engine's form
Literal = tuple[Node, bool]

FALSE, TRUE = 0, 1


class Gates(NamedTuple):
    """Conjunctions or disjunctions, with their inputs' slots as `[arity, gates]`."""

    is_and: bool
    inputs: Tensor


class Atoms(NamedTuple):
    """Atoms of one pattern.

    Attributes:
        inputs: `[2, columns, atoms]`. Each logit of the form is the first slot less the second.
        observed: `[atoms, slots]`, the columns of the observed values that the form reads.
    """

    form: Any
    inputs: Tensor
    observed: Array


@dataclass(frozen=True)
class Program:
    """Steps, each of which reads earlier slots alone.

    Attributes:
        observed: The formula's observed slots that it reads. The first `bits` are conditions.
        whole: The slots of the outermost conjuncts.
    """

    random: list[Variables]
    observed: list[int]
    bits: int
    steps: list[Gates | Atoms]
    whole: Tensor
    slots: int


@dataclass(eq=False, slots=True)
class _Truth:
    kind: Hashable = None  # truths of one kind and level make one step
    inputs: Sequence["_Truth"] = ()
    level: int = 0
    slot: int = -1
    atom: Atom | None = None


def make_program(
    formula: Formula, root: Node, random: Sequence[Variables], compile_exactly: Compile
) -> Program:
    return _Builder(formula, root, random).finish(compile_exactly)


class _Builder:
    def __init__(self, formula: Formula, root: Node, random: Sequence[Variables]) -> None:
        self.formula, self.random = formula, list(random)
        self.places: list[tuple[int, int]] = []  # each variable's first slot, and its opposite's
        self.size = 2
        for variables in random:
            width = 1 if variables.binary else variables.size
            starts = range(self.size, self.size + variables.columns, width)
            self.places += [(start, start + variables.columns) for start in starts]
            self.size += 2 * variables.columns
        self.binary = [v.binary for v in random for _ in range(v.count)]
        self.tidy = tidied(formula, root)
        root = self.tidy[root]
        self.parents = Counter(arg for node in descendants([root]) for arg in node.args)
        self.true, self.false = _Truth(slot=TRUE), _Truth(slot=FALSE)
        self.bits: dict[int, tuple[_Truth, _Truth]] = {}
        self.made: list[_Truth] = []
        self.truths: dict[Literal, _Truth] = {}
        self.whole = [self._truth((node, True)) for node in self._opened(root)]

    def _opened(self, root: Node) -> list[Node]:
        """The outermost conjuncts, those of rules included."""
        parts: list[Node] = []
        for node in conjuncts(root):
            parts += self._opened(self._written_out(node)) if node.op is Op.RULE else [node]
        return list(dict.fromkeys(parts))

    def _written_out(self, rule: Node) -> Node:
        return rule.data.written_out(self.formula, rule.args)

    def _truth(self, wanted: Literal) -> _Truth:
        pending, plans = [wanted], dict[Literal, Any]()
        while pending:  # a formula may be deeper than Python's stack
            literal = pending[-1]
            if literal in self.truths:
                pending.pop()
            elif literal not in plans:
                plans[literal] = self._plan(*literal)
                pending += plans[literal][0]
            else:
                needed, make = plans.pop(literal)
                self.truths[literal] = make([self.truths[one] for one in needed])
        return self.truths[wanted]

    def _plan(self, node: Node, holds: bool) -> tuple[list[Literal], Callable[[Any], _Truth]]:
        """The literals that one is made of, and how."""
        if (leaf := self._leaf(node, holds)) is not None:
            return [], lambda _: leaf
        if node.op is Op.NOT:
            return [(node.args[0], not holds)], lambda parts: parts[0]
        if node.op is Op.RULE:
            if not (holds or node.data.exact):
                raise UnsupportedError(
                    "A t-norm sees only some necessary conditions of simple_path, so it cannot "
                    "negate that rule or branch on it. Use solver='exact' or 'sample'."
                )
            return [(self._written_out(node), holds)], lambda parts: parts[0]
        if node.op is Op.AND:
            args = conjuncts(node, lambda inner: inner is node or self.parents[inner] < 2)
            return [(arg, holds) for arg in args], lambda parts: self._gate(holds, parts)
        if is_branch(node):
            test, then, otherwise = node.args  # test implies then, and test or otherwise
            literals = [(test, not holds), (then, holds), (test, holds), (otherwise, holds)]
            return literals, lambda parts: self._gate(
                holds, [self._gate(not holds, parts[:2]), self._gate(not holds, parts[2:])]
            )
        if clause := as_clause(node):
            literals = [(self.tidy.get(term, term), sign == holds) for term, sign in clause]
            return literals, lambda parts: self._gate(not holds, parts)
        self.formula.meter.check()
        atom = atom_of(node)
        bits = [self.tidy.get(x, x) for x in atom.random if x.boolean]
        literals = [(bit, sign) for bit in bits for sign in (True, False)]
        return literals, lambda parts: self._add((atom.pattern, holds), parts, atom)

    def _leaf(self, node: Node, holds: bool) -> _Truth | None:
        """The truth of a constant, an observed bit, or a variable's having one value."""
        if node.constant:
            return self.true if bool(node.data) == holds else self.false
        leaf = node.leaf
        if leaf is None or (leaf.op is Op.OBSERVED and not leaf.boolean):
            return None
        outputs = (0, 1) if node is leaf else node.data
        if outputs.count(holds) == 1:
            value, taken = outputs.index(holds), True
        elif outputs.count(not holds) == 1:
            value, taken = outputs.index(not holds), False
        else:
            return None
        if leaf.op is Op.OBSERVED:
            return self.bits.setdefault(leaf.data, (_Truth(), _Truth()))[value]
        if self.binary[leaf.data]:
            return _Truth(slot=self.places[leaf.data][not value])
        return _Truth(slot=self.places[leaf.data][not taken] + value)

    def _gate(self, is_and: bool, inputs: list[_Truth]) -> _Truth:
        return inputs[0] if len(inputs) == 1 else self._add((is_and, len(inputs)), inputs)

    def _add(self, kind: Hashable, inputs: list[_Truth], atom: Atom | None = None) -> _Truth:
        level = 1 + max((truth.level for truth in inputs), default=0)
        self.made.append(_Truth(kind, inputs, level, atom=atom))
        return self.made[-1]

    def finish(self, compile_exactly: Compile) -> Program:
        for number, (zero, one) in enumerate(self.bits.values()):
            one.slot, zero.slot = self.size + number, self.size + len(self.bits) + number
        size = self.size + 2 * len(self.bits)
        columns = {slot: column for column, slot in enumerate(self.bits)}
        groups = defaultdict(list)
        for truth in sorted(self.made, key=lambda truth: truth.level):
            groups[truth.level, truth.kind].append(truth)
        steps, forms = list[Gates | Atoms](), dict[Hashable, Any]()
        kind: Any
        for (_, kind), truths in groups.items():
            for truth in truths:
                truth.slot, size = size, size + 1
            if (atom := truths[0].atom) is None:
                inputs = [[one.slot for one in truth.inputs] for truth in truths]
                steps.append(Gates(kind[0], _indices(np.array(inputs).T)))
                continue
            if kind not in forms:
                formula, node, variables = written_alone(atom, self.formula.meter)
                node = node if kind[1] else formula.not_(node)
                forms[kind] = compile_exactly(variables, formula, node)
            steps.append(self._atoms(forms[kind], truths, columns))
        whole = _indices([truth.slot for truth in self.whole])
        return Program(self.random, list(columns), len(self.bits), steps, whole, size)

    def _atoms(self, form: Any, truths: list[_Truth], columns: dict[int, int]) -> Atoms:
        inputs, observed = [], []
        for truth in truths:
            assert truth.atom
            pairs, supply = list[tuple[int, int]](), (one.slot for one in truth.inputs)
            for node in truth.atom.random:
                if node.boolean:
                    pairs.append((next(supply), next(supply)))
                else:
                    first = self.places[node.data][0]
                    pairs += [(first + value, TRUE) for value in range(int(node.high) + 1)]
            inputs.append(pairs or [(TRUE, TRUE)])
            slots = (truth.atom.observed[slot].data for slot in form.slots)
            observed.append([columns.setdefault(slot, len(columns)) for slot in slots])
        return Atoms(form, _indices(np.array(inputs).T), np.array(observed, np.int64))


def _indices(numbers: Any) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(numbers, np.int64))
