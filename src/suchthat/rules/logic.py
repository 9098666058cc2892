"""Rules that are ordinary logic."""

from typing import Any

import torch

from ..tracing.values import Traced
from .inputs import as_pairs, as_tensor

__all__ = ["hierarchy", "implies"]


def implies(a: Any, b: Any) -> Any:
    """Whether `b` is true wherever `a` is, entry by entry. Any number but zero is true.

    Example:
        >>> implies(torch.tensor([0, 1, 1]), torch.tensor([0, 0, 1]))
        tensor([ True, False,  True])
    """
    a, b = (as_tensor(x) if isinstance(x, list | tuple) else x for x in (a, b))
    return (a == 0) | (b != 0)


def hierarchy(y: Any, edges: Any) -> Any:
    """Whether each label that is on has all of its parents on.

    Args:
        y: `[labels]` bits.
        edges: Pairs of child and parent, which may form a tree, a forest or a DAG.

    Example:
        >>> hierarchy(torch.tensor([1, 0, 1]), [(1, 0), (2, 1)])  # 2 is on without 1
        tensor(False)
    """
    y, pairs = as_tensor(y), as_pairs(edges, "(child, parent)")
    if y.ndim != 1 or pairs.max(initial=-1) >= len(y):
        raise ValueError(
            f"hierarchy() needs a vector with one bit for each label, and edges names labels up to "
            f"{pairs.max(initial=0)}, but y has shape {tuple(y.shape)}."
        )
    if not isinstance(y, Traced) or y.source:
        children, parents = y.bool()[torch.from_numpy(pairs.T)].unbind()
        return (children <= parents).all()
    formula = y.run.formula  # the same, without the cost of tracing each entry's operations
    on = [*map(formula.truth, y.nodes())]
    orphans = (
        formula.and_(on[child], formula.not_(on[parent])) for child, parent in pairs.tolist()
    )
    return Traced.of(y.run, [formula.and_(*map(formula.not_, orphans))], (), torch.bool)
