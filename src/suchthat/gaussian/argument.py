"""Normal and multivariate normal arguments, as blocks of correlated coordinates."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution, MultivariateNormal, Normal

from ..common.values import base_of, require_batch

__all__ = ["Real"]


@dataclass(slots=True)
class Real:
    """One random argument. A Normal has blocks of one coordinate.

    Attributes:
        loc: `[rows, coordinates]`.
        root: `[rows, blocks, d, d]`, the Cholesky factor of each block's covariance.
        shape: The shape in one row.
    """

    loc: Tensor
    root: Tensor
    batch_shape: torch.Size
    shape: tuple[int, ...]

    @staticmethod
    def of(name: str, distribution: Distribution, batch_dims: int) -> "Real":
        base = base_of(distribution)
        if not isinstance(base, Normal | MultivariateNormal):
            raise TypeError(
                f"Argument {name!r} is a {type(base).__name__}, but must be a Normal or a "
                "MultivariateNormal, alone or inside Independent."
            )
        require_batch(name, base.batch_shape, batch_dims)
        batch_shape, shape = base.batch_shape[:batch_dims], tuple(base.loc.shape[batch_dims:])
        rows, blocks = batch_shape.numel(), base.batch_shape[batch_dims:].numel()
        root = base.scale if isinstance(base, Normal) else base.scale_tril.tril()
        d = base.event_shape.numel()
        loc = base.loc.reshape(rows, blocks * d)
        return Real(loc, root.reshape(rows, blocks, d, d), batch_shape, shape)

    @property
    def size(self) -> int:
        """The number of coordinates in one row."""
        return math.prod(self.shape)

    @property
    def block_size(self) -> int:
        return self.root.shape[-1]

    def invalid(self) -> Tensor:
        """Which coordinates have parameters that describe no Gaussian, `[rows, coordinates]`."""
        valid = self.root.isfinite().all(-1) & (self.root.diagonal(0, -2, -1) > 0)
        return ~(valid.flatten(1) & self.loc.isfinite())

    def marginal_root(self, present: Tensor) -> Tensor:
        """`root` in float64, such that the coordinates present make no use of the others."""
        root = self.root.double()
        present = present.reshape(root.shape[:-1])
        if self.block_size == 1 or not (present.any(-1) & ~present.all(-1)).any():
            return root
        wide = torch.cat([root.where(present[..., None], 0), (~present).double().diag_embed()], -1)
        return torch.linalg.qr(wide.mT).R.mT
