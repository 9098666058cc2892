"""The `reduction=` of a loss."""

from typing import Literal

from torch import Tensor

__all__ = ["Reduction", "check_reduction", "reduced"]

Reduction = Literal["mean", "sum", "none"]


def check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")


def reduced(losses: Tensor, reduction: Reduction) -> Tensor:
    check_reduction(reduction)
    if reduction == "none" or not losses.ndim:
        return losses
    return losses.mean() if reduction == "mean" and losses.numel() else losses.sum()
