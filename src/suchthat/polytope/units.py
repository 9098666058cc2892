"""How far each number of a setting must change to move a region's edges across its box."""

import numpy as np

from ..plan import Array
from ..regions.logic import Below, Inside, Logic, atoms


def units(logic: Logic, dims: int, settings: Array) -> Array:
    """Roughly, since a budget in cents may bound shares of one. They have the settings' shape."""
    low, high, parameters = np.split(settings, [dims, 2 * dims], 1)
    sizes = np.c_[np.maximum(abs(low), abs(high)), abs(parameters[:, ::-1])]  # by variable
    found = abs(parameters).clip(1)
    for atom in atoms(logic):
        if isinstance(atom, Below | Inside) and min(atom.variables, default=0) < 0:
            terms = atom.terms if isinstance(atom, Below) else atom.x + atom.y
            slopes, largest = np.zeros(sizes.shape), max(abs(c) for _, c in terms)
            with np.errstate(all="ignore"):
                for monomial, coefficient in terms:
                    for i, variable in enumerate(monomial):
                        others = sizes[:, [*monomial[:i], *monomial[i + 1 :]]].prod(1)
                        slopes[:, variable] += abs(coefficient) / largest * others
                spread = (slopes[:, :dims] * (high - low)).sum(1, keepdims=True)
                own = spread / slopes[:, dims:][:, ::-1]
            found = np.where((own > 0) & (own < found), own, found)
    return np.c_[high - low, high - low, found]
