"""Rules that are ordinary logic."""

from typing import Any

from .inputs import as_tensor

__all__ = ["implies"]


def implies(a: Any, b: Any) -> Any:
    """Whether `b` is true wherever `a` is, entry by entry. Any number but zero is true.

    Example:
        >>> import torch
        >>> implies(torch.tensor([0, 1, 1]), torch.tensor([0, 0, 1]))
        tensor([ True, False,  True])
    """
    a, b = (as_tensor(x) if isinstance(x, list | tuple) else x for x in (a, b))
    return (a == 0) | (b != 0)
