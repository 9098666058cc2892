"""What every engine answers once a constraint has met a batch."""

from typing import Any, Protocol

from torch import Tensor

__all__ = ["Queries"]


class Queries(Protocol):
    def log_prob(self) -> Tensor:
        """log P(C), `[*batch]`."""

    def condition(self) -> Any:
        """The distribution p(y | C)."""
