"""A formula over boxed real variables, as a region, and as a circuit for any discrete ones."""

from collections.abc import Collection

from torch import Tensor

from ..common.variables import Variables
from ..common.variables import variables as kind_of
from ..formula import Formula, Node, Op, conjuncts
from ..polytope.region import Condition, Region, independent
from ..regions.logic import Logic, Switch, all_of, assign, atoms, transform, variables
from ..regions.lowering import Lowering, parameter
from ..regions.polynomials import affine
from .circuits import circuit_form

__all__ = ["RegionForm"]


class RegionForm:
    """A `Form` whose shapes are built later, once a batch shows its box.

    Args:
        random: The discrete arguments, and then the real ones.
    """

    def __init__(self, formula: Formula, root: Node, random: Collection[Variables]) -> None:
        discrete = [kind for kind in random if not kind.real]
        first, self._dims = (
            sum(k.count for k in random if bool(k.real) is x) for x in (False, True)
        )
        lowering, tests, mixed = Lowering(formula, whole_switches=True), [], []
        for conjunct in conjuncts(root):
            leaves = lowering.leaves(conjunct)
            if Op.VARIABLE in leaves and not leaves & {Op.REAL, Op.PARAMETER}:
                tests.append(conjunct)
            else:
                mixed.append(lowering.logic(conjunct))
        logic = all_of(mixed)
        self.slots = sorted(parameter(v) for v in variables(logic) if v < 0)
        images = {first + i: affine(i) for i in range(self._dims)}
        images |= {parameter(slot): affine(parameter(i)) for i, slot in enumerate(self.slots)}
        groups = []
        for coordinates, own in independent(transform(logic, images), self._dims) or [([], True)]:
            cases = _cases(formula, own)
            case = formula.variable(first, len(cases))
            tests.append(
                formula.or_(
                    *(
                        formula.and_(formula.within(case, i, i), when)
                        for i, when in enumerate(cases.values())
                    )
                )
            )
            if len(cases) > 1:
                first, discrete = first + 1, [*discrete, kind_of((), len(cases))]
            groups.append((coordinates, [*cases]))
        self._region, self._columns = Region(groups, formula.meter.budget), len(self.slots)
        self._circuit = circuit_form(discrete, formula, formula.and_(*tests)) if discrete else None
        self._atoms = sum(not isinstance(atom, Switch) for atom in atoms(logic))
        self.slots += self._circuit.slots if self._circuit else []
        self.size = 100_000 + (self._circuit.size if self._circuit else 0)  # its shapes come later

    def describe(self) -> list[str]:
        blocks = self._region.blocks
        largest = max((s for block in blocks for s in block.sections), key=lambda s: s.dims)
        kind = "plane" if largest.dims <= 2 else "tree" if largest.parents else "dense"
        lines = [
            f"engine: {'circuit over polytopes' if self._circuit else 'polytope'}",
            f"variables: {self._dims:,} real, {len(self.slots):,} observed",
            f"size: {self._atoms:,} conditions, {len(blocks):,} independent blocks, the largest of "
            f"{largest.dims:,} coordinates ({kind})",
        ]
        if self._circuit:
            cases = sum(len(block.sections) for block in blocks)
            lines.append(f"circuit: {self._circuit.size:,} edges, over {cases:,} regions")
        return lines

    def bind(self, observed: Tensor) -> Condition:
        evidence = observed[:, self._columns :].detach().long().numpy()
        plan = self._circuit.bind(evidence) if self._circuit else None
        return Condition(self._region, observed[:, : self._columns], plan)


def _cases(formula: Formula, logic: Logic) -> dict[Logic, Node]:
    """Each region that the discrete values can make of some logic, and when they do."""
    cases = {logic: formula.true}
    for node in dict.fromkeys(atom.node for atom in atoms(logic) if isinstance(atom, Switch)):
        before, cases = cases, {}
        for case, when in before.items():
            for value in node.values:
                formula.meter.check(1000 * len(cases))
                own, now = (
                    assign(case, node, value),
                    formula.and_(when, formula.within(node, value, value)),
                )
                if own is not False and now is not formula.false:
                    cases[own] = formula.or_(cases.get(own, formula.false), now)
    return cases or {False: formula.true}
