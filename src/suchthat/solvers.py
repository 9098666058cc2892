"""The ways to compute P(C) other than the exact one, for `solver=`."""

from .fuzzy import Godel, Lukasiewicz, Product, TNorm

__all__ = ["Godel", "Lukasiewicz", "Product", "TNorm"]

Choice = str | TNorm

_NAMED: dict[str, TNorm | None] = {
    "exact": None,
    "product": Product(),
    "godel": Godel(),
    "lukasiewicz": Lukasiewicz(),
}


def chosen(solver: Choice) -> TNorm | None:
    """The solver that a name stands for, or `None` for the exact one."""
    if isinstance(solver, TNorm):
        return solver
    if not isinstance(solver, str) or solver not in _NAMED:
        raise ValueError(f"There is no solver {solver!r}. The names are {[*_NAMED]}.")
    return _NAMED[solver]
